"""The site in headless Chromium."""

from enum import Enum

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.wait import WebDriverWait

import skipper_celery as sk
from tests.admin import browsing

MARKUP = "\"'></text></pre><i id=injected>&amp;"
MISSING = browsing.missing_packages()


@pytest.mark.skipif(bool(MISSING), reason=f"Install the packages {' and '.join(MISSING)}")
@pytest.mark.server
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
        wait = WebDriverWait(browser, 60, poll_frequency=0.02)

        def find(selector):
            return wait.until(lambda _: browser.find_element(By.CSS_SELECTOR, selector))

        def shows(words):
            script = "return document.readyState == 'complete' && document.body.textContent"
            wait.until(lambda _: words in (browser.execute_script(script) or ""))
            assert browser.find_elements(By.ID, "injected") == []
            assert browser.execute_script("return document.body.scrollWidth <= innerWidth")

        browsing.emulate(browser, 390, 900, "dark")
        browser.get(f"{site}?token={token}")
        shows(MARKUP)
        assert browser.current_url == site
        assert find("body").value_of_css_property("background-color") == "rgba(15, 18, 24, 1)"

        find("[type=search]").send_keys("injected\n")
        shows("1 run,")
        find("a.id").click()
        assert find("svg .current .name").get_attribute("textContent") == MARKUP

        find("summary:has(+ [action*=Said])").click()
        find("[name='field.words']").send_keys(MARKUP + "\n")
        shows("The event is stored")
        h.drain()
        browser.refresh()
        shows(f"TypeError: {MARKUP}")

        find("summary:has(+ * [data-copy])").click()
        find("[data-copy]").click()
        shows("Copied")
        assert "<" not in find("#mermaid").text

        find("summary:has(+ [action*=resolve])").click()
        find("[action*=resolve] button").click()
        wait.until(alert_is_present()).dismiss()
        assert run.describe().status == "BLOCKED"
        find("[action*=resolve] button").click()
        wait.until(alert_is_present()).accept()
        shows("The result is recorded")

        assert browser.get_log("browser") == []  # a violation of the policy would be here
    assert run.result() is Odd.DONE
