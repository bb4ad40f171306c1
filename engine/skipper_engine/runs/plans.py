"""A plan is the stored state of one schedule: its times, and its ticks that have yet to start."""

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, islice, takewhile
from typing import Self, cast

from skipper_engine.clock import to_datetime
from skipper_engine.definitions.cron import Cron, Overlap
from skipper_engine.history.declarations import Declaration
from skipper_engine.history.documents import Document
from skipper_engine.limits import BACKFILLED_TICKS, QUEUED_TICKS
from skipper_engine.runs.creating import StartOptions

# A longer gap is jumped over, and its ticks are counted only up to this.
_COUNTED = 10_000
_SKIPS_KEPT = 20


class Cause(StrEnum):
    """Why ticks were skipped."""

    MISSED = "missed"
    OVERLAP = "overlap"
    QUEUE_FULL = "queue full"
    PAUSED = "paused"


def run_id(schedule: str, tick: int) -> str:
    return f"{schedule}@{to_datetime(tick).isoformat().removesuffix('+00:00')}Z"


@dataclass(kw_only=True)
class Plan(Document):
    """The body of a schedule's entry on the agenda."""

    what = "schedule"
    expression: str = ""
    zone: str = ""
    overlap: str = ""
    catch_up: bool = False
    # What each tick's run is started with.
    input: bytes = b""
    queue: str | None = None
    timeout: int | None = None
    tags: dict[str, str] = field(default_factory=dict)
    priority: int | None = None
    # For one that code declares: a sealed `Declaration`.
    declared: bytes | None = None
    # The first tick that has not come yet, or that `catch_up` has had no room for.
    next_tick: int | None = None
    # The ticks that wait for the run before them, and those that a person asked for in a pause.
    waiting: list = field(default_factory=list)  # type: ignore[type-arg]
    asked: list = field(default_factory=list)  # type: ignore[type-arg]
    # The tick whose run was started last.
    latest: int | None = None
    skipped: int = 0
    # The last stretches of skipped ticks: the first, the last, how many, and the cause.
    skips: list = field(default_factory=list)  # type: ignore[type-arg]
    paused_at: int | None = None
    paused_by: str | None = None
    # Why the last worker to try could not start its tick.
    problem: str | None = None

    @classmethod
    def of(cls, body: bytes | None) -> Self:
        return cls.read(body) if body else cls()

    @property
    def cron(self) -> Cron:
        overlap = cast(Overlap, self.overlap)
        return Cron(self.expression, self.zone, overlap=overlap, catch_up=self.catch_up)

    @property
    def options(self) -> StartOptions:
        return StartOptions(
            self.queue, timeout=self.timeout, tags=self.tags, priority=self.priority
        )

    @property
    def declaration(self) -> Declaration | None:
        return Declaration.read(self.declared) if self.declared else None

    @property
    def startable(self) -> list[int]:
        return self.asked or ([] if self.paused_at else self.waiting)

    def set(self, cron: Cron, input: bytes, options: StartOptions, now: int) -> None:
        """Change the schedule. New times apply from now on, but an overdue tick still comes."""
        if (cron.expression, cron.tz) != (self.expression, self.zone):
            if self.next_tick is None or self.next_tick > now:
                self.next_tick = next(cron.ticks_after(now), None)
            self.expression, self.zone = cron.expression, cron.tz
        self.overlap, self.catch_up, self.input = cron.overlap, cron.catch_up, input
        self.queue, self.timeout = options.queue, options.timeout
        self.tags, self.priority = dict(options.tags), options.priority

    def set_declaration(self, declaration: Declaration) -> None:
        self.declared = declaration.seal()

    def note_problem(self, problem: str | None) -> None:
        self.problem = problem

    def pause(self, now: int, by: str | None) -> None:
        if not self.paused_at:
            self.paused_at, self.paused_by = now, by

    def resume(self, now: int) -> None:
        if self.paused_at and not self.catch_up:
            self._skip(self._pass_all(now), Cause.PAUSED)
        self.paused_at = self.paused_by = None

    def ask_for(self, ticks: list[int]) -> list[int]:
        """Queue these ticks. Gives those that were not queued already."""
        new = sorted({*ticks} - {*self.waiting, *self.asked})
        (self.asked if self.paused_at else self.waiting).extend(new)
        return new

    def collect(self, now: int, is_running: bool) -> None:
        """Queue or skip the ticks that have come."""
        if self.paused_at or self.next_tick is None or self.next_tick > now:
            return
        if self.catch_up:
            come = self._pass(now, max(0, BACKFILLED_TICKS - len(self.waiting)))
        else:
            passed = self._pass_all(now)
            self._skip(passed[:-1], Cause.MISSED)
            come = passed[-1:]
        if self.overlap == "skip" and (is_running or self.waiting):
            self._skip(come, Cause.OVERLAP)
        elif self.overlap == "queue" and not self.catch_up and len(self.waiting) >= QUEUED_TICKS:
            self._skip(come, Cause.QUEUE_FULL)
        else:
            self.ask_for(come)

    def note_start(self) -> None:
        self.latest = self.startable.pop(0)

    def _pass(self, now: int, most: int) -> list[int]:
        """Move `next_tick` on, past so many of the ticks that have come. Gives those."""
        if self.next_tick is None:
            return []
        ticks = chain([self.next_tick], self.cron.ticks_after(self.next_tick))
        come = list(islice(takewhile(lambda tick: tick <= now, ticks), most))
        if come:
            self.next_tick = next(self.cron.ticks_after(come[-1]), None)
        return come

    def _pass_all(self, now: int) -> list[int]:
        come = self._pass(now, _COUNTED)
        if self.next_tick is not None and self.next_tick <= now:
            latest = self.cron.latest_tick(now) or self.next_tick
            come += sorted({max(self.cron.latest_tick(latest - 1) or 0, self.next_tick), latest})
            self.next_tick = next(self.cron.ticks_after(now), None)
        return come

    def _skip(self, ticks: list[int], cause: Cause) -> None:
        if not ticks:
            return
        self.skipped += len(ticks)
        last = self.skips[-1] if self.skips else None
        if last and last[3] == cause and next(self.cron.ticks_after(last[1]), None) == ticks[0]:
            last[1:3] = ticks[-1], last[2] + len(ticks)
        else:
            self.skips = self.skips[1 - _SKIPS_KEPT :]
            self.skips.append([ticks[0], ticks[-1], len(ticks), cause.value])
