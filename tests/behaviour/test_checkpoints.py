from contextlib import suppress

import pytest

import skipper_celery as sk
from skipper_engine.errors import StoreUnavailable
from skipper_engine.execution.executor import execute
from tests.support.asserting import DAY, assert_blocked, outline, raising, status


def test_only_the_action_in_flight_repeats_and_with_its_key(h, shop, process):
    @sk.workflow
    def three() -> list[str]:
        return [shop.step(name) for name in "abc"]

    shop.during["b"] = process.die
    with process.dies():
        three.handle("r").start_inline()
    h.advance(29)
    assert shop.done == ["a", "b"]
    process.recover()
    assert three.handle("r").result() == ["A", "B", "C"]
    assert shop.done == ["a", "b", "b", "c"]
    assert shop.keys[1] == shop.keys[2]
    assert len(set(shop.keys)) == 3
    assert [outcome for _, _, outcome in outline(three.handle("r"))] == ["ok", "lost", "ok", "ok"]


def test_eventual_repeats_unsaved_actions_with_the_same_keys_and_draws(h, shop, process):
    draws = []

    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def batch() -> None:
        shop.step("a")
        sk.sleep(1)
        draws.append((sk.uuid4(), sk.random()))
        shop.step("b")
        shop.step("c")

    run = batch.handle().start_inline()
    shop.during["c"] = process.die
    with process.dies():
        h.advance(1)
    process.recover()
    assert status(run) == sk.Status.COMPLETED
    assert shop.done == ["a", "b", "c", "b", "c"]
    assert shop.keys[1:3] == shop.keys[3:5]
    assert draws[0] == draws[1]


def test_an_action_with_an_undo_is_immediate_in_any_mode(h, shop, process):
    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def pay() -> None:
        shop.step("a")
        shop.charge("x")
        shop.step("b")

    shop.during["b"] = process.die
    with process.dies():
        pay.handle().start_inline()
    process.recover()
    assert shop.done == ["a", "charge x", "b", "b"]


def test_modes_mix_by_action(h, shop, process):
    @sk.action(checkpoint_mode=sk.EVENTUAL)
    def cheap(name: str) -> None:
        shop.step(name)

    @sk.workflow
    def mixed() -> None:
        cheap("a")
        shop.step("b")
        cheap("c")
        cheap("d")

    shop.during["d"] = process.die
    with process.dies():
        mixed.handle().start_inline()
    process.recover()
    assert shop.done == ["a", "b", "c", "d", "c", "d"]


def test_a_waits_outcome_is_durable_before_an_eventual_action(h, shop, process):
    class Ask(sk.Workflow, checkpoint_mode=sk.EVENTUAL):
        yes: bool = sk.state_field(False)

        def run(self) -> None:
            shop.step(str(sk.wait_until(lambda: self.yes, timeout=0)))

        @sk.signal
        def agree(self) -> None:
            self.yes = True

    shop.during["False"] = process.die
    with process.dies():
        Ask.handle("r").start_inline()
    Ask.handle("r").signal(Ask.agree)
    process.recover()
    assert shop.done == ["False", "False"]


def test_an_owner_that_was_replaced_writes_nothing_and_sees_no_error(h, shop):
    caught = []

    @sk.workflow
    def slow() -> None:
        try:
            shop.charge("x")
            shop.step("b")
        except Exception as error:
            caught.append(error)
            raise

    def freeze():
        h.advance(60)
        h.drain()  # arms the safety net
        h.advance(10)
        h.drain()

    shop.during["charge x"] = freeze
    run = slow.handle().start_inline()
    assert (status(run), caught) == (sk.Status.COMPLETED, [])
    assert shop.done == ["charge x", "charge x", "b"]


def test_an_owner_frozen_between_actions_starts_no_other(h, shop):
    frozen = []

    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def slow() -> None:
        shop.step("a")
        if not frozen:
            frozen.append(True)
            for _ in range(2):
                h.advance(60)
                h.drain()
        shop.step("b")

    slow.handle().start_inline()
    assert shop.done == ["a", "a", "b"]


def test_a_run_that_keeps_killing_its_process_blocks_after_five(h, shop, process):
    tries = []

    @sk.action
    def poison() -> str:
        tries.append(sk.idempotency_key())
        process.die()

    @sk.workflow
    def doomed() -> str:
        shop.charge("x")
        return poison()

    run = doomed.handle().start()
    for _ in range(5):
        with process.dies():
            process.recover()
    process.recover()
    assert_blocked(run, "5 times", "poison #1", "resolve()")
    assert (len(tries), len(set(tries)), shop.done) == (5, 1, ["charge x"])
    run.resolve("fine")
    assert run.result() == "fine"


def test_progress_resets_the_count_of_lost_leases(h, shop, process):
    @sk.workflow
    def unlucky() -> None:
        for number in range(8):
            shop.step(str(number))

    shop.during = {str(number): process.die for number in range(8)}
    run = unlucky.handle().start()
    for _ in range(8):
        with process.dies():
            process.recover()
    process.recover()
    assert status(run) == sk.Status.COMPLETED


@pytest.mark.parametrize("point", ["before_commit", "after_commit"])
def test_a_failed_checkpoint_is_retried_and_the_action_is_not(h, shop, faults, point):
    @sk.workflow
    def long() -> None:
        shop.step("a" * 5000)  # big enough to be sealed in a segment
        shop.step("b")

    faults.at(point, do=raising(sk.StoreError("gone")), once=True)
    run = long.handle().start_inline()
    assert status(run) == sk.Status.COMPLETED
    assert len(shop.done) == len(run.history()) == 2


def test_a_database_outage_never_reaches_workflow_code(h, shop, faults):
    def gone(run, write):
        raise sk.StoreError("gone")

    @sk.workflow
    def careful() -> None:
        shop.charge("x")
        with suppress(Exception):
            shop.step("a")
        shop.step("b")

    outage = faults.at("before_commit", do=gone, when=lambda *_: "a" in shop.done)
    run = careful.handle().start_inline()
    outage.detach()
    h.advance(40)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge x", "a", "a", "b"])


def test_a_long_run_gives_its_worker_back(h, shop):
    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def long() -> None:
        for name in "abc":
            shop.step(name)

    shop.during = {name: lambda: h.advance(6) for name in "abc"}
    run = long.handle("r").start()
    execute(h.engine, "r")
    assert (status(run), shop.done) == (sk.Status.RUNNING, ["a", "b"])
    run.result()
    assert shop.done == ["a", "b", "c"]


def test_a_write_never_grows_with_history(h, shop, faults):
    sizes = []

    def measure(run, write):
        sizes.append(len(write.columns.get("history", b"")) + sum(map(len, write.segments)))

    @sk.workflow
    def many() -> int:
        results = [shop.step(str(sk.uuid4())) for _ in range(600)]
        sk.sleep(DAY)
        return len(set(results))

    faults.at("before_commit", do=measure)
    run = many.handle().start()
    h.advance(DAY)
    assert (run.result(), len(shop.done)) == (600, 600)
    assert max(sizes) < 4500


def test_an_action_gets_copies_and_its_result_is_a_copy(h):
    kept = []

    @sk.action
    def grow(items: list[int]) -> list[int]:
        items.append(1)
        kept.append(items)
        return items

    @sk.workflow
    def twice() -> list[list[int]]:
        mine: list[int] = []
        theirs = grow(mine)
        kept[0].append(2)
        return [mine, theirs]

    assert twice.handle().start().result() == [[], [1]]


def test_outside_a_workflow_an_action_is_a_function(shop):
    @sk.action
    def double(number: int) -> int:
        return number * 2

    assert double(2) == double.named("n")(2) == 4
    with pytest.raises(sk.DefinitionError, match="only for an action"):
        sk.idempotency_key()
    with pytest.raises(sk.DefinitionError, match="can't call sleep"):
        sk.sleep(1)


def test_outages_in_a_row_count_as_no_lost_lease(h, shop, monkeypatch):
    @sk.workflow
    def order() -> None:
        shop.step("a" * 5000)  # sealed in a segment, which each later turn has to read
        sk.sleep(1)
        shop.step("b")

    run, is_full = (
        order.handle("run").start_inline(),
        raising(StoreUnavailable("The disk is full.")),
    )
    with monkeypatch.context() as patch:
        patch.setattr(h.engine.store.runs, "segments", is_full)
        h.advance(600)
        assert run.describe().reason == "It goes on by itself. The disk is full."
        assert h.engine.store.runs.get("run").epoch > 10
    h.advance(10)

    assert status(run) == sk.Status.COMPLETED
    assert [entry.outcome for entry in run.history() if entry.kind == "action"] == ["ok", "ok"]
