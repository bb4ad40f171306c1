"""A branch is one line of workflow code: where it stands in history, and what time it is there."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from types import FrameType
from typing import NamedTuple

from skipper_engine import limits
from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.codec import blob
from skipper_engine.errors import Cancelled, CodecError
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import BRANCH_MARK, MAIN, UNDO, Interjection, Key, SwitchKind
from skipper_engine.history.steps import Step
from skipper_engine.runs import keys
from skipper_engine.status import Status
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.cursor import Cursor
from skipper_engine.steps.fields import Draft
from skipper_engine.steps.program import Program
from skipper_engine.turn.halts import PASSED_ITS_TIMEOUT, Block, HistoryEnded
from skipper_engine.turn.transitions import Checkpoint, Park, StepAside
from skipper_engine.turn.turn import Turn

LOOK_AGAIN = 60 * SECOND


class Mode(Enum):
    """How far a branch may go."""

    LIVE = auto()
    # These stop where history ends. The first is `skipper check`.
    CHECK = auto()
    # The method has ended, and is replayed only for the instance that `on_finished` needs.
    REBUILD = auto()


@dataclass(slots=True)
class Parked:
    """What a step gives back if it can't answer yet. The driver commits the transition."""

    transition: Park | StepAside


@dataclass(slots=True, eq=False)
class Yielded:
    """What a step gives back to let other branches run. The scheduler has its branch go on."""

    # Where the branch waits. With none, it goes on once the branch that it has spawned waits.
    key: Key | None


class Cancellation(NamedTuple):
    """A cancel, or the run's timeout, that workflow code has yet to hear of."""

    reason: str
    at: int
    seq: int | None  # its place among the signals; a timeout has none
    is_the_runs: bool = True  # or else only this branch is to stop

    def stored(self) -> bytes:
        return blob.pack([self.reason, self.seq is None] + [True] * (not self.is_the_runs))


class Branch:
    """A line of code's scope, cursor, time and draws. It outlives turns, so calls give it one."""

    def __init__(
        self,
        turn: Turn,
        program: Program,
        scope: str,
        mode: Mode = Mode.LIVE,
        frame: Callable[[], FrameType | None] = lambda: None,
        spawned_by: "tuple[Branch, BranchStep] | None" = None,
    ) -> None:
        """`frame` gives the innermost frame of its code, which a step's own stack doesn't have."""
        self.program, self.scope, self.mode, self.frame = program, scope, mode, frame
        self.history = turn.history
        parent, own = spawned_by or (None, None)
        self.is_spawned = parent is not None
        self._is_the_method = scope == MAIN and parent is None
        left_for = (lambda: "its events") if self._is_the_method and turn.history.notes else None
        self.cursor = Cursor(turn.history, own.scope if own else scope, left_for)
        self.time: int | None = parent.time if parent else None
        # The run's cancel, which comes once.
        self.cancelled: Cancelled | None = parent.cancelled if parent else None
        # It was spawned to clean up after a cancel, and so only a cancel of its future stops it.
        self.is_cleanup: bool = bool(parent and (parent.is_cleanup or not parent.may_be_cancelled))
        # A cancel of this branch alone that is yet to land, and whether one of any kind has.
        self._own_cancellation: Cancellation | None = None
        self._was_cancelled = False
        # The code is making the present call while it handles an error.
        self.is_handling = False
        # It is replaying a transition of a machine that is over.
        self.is_in_the_past: bool = parent is not None and parent.is_in_the_past
        # The input that the next generation starts with, and as of when if that is not now.
        self.next_generation: tuple[bytes, int | None] | None = None
        # The steps of all branches since the last point of no return.
        self._steps: list[Step] = parent._steps if parent else []
        # Whether signals may be applied between its calls, or have been.
        names = program.definition.interjecting if program.definition else []
        self.has_interjections = self._is_the_method and bool(names or turn.history.interjections)
        # How many of the history's interjections are in the fields.
        self._interjected = 0
        self._emitted: tuple[object, int] = None, 0
        # Past the end of history the fields are newer than the saved ones.
        self._is_live = False
        self._timeout_is_held = False
        self._is_anchored = False

    @property
    def can_resume(self) -> bool:
        """Whether a replay would be sure to come to the parked command in the same state.

        If that has no record, history ends at the call before it, where signals may yet be applied.
        """
        return self._is_anchored or not (self.has_interjections or self.history.interjections)

    @property
    def replaying(self) -> bool:
        return self.mode is not Mode.LIVE or self.cursor.behind or self.program.branches.behind

    @property
    def has_company(self) -> bool:
        """Whether other branches are open. Then it yields at its waits, and delays its actions."""
        return bool(self.program.branches.open)

    def is_above(self, scope: str) -> bool:
        """Whether it has spawned the branch with that scope, itself or through others."""
        return not self.is_spawned or scope.startswith(self.cursor.scope + BRANCH_MARK)

    def absorb(self) -> None:
        """Take in what others have recorded while it was parked."""
        self.cursor.absorb()
        self.has_interjections |= self._is_the_method and bool(self.history.interjections)

    def begin_command(self, is_handling: bool) -> None:
        self.is_handling = is_handling
        self.cursor.begin_command()

    def rewind(self) -> None:
        """Go back to before the command that has parked, for it to be issued again."""
        self._is_anchored = self.cursor.is_anchored
        self.cursor.rewind()
        self._is_live = self._timeout_is_held = False

    def enter_scope(
        self, scope: str, left_for: Callable[[], str] | None, is_over: bool = False
    ) -> None:
        """From here on, calls are counted and matched within `scope` alone."""
        self.cursor = Cursor(self.history, scope, left_for)
        self.is_in_the_past = is_over

    def leave_scope_behind(self, left_for: Callable[[], str], is_over: bool) -> None:
        """Other workers have been through the present scope while this branch was parked."""
        self.cursor.leave_behind(left_for)
        self.is_in_the_past = is_over

    def passed(self, step: Step, at: int | None = None) -> None:
        """The code is given this step's answer, and its time moves on to the step's end."""
        self._steps.append(step)
        if self.history.switches:
            self.pass_switches(before=step.position)
        ended = at or step.raised_at or step.last.ended
        if not step.late and ended > (self.time or -1):
            self.time = ended

    def set_time(self, at: int | None, *, may_go_back: bool = False) -> None:
        self.time = at if may_go_back else max(self.time or 0, at or 0)

    def draw_uuid(self, kind: str = "uuid4", mark: str = "") -> uuid.UUID:
        seed, ordinal = self._draw(kind)
        return keys.uuid4(seed, self.cursor.scope + mark, ordinal)

    def draw_random(self) -> float:
        seed, ordinal = self._draw("random")
        return keys.random(seed, self.cursor.scope, ordinal)

    def draw_origin(self) -> bytes:
        """Items are counted from the latest call, so that an edit elsewhere shifts none of them."""
        place = self.cursor.scope, self.cursor.latest.key if self.cursor.latest else None
        self._emitted = place, self._emitted[1] + 1 if self._emitted[0] == place else 0
        return keys.origin(self.program.draws.own, *place, self._emitted[1])

    def continue_as_new(self, input: bytes, at: int | None = None) -> None:
        self.next_generation = input, at

    def new_code(self) -> int | None:
        """The digest of the code, for a record to carry if history doesn't have it yet."""
        return None if self.program.code == self.history.code else self.program.code

    def unawaited(self) -> list[Step]:
        steps, awaited = self.history.children.values(), self.program.children.awaited
        return [step for step in steps if step.is_delayed and step not in awaited]

    def take_steps(self) -> list[Step]:
        """The steps since the last point of no return, which this call is the next of."""
        steps = self._steps[:]
        self._steps.clear()
        return steps

    def pass_switches(self, before: int | None = None) -> None:
        """Code may no longer spawn branches that it once did. What signals did then has to stay."""
        while not self.has_company and (switch := self.program.branches.take_switch(before)):
            if switch.kind == SwitchKind.SIGNAL:
                self.program.fields.install(switch.value)

    def install_interjections(self, before: int | None = None) -> None:
        """Install the recorded interjections from before that step, or all that are left."""
        while (record := self.next_interjection) and (before is None or record.steps <= before):
            self.install_interjection(record)

    @property
    def next_interjection(self) -> Interjection | None:
        recorded = self.history.interjections
        is_left = self.has_interjections and self._interjected < len(recorded)
        return recorded[self._interjected] if is_left else None

    def install_interjection(self, record: Interjection) -> None:
        self.program.fields.install(record.changes)
        self._interjected += 1

    def open_draft(self, so_far: bytes | None) -> Draft:
        # The saved fields are ahead until the draft is made, and must stay if that fails.
        is_live, self._is_live = self._is_live, False
        draft = Draft(self.program.fields, so_far)
        self._is_live = is_live
        return draft

    def go_live(self, turn: Turn, *, adds_record: bool) -> None:
        """Every step calls this before it has an effect, so a mere replay stops here."""
        if self.mode is not Mode.LIVE:
            raise HistoryEnded
        if adds_record and self.scope == MAIN:
            self._check_room()
        self.program.before_going_live(turn)
        if not self.cursor.behind:
            self.reach_the_present()

    def reach_the_present(self) -> None:
        if self.has_interjections:
            self.install_interjections()
        if not self.history.switches:
            self._is_live = True
            return
        if not self.cursor.may_be_behind:
            self.pass_switches()
        self._is_live = not self.program.branches.behind

    def cancel(self, reason: str) -> None:
        """Have Cancelled raised in this branch alone, ahead of any signal or deadline."""
        self._own_cancellation = Cancellation(reason, 0, 0, is_the_runs=False)

    @property
    def may_be_cancelled(self) -> bool:
        """A second cancel must not cut short the cleanup after the first."""
        return self.scope == MAIN and not (self._was_cancelled and self.is_handling)

    def cancellation(self, turn: Turn, seen: int = 0) -> Cancellation | None:
        """The cancel or timeout that is to land. `seen` is a time that another clock has shown."""
        if not self.may_be_cancelled:
            return None
        # Its own comes first: if that ends the run's last branch, the run's may be too late.
        if self._own_cancellation or self.cancelled or self.is_cleanup:
            return self._own_cancellation
        return self._the_runs(turn, seen)

    def _the_runs(self, turn: Turn, seen: int) -> Cancellation | None:
        notice, deadline = turn.cancel, turn.start.deadline
        # A timeout that one worker's clock has seen pass stays passed, whatever this one says.
        is_seen = turn.run.heeded or self.program.branches.cancelled
        if deadline is not None and deadline <= (
            notice.at if notice else FOREVER if is_seen else max(turn.now(), seen)
        ):
            # Time running out on a child that has hit a bug must not undo anything.
            self._timeout_is_held = notice is None and turn.has_a_blocked_child()
            if not self._timeout_is_held:
                return Cancellation(PASSED_ITS_TIMEOUT, deadline, None)
        return Cancellation(notice.reason, notice.at, notice.seq) if notice else None

    def cancelled_at(self, step: Step) -> Cancelled:
        return self.cancelled_by(step.last.value or b"")

    def cancelled_by(self, stored: bytes) -> Cancelled:
        """The error that the code is given for a cancellation that has landed."""
        reason, timed_out, *is_its_own = blob.unpack(stored)
        cancelled = Cancelled(reason, timed_out)
        self._own_cancellation, self._was_cancelled = None, True
        if not is_its_own:
            self.cancelled = cancelled
            self.program.branches.note_cancel(cancelled)
        return cancelled

    def save_fields(self, turn: Turn) -> None:
        own = self.program.own_fields() if self._is_live else None
        if own is not None and (fields := self.program.fields.stored() | own):
            turn.set_state(fields)

    def save_fields_if_possible(self, turn: Turn) -> None:
        with suppress(CodecError):
            self.save_fields(turn)

    def checkpoint(self, turn: Turn, *, if_no_news: bool = False) -> bool:
        self.save_fields(turn)
        return turn.commit(Checkpoint(if_no_news))

    def parked(
        self,
        turn: Turn,
        status: Status,
        until: int | None,
        detail: Detail,
        *,
        action: str | None = None,
        cancellable: bool = True,
        timing: int | None = None,
        reports: int | None = None,
    ) -> Parked:
        """`reports` is how many more of the run's children are to end before it is woken."""
        if self.scope == UNDO:
            status = Status.COMPENSATING
        elif turn.is_forced:
            raise Block("The run was cancelled by force.")
        deadline = turn.now() + LOOK_AGAIN if self._timeout_is_held else turn.start.deadline
        if deadline is not None and cancellable and self.may_be_cancelled and not self.cancelled:
            until = deadline if until is None else min(until, deadline)
        self.save_fields(turn)
        awaited = None if reports is None else turn.run.reports + reports
        return Parked(Park(status, until, detail, action, timing, awaited))

    def share_worker(self, turn: Turn) -> Parked | None:
        """A run that has had its slice of a worker's time steps aside."""
        if turn.inline or not turn.slice_is_over():
            return None
        self.save_fields(turn)
        return Parked(StepAside())

    def _draw(self, kind: str) -> tuple[keys.Generation, int]:
        is_replayed = self.cursor.may_be_behind or self.program.branches.behind
        return self.program.draws.next(kind, self.cursor.scope, is_replayed)

    def _check_room(self) -> None:
        if len(self.history.records) >= limits.HISTORY_RECORDS:
            limit = f"{limits.HISTORY_RECORDS:,} records"
        elif self.history.size >= limits.HISTORY_BYTES:
            limit = f"{limits.HISTORY_BYTES // limits.MIB} MiB"
        else:
            return
        raise Block(
            f"The history has reached its limit of {limit}. Deploy code that calls "
            "sk.continue_as_new() at this point, and the run goes on by itself."
        )
