"""Workflow code can't hand work to a thread, a process or a greenlet."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import pytest

import skipper_celery as sk
from tests.machines.parts import Ev, Go, S, stoppable, to
from tests.support.asserting import A_WHILE, assert_blocked

SPAWN = multiprocessing.get_context("spawn")


def at(code):
    return f" at {__file__}:{code.__code__.co_firstlineno},"


def finish(worker):
    worker.start()
    worker.join()


@pytest.fixture
def paid(tmp_path):
    """`paid.touch` is an effect that shows from any process."""
    return tmp_path / "paid"


COLD = {
    "thread": lambda pay: threading.Thread(target=pay).start(),
    "timer": lambda pay: threading.Timer(0, pay).start(),
    "executor": lambda pay: list(ThreadPoolExecutor().map(pay, [0o600])),
    "process": lambda pay: SPAWN.Process(target=pay).start(),
    "pool": lambda pay: SPAWN.Pool(1).apply(pay),
    "to_thread": lambda pay: asyncio.run(asyncio.to_thread(pay)),
}


@pytest.mark.parametrize("start", COLD.values(), ids=COLD)
def test_it_blocks_whatever_the_code_catches_and_heals_with_a_fix(
    h, calling, shop, code, paid, start
):
    def careless():
        shop.charge("card")
        with suppress(BaseException):
            code.new or start(paid.touch)

    threads = set(threading.enumerate())
    run = calling(careless)

    assert_blocked(run, at(start), "sk.gather", "sk.unchecked")
    assert not paid.exists() and threads >= set(threading.enumerate())
    code.new = True
    h.advance(A_WHILE)
    assert (run.result(), shop.done) == (None, ["charge card"])


WARM = {
    "threads": (lambda: ThreadPoolExecutor(1), lambda pool, fn: pool.submit(fn).result()),
    "processes": (lambda: ProcessPoolExecutor(1, SPAWN), lambda pool, fn: pool.submit(fn).result()),
    "apply": (lambda: SPAWN.Pool(1), lambda pool, fn: pool.apply(fn)),
    "starmap": (lambda: ThreadPool(1), lambda pool, fn: pool.starmap(fn, [()])),
    "imap": (lambda: ThreadPool(1), lambda pool, fn: list(pool.imap(fn, [0o600]))),
}


@pytest.mark.parametrize(("make", "give"), WARM.values(), ids=WARM)
def test_a_pool_that_is_already_running_blocks_and_stays_usable(calling, paid, make, give):
    with make() as pool:
        give(pool, int)
        assert_blocked(calling(lambda: give(pool, paid.touch)), "executor or a pool", at(give))
        give(pool, int)  # it has one worker, which would have paid by now
        assert not paid.exists()


@pytest.mark.parametrize(
    "where", ["__init__", "on_finished", "handler", "condition", "guard", "define", "timeout"]
)
def test_every_kind_of_workflow_code_is_guarded(h, paid, where):
    here = []

    def reach(place):
        if here and place == where:
            with suppress(BaseException):
                COLD["thread"](paid.touch)
        return 60

    class Flow(sk.Workflow):
        def __init__(self):
            reach("__init__")

        def run(self):
            sk.wait_until(lambda: not reach("condition"), timeout=1)

        @sk.signal
        def poke(self):
            reach("handler")

        def on_finished(self, status):
            reach("on_finished")

    class Machine(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            reach("define")
            m.state(S.A).on(Go, to(S.B), guard=lambda event: reach("guard"))
            m.state(S.B).timeout(lambda: reach("timeout"), to(S.A))
            stoppable(m)

    if where in ("guard", "define", "timeout"):
        (run := Machine.handle().start()).send(Go())
    else:
        (run := Flow.handle().start()).signal(Flow.poke)
    here.append(True)
    h.advance(2)

    assert_blocked(run, "started a thread", at(COLD["thread"]))
    assert not paid.exists()


def test_actions_and_checkpoints_may_use_threads_and_skipper_uses_its_own(calling):
    done = []

    def work():
        finish(threading.Thread(target=done.append, args=[1]))

    @sk.action(timeout=60)
    def timed() -> None:
        work()

    @sk.action
    async def waiting() -> None:
        await asyncio.to_thread(work)

    run = calling(lambda: [timed(), waiting(), sk.checkpoint("once", work)])
    assert (run.result(), done) == ([None] * 3, [1] * 3)


@pytest.mark.parametrize("patches", [True, False], ids=["patched", "imported by the workflow"])
@pytest.mark.slow
def test_under_gevent(script, patches):
    output = script(f"""
        if {patches}:
            from gevent import monkey; monkey.patch_all()
        import threading
        import skipper_celery as sk
        from skipper_celery.testing import Harness

        paid = []

        @sk.workflow
        def careless(how: str) -> None:
            import gevent, gevent.pool
            pay, pool = lambda: paid.append(how), gevent.pool.Pool(1)
            try:
                if how == "thread": threading.Thread(target=pay).start()
                if how == "spawn": gevent.spawn(pay)
                if how == "later": gevent.spawn_later(0, pay)
                if how == "pool": pool.spawn(pay)
                if how == "native": gevent.get_hub().threadpool.spawn(pay).get()
            finally:
                pool.join()
                gevent.sleep(0.01)

        with Harness():
            for how in ("spawn", "later", "pool", "native", "thread"):
                print(careless.handle().start_inline(how).describe().reason)
        assert paid == [], paid
    """)
    for line in range(14, 19):
        assert f"app.py:{line}, which every replay" in output


@pytest.mark.slow
def test_the_guards_import_none_of_what_they_guard(script):
    script("""
        import sys
        import skipper_celery as sk

        sk.Workflow
        for name in ("django.db", "gevent", "sqlalchemy.orm", "multiprocessing.pool"):
            assert name not in sys.modules, name
    """)
