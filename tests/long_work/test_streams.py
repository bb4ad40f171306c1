"""Emitting items, and reading them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_celery.testing import Harness
from skipper_engine.client import check
from skipper_engine.execution import execute, run_due
from skipper_engine.store import Filter, schema
from tests.support import eventually
from tests.support.asserting import assert_blocked


def values(run, **options):
    return [item.value for item in run.stream(**options)]


def define_chat(**options):
    @sk.action(**options)
    def answer(text: str) -> None:
        for word in text.split():
            sk.emit(word)

    @sk.workflow
    def chat(round: int) -> None:
        sk.emit(["round", round])
        sk.emit(["round", round])
        answer("a b")
        future = answer.delay("c")
        future.result()
        sk.emit("between")
        future.result()
        sk.emit("between")
        sk.sleep(10)
        if round == 1:
            sk.continue_as_new(2)
        sk.emit("bye")

    one = ["a", "b", "c", "between", "between"]
    return chat, [["round", 1]] * 2 + one + [["round", 2]] * 2 + one + ["bye"]


@pytest.mark.parametrize("transactional", [False, True])
def test_items_come_once_and_in_order_and_go_with_their_run(anywhere, transactional):
    chat, expected = define_chat(transactional=transactional)
    run = chat.handle().start(1)
    with pytest.raises(TimeoutError, match="has not ended"):
        values(run)
    assert check(anywhere.engine).ok
    anywhere.advance(30)
    assert values(run) == expected
    assert [item.number for item in run.stream(after="12")] == [13, 14, 15]
    assert (values(run, after=99), run.emitted()[-1].value) == ([], "bye")

    store = anywhere.engine.store
    sk.RunList(store, Filter(["COMPLETED"])).purge()
    for table in (schema.feeds, schema.items, schema.attempts):
        assert store.database.statement(lambda c, t=table: c.execute(t.select()).all()) == []


@pytest.mark.slow
def test_no_crash_repeats_an_item_and_a_reader_can_drop_a_lost_attempts(h):
    chat, expected = define_chat()

    def scenario(h):
        run = chat.handle("chat").start(1)
        h.advance(30)
        items = list(run.stream())
        last = {item.call: item.attempt for item in items}
        assert [item.value for item in items if item.attempt == last[item.call]] == expected

    assert Harness.crash_everywhere(scenario).points > 30


def test_a_new_emit_in_the_past_shifts_no_later_one(h, shop, code):
    @sk.workflow
    def chat() -> None:
        if code.new:
            sk.emit("added")
        shop.step("a")
        sk.emit("old")
        if not code.new:
            None.typo  # noqa: B018
        sk.emit("new")

    run = chat.handle().start_inline()
    code.new = True
    h.advance(10)
    assert values(run) == ["old", "new"]


def test_a_long_stream_is_read_in_pages(anywhere):
    @sk.workflow
    def counter() -> None:
        for number in range(450):
            sk.emit(number)

    async def read(run):
        return [item.value async for item in run.aio.stream(after=5)]

    run = counter.handle().start()
    assert asyncio.run(read(run)) == list(range(5, 450))
    assert values(run) == [item.value for item in run.emitted()] == list(range(450))


def test_a_handler_may_not_emit(h):
    class Chat(sk.Workflow):
        def run(self) -> None:
            sk.sleep(10)

        @sk.signal
        def say(self) -> None:
            sk.emit("hello")

    run = Chat.handle().start()
    run.signal(Chat.say)
    h.drain()
    assert_blocked(run, "called emit")


@pytest.mark.parametrize("after", [-1, "x", 1.5, "9" * 30])
def test_a_bad_place_or_run_is_refused_at_once(h, after):
    chat, _ = define_chat()
    with pytest.raises(ValueError, match="number of an item"):
        chat.handle().start(1).stream(after)
    with pytest.raises(sk.RunNotFound):
        chat.handle("missing").stream(None)


def test_readers_follow_actions_that_write_side_by_side(skipper):
    first_was_read = threading.Event()

    @sk.action
    def speak(name: str) -> None:
        sk.emit([name, 0])
        assert first_was_read.wait(60)
        for number in range(1, 300):
            sk.emit([name, number])

    @sk.workflow
    def choir() -> None:
        sk.gather([speak.delay(name) for name in "abc"])

    run = choir.handle().start_inline()
    with ThreadPoolExecutor(4) as pool:
        ids = [child.id for child in skipper.runs(parent=run.id)]
        turns = [pool.submit(execute, skipper.engine, id) for id in ids]
        pool.submit(lambda: ([turn.result() for turn in turns], run_due(skipper.engine)))
        items = []
        for item in run.stream(timeout=60):
            items.append(item)
            first_was_read.set()
    assert [item.number for item in items] == list(range(1, 901))
    for name in "abc":
        assert [item.value[1] for item in items if item.value[0] == name] == list(range(300))
    assert len({item.call for item in items}) == 3


def test_all_who_wait_share_their_queries(make_skipper, sqlite_url):
    skipper = make_skipper(sqlite_url)

    class Chat(sk.Workflow):
        over: bool = sk.state_field(False)

        def run(self) -> str:
            sk.wait_until(lambda: self.over)
            sk.emit("bye")
            return "over"

        @sk.signal
        def end(self) -> None:
            self.over = True

    runs, queries = [Chat.handle().start_inline() for _ in range(20)], []

    @sa.event.listens_for(skipper.engine.store.database.engine, "before_cursor_execute")
    def note(connection, cursor, statement, parameters, *_):
        queries.append((threading.current_thread().name, len(parameters)))

    async def read(run):
        return [item.value async for item in run.aio.stream()]

    def watch_and_end():
        eventually(lambda: len(skipper.watcher._waiting) == 60)
        queries.clear()
        eventually(lambda: len(queries) >= 5)
        assert {thread for thread, _ in queries} == {"skipper-watcher"}
        assert min(parameters for _, parameters in queries) > 20
        for run in runs:
            run.signal(Chat.end)
        run_due(skipper.engine)

    async def main():
        waits = [wait for run in runs for wait in (read(run), read(run), run.aio.result())]
        return await asyncio.gather(*waits, asyncio.to_thread(watch_and_end))

    assert asyncio.run(main()) == [["bye"], ["bye"], "over"] * 20 + [None]


def test_a_reader_can_time_out_and_hears_of_a_purge(make_skipper, sqlite_url):
    skipper = make_skipper(sqlite_url)

    @sk.workflow
    def quiet() -> None:
        sk.emit("once")
        sk.sleep(3600)

    async def read(run):
        return [item async for item in run.aio.stream(timeout=0.05)]

    run = quiet.handle().start_inline()
    for wait in (
        lambda: values(run, timeout=timedelta(milliseconds=50)),
        lambda: asyncio.run(read(run)),
    ):
        with pytest.raises(TimeoutError):
            wait()
    reader = run.stream()
    assert next(reader).value == "once"
    skipper.engine.store.deleting.everything()
    with pytest.raises(sk.RunNotFound):
        next(reader)
