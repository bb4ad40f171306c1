"""Async actions share one event loop in each process."""

import asyncio
import textwrap
import time

import httpx
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

import skipper_celery as sk
from tests.support.asserting import assert_blocked


def test_two_actions_share_a_client_and_its_connection(h, server):
    server.body = {"ok": True}
    client = httpx.AsyncClient(base_url=server.url)

    @sk.action
    async def reserve() -> dict:
        return (await client.get("/")).json()

    @sk.action(timeout=60)
    async def confirm() -> dict:
        return (await client.post("/")).json()

    @sk.workflow
    def order() -> list[dict]:
        return [reserve(), confirm(), confirm.delay().result()]

    assert order.handle().start().result() == [{"ok": True}] * 3
    assert reserve() == {"ok": True}
    sk.action(client.aclose)()


def test_they_share_an_engine_too(h, postgresql_url):
    engine = create_async_engine(sa.make_url(postgresql_url).set(drivername="postgresql+psycopg"))

    @sk.action
    async def backend() -> int:
        async with engine.connect() as connection:
            return await connection.scalar(sa.text("SELECT pg_backend_pid()"))

    @sk.workflow
    def thrice() -> set[int]:
        return {backend(), backend(), backend.delay().result()}

    assert len(thrice.handle().start().result()) == 1
    sk.action(engine.dispose)()


def test_each_has_its_own_key_and_one_may_call_another(h):
    @sk.action
    async def inner() -> str:
        return sk.idempotency_key()

    @sk.action
    async def outer() -> list[str]:
        return [sk.idempotency_key(), *[await asyncio.to_thread(inner) for _ in range(2)]]

    @sk.workflow
    def keys() -> list[str]:
        return [*outer(), *outer()]

    assert len(set(keys.handle().start().result())) == 6


def test_a_direct_call_of_another_is_refused_before_it_runs(h):
    called = []

    @sk.action
    async def inner() -> None:
        called.append(True)

    @sk.action
    async def outer() -> None:
        await inner()

    @sk.workflow
    def order() -> None:
        outer()

    assert_blocked(order.handle().start_inline(), "asyncio.to_thread(inner, ...)")
    assert called == []


def test_actions_that_wait_for_others_in_threads_leave_those_some_threads(h):
    @sk.action
    async def inner() -> int:
        await asyncio.sleep(0.01)
        return await asyncio.to_thread(int, "1")

    @sk.action
    async def outer() -> int:
        return sum(await asyncio.gather(*(asyncio.to_thread(inner) for _ in range(40))))

    assert outer() == 40


async def _sleeps():
    await asyncio.sleep(60)


@pytest.mark.parametrize("work", [_sleeps, lambda: time.sleep(0.1)], ids=["async", "plain"])
@pytest.mark.parametrize("is_delayed", [False, True])
def test_a_timeout_names_its_action_and_its_limit(h, work, is_delayed):
    slow = sk.action(work, name="slow", timeout=0.05, retry=sk.Retry(attempts=1))

    @sk.workflow
    def patient() -> str:
        try:
            slow.delay().result() if is_delayed else slow()
        except TimeoutError as error:
            return str(error)

    said = patient.handle().start().result()
    assert "slow" in said and "0.05" in said


SHARES_A_LOOP = textwrap.dedent("""
    import asyncio, os
    import skipper_celery as sk

    @sk.action
    async def loop_of() -> int:
        await asyncio.sleep(0.01)
        return id(asyncio.get_running_loop())

    @sk.action
    async def loop_of_another() -> int:
        return await asyncio.to_thread(loop_of)
""")


@pytest.mark.slow
def test_a_forked_process_starts_a_loop_of_its_own(python):
    script = """
        first = loop_of()
        if (child := os.fork()) == 0:
            os._exit(0 if first != loop_of() == loop_of() else 1)
        print(os.waitpid(child, 0)[1], loop_of() == first)
    """
    assert python(SHARES_A_LOOP + textwrap.dedent(script)) == "0 True"


@pytest.mark.slow
def test_greenlets_share_it_too(python):
    patch = "import gevent.monkey; gevent.monkey.patch_all()"
    jobs = "[gevent.spawn(act) for act in [loop_of, loop_of_another] * 10]"
    script = f"print(len({{job.get() for job in {jobs}}}))"
    assert python(f"{patch}\n{SHARES_A_LOOP}\n{script}") == "1"
