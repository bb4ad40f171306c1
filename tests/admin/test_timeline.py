"""Finding one thing in a long timeline, and reading it rightly."""

from enum import Enum

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.store import schema
from tests.recovery.ledger import Declined, Ledger
from tests.support.asserting import DAY


@pytest.fixture
def long(h):
    """Of its 600 steps, the 200th and the 400th need a second attempt."""

    @sk.action(retry=sk.Retry(delay=1))
    def row(number: int) -> str:
        if number in (200, 400) and sk.attempt() == 1:
            raise ConnectionRefusedError(number)
        return "x" * 100

    class Import(sk.Workflow):
        def run(self) -> None:
            for number in range(600):
                row(number)
                if number == 300:
                    sk.sleep(5)

        @sk.signal
        def poke(self) -> None: ...

    run = Import.handle("long").start()
    run.signal(Import.poke)
    h.advance(60)
    return run


def segments_read(h, look):
    read = []

    def note(connection, clause, _, parameters, *__):
        if str(clause).startswith("SELECT skipper_segments.history"):
            read.append(parameters["end"] - parameters["first"])

    sa.event.listen(engine := h.engine.store.database.engine, "before_execute", note)
    result = look()
    sa.event.remove(engine, "before_execute", note)
    return result, sum(read)


def test_a_page_reads_only_its_own_segments(h, site, long):
    page, read = segments_read(h, lambda: site.run("long"))
    assert "505 to 604 of 604" in page.text and "Failures 2" in page.links
    assert 0 < read <= 6 and h.engine.store.runs.get("long").segments > 15


def test_it_filters_and_jumps_to_failures(site, long):
    failures = site.open(site.run("long").links["Failures 2"].partition("#")[0])
    assert failures.text.count("attempt 1 · ConnectionRefusedError") == 2
    assert failures.links["See it among the other entries"].endswith("offset=190#entry-200")
    first = site.open(site.run("long").links["First failure"].partition("#")[0])
    assert 'id="entry-200"' in first.html and "attempt 2" in first.text
    assert (
        first.links["Next failure"].endswith("#entry-403") and "Previous failure" not in first.links
    )
    found = site.get("run/timeline", id="long", only="signals").json
    assert (found["total"], found["entries"][0]["name"]) == (1, "poke")
    assert site.run("long", only="failure").status == 400


def test_a_history_without_outlines_reads_the_same(h, long):
    whole, paged = long.history(), long.timeline()
    assert [paged[n] for n in reversed(range(len(paged)))] == whole[::-1]
    some = schema.segments.update().where(schema.segments.c.number % 3 > 0).values(outline=None)
    h.engine.store.database.statement(lambda connection: connection.execute(some))
    assert long.history() == whole


def test_failed_children_are_counted_and_shown_first_with_their_input(h, site):
    ledger = Ledger()

    @sk.workflow
    def mailing() -> None:
        sk.gather([ledger.send.delay(f"mail {n}") for n in range(30)], return_exceptions=True)

    ledger.declined = {"mail 3", "mail 4"}
    mailing.handle("r").start().result()
    page = site.run("r")
    for text in (page.text.partition("Children")[2], site.open(page.links["2 failed"]).text):
        assert f'{Declined.__name__}: mail 3 what="mail 3"' in text


def test_a_cancelled_child_and_the_cancel_are_told_as_they_happened(h, site):
    @sk.workflow
    def napper() -> None:
        sk.sleep(1000 * DAY)

    @sk.workflow(timeout=30 * DAY)
    def parent() -> None:
        napper.handle("child").start().result()

    run = parent.handle("r").start()
    h.advance(DAY)
    assert "It times out in 29 d" in site.run("r").text
    assert "until 2032-09-27 00:00" in site.run("child").text
    run.cancel("enough")
    h.drain()
    told = [(entry.kind, entry.outcome) for entry in run.history()]
    assert told == [("child", "started"), ("cancel", None), ("child", "cancelled")]
    assert run.timeline().find("failures") == []


def test_an_event_whose_hook_is_retrying_is_not_pending(h, site):
    Door = Enum("Door", ["SHUT", "OPEN"])

    class Knock(sk.Event): ...

    @sk.action
    def greet() -> None:
        raise ConnectionRefusedError

    class Porter(sk.StateMachine[Door, Knock, None]):
        initial = Door.SHUT

        def define(self, m):
            m.state(Door.SHUT).on(Knock, lambda _: sk.transition_to(Door.OPEN))
            with m.state(Door.OPEN) as s:
                s.on_entry(greet)
                s.terminal()

    Porter.handle("r").start(None).send(Knock())
    h.drain()
    page = site.run("r")
    assert "Applying" in page.text and "Discard" not in page.text
