"""`crash_everywhere` runs a scenario here, once for every point at which a process could die."""

import inspect
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from skipper_celery.testing.crashes import Point
from skipper_celery.testing.determinism import Watch
from skipper_engine import context
from skipper_engine.client import views
from skipper_engine.codec import failures
from skipper_engine.definitions import BUGS
from skipper_engine.history import SUCCEEDED, Attempt, History, key_of
from skipper_engine.host import InAction
from skipper_engine.logs import log
from skipper_engine.runs import Keys, detail_of
from skipper_engine.status import Status
from skipper_engine.store import DELAYED, Run

if TYPE_CHECKING:
    from skipper_celery.testing.harness import Harness

Scenario = Callable[["Harness"], object]

_SHOWN = 10
_brief = reprlib.Repr()
_brief.maxlist = _brief.maxdict = _brief.maxtuple = 12
_brief.maxstring = _brief.maxother = 300


@dataclass(frozen=True)
class CrashReport:
    """A crash report says what `Harness.crash_everywhere` has tried, and what it has found.

    Attributes:
        points: The number of points at which a worker could die in the scenario.
        problems: A description of each problem. If there are any, `NotCrashSafe` is raised.
    """

    points: int
    problems: list[str]


class NotCrashSafe(AssertionError):
    """`Harness.crash_everywhere` raises this when it finds problems.

    Attributes:
        report: The `CrashReport`, which has all the problems. The message shows the first ten.
    """

    def __init__(self, report: CrashReport) -> None:
        more = len(report.problems) - _SHOWN
        lines = [*report.problems[:_SHOWN], *([f"and {more} more"] if more > 0 else [])]
        super().__init__(f"Of {report.points} crash points:\n- " + "\n- ".join(lines))
        self.report = report


class _Trial:
    """A trial is one run of the scenario, with a crash at its nth point or with none."""

    def __init__(
        self,
        harness: "Harness",
        scenario: Scenario,
        watching: AbstractContextManager[None],
        fatal: int | None,
    ):
        self.points: list[Point] = []
        self.repeats: list[str] = []
        self.bugs: list[str] = []
        self.seen: dict[str, Any] = {}
        self._harness, self._fatal = harness, fatal
        self._effects: dict[str, str] = {}
        harness.crashes.wherever(self._is_fatal)
        try:
            with watching:
                self.seen["the scenario's result"] = deepcopy(scenario(harness))
        except BaseException as error:  # pytest's failures are not Exceptions
            if fatal is None or isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            self.seen["the scenario's result"] = error
        if fatal is None:
            harness.crashes.check_all_happened()
        self._observe()

    def differences(self, clean: "_Trial") -> Iterator[str]:
        for what in dict.fromkeys([*clean.seen, *self.seen]):
            if (was := clean.seen.get(what)) != (now := self.seen.get(what)):
                yield f"{what} is {_brief.repr(now)}, and not {_brief.repr(was)}"

    def _is_fatal(self, point: Point) -> bool:
        if point.is_action and point.when == "before":
            key = cast(InAction, context.current()).key()
            if key in self._effects and key in self._recorded(point.run):
                self.repeats.append(f"{point.what} runs again after it was recorded")
            self._effects[key] = point.what
        self.points.append(point)
        return len(self.points) - 1 == self._fatal

    def _recorded(self, id: str) -> set[str]:
        runs = self._harness.engine.store.runs
        run = runs.get(id)
        while run and run.rerun:  # its actions go by the id of the first run
            run = runs.get(run.rerun)
        if run is None:
            return set()
        history = History(runs.segments(run), run.history)
        done = (r for r in history.records if isinstance(r, Attempt) and r.outcome in SUCCEEDED)
        keys = Keys(run, history)
        return {keys.of(key_of(*record[:3])) for record in done}

    def _observe(self) -> None:
        for run in self._harness.engine.store.schedule.every_run():
            info = views.describe(run)
            ending = (info.status.value, info.reason or info.result)
            # A delayed action may answer otherwise when repeated, as any action may.
            is_action = run.workflow.startswith(DELAYED)
            self.seen[f"run {run.id!r}"] = info.status.value if is_action else ending
            if _is_blocked_by_a_bug(run):
                self.bugs.append(f"Even with no crash, run {run.id!r} is blocked. {info.reason}")
        self.seen["the count of effects, by key,"] = dict(Counter(self._effects.values()))


def _is_blocked_by_a_bug(run: Run) -> bool:
    """Whether a bug blocked it. A scenario may mean to end blocked, as with `then_block`."""
    if run.status != Status.BLOCKED or (detail := detail_of(run)).child:  # a child is judged apart
        return False
    awaits_new_code = run.due_at is not None
    return awaits_new_code or isinstance(detail.error and failures.decode(detail.error), BUGS)


def prove(harness: "Harness", scenario: Scenario, reset: Callable[[Watch], None]) -> CrashReport:
    if inspect.iscoroutinefunction(scenario):
        raise TypeError("A scenario must be a plain def. Call asyncio.run() inside it.")
    watch = Watch()

    def trial(fatal: int | None) -> _Trial:
        reset(watch)
        known = len(watch.differences)
        tried = _Trial(harness, scenario, watch.watching(traces_lines=False), fatal)
        if len(watch.differences) > known:  # a second go finds the line at which the passes part
            reset(watch)
            _Trial(harness, scenario, watch.watching(traces_lines=True), fatal)
        return tried

    with _quietly():
        clean = trial(None)
        unsteady = next(trial(None).differences(clean), None)
        problems = [f"Even with no crash, a second time {unsteady}"] if unsteady else []
        for number, point in enumerate(() if unsteady else clean.points):
            crashed = trial(number)
            if found := [*crashed.repeats, *crashed.differences(clean)]:
                problems.append(f"Crash {number}, {point}: {found[0]}")
    if not clean.points:
        problems.append("The scenario ran no workflow. Call h.drain() or result() in it.")
    named = [f"{line}: {problem}" for line, problem in watch.problems.items()]
    report = CrashReport(len(clean.points), named + clean.bugs + problems)
    if report.problems:
        raise NotCrashSafe(report)
    return report


@contextmanager
def _quietly() -> Iterator[None]:
    """Turn the log off, which would otherwise report each of these crashes."""
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was
