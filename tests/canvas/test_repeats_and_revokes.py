"""Starting a workflow's task again with links, and revoking it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from celery import Celery, chain, chord, group, signature
from celery.app.control import Control
from kombu.utils import json

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.execution.draining import run_due
from tests.canvas.test_workflows_as_tasks import deliver
from tests.support.asserting import DAY, assert_blocked, raising
from tests.support.faults import take_the_database_down


@pytest.fixture
def trip(app, shop_log):
    @sk.action
    def book() -> None:
        shop_log.append("book")

    @book.compensate
    def unbook(result: None) -> None:
        shop_log.append("unbook")

    @sk.workflow
    def trip(days: int) -> int:
        book()
        sk.sleep(days * DAY)
        return days

    return trip


@pytest.fixture
def shop_log():
    return []


@pytest.fixture
def note(app):
    app.conf.result_backend = "cache+memory://"

    @app.task(name="note", shared=False)
    def note(*values, **more): ...

    return note


LINKS = {
    "none": lambda s: {},
    "a link": lambda s: {"link": s()},
    "other arguments": lambda s: {"link": s(1)},
    "other keywords": lambda s: {"link": s(task_id=1)},
    "another task": lambda s: {"link": signature("other")},
    "another queue": lambda s: {"link": s().set(queue="slow")},
    "an immutable link": lambda s: {"link": s().set(immutable=True)},
    "two links": lambda s: {"link": [s(), s(1)]},
    "an errback": lambda s: {"link_error": s()},
    "a link's errback": lambda s: {"link": s().on_error(s())},
    "a chain": lambda s: {"link": s() | s(1)},
    "another chain": lambda s: {"link": s() | s(2)},
    "a group": lambda s: {"link": group(s(), s(1))},
    "a chord": lambda s: {"link": chord([s(), s(1)], s())},
    "a chord in a chain": lambda s: {"link": s() | group(s(), s(1)) | s(2)},
}


@pytest.mark.parametrize("first", LINKS)
def test_only_a_start_with_the_same_links_is_a_repeat(note, skipper, trip, first):
    def start(links):
        return trip.apply_async([0], task_id="id", **LINKS[links](note.s))

    start(first)
    with ThreadPoolExecutor(1) as elsewhere:  # another thread has another reply_to
        assert elsewhere.submit(start, first).result().id == "id"
    for other in LINKS.keys() - {first}:
        with pytest.raises(sk.RunConflict, match="other links"):
            start(other)


def test_a_handles_start_has_no_links(note, skipper, trip):
    trip.apply_async([0], task_id="plain")
    trip.apply_async([0], task_id="linked", link=note.s())

    trip.handle("plain").start(0)
    for start in (
        lambda: trip.handle("linked").start(0),
        lambda: trip.handle("linked").start_inline(0),
        lambda: trip.start_many({"linked": (0,)}),
    ):
        with pytest.raises(sk.RunConflict, match="other links"):
            start()


def test_a_message_with_another_chain_fails_and_a_repeated_one_does_not(app, note, skipper, trip):
    def message(argument, **more):
        following = note.s(argument)
        following.freeze()
        rest = json.loads(json.dumps([following]))
        return deliver(app, "skipper.trip", "id", 0, chain=rest, **more)

    assert message(1, reply_to="a") == message(1, reply_to="b", retries=1) == "IGNORED"
    assert message(2) == "FAILURE"


def test_an_action_that_is_tried_again_repeats_its_start(note, trip, published):
    @sk.action
    def send() -> None:
        trip.apply_async([0], task_id=sk.idempotency_key(), link=note.s() | note.s())
        if sk.attempt() == 1:
            raise ConnectionError

    @sk.workflow
    def sending() -> None:
        send()

    with Harness() as h:
        run = sending.handle().start()
        h.advance(60)
        assert (run.result(), published) == (None, [])
        trip.apply_async([0], task_id="id", link=note.s())
        with pytest.raises(sk.RunConflict):
            trip.apply_async([0], task_id="id")


@pytest.fixture
def revoked(app, monkeypatch):
    """The ids that workers were told to drop."""
    told = []

    def broadcast(control, command, arguments, **_):
        told.append(arguments["task_id"])

    monkeypatch.setattr(Control, "broadcast", broadcast)
    return told


def test_revoke_cancels_the_run_and_undoes_it(trip, shop_log, revoked):
    with Harness() as h:
        result = trip.delay(1)
        h.drain()
        result.revoke(terminate=True)
        with pytest.raises(sk.RunCancelled, match="revoked"):
            result.get()
    assert (shop_log, revoked) == (["book", "unbook"], [])


def test_revoking_a_run_that_has_ended_does_nothing(app, skipper, trip, shop_log, revoked):
    result = trip.delay(0)
    run_due(skipper.engine)

    result.revoke()
    app.AsyncResult(result.id).revoke()
    run_due(skipper.engine)

    assert (result.get(), shop_log) == (0, ["book"])


@pytest.mark.parametrize("kind", ["signature", "id", "group", "chain", "chain's head", "pickled"])
def test_every_result_of_a_workflows_task_cancels_it(app, note, skipper, trip, revoked, kind):
    ours = trip.si(1).set(task_id="id")
    result = {
        "signature": lambda: ours.delay(),
        "id": lambda: app.AsyncResult("id"),
        "group": lambda: group(note.s(), ours).delay(),
        "chain": lambda: chain(note.s(), ours).delay(),
        "chain's head": lambda: chain(ours, note.s()).delay().parent,
        "pickled": lambda: pickle.loads(pickle.dumps(trip.apply_async([1], task_id="id"))),
    }[kind]()
    deliver(app, "skipper.trip", "id", 1)
    run_due(skipper.engine)

    result.revoke()
    run_due(skipper.engine)

    assert trip.handle("id").describe().status == sk.Status.CANCELLED


def test_a_message_is_revoked_as_any_other_and_so_is_one_just_taken(
    app, skipper, trip, monkeypatch
):
    skipper.migrate()
    result = trip.s(1).delay()

    def take(*args, arguments, **_):
        deliver(app, "skipper.trip", arguments["task_id"], 1)

    monkeypatch.setattr(Control, "broadcast", take)
    result.revoke()
    run_due(skipper.engine)

    assert trip.handle(result.id).describe().status == sk.Status.CANCELLED


def test_plain_tasks_are_revoked_whatever_the_database_does(app, skipper, revoked):
    app.control.revoke("before the tables")
    assert not skipper.engine.store.database.has_tables()
    skipper.migrate()
    take_the_database_down(skipper.engine)
    with pytest.raises(sk.StoreError, match=r"may not have been cancelled.*again.*down"):
        app.control.revoke("in an outage")
    sk.Skipper(app)
    app.control.revoke("with no database")

    assert revoked == ["before the tables", "in an outage", "with no database"]


def test_workers_are_told_first_and_many_ids_cost_one_read(app, skipper, trip, revoked):
    run = trip.handle("id").start(1)
    ids = [f"plain-{number}" for number in range(5000)]
    told_by_then = []

    @sa.event.listens_for(skipper.engine.store.database.engine, "before_cursor_execute")
    def note(*_):
        told_by_then.append(len(revoked))

    app.control.revoke(ids)
    assert told_by_then == [1]

    app.control.revoke([*ids * 8, "id"])
    run_due(skipper.engine)
    assert run.describe().status == sk.Status.CANCELLED


def test_a_run_is_cancelled_even_while_the_broker_is_down(app, skipper, trip, monkeypatch):
    run = trip.handle().start(1)
    monkeypatch.setattr(Control, "broadcast", raising(ConnectionError()))

    with pytest.raises(ConnectionError):
        app.control.revoke(run.id)
    run_due(skipper.engine)

    assert run.describe().status == sk.Status.CANCELLED


def test_a_revoke_from_workflow_code_blocks_before_its_effect(app, skipper, trip, revoked):
    @sk.workflow
    def revoking() -> None:
        app.AsyncResult("id").revoke()

    with Harness() as h:
        victim, run = trip.handle("id").start(1), revoking.handle().start()
        h.drain()
        assert_blocked(run, f"revoke() at {__file__}:", "Make the call in an action")
        assert (victim.describe().status, revoked) == (sk.Status.WAITING, [])


class OwnControl(Control):
    pass


@pytest.mark.parametrize("is_made_first", [False, True])
def test_an_app_keeps_its_own_control(trip, sqlite_url, revoked, is_made_first):
    own = Celery("own", broker="memory://", control=OwnControl, set_as_current=False)
    if is_made_first:
        assert own.control
    skipper = sk.Skipper(own, database_url=sqlite_url)
    run = trip.handle().start(1)

    own.control.revoke([run.id])
    run_due(skipper.engine)

    assert (type(own.control), run.describe().status) == (OwnControl, sk.Status.CANCELLED)
    assert pickle.loads(pickle.dumps(own.control_cls))
