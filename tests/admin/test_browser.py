"""The site in headless Chromium."""

from enum import Enum

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import alert_is_present

import skipper_celery as sk
from skipper_celery import hosts
from skipper_celery.testing import Harness
from tests.admin import browsing, reviews

MARKUP = "\"'></text></pre><i id=injected>&amp;"
IS_IN_VIEW = """
const [state, frame] = [".current", ".canvas"]
  .map(s => document.querySelector(s).getBoundingClientRect());
return state.top >= frame.top && state.bottom <= frame.bottom
  && state.left >= frame.left && state.right <= frame.right;
"""

pytestmark = [pytest.mark.server, browsing.needs_chromium]


@pytest.fixture
def h(monkeypatch, sqlite_url):
    """On a file, since a page that follows a run reads while the test writes."""
    monkeypatch.setattr(hosts, "newest", None)
    with Harness(sqlite_url) as harness:
        yield harness


def test_an_operators_visit(h, skipper):
    Odd = Enum("Odd", [MARKUP, "DONE"])

    class Said(sk.Event):
        words: str

    @sk.action
    def fail(text: str) -> None:
        raise TypeError(text)

    class Marked(sk.StateMachine[Odd, Said, str], name=MARKUP):
        initial = Odd[MARKUP]

        def define(self, m):
            with m.state(Odd[MARKUP]) as s:
                s.on(Said, lambda said: fail(said.words) or sk.transition_to(Odd.DONE))
                s.after(60, lambda: None, id=MARKUP)
            m.state(Odd.DONE).terminal()

    run = Marked.handle(f"../{MARKUP}", tags={MARKUP: MARKUP}).start(MARKUP)
    h.drain()

    with browsing.served(skipper) as (site, token), browsing.chromium() as browser:
        operator = browsing.Operator(browser)
        find = operator.find

        def shows(words):
            operator.sees(words)
            assert browser.find_elements(By.ID, "injected") == []

        browsing.emulate(browser, 390, 900, "dark")
        browser.get(f"{site}?token={token}")
        shows(MARKUP)
        assert browser.current_url == site
        assert find("body").value_of_css_property("background-color") == "rgba(15, 18, 24, 1)"

        find("[type=search]").send_keys("injected\n")
        shows("1 run,")
        find("a.id").click()
        assert find("svg .current").get_attribute("data-name") == MARKUP

        find("summary:has(+ [action*=Said])").click()
        find("[name='field.words']").send_keys(MARKUP + "\n")
        shows("The event is stored")
        h.drain()
        shows(f"TypeError: {MARKUP}")

        find("summary:has(+ * [data-copy])").click()
        find("[data-copy]").click()
        shows("Copied")
        assert "<" not in find("#mermaid").text

        find("summary:has(+ [action*=resolve])").click()
        find("[action*=resolve] button").click()
        operator.wait(alert_is_present()).dismiss()
        assert run.describe().status == "BLOCKED"
        find("[action*=resolve] button").click()
        operator.agrees()
        shows("The result is recorded")

        assert browser.get_log("browser") == []  # a violation of the policy would be here
    assert run.result() is Odd.DONE


def test_a_page_follows_its_run_and_leaves_the_operator_alone(h, skipper, shop, waiting):
    application = reviews.review_machine().handle("application").start(None)
    application.send(reviews.Advance(8)).result()

    with browsing.served(skipper) as (site, token), browsing.chromium() as browser:
        operator = browsing.Operator(browser)
        browsing.emulate(browser, 390, 800)
        browser.get(f"{site}?token={token}")

        browser.get(f"{site}run?id=waiting")
        operator.find("#entry-0 summary").click()
        operator.find("summary:has(+ [action*=annotate])").click()
        field = operator.find("[action*=annotate] [name='field.note']")
        field.send_keys("half a tho")
        waiting.signal(shop.Checkout.annotate, "from elsewhere").result()
        operator.sees("from elsewhere")
        assert browser.switch_to.active_element == field
        assert operator.find("#entry-0 details").get_attribute("open")
        field.send_keys("ught\n")
        operator.sees("The signal is stored")
        h.drain()
        assert waiting.fields()["notes"] == ["from elsewhere", "half a thought"]

        browser.get(f"{site}run?id=application")
        operator.sees("PART_9")
        assert browser.execute_script(IS_IN_VIEW)
        browser.back()
        operator.sees("half a thought")
        assert browser.find_elements(By.ID, "message") == []
        browser.forward()
        application.send(reviews.Advance(12)).result()
        operator.find(".current[data-name$='_13']")
        assert browser.execute_script(IS_IN_VIEW)
        operator.find("[data-zoom=fit]").click()
        canvas = operator.find(".canvas").get_property
        assert canvas("scrollWidth") <= canvas("clientWidth")
        assert canvas("scrollHeight") <= canvas("clientHeight")
        assert browser.get_log("browser") == []
