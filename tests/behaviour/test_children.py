import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.client import repairs
from skipper_engine.execution.executor import execute
from tests.machines.parts import Ev, S, Stop, stoppable
from tests.support.asserting import A_WHILE, DAY, assert_blocked, outline, raising, status
from tests.support.harnessed import Killed


@pytest.fixture
def leg(shop):
    class Leg(sk.Workflow):
        approved: bool = sk.state_field(False)

        def run(self, name: str, needs_approval: bool = False) -> str:
            payment = shop.charge(name)
            sk.wait_until(lambda: self.approved or not needs_approval)
            return payment

        @sk.signal
        def approve(self) -> int:
            if self.approved:
                raise sk.Rejected("twice")
            self.approved = True
            return 7

        @sk.query
        def is_approved(self) -> bool:
            return self.approved

    return Leg


def count_runs(h):
    query = "SELECT count(*) FROM skipper_runs"
    return h.engine.store.database.statement(lambda c: c.exec_driver_sql(query).scalar())


def test_handle_calls_are_durable_in_workflow_code(h, shop, leg):
    ids = set()

    @sk.workflow
    def trip() -> list:
        child = leg.handle().start("a", needs_approval=True)
        ids.add(child.id)
        seen = [child.query(leg.is_approved), child.signal(leg.approve).result(), child.result()]
        sk.sleep(DAY)
        return [*seen, child.query(leg.is_approved)]

    run = trip.handle("t").start()
    h.advance(2 * DAY)
    (id,) = ids
    assert (run.result(), shop.done) == ([False, 7, "pay-a", True], ["charge a"])
    assert leg.handle(id).describe().parent == "t"
    assert outline(run)[0] == ("child", "Leg", "started")


def test_a_signal_repeated_after_a_crash_counts_once(h, leg, process, monkeypatch):
    @sk.workflow
    def approving() -> None:
        leg.handle("other").signal(leg.approve)

    other, send = leg.handle("other").start("a", True), h.engine.store.inboxes.signal
    with monkeypatch.context() as patch, process.dies():
        patch.setattr(h.engine.store.inboxes, "signal", lambda *a: send(*a) and process.die())
        approving.handle("r").start_inline()
    process.recover()
    assert status(approving.handle("r")) == sk.Status.COMPLETED
    assert [entry.kind for entry in other.history()].count("signal") == 1


def test_a_childs_failure_reaches_its_parent(h, shop, leg):
    @sk.workflow
    def trip() -> str:
        try:
            return leg.handle().start("a").result()
        except sk.RunFailed as failed:
            sk.sleep(1)
            return repr(failed.__cause__)

    shop.during["charge a"] = raising(ValueError("no"))
    run = trip.handle().start()
    h.advance(1)
    assert run.result() == "ValueError('no')"


@pytest.mark.parametrize("compensate", [True, False])
def test_a_cancel_reaches_open_children_before_the_parents_own_undos(h, shop, leg, compensate):
    @sk.workflow
    def trip() -> None:
        shop.charge("fee")
        leg.handle("ended").start("ended").result()
        leg.handle("open").start("open", needs_approval=True).result()

    run = trip.handle().start()
    h.drain()
    run.cancel(compensate=compensate)
    h.drain()
    statuses = [status(one) for one in (run, leg.handle("open"), leg.handle("ended"))]
    assert statuses == ["CANCELLED", "CANCELLED", "COMPLETED"]
    assert shop.done[3:] == [f"refund pay-{n}" for n in ("open", "ended", "fee")] * compensate


def test_a_parent_can_cancel_one_child(h, leg):
    @sk.workflow
    def trip() -> list[str]:
        children = [leg.handle().start(name, name == "b") for name in "ab"]
        winner = sk.first(children)
        for child in children:
            child.cancel("lost")
        return [winner.result(), *map(str, sk.gather(children[1:], return_exceptions=True))]

    winner, loser = trip.handle().start().result()
    assert (winner, loser.endswith("was cancelled: lost")) == ("pay-a", True)


def test_a_run_that_someone_else_started_can_be_waited_for_but_is_not_cancelled(h, leg):
    @sk.workflow
    def joining(name: str) -> str:
        return leg.handle("shared").start(name, True).result()

    shared = leg.handle("shared").start("a", True)
    patient, quitter, clashing = (joining.handle().start(name) for name in "aab")
    h.advance(3600)
    quitter.cancel()
    h.drain()
    shared.signal(leg.approve)
    h.advance(60)
    assert (patient.result(), status(quitter)) == ("pay-a", sk.Status.CANCELLED)
    with pytest.raises(sk.RunBlocked, match="RunConflict"):
        clashing.result()


def test_child_ids_differ_between_runs_and_generations(h, leg):
    ids = set()

    @sk.workflow
    def trips(left: int) -> None:
        ids.add(leg.handle().start("a").id)
        if left:
            sk.continue_as_new(left - 1)

    for _ in range(2):
        trips.handle().start(1).result()
    assert len(ids) == 4


def test_a_handle_made_by_newer_code_does_not_take_an_old_childs_id(h, shop, code, leg):
    @sk.workflow
    def trip() -> list[str]:
        later = leg.handle() if code.new else None
        first = leg.handle().start("a")
        sk.sleep(1)
        return sk.gather([first, (later or leg.handle()).start("b")])

    run = trip.handle().start_inline()
    code.new = True
    h.advance(1)
    assert run.result() == ["pay-a", "pay-b"]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("point", ["before_commit", "after_commit"])
def test_each_child_exists_once_though_their_start_is_interrupted(
    h, shop, leg, faults, named, point
):
    @sk.workflow
    def many() -> int:
        handles = [leg.handle(f"c{n}" if named else None).start(str(n)) for n in range(100)]
        return len(set(sk.gather(handles)))

    children = []

    def reaches_half(run, write):
        children.extend(write.new_runs)
        return len(children) >= 50

    faults.at(point, when=reaches_half, do=raising(Killed), once=True)
    with pytest.raises(Killed):
        many.handle("r").start_inline()
    assert (many.handle("r").result(), len(shop.done), count_runs(h)) == (100, 100, 101)


@pytest.mark.parametrize("failing", [f"{branch}{leaf}" for branch in "abc" for leaf in "123"])
def test_a_nested_fan_out_ends_wherever_it_fails(h, shop, failing):
    @sk.workflow
    def branch(name: str) -> None:
        sk.gather(shop.charge.delay(name + leaf) for leaf in "123")
        sk.sleep(DAY)

    @sk.workflow
    def root() -> None:
        sk.gather(branch.handle().start(name) for name in "abc")

    shop.during[f"charge {failing}"] = raising(ValueError(failing))
    with pytest.raises(sk.RunFailed, match=failing):
        root.handle().start().result()
    charged = {done[-2:] for done in shop.done if done.startswith("charge")} - {failing}
    refunded = [done[-2:] for done in shop.done if done.startswith("refund")]
    assert sorted(refunded) == sorted(charged)
    assert h.engine.store.schedule.earliest(1) == []


def test_a_childs_stuck_undo_shows_in_its_parent(h, shop, leg):
    @sk.workflow
    def trip() -> None:
        leg.handle().start("a", True).result()

    run = trip.handle().start()
    h.drain()
    shop.during["refund pay-a"] = raising(ValueError("account closed"))
    run.cancel()
    h.advance(A_WHILE)
    assert_blocked(run, "start Leg #1", "account closed")
    run.retry()
    h.drain()
    assert status(run) == sk.Status.CANCELLED


def test_machines_can_be_children_and_parents(h, shop):
    class Inner(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on_entry(lambda: sk.gather(map(shop.step.delay, "ab")))
            stoppable(m)

    @sk.workflow
    def outer() -> list[str]:
        child = Inner.handle().start()
        return [child.state().name, child.send(Stop()).result().outcome.name, child.result().name]

    run = outer.handle().start()
    h.advance(60)
    assert (run.result(), sorted(shop.done)) == (["A", "TRANSITION", "DONE"], ["a", "b"])


def test_families_on_every_database(database_url, shop, leg):
    @sk.workflow
    def family() -> None:
        sk.gather([leg.handle().start("child"), shop.charge.delay("action")])
        shop.step.delay("bug").result()

    with Harness(database_url) as h:
        shop.during["bug"] = raising(TypeError())
        run = family.handle().start()
        h.drain()
        assert_blocked(run, "TypeError")
        run.cancel()
        h.drain()
        assert status(run) == sk.Status.CANCELLED
        assert sorted(shop.done[-2:]) == ["refund pay-action", "refund pay-child"]


@pytest.mark.parametrize("wait", ["result", "sleep"])
def test_time_running_out_on_a_bug_further_down_refunds_nobody(h, shop, code, wait):
    @sk.workflow
    def leaf() -> None:
        shop.charge("leaf")
        return None if code.new else {}["typo"]

    @sk.workflow
    def middle() -> None:
        leaf.handle().start().result()

    @sk.workflow(timeout=60)
    def top() -> None:
        shop.charge("top")
        child = middle.handle().start()
        child.result() if wait == "result" else None
        sk.sleep(DAY)

    run = top.handle().start()
    h.advance(3600)
    assert (status(run), shop.done) == (sk.Status.WAITING, ["charge top", "charge leaf"])
    code.new = True
    h.advance(A_WHILE + A_WHILE)
    assert status(run) == sk.Status.TIMED_OUT


def test_a_repair_reaches_the_grandparent(h, shop):
    @sk.workflow
    def middle() -> None:
        shop.step.delay("a").result()
        sk.sleep(DAY)

    @sk.workflow
    def top() -> None:
        middle.handle().start().result()

    shop.during["a"] = raising(TypeError())
    run = top.handle().start()
    h.drain()
    run.retry()
    h.drain()
    assert status(run) == sk.Status.WAITING


def test_a_parent_does_not_block_on_a_child_that_has_just_been_repaired(h, shop, faults):
    @sk.workflow
    def parent() -> str:
        return shop.step.delay("a").result()

    def repaired_meanwhile(run):
        for child in h.engine.store.children.stuck(run):
            repairs.resolve(h.engine, child.id, None, "by hand", repairs.Signer(None))
            execute(h.engine, child.id)

    shop.during["a"] = raising(TypeError())
    faults.at("after_finding_stuck_children", do=repaired_meanwhile)
    assert parent.handle().start().result() == "by hand"


def test_use_it_or_else_start_it(h, leg):
    @sk.workflow
    def lazy() -> str:
        try:
            return leg.handle("k").result()
        except sk.RunNotFound:
            return leg.handle("k").start("a").result()

    assert lazy.handle().start().result() == "pay-a"


def test_reordering_children_with_equal_input_blocks(h, code, leg):
    @sk.workflow
    def both() -> None:
        for id in "ba" if code.new else "ab":
            leg.handle(id).start("same")
        sk.sleep(1)

    run = both.handle().start_inline()
    code.new = True
    h.advance(1)
    assert_blocked(run, "starts 'b' where the run had started 'a'")


def test_gather_takes_a_run_that_already_existed(h, leg):
    @sk.workflow
    def both() -> list[str]:
        return sk.gather(leg.handle(id).start(id) for id in "ab")

    leg.handle("a").start("a")
    run = both.handle().start()
    h.advance(1)
    assert run.result() == ["pay-a", "pay-b"]
