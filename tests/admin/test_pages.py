"""What the pages show."""

import pytest

import skipper_celery as sk
from skipper_engine.codec import blob
from skipper_engine.history import records
from tests.admin.conftest import ORDER
from tests.admin.shop import Verdict

IDS = ["a/b", "..", "/", "?x=1&id=2#y", "100%2F", "nul\0", " a ", "a", "A", "a\r\n", "🙂" * 200]


def test_an_empty_site_says_so(site):
    assert "No runs yet" in site.open("/").text
    assert "No run matches" in site.open("/runs").text


def test_the_overview_links_to_what_it_counts(h, site, shop, waiting, blocked):
    shop.Checkout.handle("late").start(ORDER)
    h._clock.at += 60 * 10**9

    page = site.open("/")

    assert ": the gateway is down in Checkout, at charge" in page.text
    assert "overdue run, late, was due 1 min ago" in page.text
    wanted = {"Blocked 1": "blocked", "1 run": "blocked", "Waiting 1": "waiting"}
    for link, id in wanted.items():
        found = site.open(page.links[link])
        assert "1 run," in found.text and id in found.links


def test_the_list_pages_and_keeps_its_filters(h, site, shop, blocked):
    for number in range(5):
        shop.Checkout.handle(f"o-{number}", tags={"a": "b=c"}).start(ORDER)
        h.advance(1)
    page, seen = site.open("/runs?tag=a%3Db%3Dc&status=waiting&limit=2&search=&queue="), []
    while True:
        assert "5 runs" in page.text
        seen += [link for link in page.links if link.startswith("o-")]
        if "Older" not in page.links:
            break
        page = site.open(page.links["Older"])
    assert seen == [f"o-{number}" for number in (4, 3, 2, 1, 0)]


def test_a_wrong_filter_is_named_and_kept(site):
    for query, words in {
        "status=STUCK": "no status 'STUCK'",
        "tag=a": "NAME=VALUE",
        "created_after=noon": "2030-01-31T09:00",
        "after=%00": "earlier page",
        "limit=0": "whole number",
        "stauts=BLOCKED": "Did you mean 'status'?",
        "queue=" + "q" * 201: "200 characters",
    }.items():
        page = site.open(f"/runs?search=order-1&{query}")
        assert page.status == 400 and words in page.text
        assert page.form("/runs")[0] == "/runs" and 'value="order-1"' in page.html


def test_every_id_is_reachable_and_looks_different(h, site, shop):
    for id in IDS:
        shop.Checkout.handle(id).start(ORDER)
    links = {text: url for text, url in site.open("/runs").links.items() if "/run?" in url}
    assert len(links) == len(IDS)
    for url in links.values():
        assert "cancel is stored" in site.submit(site.open(url), "cancel").text
    h.drain()
    assert {shop.Checkout.handle(id).describe().status for id in IDS} == {"CANCELLED"}


def test_a_runs_page_tells_its_story(h, site, shop, waiting, blocked):
    text = site.run("waiting").text
    assert "Waits for a condition (review). It wakes in 30 d" in text
    assert '"total": "49.90"' in text and '"verdict": null' in text and "customer=acme" in text
    text = site.run("blocked").text
    assert "attempt 3 · ConnectionError: the gateway is down" in text and "Traceback (most" in text

    waiting.signal(shop.Checkout.review, Verdict.APPROVE)
    blocked.resolve("pay-1")
    blocked.signal(shop.Checkout.review, Verdict.DECLINE)
    h.drain()

    page = site.run("waiting")
    assert 'Result "1Z999' in page.text and list(page.forms) == ["/runs"]
    assert "Parent waiting" in site.open(page.links["ship-waiting"]).text
    assert "undo refund" in site.run("blocked").text


def test_a_family_of_runs_is_repaired_from_the_parents_page(h, site):
    @sk.action
    def quote() -> int:
        raise TypeError("a bug")

    @sk.action
    def book() -> str:
        return "booking"

    @book.compensate
    def unbook(booking: str) -> None:
        raise TypeError("another")

    @sk.workflow
    def trip(again: bool) -> None:
        if again:
            sk.continue_as_new(False)
        sk.version("v", 1, 2)
        sk.checkpoint("c", lambda: 1)
        sk.clear_compensations()
        sk.sleep(0)
        book.named("first")()
        raise ValueError(quote.delay().result())

    run = trip.handle("trip").start(True)
    h.drain()
    page = site.run("trip")
    assert "Continued 1" in page.text and "Named first" in page.text
    [child] = {url for url in page.links.values() if "/run?id=" in url and "api" not in url}
    assert "Parent trip" in site.open(child).text and "have the code" not in site.open(child).text

    site.submit(page, "resolve", value="7")
    h.drain()
    page = site.run("trip")
    assert "Resolve unbook" in page.text
    site.submit(page, "resolve")
    h.drain()
    assert run.describe().reason == "ValueError: 7"


def test_a_machines_page(site, machine):
    page = site.run("machine")
    assert "In the state SUSPENDED" in page.text and "after warn in 13 d" in page.text
    assert "s_SUSPENDED --> s_RECOVERED: Paid" in page.text
    assert "class s_SUSPENDED current" in page.text
    for tab, words in {
        "Timeline": 'event CardUpdated card="expired-1" Stay',
        "Transitions": "timeout PAST_DUE → SUSPENDED Transition 120 ms",
        "Events": 'CardUpdated in PAST_DUE · card="expired-1" Stay',
        "States": "SUSPENDED current",
        "Hooks": "after remind in PAST_DUE",
    }.items():
        assert words in site.open(page.links[tab].partition("#")[0]).text


def test_a_machine_that_no_worker_has_seen(site, shop):
    shop.Dunning.handle("new").start(ORDER)
    text = site.run("new", tab="states").text
    assert "Not in a state yet" in text and "[*] --> s_PAST_DUE" in text


def test_a_machine_whose_code_is_gone(site, machine, overwrite):
    overwrite("machine", workflow="Gone")
    page = site.run("machine", tab="events")
    assert "doesn't have the code of Gone" in page.text and "In the state SUSPENDED" in page.text
    assert 'CardUpdated in PAST_DUE · card="expired-1"' in page.text
    assert "s_PAST_DUE --> s_SUSPENDED: timeout" in page.text
    assert [action for action in page.forms if "/run/" in action] == ["/run/cancel?id=machine"]


@pytest.mark.parametrize(
    ("column", "still_shown"),
    [
        ("start", ["In the state SUSPENDED", "action mail"]),
        ("state", ["action mail", "49.90"]),
        ("history", ["In the state SUSPENDED", "49.90"]),
        ("detail", ["In the state SUSPENDED", "action mail"]),
        ("cancel", ["In the state SUSPENDED", "49.90"]),
    ],
)
def test_a_damaged_part_leaves_the_rest(site, machine, overwrite, column, still_shown):
    overwrite("machine", **{column: b"\x01\x00damaged"})
    page = site.run("machine")
    assert page.status == 200 and "can't be read" in page.text
    assert [words for words in still_shown if words not in page.text] == []
    assert site.get("run", id="machine").status_code == site.open("/runs").status == 200


def test_a_newer_format(h, site, machine, overwrite):
    body = blob.unseal(h.engine.store.runs.get("machine").history, "history")
    body["records"].append([99, "from the future"])
    overwrite("machine", history=b"\x09" + blob.seal(body | {"novelty": 1})[1:])
    text = site.run("machine").text
    assert "unknown kind 99" in text and "action mail" in text


def test_huge_and_odd_values(h, site):
    @sk.workflow
    def hoard(text: str, odd: object) -> str:
        return text

    hoard.handle("big").start("x" * 1_000_000, ["\ud800", 10**5000, b"\xff", float("nan")])
    h.drain()

    page = site.run("big")
    assert "more characters" in page.text and len(page.html) < 20_000
    assert len(site.open("/runs").html) < 20_000
    assert len(site.get("run", id="big").json["result"]) == 1_000_000


@pytest.mark.slow
def test_a_history_of_100_000_records_is_paged(site, waiting, overwrite):
    done = [[0, "", "step", n, int(records.StepOutcome.OK), n * 10**9, 1] for n in range(100_000)]
    overwrite("waiting", history=blob.seal({"records": done}))

    page = site.run("waiting")

    assert "99,901 to 100,000 of 100,000" in page.text and len(page.html) < 200_000
    assert "offset=99800#" in page.links["Earlier"] and "Later" not in page.links


def test_a_machines_histories_are_paged(h, site, machine, monkeypatch):
    monkeypatch.setattr("skipper_celery.admin.run_page._PAGE", 2)
    page = site.run("machine", tab="transitions")
    assert "2 to 3 of 3" in page.text and "initial PAST_DUE" not in page.text
    page = site.open(page.links["First"].partition("#")[0])
    assert "1 to 2 of 3" in page.text and "initial PAST_DUE" in page.text
    assert "None of 3" in site.run("machine", tab="transitions", offset=9).text


def test_wrong_addresses(site, waiting):
    for url, status in {
        "/run": 400,
        "/run?id=": 400,
        "/run?id=" + "x" * 201: 400,
        "/run?id=%ff": 404,
        "/run?id=waiting&offset=x": 400,
        "/run?id=waiting&tab=states": 404,
        "/pause?workflow=Checkout": 405,
        "/static/..%2Fsite.py": 404,
        "/static/other.css": 404,
    }.items():
        page = site.open(url)
        assert (url, page.status) == (url, status) and "Go to the overview" in page.links
    assert site.client.get("/runs", environ_overrides={"QUERY_STRING": "\xff"}).status_code == 400


def test_an_outage_is_a_503(h, site, waiting):
    page = site.run("waiting")
    h.engine.store.database.statement(lambda c: c.exec_driver_sql("DROP TABLE skipper_runs"))

    assert site.open("/").status == site.get("runs").status_code == 503
    page = site.submit(page, "annotate", note="a")
    assert page.status == 503 and "may or may not have been stored" in page.text
