"""`async def` actions, and `.aio` on handles."""

import asyncio
import threading

import pytest

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from tests.machines.parts import Ev, S, Stop, stoppable
from tests.support.asserting import DAY, assert_blocked, raising


def test_results_errors_and_retries(h, calling):
    keys = []

    @sk.action
    async def fetch(n: int) -> int:
        await asyncio.sleep(0)
        keys.append(await asyncio.create_task(key()))
        if sk.attempt() < 3:
            raise ConnectionError
        return 10 // n

    async def key():
        return sk.idempotency_key()

    def code():
        try:
            return fetch(0)
        except ZeroDivisionError:
            return fetch.delay(5).result()

    run = calling(code)
    h.advance(DAY)

    assert run.result() == 2
    assert keys == [keys[0]] * 3 + [keys[3]] * 3
    assert keys[0] != keys[3]


def test_an_async_undo_and_an_async_mock(h, calling):
    undone = []

    @sk.action
    async def pay(amount: int) -> str:
        return "payment"

    @pay.compensate
    async def refund(payment: str, amount: int) -> None:
        await asyncio.sleep(0)
        undone.append((payment, amount))

    async def pretend(amount):
        return "mocked"

    calling(lambda: [pay(5), raising(ValueError())()])
    assert undone == [("payment", 5)]
    h.mock(pay, pretend)
    assert calling(lambda: pay(5)).result() == "mocked"


def test_a_bug_blocks(calling):
    @sk.action
    async def broken():
        return None.misspelt

    assert_blocked(calling(broken), "AttributeError")


def test_a_call_is_synchronous_everywhere(calling):
    @sk.action
    async def inner() -> int:
        await asyncio.sleep(0)
        return 1

    @sk.action
    async def outer() -> int:
        return await asyncio.to_thread(inner) + 1

    assert (inner(), outer(), calling(outer).result()) == (1, 2, 2)


def test_a_timeout_cancels_the_coroutine(skipper):
    cancelled = threading.Event()

    @sk.action(timeout=0.05, retry=sk.Retry(attempts=1))
    async def hang():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            raise

    @sk.workflow
    def hanging():
        hang()

    with pytest.raises(sk.RunFailed) as failed:
        hanging.handle().start_inline().result(0)
    assert type(failed.value.__cause__) is TimeoutError
    assert cancelled.wait(60)


def test_an_inline_start_from_a_running_loop(skipper):
    @sk.action
    async def whose() -> str:
        await asyncio.sleep(0)
        return sk.run_id()

    @sk.workflow
    def asking() -> str:
        return whose()

    async def view():
        started = await asking.handle("b").aio.start_inline()
        return asking.handle("a").start_inline().result(0), await started.result(0)

    assert asyncio.run(view()) == ("a", "b")


class Tally(sk.Workflow, name="canvas.Tally"):
    count: int = sk.state_field(0)

    def run(self, goal: int) -> int:
        sk.wait_until(lambda: self.count >= goal)
        return self.count

    @sk.signal
    def add(self, n: int) -> int:
        self.count += n
        return self.count

    @sk.query
    def so_far(self) -> int:
        return self.count


def test_the_calls_of_a_handle(h):
    async def view():
        run = await Tally.handle("run").aio.start(5)
        await run.discard(await run.signal(Tally.add, 100))
        receipt = await run.once("key").signal(Tally.add, 2)
        assert await receipt.status() == "pending"
        assert (await receipt.result(), await receipt.status()) == (2, "applied")
        assert (await run.once("key").signal(Tally.add, 2)).number == receipt.number
        assert (await run.query(Tally.so_far), (await run.describe()).status) == (2, "WAITING")
        with pytest.raises(TimeoutError):
            await run.result()
        assert await Tally.handle("run").signal(Tally.add, 3).aio.result() == 5
        assert await run.result() == 5
        assert await run.history() == Tally.handle(run.id).history()

        other = await Tally.handle().aio.start(1)
        await other.cancel("enough")
        with pytest.raises(sk.RunCancelled, match="enough"):
            await other.result()

    asyncio.run(view())


def test_repairs(calling):
    tries = []

    @sk.action
    def broken():
        tries.append(1)
        raise TypeError

    async def view(run):
        await run.retry()
        with pytest.raises(sk.RunBlocked):
            await run.result()
        await run.resolve("fixed")
        return await run.result()

    assert (asyncio.run(view(calling(broken).aio)), tries) == ("fixed", [1, 1])


def test_the_calls_of_a_machines_handle(h):
    class Gate(sk.StateMachine[S, Ev, str]):
        initial = S.A

        def define(self, m):
            stoppable(m, S.A)

    async def view():
        gate = await Gate.handle().aio.start_inline("north")
        assert (await gate.state(), await gate.is_terminal()) == (S.A, False)
        assert (await (await gate.send(Stop())).result()).state is S.DONE
        assert (await gate.result(), await gate.is_terminal()) == (S.DONE, True)
        assert (await gate.snapshot()).current_state is S.DONE
        assert "DONE" in await gate.mermaid()
        assert await (await Gate.handle().aio.start("south")).state() is S.A

    asyncio.run(view())


def test_waiting_holds_no_thread_and_can_be_cancelled(skipper):
    async def view():
        run = await Tally.handle().aio.start(1)
        with pytest.raises(TimeoutError, match="still PENDING"):
            await run.result(0.01)
        # More than the loop has threads, so the calls below would otherwise never get one.
        first, *waits = [asyncio.create_task(run.result()) for _ in range(40)]
        await asyncio.sleep(0)
        first.cancel()
        await run.signal(Tally.add, 1)
        await asyncio.to_thread(run_due, skipper.engine)
        assert await asyncio.gather(*waits) == [1] * 39
        assert first.cancelled()

    asyncio.run(view())
