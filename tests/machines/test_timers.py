"""When a state's timers begin, and the warning for a hook that its timeout cuts off."""

from datetime import timedelta

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_engine.execution.cache import Cache
from skipper_engine.machine import encoding
from tests.machines.parts import Go, Note, S, ignores, stays, stoppable, to
from tests.support.asserting import DAY, assert_blocked, raising

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True, params=["replayed", "cached"])
def worker(request, h):
    h._cache = Cache(shortest=1, replays_at_growth=1000) if request.param == "cached" else None


def outage(h, length):
    h.engine.clock.at += int(length.total_seconds()) * 10**9


def due(run):
    return [timer.due_at for timer in run.snapshot().pending_timers]


@pytest.fixture
def dunning(shop, code, machine):
    """Go sends a notice. A reminder follows after an hour, and the closure after `code.grace`."""
    code.grace = DAY

    @machine
    def dunning(self, m):
        m.state(S.A).on(Go, to(S.B))
        with m.state(S.B) as s:
            s.on_entry(lambda: shop.notify("pay"))
            s.after(HOUR, lambda: shop.notify("reminder"))
            s.timeout(code.grace, to(S.C))
        m.state(S.C).on_entry(lambda: shop.notify("closed"))
        m.on(Note, ignores)
        stoppable(m)

    return dunning


@pytest.fixture
def held_up(h, shop, dunning):
    """A run whose notice was blocked for two days, and has just gone out."""
    shop.during["pay"] = raising(TypeError("a bug"))
    run = dunning.handle().start(None)
    run.send(Go())
    h.advance(2 * DAY)
    assert_blocked(run, "a bug")
    shop.done.clear()
    run.retry()
    h.drain()
    return run


def test_a_notice_that_was_blocked_still_gives_its_whole_time(h, shop, held_up):
    sent = h.now
    assert (shop.done, due(held_up)) == (["pay"], [sent + HOUR, sent + DAY])
    h.advance(DAY - timedelta(seconds=1))
    held_up.send(Note("wakes it")).result()
    assert (shop.done, due(held_up)) == (["pay", "reminder"], [sent + DAY])
    h.advance(1)
    assert shop.done == ["pay", "reminder", "closed"]


def test_a_deploy_moves_a_timer_from_the_same_start(h, shop, code, held_up):
    sent, skipper = h.now, sk.Skipper(Celery(set_as_current=False))
    assert skipper.check_replay().moved_timers == []
    code.grace, h._cache = 5 * HOUR, None
    (moved,) = skipper.check_replay().moved_timers
    assert moved.cause == "The timeout of B would fire earlier."
    h.drain()
    assert due(held_up) == [sent + HOUR, sent + 5 * HOUR]
    h.advance(4 * HOUR)
    assert held_up.state() == S.B
    h.advance(HOUR)
    assert held_up.state() == S.C


def test_a_late_worker_gives_each_state_of_a_chain_its_whole_time(h, shop, machine):
    @machine
    def deployed(self, m):
        for state, following in [(S.A, S.B), (S.B, S.C), (S.C, S.DONE)]:
            m.state(state).timeout(DAY, lambda s=following: shop.notify(s.name) or to(s)())
        stoppable(m)

    run = deployed.handle().start_inline(None)
    outage(h, 10 * DAY)
    h.drain()
    assert (shop.done, due(run)) == (["B"], [h.now + DAY])


def test_a_sleep_before_an_immediate_transition_takes_nothing_from_the_timeout(h, machine):
    @machine
    def deployed(self, m):
        m.state(S.A).immediately_transition_to(S.B).on_entry(lambda: sk.sleep(2 * DAY))
        m.state(S.B).timeout(DAY, to(S.DONE))
        stoppable(m)

    run = deployed.handle().start(None)
    h.advance(2 * DAY)
    assert due(run) == [h.now + DAY]


@pytest.mark.parametrize("as_a_length", [False, True])
def test_a_deadline_stays_where_it_is_however_late_the_worker(h, machine, as_a_length):
    deadline = h.now + 3 * DAY

    @machine
    def deployed(self, m):
        m.state(S.A).timeout(lambda: deadline - sk.now() if as_a_length else deadline, to(S.DONE))
        stoppable(m)

    run = deployed.handle().start(None)
    outage(h, 2 * DAY)
    h.drain()
    assert due(run) == [deadline]


def test_a_deadline_that_passed_in_an_outage_still_divides_the_events(h, machine):
    deadline = h.now + DAY

    @machine
    def deployed(self, m):
        m.state(S.A).timeout(deadline, to(S.B))
        m.on(Note, ignores)
        stoppable(m, S.B)

    run = deployed.handle().start(None)
    early = run.send(Note(""))
    outage(h, 2 * DAY)
    late = run.send(Note(""))
    assert (early.result().state, late.result().state) == (S.A, S.B)


def test_a_state_that_the_first_release_entered_keeps_its_deadlines(h, dunning, monkeypatch):
    sent, run = h.now, dunning.handle().start(None)
    run.send(Go())
    outage(h, HOUR / 2)
    with monkeypatch.context() as first_release:
        never = property(lambda entry: None, lambda entry, at: None)
        first_release.setattr(encoding.Entry, "hooks_done", never)
        h.drain()
    h._cache = None
    run.send(Note("wakes it")).result()
    assert due(run) == [sent + HOUR, sent + DAY]


def test_the_first_release_blocks_only_where_it_would_fire_a_timer_early(h, dunning, monkeypatch):
    untimed, timed = (dunning.handle().start(None) for _ in range(2))
    timed.send(Go())
    outage(h, HOUR)
    h.drain()
    monkeypatch.setattr(encoding, "TIMERS_FOLLOW_HOOKS", None)  # it doesn't know that topic
    h._cache = None
    timed.send(Note(""))
    assert untimed.send(Note("")).result().state == S.A
    assert "newer release" in timed.describe().reason


def test_each_run_is_warned_once_of_a_hook_that_is_cut_off(h, machine, caplog):
    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.after(DAY, lambda: None, id="nudge")
            s.timeout(lambda: HOUR, stays)
        m.on(Go, stays)

    for id in ("one", "two"):
        run = deployed.handle(id).start(None)
        run.send(Go())
        h.advance(5 * HOUR)
    assert sk.Skipper(Celery(set_as_current=False)).check_replay().ok
    warning = "Run %r: the timeout of A comes before its after hooks ['nudge'], which won't fire."
    assert caplog.messages == [warning % "one", warning % "two"]


def test_a_hook_that_a_deploy_cuts_off_is_warned_of_too(h, code, machine, caplog):
    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.after(DAY, lambda: None, id="nudge")
            s.timeout(lambda: HOUR if code.new else 2 * DAY, stays)
        m.on(Note, ignores)

    run = deployed.handle().start_inline(None)
    code.new, h._cache = True, None
    assert sk.Skipper(Celery(set_as_current=False)).check_replay().moved_timers
    assert caplog.messages == []
    run.send(Note(""))
    h.advance(3 * HOUR)
    assert ["nudge" in message for message in caplog.messages] == [True]
