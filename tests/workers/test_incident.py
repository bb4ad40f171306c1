"""An operator's repairs in a browser, and a change of keys, while a prefork worker goes on."""

import pytest
from celery import Celery
from selenium.webdriver import ActionChains

from tests.admin import browsing
from tests.recovery.secretive import NEW, OLD
from tests.support import eventually, journal
from tests.support.asserting import status
from tests.workers import incident

pytestmark = pytest.mark.cluster(app="tests.workers.incident_app")


@browsing.needs_chromium
@pytest.mark.cluster(settings={"skipper_encryption_keys": [NEW]})
@pytest.mark.parametrize(("database", "broker"), [("postgresql", "redis"), ("mariadb", "rabbitmq")])
def test_an_incident_is_repaired_from_the_site(celery_setup, skipper):
    blocked = [incident.order.handle(f"bug-{n}").start("visa", "bug") for n in range(9)]
    failed = [incident.order.handle(f"stock-{n}").start("visa", "stock") for n in range(3)]
    stuck = incident.order.handle("stuck").start("closed", "stock")
    eventually(lambda: skipper.runs(status=["BLOCKED", "FAILED"]).count() == 13)

    with browsing.served(skipper) as (site, token), browsing.chromium() as browser:
        operator = browsing.Operator(browser)
        browsing.emulate(browser, 1280, 900)
        browser.get(f"{site}?token={token}")
        journal.note("fixed", what="bug")

        browser.get(f"{site}run?id=bug-0")
        ActionChains(browser).double_click(operator.find("[action*=retry] button")).perform()
        operator.find(".heading .badge.good")
        assert not browser.find_elements("css selector", ".refused")

        operator.follow("Overview")
        operator.follow("Retry…")
        operator.sees("Retry 8 runs")
        operator.find("[name=rate]").clear()
        operator.find("[name=rate]").send_keys("5\n")
        operator.sees("Finished. Made due: 8.")

        browser.get(f"{site}run?id=stuck")
        operator.sees('charge(card="closed"), which gave "payment with closed"')
        operator.find("summary:has(+ [action*=resolve])").click()
        operator.find("[action*=resolve] button").click()
        operator.agrees()
        operator.find("a[href*='run/rerun']")  # the page has followed the run to its end

        journal.note("fixed", what="stock")
        operator.follow("Overview")
        operator.follow("Rerun…")
        operator.sees("Rerun 4 runs")
        operator.find(".agree button").click()
        operator.sees("Finished. Reruns started: 4.")
        assert browser.get_log("browser") == []

    eventually(lambda: skipper.runs(status="COMPLETED").count() == 13)
    assert {tuple(journal.effects(run.id)) for run in blocked} == {("charge", "ship")}
    assert {tuple(journal.effects(run.id)) for run in failed} == {
        ("charge", "refund", "charge", "ship")
    }
    assert status(stuck) == "FAILED"


@pytest.mark.cluster(database="postgresql", settings={"skipper_encryption_keys": [OLD, NEW]})
def test_a_rekey_races_a_worker_that_still_writes_with_the_old_key(
    celery_setup, cluster, make_skipper
):
    runs = [incident.Tally.handle().start(12) for _ in range(4)]
    app = Celery(broker="memory://", set_as_current=False)
    rekeying = make_skipper(app, database_url=cluster.database_url, encryption_keys=[NEW, OLD])
    rewritten = 0
    for number in range(12):
        for run in runs:
            cluster.app.skipper.handle(run.id).signal("note", str(number))
        rewritten += rekeying.rekey().rewritten
    with cluster.app.skipper.as_current():
        assert [run.result(60) for run in runs] == [[*map(str, range(12))]] * 4
    assert rewritten > 48 and all(journal.effects(run.id) == ["ship"] * 12 for run in runs)
