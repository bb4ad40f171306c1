"""Decides what happens once all branches wait and replay is over. The first row that fits holds:

| If                                            | Then                                           |
| --------------------------------------------- | ---------------------------------------------- |
| A wait is met                                 | Its branch goes on                             |
| A deadline or a cancel came before any signal | Its branch goes on; the earliest deadline wins |
| A signal has come, and a branch is in a wait  | It is applied, and all conditions are asked    |
| None of these                                 | The run parks                                  |

A cancel goes to the innermost work first. So it lands at a call once the action has ended or
stopped, and at a wait for branches once those that the waiter has spawned have ended. The run's
cancel lands at no wait while any branch may be passing its point of no return.
"""

from itertools import islice
from typing import NamedTuple

from skipper_engine.codec import failures
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, Key, SwitchKind
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import children, joins, signals
from skipper_engine.steps.assignments import half_assigned
from skipper_engine.steps.branch import LOOK_AGAIN, Branch, Cancellation, Parked
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.fields import Draft
from skipper_engine.steps.yields import OpenYield, was_stopped
from skipper_engine.store.rows import Child, InboxMessage
from skipper_engine.turn.halts import THE_CANCEL_WAITS, Block, BlockedByChild, Interrupted, misuse
from skipper_engine.turn.turn import Turn

_NAMED = 3
_NOWHERE = Key(MAIN, "", -1)


class Resume(NamedTuple):
    """The branch that goes on, and the cancel that it gets, unless its wait has recorded that."""

    branch: Branch
    cancel: bytes | None = None


class Standstill:
    """The time from when all branches wait until one goes on, or the run parks."""

    def __init__(
        self, turn: Turn, main: Branch, waits: dict[Branch, OpenYield], asked: set[Step]
    ) -> None:
        """`asked` has the children that the turn has asked to stop, and gets any further ones."""
        self._turn, self._main, self._waits, self._asked = turn, main, waits, asked
        self._has_met_a_bad_signal = False
        # `_look` finds these anew after each piece of news.
        self._cancels: dict[Branch, Cancellation] = {}
        self._signal: InboxMessage | None = None
        # The branches whose waits must take that signal before their deadline or their cancel.
        self._beaten: set[Branch] = set()
        self._decisive: list[Step] = []
        self._looked_at = 0

    def resolve(self) -> Resume | Parked:
        turn = self._turn
        while not (parked := self._main.share_worker(turn)):
            children.absorb(turn)
            if resume := self._met():
                return resume
            news = turn.run.inbox, turn.run.reports
            self._look()
            if resume := self._timed_out() or self._cancelled():
                return resume
            if news == (turn.run.inbox, turn.run.reports) and not self._applies_a_signal():
                return self._park()
        return parked

    def _met(self) -> Resume | None:
        for branch, wait in self._waits.items():
            if wait.is_over():
                # What a cancel has stopped has ended too, but it is the cancel that ends the wait.
                ends = [step.last.ended for step in wait.watched if was_stopped(step)]
                is_hit = ends and wait.is_cancellable
                cancellation = branch.cancellation(self._turn, max(ends)) if is_hit else None
                return Resume(branch, wait.end(cancellation))
        return None

    def _look(self) -> None:
        """Find the cancels that are yet to land, the next signal, and the waits that it beats."""
        self._looked_at = self._turn.now()
        turn, cancellable = self._turn, (b for b, w in self._waits.items() if w.is_cancellable)
        self._cancels = {b: cancel for b in cancellable if (cancel := b.cancellation(turn))}
        signal = None if self._has_met_a_bad_signal else turn.inbox.peek()
        # An event is for the machine's loop, and signals keep their place behind it.
        self._signal = signal = None if signal and signal.is_event else signal
        self._beaten = {
            branch
            for branch, wait in self._waits.items()
            if signal and wait.comes_first(signal, self._cancels.get(branch))
        }
        # The children that the run's cancel may come too late for.
        hit = (self._waits[branch] for branch, c in self._cancels.items() if c.is_the_runs)
        watched = [step for wait in hit for step in wait.watched if step.child]
        self._decisive = joins.under_way(turn, watched) if watched else []

    def _timed_out(self) -> Resume | None:
        now, due = self._turn.now(), dict[Branch, int]()
        for branch, wait in self._waits.items():
            if wait.takes_signals and wait.until is not None and branch not in self._beaten:
                cancel = self._cancels.get(branch)
                if wait.until <= now and not (cancel and cancel.at <= wait.until):
                    due[branch] = wait.until
        first = min(due, key=due.__getitem__, default=None)
        is_certain = self._signal is not None  # a later signal shows that none came in time
        return Resume(first) if first and self._waits[first].time_out(is_certain) else None

    def _cancelled(self) -> Resume | None:
        to_stop: dict[Step, str] = {}
        for branch, cancellation in self._cancels.items():
            if branch not in self._beaten:
                if not (running := self._ahead_of(cancellation, branch)):
                    return Resume(branch, self._waits[branch].end(cancellation))
                to_stop |= dict.fromkeys((s for s in running if s.child), cancellation.reason)
        if steps := [step for step in to_stop if step not in self._asked]:
            self._asked.update(steps)
            joins.ask_to_stop(self._turn, self._main, steps, to_stop[steps[0]])
        return None

    def _ahead_of(self, cancellation: Cancellation, branch: Branch) -> list[Step]:
        """The work that has to end before the cancel lands in that branch."""
        wait = self._waits[branch]
        running = [step for step in wait.watched if not step.settled]
        if wait.is_a_call:
            return running
        below = [s for s in running if isinstance(s, BranchStep) and branch.is_above(s.scope)]
        is_held = cancellation.is_the_runs and not below
        return self._decisive if is_held else [*below]

    def _applies_a_signal(self) -> bool:
        """Apply the one whose turn it is, or else one with `between_actions=True`."""
        turn, definition = self._turn, self._main.program.definition
        listeners = [branch for branch, wait in self._waits.items() if wait.takes_signals]
        try:
            if listeners and self._signal:
                # A signal that was sent after a wait's deadline is held until our clock gets there.
                has_missed = any(
                    b not in self._beaten and b not in self._cancels for b in listeners
                )
                return bool(self._beaten) and not has_missed and self._apply(self._signal, False)
            names = definition.interjecting if definition and not (listeners or turn.cancel) else []
            early = turn.inbox.find(names) if names else None
            return early is not None and self._apply(early, True)
        except Block:
            if not (turn.cancel and self._cancels):
                raise
            self._has_met_a_bad_signal = True  # it must not hold up a cancel
            return True

    def _apply(self, signal: InboxMessage, is_early: bool) -> bool:
        turn, main, fields = self._turn, self._main, self._main.program.fields
        main.go_live(turn, adds_record=True)
        draft = Draft(fields, None)
        outcome = signals.apply(turn, main, draft, signal)
        draft.close()
        # The signal is put off if an action's result is about to overwrite what it would change.
        if changed := fields.read(draft.changes):
            callers = (branch for branch, wait in self._waits.items() if wait.is_a_call)
            if any(not half_assigned(branch.frame()).isdisjoint(changed) for branch in callers):
                return False
        if turn.engine.interrupts.struck():
            raise Interrupted
        turn.consume(outcome, early=signal if is_early else None)
        main.program.branches.record(turn, SwitchKind.SIGNAL, _NOWHERE, draft.changes, signal.seq)
        fields.install(draft.changes)
        main.save_fields(turn)
        return True

    def _park(self) -> Parked:
        turn, waits, cancels = self._turn, self._waits, self._cancels
        awaited = {w: [s for s in w.watched if s.child and not s.settled] for w in waits.values()}
        pending = {step.child: step for steps in awaited.values() for step in steps}
        stuck = joins.stuck_among(turn, pending) if pending else []
        # No time and no signal ends a wait that a cancel is held at.
        free = {branch: wait for branch, wait in waits.items() if branch not in cancels}
        if len(stuck) == len(pending) and not any(
            w.until or w.takes_signals for w in free.values()
        ):
            if not stuck:
                raise misuse(f"The run's branches wait for each other: {self._in_words()}.")
            raise BlockedByChild(pending[stuck[0].id], stuck, turn.run.reports + 1, bool(cancels))
        needs = [
            max(len(steps) - len(stuck), 1) if wait.needs_all and not cancels else 1
            for wait, steps in awaited.items()
            if steps
        ]
        untils = (w.until for b, w in free.items() if w.until and b not in self._beaten)
        return self._main.parked(
            turn,
            Status.WAITING,
            min(filter(None, (*untils, self._timeout())), default=None),
            Detail(reason=self._reason(stuck, pending), waiting_for=self._in_words()),
            cancellable=False,
            reports=min(needs, default=None),
        )

    def _timeout(self) -> int | None:
        """When to wake for the run's timeout. A blocked child may hold off one that has passed."""
        deadline = self._turn.start.deadline
        if deadline is None or deadline > self._looked_at:
            return deadline
        is_cancelled = self._cancels or self._main.program.branches.cancelled
        return None if is_cancelled else self._looked_at + LOOK_AGAIN

    def _reason(self, stuck: list[Child], pending: dict[str | None, Step]) -> str | None:
        reasons = []
        if stuck:
            id = stuck[0].id
            reasons.append(f"It waits for {pending[id]} (run {id!r}), which is blocked.")
        failed = self._main.program.branches.uncollected()
        if step := next((s for s in failed if not s.is_waived), None):
            error = failures.in_words(step.raised or Exception())
            reasons.append(f"Its {step} has raised {error}, and no code has collected that yet.")
        return " ".join(reasons + [THE_CANCEL_WAITS] * bool(self._cancels)) or None

    def _in_words(self) -> str:
        """What the run waits for. A wait for other branches says less than their own waits do."""
        open, waits = self._main.program.branches.open, self._waits.values()
        telling = [
            w for w in waits if w.takes_signals or w.until or any(s.child for s in w.watched)
        ]
        words = [
            f"{wait.what} in {open[wait.key.scope]}"
            if wait.key.scope in open and not wait.is_a_call
            else wait.what
            for wait in islice(telling or waits, _NAMED)
        ]
        more = len(telling or waits) - len(words)
        return ", ".join(words) + f" and {more:,} more" * bool(more)
