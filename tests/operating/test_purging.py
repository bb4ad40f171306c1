"""A purge takes a run's descendants with it, on every database."""

from dataclasses import replace

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.client import purging
from skipper_engine.store import deleting, schema
from tests.store.helpers import fill, new_run, race, sql
from tests.support.asserting import DAY, status

SEVEN = {"customer": "7"}


@pytest.fixture
def family(h, shop):
    """A run whose id is in `waiting` stays open until it is signalled. No run awaits its child."""

    class Member(sk.Workflow):
        released: bool = sk.state_field(False)

        def run(self, id: str, depth: int, waiting: list[str]) -> None:
            shop.step.delay("x").result()
            for name in "ab" if depth else "":
                Member.handle(id + name, tags={"kind": "child"}).start(
                    id + name, depth - 1, waiting
                )
            sk.wait_until(lambda: self.released or id not in waiting)

        @sk.signal
        def release(self) -> None:
            self.released = True

    def start(id, depth=2, waiting=(), tags=SEVEN):
        Member.handle(id, tags=tags).start(id, depth, list(waiting))
        h.drain()

    return start


@pytest.fixture
def release(h, skipper):
    def release(id):
        skipper.handle(id).signal("release")
        h.drain()

    return release


def workflows(skipper):
    return sorted(id for id in skipper.runs().ids() if "/" not in id)


def child(parent, id):
    return replace(new_run(id, status="COMPLETED"), parent=parent.uid, parent_id=parent.id)


def orphans(h):
    rows = sql(h.engine.store, "SELECT uid, parent FROM skipper_runs")
    return {parent for _, parent in rows if parent} - {uid for uid, _ in rows}


def test_descendants_go_whatever_their_tags(h, skipper, family, release):
    family("p", waiting=["pab", "pbb"])
    family("q", tags={"customer": "8"})
    h.advance(2 * DAY)
    release("pab")
    skipper.handle("pbb").by("ann").cancel()
    h.drain()
    uid = h.engine.store.runs.get("pab").uid
    segment = schema.segments.insert().values(uid=uid, generation=0, number=0, history=b"old")
    h.engine.store.database.statement(lambda connection: connection.execute(segment))

    assert skipper.purge(0, tags=SEVEN, dry_run=True) == skipper.purge(0, tags=SEVEN) == 14
    assert [id[0] for id in skipper.runs().ids()] == ["q"] * 14
    assert skipper.purge(DAY, dry_run=True) == skipper.purge(DAY) == 14
    for table in ("runs", "segments", "inbox", "tags", "repairs"):
        assert sql(h.engine.store, f"SELECT * FROM skipper_{table}") == []


@pytest.mark.parametrize("youngest", ["p", "pa", "pab"])
@pytest.mark.parametrize("batch", [3, 200])
def test_a_family_stays_until_its_youngest_run_is_old_enough(
    h, skipper, family, release, monkeypatch, youngest, batch
):
    monkeypatch.setattr(purging, "_BATCH", batch)
    family("p", waiting=[youngest])
    family("q")
    h.advance(45 * DAY)
    assert skipper.purge(30 * DAY) == 14
    release(youngest)
    h.advance(29 * DAY)
    kept = {}

    assert skipper.purge(30 * DAY, dry_run=True) == 0
    assert skipper.purge(30 * DAY, kept=kept.__setitem__) == 0
    assert (len(kept), set(kept.values())) == (13, {youngest})
    h.advance(DAY)
    assert (skipper.purge(30 * DAY), skipper.runs().count()) == (14, 0)


def test_a_child_that_has_just_ended_is_not_paid_again(h, skipper, shop):
    @sk.workflow
    def payout() -> None:
        sk.sleep(45 * DAY)
        shop.step("paid")

    @sk.workflow
    def order() -> None:
        payout.handle("payout").start()

    order.handle().start()
    h.advance(46 * DAY)
    skipper.purge(30 * DAY)
    payout.handle("payout").start()
    h.advance(46 * DAY)
    assert shop.done == ["paid"]


def test_the_runs_above_an_open_one_stay_so_that_it_is_found_later(
    h, skipper, run, family, release, caplog
):
    family("p", waiting=["pab"])

    assert skipper.purge(0, tags=SEVEN, dry_run=True) == skipper.purge(0, tags=SEVEN) == 10
    assert "'p' waits for 'pab'" in caplog.text
    assert (skipper.purge(0), workflows(skipper)) == (0, ["p", "pa", "pab"])
    words = ("purge", "--older-than", "0", "--tag", "customer=7", "--yes")
    assert "Kept: 1, because" in run(*words)
    assert run(*words, "--json") == {"dry_run": False, "runs": 0, "kept": {"p": "pab"}}

    release("pab")
    assert "Deleted: 4." in run(*words)
    assert skipper.runs().count() == 0


def test_nothing_goes_while_an_ancestor_could_undo_it(h, skipper, family, release):
    family("p", depth=3, waiting=["p"])
    kept = {}

    assert skipper.purge(0, kept=kept.__setitem__) == skipper.purge(0, search="paba") == 0
    assert (len(kept), set(kept.values())) == (29, {"p"})
    release("p")
    assert skipper.purge(0, search="pab") == 6


def test_a_parent_that_continued_as_new_has_let_go_of_whole_families(h, skipper, shop):
    leaf = sk.workflow(name="leaf")(lambda: None)
    middle = sk.workflow(name="middle")(lambda n: leaf.handle(f"leaf{n}").start().result())

    @sk.workflow
    def monthly(n: int) -> None:
        middle.handle(f"middle{n}").start(n).result()
        if n == 0:
            sk.continue_as_new(1)
        sk.sleep(DAY)

    @sk.workflow
    def top() -> None:
        monthly.handle("monthly").start(0).result()
        sk.sleep(DAY)

    top.handle("top", tags=SEVEN).start()
    h.drain()
    assert skipper.purge(0, workflow=leaf) == 1
    h.advance(DAY)
    assert (status(monthly.handle("monthly")), skipper.purge(0)) == ("COMPLETED", 1)
    assert workflows(skipper) == ["leaf1", "middle1", "monthly", "top"]


def test_every_generations_children_go_with_their_parent(h, skipper, shop):
    @sk.workflow
    def monthly(n: int) -> None:
        shop.step.delay("bill").result()
        if n < 2:
            sk.continue_as_new(n + 1)

    monthly.handle(tags=SEVEN).start(0)
    h.drain()
    assert (skipper.purge(0, tags=SEVEN), skipper.runs().count()) == (4, 0)


def test_a_purge_that_is_cut_short_orphans_nothing(h, skipper, family, monkeypatch):
    monkeypatch.setattr(purging, "_BATCH", 3)
    monkeypatch.setattr(deleting, "_CHILDREN_AT_ONCE", 2)
    family("p")
    batches = []

    def crash(count):
        batches.append(count)
        raise KeyboardInterrupt

    assert skipper.purge(0, dry_run=True) == 14
    assert skipper.purge(0, tags=SEVEN, limit=1) == 1
    while left := skipper.runs().count():
        assert (orphans(h), skipper.purge(0, tags=SEVEN, dry_run=True)) == (set(), left)
        with pytest.raises(KeyboardInterrupt):
            skipper.purge(0, tags=SEVEN, progress=crash)
    assert batches == [3, 3, 3, 3, 1]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_descendant_that_is_locked_keeps_the_runs_above_it(skipper, request, kind):
    top = new_run("top", status="COMPLETED", workflow="Top")
    middle = child(top, "middle")
    with Harness(request.getfixturevalue(f"{kind}_url")) as h:
        store = h.engine.store
        fill(store, [top, middle, child(middle, "locked"), child(middle, "free")])
        # MySQL would scan a table of a few rows, and so wait for the lock.
        fill(store, [new_run(str(n), due_at=None) for n in range(500)])
        lock = schema.runs.select().filter_by(namespace=store.namespace, id="locked")
        with store.database.connection_for_users() as other:
            other.execute(lock.with_for_update())
            assert skipper.purge(0, workflow="Top") == 1
            other.rollback()
        assert skipper.purge(0, workflow="Top") == 3


def test_purges_that_race_orphan_nothing(h, skipper, family):
    family("p")
    race(3, lambda _: skipper.purge(0, tags=SEVEN))
    assert orphans(h) == set()
    skipper.purge(0, tags=SEVEN)
    assert skipper.runs().count() == 0


def test_a_run_that_only_has_the_id_of_a_purged_parent_adopts_nothing(h, skipper, family):
    family("p", depth=0)
    sql(h.engine.store, "DELETE FROM skipper_runs WHERE parent IS NULL")
    sql(h.engine.store, "DELETE FROM skipper_tags")
    sk.workflow(name="other")(lambda: None).handle("p", tags=SEVEN).start_inline()
    assert (skipper.purge(0, tags=SEVEN), skipper.purge(0)) == (1, 1)


@pytest.mark.slow
def test_a_family_that_is_very_deep_and_very_wide(h, skipper):
    line = [new_run("top", status="COMPLETED", workflow="Top")]
    for depth in range(1100):
        line.append(child(line[-1], f"deep{depth}"))
    fill(h.engine.store, [*line, *(child(line[0], f"wide{n}") for n in range(450))])
    batches = []

    assert skipper.purge(0, dry_run=True) == 1551
    assert skipper.purge(0, workflow="Top", progress=batches.append) == 1551
    assert (max(batches), skipper.runs().count()) == (200, 0)
