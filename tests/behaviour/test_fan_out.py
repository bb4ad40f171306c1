import random
from itertools import permutations

import pytest

import skipper_celery as sk
from skipper_engine.execution.executor import execute
from tests.support.asserting import A_WHILE, DAY, assert_blocked, raising, status


def queued(h, run):
    """The ids of the run's open children, oldest first."""
    started = [entry.child for entry in run.history() if entry.outcome == "started"]
    return [id for id in started if h.engine.store.runs.get(id).due_at is not None]


def test_delayed_actions_run_on_their_own_and_gather_keeps_the_order(h, shop):
    seen = []

    @sk.action(queue="slow")
    def square(number: int) -> int:
        seen.append((sk.run_id(), sk.idempotency_key()))
        return number * number

    @sk.workflow
    def squares() -> list[int]:
        return sk.gather(square.delay(number) for number in range(5))

    run = squares.handle("r").start_inline()
    assert (seen, run.describe().waiting_for) == ([], "5 children")
    assert {h.engine.store.runs.get(id).queue for id in queued(h, run)} == {"slow"}
    assert run.result() == [0, 1, 4, 9, 16]
    assert ({id for id, _ in seen}, len(set(seen))) == ({"r"}, 5)
    assert h.engine.store.runs.get("r").epoch == 2  # only the last one woke it


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_replay_agrees_under_any_order_of_completion(h, shop, order):
    passes = []

    @sk.workflow
    def racing() -> None:
        futures = [shop.step.delay(name) for name in "abc"]
        seen = [sk.first(futures).result(), [future.done() for future in futures]]
        seen += [future.result() for future in sk.as_completed(futures)]
        passes.append([*seen, sk.now()])
        sk.sleep(DAY)

    run = racing.handle("r").start_inline()
    children = queued(h, run)
    for position in order:
        h.engine.clock.at += 10**9
        execute(h.engine, children[position])
        execute(h.engine, "r")
    ended = h.now
    h.advance(DAY)
    names = ["ABC"[position] for position in order]
    assert passes == [[names[0], [n == order[0] for n in range(3)], *names, ended]] * 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_limit_caps_a_large_fan_out_whatever_the_order(h, shop, seed):
    passes, rng = [], random.Random(seed)

    @sk.workflow
    def many() -> None:
        futures = (shop.step.delay(f"n{number}") for number in range(500))
        passes.append([future.result() for future in sk.as_completed(futures, limit=20)])
        sk.sleep(1)

    many.handle("r").start_inline()
    while running := [due.id for due in h.engine.store.schedule.earliest(99) if due.id != "r"]:
        assert len(running) <= 20
        for id in rng.sample(running, max(1, len(running) * 3 // 4)):
            execute(h.engine, id)
        execute(h.engine, "r")
    h.advance(1)
    assert passes == [[name.upper() for name in shop.done]] * 2
    assert len(set(shop.done)) == len(shop.done) == 500


def test_a_delayed_action_retries_and_survives_a_crash_with_its_key(h, shop, process):
    @sk.workflow
    def one() -> str:
        return shop.step.delay("a").result()

    run = one.handle().start_inline()
    shop.during["a"] = raising(ConnectionError())
    h.drain()
    shop.during["a"] = process.die
    with process.dies():
        h.advance(1)
    process.recover()
    assert (run.result(), len(shop.keys), len(set(shop.keys))) == ("A", 3, 1)


def test_gather_can_return_errors(h, shop):
    @sk.workflow
    def tolerant() -> list[str]:
        return [repr(r) for r in sk.gather(map(shop.step.delay, "ab"), return_exceptions=True)]

    shop.during["a"] = raising(KeyError("a"))
    assert tolerant.handle().start().result() == ["KeyError('a')", "'B'"]


def test_a_failure_drops_the_queued_awaits_the_running_and_then_undoes(h, shop):
    @sk.workflow
    def paying() -> None:
        shop.charge("first")
        sk.gather(shop.charge.delay(name) for name in ("done", "running", "failing", "queued"))

    run = paying.handle("r").start_inline()
    done, running, failing, _ = queued(h, run)

    def meanwhile():
        execute(h.engine, failing)
        execute(h.engine, "r")
        assert (status(run), shop.done[-1]) == (sk.Status.COMPENSATING, "charge failing")

    shop.during = {"charge running": meanwhile, "charge failing": raising(ValueError("no"))}
    execute(h.engine, done)
    execute(h.engine, running)
    with pytest.raises(sk.RunFailed, match="ValueError: no"):
        run.result()
    assert shop.done[4:] == ["refund pay-running", "refund pay-done", "refund pay-first"]
    assert "charge queued" not in shop.done


def test_even_if_failed_undoes_only_what_was_tried_and_with_its_key(h):
    keys = {"tried": [], "undone": []}

    @sk.action
    def hold(name: str) -> None:
        keys["tried"].append(sk.idempotency_key())
        raise ConnectionError

    @hold.compensate(even_if_failed=True)
    def release(result: None, name: str) -> None:
        keys["undone"].append(sk.original_key())

    @sk.workflow
    def holding() -> None:
        sk.gather([hold.delay("a"), hold.delay("b")])

    run = holding.handle().start_inline()
    execute(h.engine, queued(h, run)[0])
    run.cancel()
    execute(h.engine, run.id)
    h.drain()
    assert (status(run), len(keys["tried"]), keys["undone"]) == ("CANCELLED", 1, keys["tried"])


def test_a_delayed_charge_in_flight_at_a_crash_is_finished_and_undone(h, shop, process):
    @sk.workflow
    def paying() -> None:
        shop.charge.delay("a").result()

    run = paying.handle().start_inline()
    shop.during["charge a"] = process.die
    with process.dies():
        h.drain()
    run.cancel()
    process.recover()
    assert (status(run), shop.done) == ("CANCELLED", ["charge a", "charge a", "refund pay-a"])


def test_a_future_can_be_cancelled(h, shop):
    @sk.workflow
    def fickle() -> str:
        future = shop.charge.named("maybe").delay("a")
        future.cancel()
        try:
            return future.result()
        except sk.RunCancelled:
            return "dropped"

    assert (fickle.handle().start().result(), shop.done) == ("dropped", [])


def test_a_cancel_lands_in_a_wait_for_results_and_replays_there(h, shop, process):
    @sk.workflow
    def waiting() -> None:
        future = shop.step.delay("a")
        try:
            future.result()
        except sk.Cancelled:
            shop.notify(future.result())
            shop.notify("bye")

    run = waiting.handle().start_inline()
    run.cancel()
    execute(h.engine, run.id)
    shop.during["bye"] = process.die
    with process.dies():
        h.drain()
    process.recover()
    assert (status(run), shop.done) == (sk.Status.CANCELLED, ["a", "A", "bye", "bye"])


@pytest.mark.parametrize("remedy", ["retry", "resolve", "retry the child", "timeout then retry"])
def test_a_bug_in_a_delayed_action_blocks_its_parent_and_refunds_nobody(h, shop, remedy):
    @sk.workflow(timeout=DAY if "timeout" in remedy else None)
    def paying() -> list[str]:
        shop.charge("x")
        return sk.gather(map(shop.step.delay, "ab"))

    shop.during["a"] = raising(TypeError("bug"))
    run = paying.handle().start()
    h.advance(2 * DAY)
    assert_blocked(run, "step #1", "TypeError: bug")
    assert (run.describe().action, sorted(shop.done)) == ("step", ["a", "b", "charge x"])
    if remedy == "resolve":
        run.resolve("by hand")
    elif remedy == "retry the child":
        sk.Handle(None, run.history()[1].child).retry()
    else:
        run.retry()
    h.drain()
    if "timeout" in remedy:
        assert status(run).is_final
    else:
        assert run.result() == ["by hand" if remedy == "resolve" else "A", "B"]


def test_a_condition_can_watch_a_future_while_signals_are_applied(h, shop):
    class Either(sk.Workflow):
        stop: bool = sk.state_field(False)

        def run(self) -> bool:
            future = shop.step.delay("a")
            sk.wait_until(lambda: future.done() or self.stop)
            sk.sleep(1)
            return self.stop

        @sk.signal
        def halt(self) -> None:
            self.stop = True

    finishing, stopped = Either.handle().start_inline(), Either.handle().start_inline()
    stopped.signal(Either.halt)
    execute(h.engine, stopped.id)
    h.advance(1)
    assert (finishing.result(), stopped.result()) == (False, True)


def test_what_nobody_waits_for_still_runs(h, shop):
    @sk.workflow
    def fire_and_forget(again: bool) -> None:
        shop.step.delay(f"{again}")
        if again:
            sk.continue_as_new(False)

    assert status(fire_and_forget.handle().start_inline(True)) == sk.Status.COMPLETED
    h.drain()
    assert sorted(shop.done) == ["False", "True"]


@pytest.mark.parametrize("was_delayed", [False, True])
def test_a_call_can_become_delayed_or_stop_being_so(h, shop, code, was_delayed):
    @sk.workflow
    def changing() -> str:
        result = shop.step.delay("a").result() if was_delayed != code.new else shop.step("a")
        sk.sleep(1)
        return result

    run = changing.handle().start_inline()
    code.new = True
    h.advance(A_WHILE)
    assert (run.result(), shop.done) == ("A", ["a"])


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda shop: sk.first([]), "no futures"),
        (lambda shop: sk.gather([shop.step("a")]), "'A' is not a future"),
        (lambda shop: list(sk.as_completed([], limit=0)), "1 or more"),
        (lambda shop: shop.step.delay(1), "should be str"),
    ],
)
def test_misuse_blocks(h, shop, misuse, words):
    @sk.workflow
    def sloppy() -> None:
        misuse(shop)

    assert_blocked(sloppy.handle().start_inline(), words)


def test_outside_a_workflow_a_plain_action_cannot_be_delayed(shop):
    with pytest.raises(sk.DefinitionError, match=r"can't call step\.delay"):
        shop.step.delay("a")


def test_a_repeated_resolve_does_not_reach_another_child(h, shop):
    @sk.workflow
    def paying() -> list[str]:
        return sk.gather(map(shop.charge.delay, "ab"))

    shop.during = {f"charge {name}": raising(TypeError()) for name in "ab"}
    run = paying.handle().start()
    h.drain()
    run.resolve("by hand")
    with pytest.raises(sk.RunConflict):
        run.resolve("by hand")
    h.drain()
    assert_blocked(run, "charge #")


def test_a_cancelled_named_future_replays(h, shop):
    @sk.workflow
    def fickle() -> None:
        shop.step.named("x").delay("a").cancel()
        sk.sleep(1)

    run = fickle.handle().start()
    h.advance(1)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, [])


@pytest.mark.parametrize("change", ["raise", "call", "gate"])
def test_results_that_were_handled_are_the_past(h, shop, code, change):
    versions = []

    @sk.workflow
    def handling() -> None:
        shop.charge("x")
        for _ in sk.as_completed([shop.step.delay(name) for name in "abc"]):
            if code.new and change == "gate":
                versions.append(sk.version("v", 1, 2))
            elif code.new:
                shop.notify("new") if change == "call" else raising(ValueError())()

    run = handling.handle("r").start_inline()
    for child in queued(h, run)[:2]:
        execute(h.engine, child)
    execute(h.engine, "r")
    code.new = True
    h.drain()
    assert status(run) == ("COMPLETED" if change == "gate" else "BLOCKED")
    assert (set(versions) <= {1}, sorted(shop.done)) == (True, ["a", "b", "c", "charge x"])


def test_a_named_delayed_call_can_be_added_behind_a_run(h, shop, code):
    @sk.workflow
    def growing() -> None:
        if code.new:
            shop.notify.named("n").delay("new").result()
        shop.step("a")
        sk.sleep(1)

    run = growing.handle().start_inline()
    code.new = True
    h.advance(1)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["a", "new"])


def test_what_was_delayed_before_the_point_of_no_return_is_not_dropped(h, shop):
    @sk.workflow
    def paying_out() -> None:
        shop.charge("x")
        shop.step.delay("pay out")
        sk.clear_compensations()
        raise ValueError

    paying_out.handle().start_inline()
    h.drain()
    assert shop.done == ["charge x", "pay out"]


def test_a_delayed_action_is_undone_in_the_order_of_its_end(h, shop):
    @sk.workflow
    def both() -> None:
        shop.charge.delay("first")
        sk.sleep(10)
        shop.charge("second")
        raise ValueError

    both.handle().start()
    h.advance(10)
    assert shop.done[2:] == ["refund pay-second", "refund pay-first"]


@pytest.mark.parametrize(("repair", "calls"), [("retry", 2), ("resolve", 1)])
def test_a_delayed_action_that_failed_in_on_finished_can_be_repaired(h, shop, repair, calls):
    class Tidy(sk.Workflow):
        def run(self) -> None: ...

        def on_finished(self, status) -> None:
            shop.step.delay("a").result()

    shop.during["a"] = raising(ValueError())
    run = Tidy.handle().start()
    h.drain()
    run.retry() if repair == "retry" else run.resolve("done")
    run.result()
    assert shop.keys == shop.keys[:1] * calls
