"""The sweeper finds the runs that need a wake-up, without ever flooding the broker.

The sweeper only looks at a window: the first runs of each queue, by due time. A run stays in the
window until it is claimed, which bounds the extra messages in flight.

An overdue run's message may be lost, or may only be in a long queue. A probe tells which: it goes
through the same queue, so by the time a worker takes it, every earlier message has been taken.

Stalled runs, which only try whether the code fits them again, have a small window of their own. It
is served while no other run is overdue. Behind a backlog, the runs that came due last have another,
so that a crowd of runs holds up no other workflow's timer.

The same query tells whether a limit or the agenda needs a look.
"""

from collections.abc import Callable, Sequence

from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.execution import armed
from skipper_engine.host import Engine
from skipper_engine.runs import chores
from skipper_engine.store import WakeUp
from skipper_engine.turn import LONGEST_STALL

WINDOW = 200
_STALLED_WINDOW = 12
LATEST_WINDOW = 25
_SHORTEST_PAUSE = SECOND // 20
_REARMINGS = 3
_LOOKS = 5
_LONGEST_PROBE_PAUSE = 300 * SECOND

# Takes the queue, the priority, the instant up to which messages count as lost, and the ETA.
SendProbe = Callable[[str, int | None, int, int], None]
IsLost = Callable[[WakeUp], bool]


class Sweeper:
    """A sweeper sends the wake-ups that were never sent or were lost, for a worker's queues."""

    def __init__(
        self,
        engine: Engine,
        horizon: int,
        interval: int,
        send_probe: SendProbe,
        priority_of: Callable[[WakeUp], int | None],
    ) -> None:
        self.interval = interval
        self._engine = engine
        self._horizon = horizon
        self._send_probe = send_probe
        self._priority_of = priority_of
        # When each queue was last probed, at each priority.
        self._probed: dict[tuple[str, int | None], int] = {}

    def sweep(self, queues: Sequence[str], idle: bool) -> int:
        """Send what these queues need. If they need nothing, this costs one query.

        Return the pause until the next sweep.
        """
        now, schedule = self._engine.clock.now(), self._engine.store.schedule
        upcoming, due = schedule.upcoming_with_chores(queues, *self._bounds(now))
        for queue in queues:
            first = [run for run in upcoming if run.queue == queue]
            overdue_since: dict[int | None, int] = {}
            for run in self._serve(queue, first, now, lambda run: False):
                if (since := _expected_at(run)) <= self._a_moment_before(now):
                    priority = self._priority_of(run)
                    overdue_since[priority] = min(since, overdue_since.get(priority, FOREVER))
            for priority, since in overdue_since.items():
                self._probe(queue, priority, now, since, idle)
        if due.buckets is not None and due.buckets <= now:
            chores.serve_buckets(self._engine)
        if due.agenda is not None and due.agenda <= now:
            for queue in queues:
                chores.serve_agenda(self._engine, queue)
        until_a_chore = FOREVER if due.first is None else due.first - self._engine.clock.now()
        return min(max(until_a_chore, _SHORTEST_PAUSE), self.interval)

    def probe_arrived(self, queue: str, lost_before: int, priority: int | None = None) -> None:
        def is_lost(run: WakeUp) -> bool:
            # It may have overtaken the messages of any other priority.
            return _expected_at(run) <= lost_before and self._priority_of(run) == priority

        def is_just_ahead(run: WakeUp) -> bool:
            return lost_before < _expected_at(run) <= lost_before + self.interval // 2

        # Runs share messages, so a pool of many threads may take the probe before it has claimed
        # the runs that were sent just ahead of it. Give it a moment for those.
        for looks_left in reversed(range(_LOOKS)):
            now = self._engine.clock.now()
            first = self._engine.store.schedule.upcoming([queue], *self._bounds(now))
            is_early = sum(map(is_just_ahead, first)) > WINDOW - WINDOW // 4
            if not (is_early and looks_left):
                break
            self._engine.clock.sleep(_SHORTEST_PAUSE)
        self._serve(queue, first, now, is_lost)
        # Slow runs are sent on behind the probe, so it follows them until the next sweep is due.
        if (
            is_early
            and len(first) == WINDOW
            and self._a_moment_before(now) - lost_before < self.interval
        ):
            self._send_probe(queue, priority, lost_before, now)

    def hurry_stalled(self, queues: Sequence[str]) -> None:
        """Make stalled runs due now, because a new worker may have the code that they wait for."""
        now, schedule = self._engine.clock.now(), self._engine.store.schedule
        stalled = schedule.stalled(queues, now, now + LONGEST_STALL)
        schedule.move([(run, run._replace(due_at=now, sent_at=None)) for run in stalled])

    def _bounds(self, now: int) -> tuple[int, int, int]:
        # A healthy lease is renewed with two thirds of it left.
        missed_a_heartbeat = now + self._engine.policy.lease // 2
        return now + self._horizon, missed_a_heartbeat, WINDOW

    def _serve(self, queue: str, first: list[WakeUp], now: int, is_lost: IsLost) -> list[WakeUp]:
        """Send what the queue's first runs need, and return those that are in its windows."""
        window, lately = [run for run in first if not run.is_stalled], self._a_moment_before(now)
        has_stalled, is_behind = len(window) < len(first), window and window[0].due_at <= lately
        if (len(first) == WINDOW and (has_stalled or is_behind)) or (has_stalled and is_behind):
            # Stalled runs may be hiding others, and so may rows that a caller holds.
            window = self._engine.store.schedule.takeable(queue, *self._bounds(now))
        self._send(queue, window, WINDOW, now, is_lost)
        if len(window) == WINDOW and window[-1].due_at <= now:
            return window + self._serve_the_latest(queue, window, now, is_lost)
        if any(run.due_at <= lately for run in window):
            return window
        stalled = [run for run in first if run.is_stalled and run.due_at <= now][:_STALLED_WINDOW]
        self._send(queue, stalled, _STALLED_WINDOW, now, is_lost)
        return window + stalled

    def _serve_the_latest(
        self, queue: str, first: list[WakeUp], now: int, is_lost: IsLost
    ) -> list[WakeUp]:
        takeable, served = self._engine.store.schedule.takeable, {run.id for run in first}
        latest = takeable(queue, now, now, LATEST_WINDOW, from_the_end=True)
        latest = [run for run in latest if run.id not in served]
        if needy := [run for run in latest if run.sent_at is None or is_lost(run)]:
            self._engine.waker.wake(self._arm(needy, now))
        return latest

    def _send(self, queue: str, window: list[WakeUp], size: int, now: int, is_lost: IsLost) -> None:
        needy = [run for run in window if run.sent_at is None or is_lost(run)]
        if not needy:
            return
        sent = self._arm(needy, now)
        self._engine.waker.wake(sent)
        if len(window) == size and len(sent) >= size // 4:
            # More are behind these. The probe fetches them as soon as workers have taken these.
            last = max(sent, key=lambda run: run.due_at)
            priority = self._priority_of(last)
            self._send_probe(queue, priority, self._a_moment_before(now), last.due_at)

    def _arm(self, runs: list[WakeUp], now: int) -> list[WakeUp]:
        engine, move = self._engine, self._engine.store.schedule.move
        sent = move([(run, armed(engine, run, now)) for run in runs])
        leased = [run for run in sent if run.leased]
        # A lock that held up this write held up heartbeats too, so their grace begins again.
        for _ in range(_REARMINGS):
            if not leased or engine.clock.now() - now <= engine.policy.grace // 2:
                break
            now = engine.clock.now()
            leased = move([(r, armed(engine, r._replace(sent_at=None), now)) for r in leased])
        return [run for run in sent if not run.leased] + leased

    def _probe(
        self, queue: str, priority: int | None, now: int, overdue_since: int, idle: bool
    ) -> None:
        # Behind busy workers probes would pile up, so one goes each time the delay has doubled.
        last = self._probed.get((queue, priority), 0)
        if idle or now - last >= min(last - overdue_since, _LONGEST_PROBE_PAUSE):
            self._probed[queue, priority] = now
            self._send_probe(queue, priority, self._a_moment_before(now), now)

    def _a_moment_before(self, now: int) -> int:
        """Return the cutoff for overdue runs. A worker may just be claiming any due after it."""
        return now - self.interval // 2


def _expected_at(run: WakeUp) -> int:
    """Return when the run's message should have reached a worker."""
    return FOREVER if run.sent_at is None else max(run.sent_at, run.due_at)
