"""Handle calls and Django's transactions, on the real database. The test is its own worker."""

import asyncio
from contextlib import suppress

import pytest
from django.core.exceptions import SynchronousOnlyOperation
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.db.transaction import TransactionManagementError, atomic
from django.test import Client

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from tests.django_app.inner.tools import end_connections, needs_a_server, stored
from tests.django_app.project.celery import skipper
from tests.django_app.project.ledger.models import Entry, labels
from tests.django_app.project.ledger.workflows import Approval, Door, Position, Push, echo


class Abort(Exception):
    pass


def work():
    run_due(skipper.engine)


@pytest.fixture
def wakes(migrated, monkeypatch):
    """The runs that were woken. A worker must be able to see each by then."""
    sent = []

    def wake(runs):
        assert not connection.in_atomic_block
        assert all(stored(run.id) for run in runs)
        sent.extend(run.id for run in runs)

    monkeypatch.setattr(skipper.engine.waker, "wake", wake)
    return sent


def test_migrate_makes_the_tables_and_nothing_empties_them(id, request):
    with pytest.raises(sk.ConfigurationError, match=r"manage\.py migrate"), atomic():
        echo.handle(id).start(1)

    request.getfixturevalue("migrated")
    assert "skipper_runs" in connection.introspection.table_names()

    with atomic():
        echo.handle(id).start(1)
    call_command("flush", interactive=False)
    call_command("migrate", verbosity=0)
    assert stored(id)


def _parked(workflow, id):
    handle = workflow.handle(id).start()
    work()
    return handle


def _start(id):
    return lambda: Approval.handle(id, tags={"a": "b"}).start(), lambda: stored(id) is not None


def _delay(id):
    return lambda: Approval.apply_async(task_id=id), lambda: stored(id) is not None


def _signal(id):
    run = _parked(Approval, id)
    return lambda: run.signal(Approval.decide, True), lambda: run.query(Approval.seen) == [True]


def _send(id):
    run = _parked(Door, id)
    return lambda: run.send(Push()), lambda: run.state() == Position.OPEN


def _cancel(id):
    run = _parked(Approval, id)
    return run.cancel, lambda: run.describe().status == sk.Status.CANCELLED


@pytest.fixture(params=[_start, _delay, _signal, _send, _cancel])
def call(request, wakes, id):
    """A call, and a function that says whether it took effect."""
    make, took_effect = request.param(id)
    wakes.clear()
    return make, lambda: work() or took_effect()


def test_a_call_commits_with_atomic_and_wakes_only_then(call, wakes, id):
    make, took_effect = call
    before = stored(id)
    with atomic():
        with atomic():
            make()
        assert (wakes, stored(id)) == ([], before)
    assert wakes == [id]
    assert took_effect()


def test_a_call_outside_atomic_commits_at_once(call, wakes, id):
    make, took_effect = call
    make()
    assert wakes == [id]
    assert took_effect()


def test_a_call_rolls_back_with_atomic(call, wakes):
    make, took_effect = call
    with suppress(Abort), atomic():
        make()
        raise Abort
    assert wakes == []
    assert not took_effect()


def test_a_call_rolls_back_with_its_savepoint(call, wakes, id):
    make, took_effect = call
    with atomic():
        Entry.objects.create(run=id, label="kept")
        with suppress(Abort), atomic():
            make()
            raise Abort
    assert wakes == []
    assert not took_effect()
    assert "kept" in labels(id)


def test_delay_is_rolled_back(wakes, id):
    with suppress(Abort), atomic():
        result = echo.delay(1)
        assert echo.handle(result.id).describe().status == sk.Status.PENDING
        raise Abort
    assert stored(result.id) is None


def test_a_call_follows_a_transaction_that_is_managed_by_hand(wakes, id):
    transaction.set_autocommit(False)
    try:
        echo.handle(f"{id}/dropped").start(1)
        transaction.rollback()
        echo.handle(id).start(1)
        with pytest.raises(sk.DefinitionError, match="before your transaction commits"):
            echo.handle().start_inline(1)
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert stored(id)
    assert not stored(f"{id}/dropped")


def test_atomic_requests(wakes, id):
    with pytest.raises(RuntimeError, match="The view failed"):
        Client().post(f"/open/{id}?fail")
    assert (stored(id), labels(id), wakes) == (None, [], [])

    Client().post(f"/open/{id}")
    assert wakes == [id]
    work()
    assert Approval.handle(id).result(0) is True
    assert labels(id) == ["view", "opened"]


def test_repeats_and_refusals_leave_the_transaction_whole(wakes, id):
    ended = echo.handle().start_inline(1)
    with atomic():
        run = Approval.handle(id).start()
        Approval.handle(id).start()
        first, second = (run.once("hook").signal(Approval.decide, True) for _ in range(2))
        with pytest.raises(sk.RunNotFound):
            Approval.handle("nobody").signal(Approval.decide, True)
        with pytest.raises(sk.RunConflict):
            echo.handle(ended.id).start(2)
        with pytest.raises(sk.RunFinished):
            ended.cancel()
        Entry.objects.create(run=id, label="after")
    work()
    assert first.number == second.number
    assert run.query(Approval.seen) == [True]
    assert labels(id) == ["after", "opened"]


def test_a_call_that_is_cut_short_dooms_the_transaction(wakes, id, monkeypatch):
    run = _parked(Approval, id)

    def interrupt(*args, **kwargs):
        raise Abort

    with monkeypatch.context() as patch, atomic():
        patch.setattr("skipper_engine.store.inboxes.Inboxes._advance", interrupt)
        with suppress(Abort):
            run.signal(Approval.decide, False)
        with pytest.raises(TransactionManagementError):
            run.describe()
    run.signal(Approval.decide, True)
    work()
    assert run.result(0) is True


def test_waiting_for_an_uncommitted_write_raises_at_once(wakes, id):
    with atomic():
        run = Approval.handle(id).start()
        receipt = run.signal(Approval.decide, True)
        for wait in (run.result, Approval.handle(id).result, receipt.result):
            with pytest.raises(sk.DefinitionError, match="Commit first"):
                wait(5)
        with pytest.raises(sk.DefinitionError, match=r"Use start\(\)"):
            echo.handle().start_inline(1)
        assert (run.describe().status, receipt.status) == (sk.Status.PENDING, "pending")
    work()
    with atomic():
        assert run.result(0) is True


def test_odd_ids_and_large_values_survive_djangos_cursors(wakes, id):
    value = {"text": "100% %s ? 🦀", "bytes": bytes(range(256)) * 4000}
    with atomic():
        runs = [echo.handle(id + end).start(value) for end in ("%s'🦀\0", "a", "A", "a ")]
        assert all(run.describe().input == {"value": value} for run in runs)
    work()
    assert [run.result(0) for run in runs] == [value] * 4
    assert len(set(wakes)) >= 4


def test_a_plain_call_from_async_code_gets_djangos_refusal(wakes, id):
    async def view():
        echo.handle(id).start(1)

    with pytest.raises(SynchronousOnlyOperation):
        asyncio.run(view())


@needs_a_server
def test_outside_atomic_a_dead_connection_is_replaced(wakes, id):
    end_connections()
    run = Approval.handle(id).start()
    end_connections()
    run.signal(Approval.decide, True)
    work()
    assert run.result(0) is True


@needs_a_server
def test_inside_atomic_a_dead_connection_raises_djangos_error(wakes, id):
    with pytest.raises(OperationalError), atomic():
        echo.handle(id).start(1)
        end_connections()
        echo.handle(f"{id}/second").start(1)
    assert (stored(id), stored(f"{id}/second")) == (None, None)


@pytest.mark.parametrize("commits", [True, False])
def test_schedules_debounces_and_early_signals_join_atomic(wakes, id, commits):
    with suppress(Abort), atomic():
        echo.handle(id).schedule("0 0 29 2 *", 1)
        tick = skipper.trigger(id)
        assert skipper.describe_schedule(id).latest == tick
        for value in (1, 2):
            echo.handle(f"{id}/debounced", debounce=3600).start(value)
        Approval.handle(f"{id}/early").early(3600).signal(Approval.decide, True)
        if not commits:
            raise Abort
    made = [tick, f"{id}/debounced", f"{id}/early"]
    assert [bool(skipper.engine.store.runs.header(one)) for one in made] == [commits] * 3
    assert (tick in wakes, echo.handle(id).unschedule()) == (commits, commits)
