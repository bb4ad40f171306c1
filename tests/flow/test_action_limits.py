"""Limits on actions: rates, concurrency, keys, shares and priorities."""

import enum
import uuid

import pytest

import skipper_celery as sk
from tests.flow.conftest import limited, permits_left, seconds_since, start


def test_a_rate_lets_so_many_start_in_each_window_in_their_order(anywhere):
    sync, calls = limited(anywhere, sk.Limit("provider", rate=2, per=60))
    runs = start(anywhere, sync, "a", 5)
    info = runs[4].describe()
    assert (info.status, info.limit, info.wake_at) == ("WAITING", "provider", None)
    assert info.waiting_for == "the limit 'provider'"

    anywhere.advance(600)
    assert [at for at, *_ in calls] == [0, 0, 60, 60, 120]
    assert [page for *_, page in calls] == [0, 1, 2, 3, 4]
    assert [entry.attempt for entry in runs[4].history() if entry.kind == "action"] == [1]
    assert permits_left(anywhere) == (0, 0)


def test_the_window_slides(h):
    sync, calls = limited(h, sk.Limit("provider", rate=2, per=60))
    start(h, sync, "a", 1)
    h.advance(50)
    start(h, sync, "b", 3)
    h.advance(600)
    assert [at for at, *_ in calls] == [0, 50, 60, 110]


def test_a_rate_holds_after_an_outage(h):
    sync, calls = limited(h, sk.Limit("provider", rate=3, per=1))
    start(h, sync, "a", 12)
    h.engine.clock.move_to(h.engine.clock.now() + 3600 * 10**9)  # and no worker runs
    h.advance(10)
    assert [at for at, *_ in calls[3:]] == [3600] * 3 + [3601] * 3 + [3602] * 3


def test_a_large_rate_keeps_its_row_small_and_still_holds(h):
    @sk.action(limits=sk.Limit("big", rate=300, per=200))
    def call() -> None:
        times.append(now())
        h.advance(0.25)

    @sk.workflow
    def many() -> None:
        for _ in range(320):
            call()

    times, now = [], seconds_since(h)
    many.handle().start()
    h.advance(400)
    assert len(times) == 320
    assert 200 <= min(b - a for a, b in zip(times, times[300:], strict=False)) <= 201


def test_waiters_are_not_polled(h, faults):
    sync, _ = limited(h, sk.Limit("provider", rate=1, per=3600))
    start(h, sync, "a", 20)
    commits = []
    faults.at("before_commit", do=lambda run, write: commits.append(run.id))
    h.advance(3599)
    assert commits == []
    h.advance(1)
    assert set(commits) == {"a-1"}


def test_a_small_tenant_takes_turns_with_a_backlog(anywhere):
    sync, calls = limited(anywhere, sk.Limit("provider", rate=1, share=lambda tenant, **_: tenant))
    start(anywhere, sync, "big", 12)
    anywhere.advance(2.5)
    start(anywhere, sync, "small", 3)
    anywhere.advance(60)
    assert "".join(tenant[0] for _, tenant, _ in calls) == "bbb" + "bsbsbs" + "b" * 6
    assert [page for _, tenant, page in calls if tenant == "big"] == list(range(12))


def test_tenants_that_call_one_after_another_do_not_starve_a_backlog(h):
    sync, calls = limited(h, sk.Limit("provider", rate=1, share="tenant"))

    @sk.workflow
    def steady(tenant: str) -> None:
        for page in range(10):
            sync.fetch(tenant, page)

    start(h, sync, "big", 10)
    steady.start_many([("x",), ("y",)])
    h.advance(9)
    assert sorted(tenant for _, tenant, _ in calls[1:]) == ["big"] * 3 + ["x"] * 3 + ["y"] * 3


def test_a_higher_priority_goes_first_and_children_inherit_it(h):
    sync, calls = limited(h, sk.Limit("provider", rate=1, per=10))

    @sk.workflow
    def parent() -> int:
        return sync.fetch.delay("child").result()

    start(h, sync, "usual", 2)
    start(h, sync, "low", 1, priority=-1)
    parent.handle(priority=3).start()
    urgent = start(h, sync, "urgent", 1, priority=5)
    h.advance(60)
    assert [tenant for _, tenant, _ in calls] == ["usual", "urgent", "child", "usual", "low"]
    assert urgent[0].describe().priority == 5


def test_each_key_has_a_limit_of_its_own(anywhere):
    sync, calls = limited(anywhere, sk.Limit("each", rate=1, per=10, key=lambda tenant: tenant))
    start(anywhere, sync, "a", 2)
    waiting = start(anywhere, sync, "A", 2)[1]
    assert waiting.describe().waiting_for == "the limit 'each' for 'A'"
    anywhere.advance(60)
    assert sorted(call[:2] for call in calls) == [(0, "A"), (0, "a"), (10, "A"), (10, "a")]


class Plan(enum.Enum):
    PRO = "pro"


ID = uuid.UUID(int=1)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (42, "42", True),
        (ID, str(ID), True),
        (Plan.PRO, "pro", True),
        ((1, "a"), [1, "a"], True),
        (("a,b", "c"), ("a", "b,c"), False),
        ("x" * 500 + "a", "x" * 500 + "b", False),
        ("é" * 300, "é" * 300, True),
        (None, "", False),
    ],
)
def test_which_keys_are_one(h, one, other, is_same):
    sync, calls = limited(h, sk.Limit("each", rate=1, key=lambda page: (one, other)[page]))
    start(h, sync, "a", 2)
    assert len(calls) == 2 - is_same


def test_concurrency_covers_an_attempt_and_not_its_backoff(anywhere):
    seen = []

    @sk.action(limits=[sk.Limit("one", concurrency=1)], retry=sk.Retry(delay=30))
    def call(name: str) -> None:
        seen.append(name)
        if seen == ["a"]:
            other = flow.handle("b").start_inline("b")
            seen.append(other.describe().limit)
            raise sk.RetryableError("later")

    @sk.workflow
    def flow(name: str) -> None:
        call(name)

    flow.handle("a").start("a")
    anywhere.drain()
    assert seen == ["a", "one", "b"]
    anywhere.advance(60)
    assert (seen[3:], permits_left(anywhere)) == (["a"], (0, 0))


def test_each_retry_counts_against_a_rate(h):
    times, now = [], seconds_since(h)

    @sk.action(limits=[sk.Limit("provider", rate=1, per=100)], retry=sk.Retry(attempts=3, delay=1))
    def call() -> None:
        times.append(now())
        raise sk.RetryableError("again")

    @sk.workflow
    def flow() -> None:
        call()

    run = flow.handle().start()
    h.advance(1000)
    assert (times, run.describe().status) == ([0, 100, 200], "FAILED")


def test_it_covers_delayed_calls_branches_and_other_definitions(h):
    provider = sk.Limit("provider", rate=2, per=10)
    sync, calls = limited(h, provider)

    @sk.action(limits=[sk.Limit("provider", rate=2, per=10)])
    def push() -> None:
        calls.append((now(), "push", 0))

    @sk.workflow
    def everything() -> None:
        sk.gather([sync.fetch.delay("a"), sk.spawn(lambda: sync.fetch("b")), push.delay()])
        push()
        sync.fetch("c")

    now, run = seconds_since(h), everything.handle().start()
    h.advance(60)
    assert ([at for at, *_ in calls], run.describe().status) == ([0, 0, 10, 10, 20], "COMPLETED")


def test_a_narrow_limit_does_not_tie_up_a_wide_one(h):
    wide, narrow = sk.Limit("a wide", rate=3, per=1), sk.Limit("z narrow", rate=1, per=3600)
    sync, calls = limited(h, wide, narrow)

    @sk.action(limits=[wide])
    def ping() -> None:
        pass

    @sk.workflow
    def other() -> None:
        ping()

    start(h, sync, "a", 10)
    assert (other.handle().start().result(), len(calls)) == (None, 1)


def test_limits_in_opposite_orders_do_not_deadlock(h):
    a, b, done = sk.Limit("a", concurrency=1), sk.Limit("b", concurrency=1), []

    @sk.action(limits=[a, b])
    def forth(n: int) -> None:
        if n == 0:
            for number in range(1, 7):
                flow.handle().start_inline(number)
        done.append(n)

    @sk.action(limits=[b, a])
    def back(n: int) -> None:
        done.append(n)

    @sk.workflow
    def flow(n: int) -> None:
        (back if n % 2 else forth)(n)

    flow.handle().start(0).result()
    assert (done, permits_left(h)) == (list(range(7)), (0, 0))
