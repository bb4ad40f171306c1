"""The cache stays within its bounds, and nothing shows when it drops a run."""

import gc
import io
import logging
import re
import sys
import threading
import weakref
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import count
from types import ModuleType
from zoneinfo import ZoneInfo

import numpy
import pytest
from pydantic import AnyUrl

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.execution import frames
from skipper_engine.execution.executor import execute
from skipper_engine.limits import MIB


class Held:
    pass


def test_no_durable_call_runs_from_a_finally_and_the_run_goes_on(h, shop, cache, caplog):
    left = []

    @sk.workflow
    def careful() -> str:
        try:
            sk.sleep(10)
        finally:
            left.append(True)
            sk.logger.error("leaving")
            shop.notify("released")
        return "done"

    run = careful.handle().start()
    h.drain()
    assert (cache.count, left) == (1, [])
    before = run.history()
    with caplog.at_level(logging.DEBUG):
        cache.clear()
    assert (cache.count, cache.weight, left) == (0, 0, [True])
    assert (shop.done, run.history(), caplog.messages) == ([], before, [])
    h.advance(10)
    assert (run.result(), shop.done) == ("done", ["released"])


def test_code_that_swallows_everything_is_dropped_all_the_same(h, shop, cache):
    @sk.workflow
    def stubborn() -> None:
        while True:
            try:
                sk.sleep(10)
                shop.notify("woke")
            except:  # noqa: E722
                continue

    stubborn.handle().start()
    h.drain()
    cache.clear()
    assert (cache.count, shop.done) == (0, [])


def test_the_next_run_does_not_see_the_error_of_a_handler_that_was_cut_short(h, cache):
    @sk.workflow
    def stubborn() -> None:
        while True:
            with suppress(BaseException):
                sk.sleep(10)

    @sk.workflow
    def handling() -> str:
        return repr(sys.exception())

    stubborn.handle().start()
    h.drain()
    cache.clear()
    assert handling.handle().start().result() == "None"


@pytest.mark.parametrize("place", ["variable", "attribute"])
def test_a_generator_that_it_holds_makes_no_call_later(h, shop, cache, place):
    def holding():
        try:
            yield
        finally:
            shop.notify("released")

    class Holder(sk.Workflow):
        def run(self) -> None:
            next(held := holding())
            if place == "attribute":
                self.held, held = held, None
            sk.sleep(10)

    Holder.handle().start()
    h.drain()
    assert cache.count == 1
    cache.clear()
    gc.collect()
    assert shop.done == []


def test_weighing_keeps_no_variable_alive(h, cache):
    @sk.workflow
    def brief() -> bool:
        held = Held()
        is_there = weakref.ref(held)
        sk.sleep(1)
        del held
        return is_there() is None

    run = brief.handle().start()
    h.advance(1)
    assert run.result() is True


def test_a_run_that_is_parked_in_a_with_block_holds_nothing(h, cache):
    locks = {"one": threading.Lock()}

    def nap():
        try:
            sk.sleep(1)
        except ValueError:
            sk.sleep(2)

    @sk.workflow
    def locking() -> None:
        with locks["one"]:
            nap()
        with suppress(KeyError):
            pass
        nap()

    locking.handle().start()
    h.drain()
    assert (cache.count, locks["one"].locked()) == (0, False)
    h.advance(1)
    assert cache.count == 1


@pytest.fixture
def library(monkeypatch):
    """It keeps a tenant for each thread, as many do, and is not the app's own code."""
    module = ModuleType("tenants")
    monkeypatch.setitem(sys.modules, "tenants", module)
    exec("from threading import local\nhere = local()\ndef use(t): here.tenant = t", vars(module))
    return module


@pytest.mark.parametrize("way", ["own", "module", "function"])
def test_runs_that_set_a_thread_local_never_see_each_others(h, cache, library, way):
    here, use, seen = library.here, library.use, []
    look = sk.action(name="look")(lambda: seen.append(here.tenant))

    def own(tenant):
        here.tenant = tenant

    enter = {"own": own, "module": lambda t: library.use(t), "function": use}[way]

    @sk.workflow
    def billing(tenant: str) -> None:
        enter(tenant)
        sk.sleep(1)
        look()

    for tenant in "ab":
        billing.handle().start(tenant)
        h.advance(0.1)
    h.advance(1)
    assert seen == ["a", "b"]


@pytest.mark.parametrize("way", ["finally", "generator"])
def test_a_parked_run_holds_no_lock(h, cache, way):
    lock = threading.Lock()
    hidden = [lock]

    def in_a_finally():
        lock.acquire()
        try:
            sk.sleep(1)
        finally:
            lock.release()

    def items():
        with hidden[0]:
            yield 1

    def in_a_generator():
        for _ in items():
            sk.sleep(1)

    hold = in_a_finally if way == "finally" else in_a_generator
    sk.workflow(name="holder")(lambda: hold()).handle().start()
    h.drain()
    assert not lock.locked()


def test_an_interrupt_while_a_run_is_weighed_drops_it(h, cache):
    left = []

    class Interrupting:
        def __sizeof__(self):
            raise KeyboardInterrupt

    @sk.workflow
    def holder() -> None:
        held = Interrupting()
        try:
            sk.sleep(1)
        finally:
            left.append(type(held))

    holder.handle().start()
    with pytest.raises(KeyboardInterrupt):
        h.drain()
    assert (cache.count, left) == (0, [Interrupting])


TABLE = [bytes(4 * MIB)]


def test_what_its_module_holds_anyway_does_not_count(h, cache):
    @sk.workflow
    def reader() -> int:
        table = TABLE
        sk.sleep(1)
        return len(table)

    reader.handle().start()
    h.drain()
    assert 0 < cache.weight < MIB


@pytest.fixture
def hoarder(replays):
    """It holds that many megabytes, which no record shows."""
    refs = {}

    class Hoarder(sk.Workflow):
        REFS = refs

        def run(self, size: int, place: str = "variable") -> None:
            replays.append(sk.run_id())
            held = Held()
            held.data = {"rows": [bytes(size * MIB)]}
            refs[sk.run_id()] = weakref.ref(held)
            if place == "attribute":
                self.held, held = held, None
            while True:
                sk.sleep(1)

    return Hoarder


def alive(hoarder):
    return [id for id, ref in hoarder.REFS.items() if ref()]


@pytest.mark.parametrize("place", ["variable", "attribute"])
def test_what_the_code_holds_counts_and_the_oldest_make_room(h, hoarder, new_cache, place):
    h._cache = cache = new_cache(room=10 * MIB)
    for id in "abcd":
        hoarder.handle(id).start(4, place)
        h.drain()
    assert alive(hoarder) == ["c", "d"]
    assert 8 * MIB < cache.weight < 9 * MIB


def test_a_run_that_is_too_large_stays_only_while_it_is_alone(h, hoarder, new_cache):
    h._cache = new_cache(room=MIB)
    hoarder.handle("large").start(2)
    h.drain()
    assert alive(hoarder) == ["large"]
    hoarder.handle("small").start(0)
    h.drain()
    hoarder.handle("another large one").start(2)
    h.drain()
    assert alive(hoarder) == ["small"]


@pytest.mark.parametrize(
    ("make", "is_large"),
    [
        (lambda: io.StringIO("x" * 4 * MIB), True),
        (lambda: io.BytesIO(bytes(4 * MIB)), True),
        (lambda: numpy.zeros(MIB)[:2], True),
        (lambda: zlib.compressobj(), True),
        (lambda: [sk.now(), sk.uuid4(), Decimal(1), ZoneInfo("UTC"), re.match("a", "a")], False),
        (lambda: [iter(range(9)), count(), deque(), AnyUrl("http://a"), KeyError(), len], False),
    ],
)
def test_objects_that_hide_their_size_are_taken_as_large(h, new_cache, make, is_large):
    @sk.workflow
    def holder() -> object:
        held = make()
        sk.sleep(1)
        return held

    h._cache = cache = new_cache(room=3 * MIB)
    for _ in range(3):
        holder.handle().start()
        h.drain()
    assert cache.count == (1 if is_large else 3)


def test_the_count_is_bounded(h, hoarder, new_cache):
    h._cache = new_cache(most=3)
    for id in "abcde":
        hoarder.handle(id).start(0)
        h.drain()
    assert alive(hoarder) == ["c", "d", "e"]


def test_threads_share_a_runs_history_and_each_unwinds_its_own_code(
    tmp_path, hoarder, replays, new_cache
):
    cache = new_cache(most=2)
    with (
        Harness(f"sqlite:///{tmp_path}/runs.db") as h,
        ThreadPoolExecutor(1) as one,
        ThreadPoolExecutor(1) as other,
    ):

        def wake(thread, id):
            h._clock.move_to(h._clock.at + 10**9)
            assert thread.submit(execute, h.engine, id, cache).result()

        hoarder.handle("a").start(0)
        for thread in (one, other, other, one, other, one):
            wake(thread, "a")
        assert (replays, cache.count) == (["a", "a"], 2)
        hoarder.handle("b").start(0)
        wake(one, "b")
        assert alive(hoarder) == ["a", "b"]  # the other thread has yet to unwind its "a"
        hoarder.handle("c").start(0)
        wake(one, "c")
        assert alive(hoarder) == ["a", "b"]  # and until then there is no room
        wake(other, "b")
        assert (cache.count, alive(hoarder)) == (2, ["b"])
        for thread in (one, other):
            thread.submit(cache.clear).result()
        assert (cache.count, cache.weight) == (0, 0)


def test_what_the_process_grew_by_counts_where_no_variable_shows_it(h, cache, monkeypatch):
    monkeypatch.setattr(frames, "process_memory", partial(next, count(0, 5 * MIB)))

    @sk.workflow
    def looping() -> None:
        for _ in [bytes(5 * MIB), None][::-1]:
            sk.sleep(1)

    looping.handle().start()
    h.drain()
    assert cache.weight == 5 * MIB
