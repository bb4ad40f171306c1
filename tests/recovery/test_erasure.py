"""Erasing runs with all that holds their data."""

import pytest
import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from skipper_engine.store import schema
from tests.recovery import secretive
from tests.recovery.test_rerun import define_order, failed
from tests.support.asserting import status


def rows_left(h):
    with h.engine.store.database.engine.connect() as connection:
        counts = {
            name: connection.scalar(sa.select(sa.func.count()).select_from(table))
            for name, table in schema.metadata.tables.items()
        }
    return {name: count for name, count in counts.items() if count}


def test_nothing_is_left_but_the_record(anywhere):
    skipper = sk.Skipper(Celery(set_as_current=False))
    secretive.fill(anywhere, *secretive.define())
    ids = ["open", "stopped", "failed", "porter", "coming", "yearly"]
    before, total = rows_left(anywhere), skipper.runs().count()

    found = skipper.erase(ids, dry_run=True)
    assert (found.runs, found.early_signals, found.schedules) == (total, 1, 1)
    with pytest.raises(sk.RunConflict, match=r"Runs that are open: 2.*Nothing was erased"):
        skipper.erase(ids)
    assert rows_left(anywhere) == before

    done = skipper.erase(*ids, cancel=True, by="ann")
    anywhere.advance(400 * 86400)
    assert rows_left(anywhere) == {"skipper_erasures": 1}
    assert skipper.erasures() == [sk.Erasure(done.at, "ann", total, 1, 1)]
    assert sorted(done.open) == ["open", "stopped"]


@pytest.fixture
def napper(ledger):
    @sk.workflow
    def napper(seconds: int, below: str | None = None) -> None:
        ledger.charge("card")
        if below:
            napper.handle(below, tags={"customer": below}).start(0).result()
        sk.sleep(seconds)

    return napper


def test_filters_take_only_what_matches(h, skipper, napper):
    for who in "78":
        napper.handle(f"order-{who}", tags={"customer": who}).start(0, f"child-{who}")
        napper.handle(f"nightly-{who}", tags={"customer": who}).schedule("0 3 * * *", 0)
    h.drain()
    with pytest.raises(sk.RunConflict, match="'nightly-7' would go on"):
        skipper.erase(tags={"customer": "7"})
    assert skipper.erase(tags={"customer": "7"}, cancel=True).runs == 2
    assert sorted(skipper.runs().ids()) == ["child-8", "order-8"]
    assert [one.id for one in skipper.schedules()] == ["nightly-8"]
    assert skipper.erase(status="COMPLETED", search="order").schedules == 0


def test_reruns_go_also_when_their_ids_have_moved(h, ledger, skipper):
    order = define_order(ledger)
    old = failed(h, ledger, order, "mail")
    old.rerun().result()
    order.handle("r~rerun1", if_ended="restart").start().result()
    assert skipper.erase("r").runs == 2 and list(skipper.runs().ids()) == ["r~rerun1"]


@pytest.mark.parametrize("id", [None, "r"])
def test_a_rerun_takes_the_runs_before_it_along(h, ledger, skipper, id):
    new = failed(h, ledger, define_order(ledger), "mail").rerun(id=id)
    new.result()
    assert skipper.erase(status="COMPLETED").runs == 2 and not skipper.runs().count()


def test_a_schedule_takes_its_runs_along(h, skipper, napper):
    napper.handle("nightly").schedule(sk.Cron("0 * * * *"), 0)
    napper.handle("nightly@2").start(0)
    h.advance(2 * 3600)
    erased = skipper.erase("nightly", cancel=True)
    assert (erased.schedules, list(skipper.runs().ids())) == (1, ["nightly@2"]) and erased.runs


def test_a_cancel_undoes_first_and_a_stuck_undo_keeps_the_run(h, ledger, skipper, napper):
    run = napper.handle("r").start(100)
    h.drain()
    ledger.declined = {"refund card"}
    with pytest.raises(TimeoutError, match="'r' is still BLOCKED, so no run was erased"):
        skipper.erase(status="WAITING", cancel=True)
    ledger.mend()
    run.retry()
    assert skipper.erase(status="RETRYING", cancel=True).runs == 0  # it is another request
    assert skipper.erase(status="WAITING", cancel=True).runs == 1 and ledger.standing == {}


def test_a_child_that_an_open_run_needs_stays(h, skipper, napper):
    parent = napper.handle("batch").start(100, "7")
    h.drain()
    with pytest.raises(sk.RunConflict, match="'7' is a part of 'batch'"):
        skipper.erase(tags={"customer": "7"}, cancel=True)
    assert status(parent) == "WAITING" and skipper.erasures() == []


def test_one_that_is_cut_short_has_counted_what_went_and_finds_the_rest(h, ledger, skipper):
    failed(h, ledger, define_order(ledger), "mail").rerun().result()
    deleting = h.engine.store.deleting
    finished = deleting.finished

    def once(*given):
        deleting.finished = finished
        finished(*given)
        raise KeyboardInterrupt

    deleting.finished = once
    with pytest.raises(KeyboardInterrupt):
        skipper.erase("r")
    assert list(skipper.runs().ids()) == ["r"] and skipper.erase("r").runs == 1
    assert [one.runs for one in skipper.erasures()] == [1, 1]


@pytest.mark.parametrize(
    "which", [{}, {"tags": {}}, {"search": None, "status": "COMPLETED"}, {"search": ""}]
)
def test_an_unset_variable_erases_nothing(h, skipper, napper, which):
    napper.handle().start_inline(0)
    with pytest.raises(ValueError):
        skipper.erase(**which)
    assert skipper.runs().count() == 1


def test_the_commands(h, run, napper):
    napper.handle("done").start(0, "child"), napper.handle("open").start(100)
    h.drain()
    assert "Would erase 3 runs.\nStill open: 1" in run("erase", "done", "open", "--dry-run")
    assert "such as 'open'" in run("erase", "done", "open", code=1)
    assert "Erase 2 runs for good?" in run("erase", "done", input="n\n", code=1)
    assert "Erased 3 runs" in run("erase", "--workflow", "napper", "--cancel", "-y", "--by", "ann")
    assert [(one["by"], one["runs"]) for one in run("erasures", "--json")] == [("ann", 3)]
    assert "nothing under 'done'" in run("erase", "done", "-y", code=3)
    assert "Set encryption_keys" in run("rekey", code=2)
