"""What a start says, restarts, debounces and early signals."""

import asyncio
from contextlib import contextmanager

import pytest

import skipper_celery as sk
from tests.flow.conftest import seconds_since


def syncing(h, takes=0):
    """Gives a workflow, and its calls as (second, text, key)."""
    calls, now = [], seconds_since(h)

    @sk.action
    def index(text: str) -> None:
        calls.append((now(), text, sk.idempotency_key()))

    @sk.workflow
    def reindex(text: str) -> str:
        index(text)
        sk.sleep(takes)
        return text

    return reindex, calls


def paying():
    class Payment(sk.Workflow):
        seen: list[str] = sk.state_field(factory=list)

        @sk.signal
        def webhook(self, what: str) -> int:
            self.seen.append(what)
            return len(self.seen)

        def run(self) -> list[str]:
            sk.sleep(0)
            return self.seen

    return Payment


@contextmanager
def transaction(h):
    with h.engine.store.database.engine.connect() as connection:
        yield connection.execution_options(isolation_level="SERIALIZABLE")


def test_a_start_says_whether_it_made_the_run(h):
    reindex, _ = syncing(h)
    handle = reindex.handle("a")
    first, second = handle.start("x"), handle.start("x")
    assert (first.created, second.created) == (True, False)
    assert [reindex.handle(id).start_inline("x").created for id in "ab"] == [False, True]
    assert [run.created for run in reindex.start_many({"b": ("x",), "c": ("x",)})] == [False, True]
    assert [asyncio.run(reindex.handle(id).aio.start("x")).created for id in "cd"] == [False, True]

    @sk.workflow
    def parent() -> list[bool]:
        made = [reindex.handle(id).start("x").created for id in "de"]
        sk.sleep(1)
        return made

    run = parent.handle().start()
    h.advance(1)
    assert run.result() == [False, True]


def test_a_restart_has_new_keys_and_the_old_run_stays_readable(anywhere, ops):
    reindex, calls = syncing(anywhere)
    reindex.handle("doc", tags={"round": "1"}).start("old").result()
    new = reindex.handle("doc", if_ended="restart", tags={"round": "2"}).start("new")
    assert (new.created, new.result(), len({key for *_, key in calls})) == (True, "new", 2)
    old = reindex.handle(new.describe().previous)
    assert (old.result(), old.history()[0].arguments) == ("old", {"text": "old"})
    assert [[run.id for run in ops.runs(tags={"round": n})] for n in "12"] == [[old.id], ["doc"]]
    assert reindex.handle("doc", if_ended="restart").start_inline("third").result() == "third"
    anywhere.advance(1)
    assert (ops.purge(0), ops.runs().count()) == (3, 0)


def test_an_inline_result_is_not_given_for_a_later_start_of_the_id(h):
    reindex, _ = syncing(h)
    first = reindex.handle("doc", if_ended="restart").start_inline("one")
    signed = first.by("ann")
    first.start_inline("two")
    assert (first.result(), signed.result()) == ("two", "two")


def test_a_restart_leaves_an_open_run_alone(h):
    reindex, _ = syncing(h, takes=10)
    handle = reindex.handle("doc", if_ended="restart")
    assert [handle.start("x").created for _ in "12"] == [True, False]
    with pytest.raises(sk.RunConflict, match="other input"):
        handle.start("y")


def test_a_restart_rolls_back_with_the_callers_transaction(anywhere):
    reindex, _ = syncing(anywhere)
    reindex.handle("doc").start("old").result()
    with transaction(anywhere) as connection:
        assert reindex.handle("doc", if_ended="restart").using(connection).start("new").created
        connection.rollback()
    assert reindex.handle("doc").result() == "old"


def test_a_family_keeps_together_and_a_child_in_use_is_not_restarted(h, ops):
    reindex, calls = syncing(h)

    @sk.workflow
    def parent(text: str) -> str:
        result = reindex.handle("child", if_ended="restart").start(text).result()
        sk.sleep(10)
        return result

    parent.handle("p").start("old")
    h.drain()
    with pytest.raises(sk.RunConflict, match="while 'p'"):
        reindex.handle("child", if_ended="restart").start("x")
    h.advance(10)
    new = parent.handle("p", if_ended="restart").start("new")
    h.advance(10)
    assert (new.result(), [text for _, text, _ in calls]) == ("new", ["old", "new"])
    children = [
        [run.result for run in ops.runs(parent=id)] for id in ("p", new.describe().previous)
    ]
    assert children == [["new"], ["old"]]


def test_each_generation_may_restart_its_child(h):
    reindex, calls = syncing(h)

    @sk.workflow
    def loop(n: int) -> None:
        reindex.handle("child", if_ended="restart").start(str(n)).result()
        if n < 2:
            sk.continue_as_new(n + 1)

    loop.handle().start(0).result()
    assert [text for _, text, _ in calls] == ["0", "1", "2"]


def test_a_debounce_runs_once_with_the_latest_input(anywhere):
    reindex, calls = syncing(anywhere)
    made = []
    for text in "abc":
        made.append(reindex.handle("doc", debounce=30, timeout=5).start(text).created)
        anywhere.advance(20)
    assert (made, reindex.handle("doc").describe().input) == ([True, False, False], {"text": "c"})
    anywhere.advance(100)
    assert reindex.handle("doc", debounce=30).start("d").created
    anywhere.advance(100)
    assert [call[:2] for call in calls] == [(70, "c"), (190, "d")]


def test_the_longest_wait_holds_under_steady_calls(h):
    reindex, calls = syncing(h)
    for n in range(12):
        reindex.handle("doc", debounce=30, max_wait=45).start(str(n))
        h.advance(10)
    h.advance(100)
    assert [call[:2] for call in calls] == [(45, "4"), (95, "9"), (140, "11")]


@pytest.mark.parametrize(("takes", "then"), [(100, 130), (20, 75)])
def test_calls_during_the_run_lead_to_one_more(anywhere, takes, then):
    reindex, calls = syncing(anywhere, takes)
    for text, pause in (("a", 35), ("b", 10), ("c", 1000)):
        reindex.handle("doc", debounce=30).start(text)
        anywhere.advance(pause)
    assert [call[:2] for call in calls] == [(30, "a"), (then, "c")]
    assert anywhere.engine.store.schedule.chores().first is None


def test_a_debounce_follows_a_run_that_was_started_plainly_or_is_cancelled(h):
    reindex, calls = syncing(h, takes=100)
    reindex.handle("plain").start("a")
    reindex.handle("gone", debounce=30).start("b").cancel()
    for id in ("plain", "gone"):
        reindex.handle(id, debounce=30).start(id)
    h.advance(500)
    assert [call[:2] for call in calls if call[1] != "b"] == [
        (0, "a"),
        (30, "gone"),
        (100, "plain"),
    ]


def test_the_call_after_a_crash_at_the_end_is_not_lost(h, process, faults):
    reindex, calls = syncing(h, takes=100)
    reindex.handle("doc", debounce=1).start("a")
    h.advance(10)
    reindex.handle("doc", debounce=1).start("b")
    has_ended = lambda _, write: write.awaited_by is not None  # noqa: E731
    faults.at("after_commit", when=has_ended, do=lambda *_: process.die(), once=True)
    with process.dies():
        h.advance(100)
    process.recover()
    assert [text for _, text, _ in calls] == ["a", "b"]


@pytest.mark.parametrize("how", ["start", "inline", "many", "child", "debounce", "using"])
def test_early_signals_are_delivered_in_order_at_the_start(anywhere, ops, how):
    Payment = paying()
    early = Payment.handle("p").early(3600)
    receipts = [early.once(key).signal(Payment.webhook, key) for key in "aba"]
    assert [receipt.status for receipt in receipts] == ["pending"] * 3
    with pytest.raises(TimeoutError, match="has not been started"):
        receipts[0].result(0)
    with pytest.raises(sk.RunNotFound, match="no run with the id"):
        Payment.handle("p").describe()
    with pytest.raises(sk.RunNotFound):
        Payment.handle("p").signal(Payment.webhook, "not early")
    assert (ops.runs().count(), ops.overview().counts, ops.check_replay().checked) == (0, {}, 0)
    assert [(one.id, one.names) for one in ops.early_signals()] == [("p", ["webhook"] * 2)]

    @sk.workflow
    def parent() -> None:
        Payment.handle("p").start()

    def in_a_transaction():
        with transaction(anywhere) as connection:
            Payment.handle("p").using(connection).start()
            connection.commit()

    {
        "start": Payment.handle("p", tags={"a": "b"}).start,
        "inline": Payment.handle("p").start_inline,
        "many": lambda: Payment.start_many({"p": (), "q": ()}),
        "child": parent.handle().start,
        "debounce": Payment.handle("p", debounce=1).start,
        "using": in_a_transaction,
    }[how]()
    assert early.once("b").signal(Payment.webhook, "b").number == 2
    anywhere.advance(7200)
    assert (Payment.handle("p").result(), [r.result() for r in receipts]) == (["a", "b"], [1, 2, 1])
    assert (ops.early_signals(), anywhere.engine.store.schedule.chores().first) == ([], None)


def test_each_early_signal_expires_at_its_own_time_and_is_logged(anywhere, caplog):
    Payment = paying()
    for id, what, keep_for in (("p", "long", 100), ("p", "short", 10), ("q", "alone", 10)):
        Payment.handle(id).early(keep_for).once(what).signal(Payment.webhook, what)
    anywhere.advance(50)
    assert "The early signal webhook (once='short') for run 'p' is dropped" in caplog.text
    assert anywhere.engine.store.runs.header("q") is None
    assert Payment.handle("p").start().result() == ["long"]


def test_one_that_has_expired_is_not_delivered_even_if_no_worker_has_seen_that(h):
    Payment = paying()
    Payment.handle("p").early(10).signal(Payment.webhook, "late")
    h.engine.clock.move_to(h.engine.clock.now() + 11 * 10**9)
    assert Payment.handle("p").start().result() == []


def test_early_signals_never_reach_another_workflow(h, caplog):
    Payment, (reindex, _) = paying(), syncing(h)
    Payment.handle("p").early(10).signal(Payment.webhook, "a")
    assert reindex.handle("p").start("x").result() == "x"
    assert "another workflow has taken its id" in caplog.text
    with pytest.raises(sk.RunNotFound, match="is a reindex"):
        Payment.handle("p").early(10).signal(Payment.webhook, "a")


def test_an_early_signal_may_be_withdrawn_or_come_from_a_workflow(h):
    Payment = paying()

    @sk.workflow
    def sender() -> None:
        Payment.handle("p").early(60).signal(Payment.webhook, "kept")

    with pytest.raises(TimeoutError, match="withdrawn"):
        Payment.handle("p").early(60).signal(Payment.webhook, "gone").result(0, withdraw=True)
    sender.handle().start().result()
    assert Payment.handle("p").start().result() == ["kept"]
    with pytest.raises(sk.RunFinished):
        Payment.handle("p").early(60).signal(Payment.webhook, "after the end")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"debounce": 1, "countdown": 1}, "not both"),
        ({"max_wait": 1}, "needs one"),
        ({"debounce": 0}, "above zero"),
        ({"if_ended": True}, "'keep' or 'restart'"),
        ({"priority": "high"}, "whole number"),
        ({"priorty": 1}, "Did you mean 'priority'"),
        ({"id": None, "debounce": 1}, "give it an id"),
    ],
)
def test_wrong_options_are_refused(h, options, words):
    with pytest.raises((ValueError, TypeError, sk.DefinitionError), match=words):
        syncing(h)[0].handle(**{"id": "a"} | options).start("x")
