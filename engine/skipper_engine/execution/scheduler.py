"""The scheduler decides which of a run's branches goes on, and records that for replay.

A branch runs until it has to wait, and then yields. A new one runs at once, ahead of its spawner.
Once all of them wait, the recorded switches are followed. Past those, the first of these happens:

| If                                            | Then                                           |
| --------------------------------------------- | ---------------------------------------------- |
| A wait is met                                 | Its branch goes on                             |
| A deadline or a cancel came before any signal | Its branch goes on; the earliest deadline wins |
| A signal has come, and a branch is in a wait  | It is applied, and all conditions are asked    |
| None of these                                 | The run parks                                  |

A cancel goes to the innermost work first. So it lands at a call once the action has ended or
stopped, and at a wait for branches once those that the waiter has spawned have ended.
"""

from collections.abc import Iterable
from itertools import islice

from skipper_engine.clock import FOREVER
from skipper_engine.codec import failures
from skipper_engine.execution import verdicts
from skipper_engine.history.documents import Detail
from skipper_engine.history.records import MAIN, Key, SwitchKind, key_of
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.steps import children, joins, signals
from skipper_engine.steps.assignments import half_assigned
from skipper_engine.steps.branch import Branch, Cancellation, Mode, Parked, Yielded
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.fields import Draft
from skipper_engine.steps.yields import OpenYield, was_stopped
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.halts import THE_CANCEL_WAITS, Block, BlockedByChild, Interrupted, misuse
from skipper_engine.turn.turn import Turn

_NAMED = 3
_NOWHERE = Key(MAIN, "", -1)


class Scheduler:
    """The branches of one execution that are not running."""

    def __init__(self, main: Branch) -> None:
        self._main, self._branches = main, main.program.branches
        # A stack of those whose commands are to be issued before any switch is looked at.
        self._ready: list[Branch] = []
        self._waiting: dict[Branch, Yielded] = {}
        self._by_key: dict[Key, Branch] = {}
        self._is_failing = False
        # The children that this turn has asked to stop.
        self._asked: set[Step] = set()

    def add(self, branch: Branch) -> None:
        self._ready.append(branch)

    def note_yield(self, branch: Branch, yielded: Yielded) -> None:
        if yielded.key is None:
            self._ready.insert(-1, branch)  # beneath the branch that it has just spawned
        else:
            self._waiting[branch], self._by_key[yielded.key] = yielded, branch

    def end_turn(self, running: Branch | None) -> None:
        """Let go of the waits, which hold the turn. The next turn issues their commands again."""
        self._ready = [*reversed(self._waiting), *self._ready, *filter(None, [running])]
        self._waiting, self._by_key, self._asked = {}, {}, set()

    def next(self, turn: Turn) -> Branch | Parked:
        """The branch whose command is to be issued now."""
        if self._ready:
            return self._ready.pop()
        return self._recall() or self._choose(turn)

    def _recall(self) -> Branch | None:
        """Follow the switches. Code may have dropped a wait, or a repair may have opened it."""
        while switch := self._branches.take_switch():
            key = key_of(*switch[:3])
            if switch.kind == SwitchKind.SIGNAL:
                self._main.program.fields.install(switch.value)
            elif switch.kind == SwitchKind.FAIL:
                for step in self._branches.uncollected():
                    if step.key == key:
                        self._fail(step)
            elif (
                switch.kind == SwitchKind.RESUME
                and switch is self._branches.latest(key)
                and key in self._by_key
            ):
                del self._waiting[branch := self._by_key.pop(key)]
                return branch
        return None

    def _choose(self, turn: Turn) -> Branch | Parked:
        main = self._main
        waits = {b: wait for b, wait in self._waiting.items() if isinstance(wait, OpenYield)}
        for wait in waits.values() if main.mode is Mode.CHECK else ():
            wait.is_over()  # a check is to find a condition that raises
        main.go_live(turn, adds_record=False)
        main.reach_the_present()
        turn.in_flight.rule_out()
        takes_signals = True
        while not (parked := main.share_worker(turn)):
            children.absorb(turn)
            self._fail_if_abandoned(turn)
            if branch := self._met(turn, waits):
                return branch
            cancels = {
                b: c for b, w in waits.items() if w.is_cancellable and (c := b.cancellation(turn))
            }
            message = turn.inbox.peek() if takes_signals else None
            # An event is for the machine's loop, and signals keep their place behind it.
            message = None if message and message.is_event else message
            others = {
                branch: wait
                for branch, wait in waits.items()
                if not (message and wait.comes_first(message, cancels.get(branch)))
            }
            news = turn.run.inbox, turn.run.reports
            if branch := self._interrupted(turn, others, cancels, is_certain=message is not None):
                return branch
            if news != (turn.run.inbox, turn.run.reports):
                continue
            is_late = any(w.takes_signals and b not in cancels for b, w in others.items())
            try:
                in_turn = None if is_late or len(others) == len(waits) else message
                if takes_signals and self._apply_a_signal(turn, waits, in_turn):
                    continue
            except Block:
                if not turn.cancel or not cancels:
                    raise
                takes_signals = False  # a bad signal must not hold up a cancel
                continue
            untils = [wait.until for wait in others.values()]
            return self._park(turn, waits, untils, bool(cancels))
        return parked

    def _met(self, turn: Turn, waits: dict[Branch, OpenYield]) -> Branch | None:
        for branch, wait in waits.items():
            if wait.is_over():
                # What a cancel has stopped has ended too, but it is the cancel that ends the wait.
                ends = [step.last.ended for step in wait.watched if was_stopped(step)]
                is_hit = ends and wait.is_cancellable
                return self._resume(
                    turn, branch, wait.end(branch.cancellation(turn, max(ends)) if is_hit else None)
                )
        return None

    def _interrupted(
        self,
        turn: Turn,
        waits: dict[Branch, OpenYield],
        cancels: dict[Branch, Cancellation],
        is_certain: bool,
    ) -> Branch | None:
        """End a wait for its deadline or its cancel. If `is_certain`, no signal can beat those."""
        now, to_stop = turn.now(), dict[Step, str]()
        due = {
            b: w.until for b, w in waits.items() if w.takes_signals and (w.until or FOREVER) <= now
        }
        for branch in sorted(due, key=lambda branch: due[branch] or 0):
            if branch not in cancels or (due[branch] or 0) < cancels[branch].at:
                has_ended = waits[branch].time_out(is_certain)
                return self._resume(turn, branch, None) if has_ended else None
        for branch, cancellation in cancels.items():
            if wait := waits.get(branch):
                if not (running := self._ahead_of_a_cancel(turn, branch, wait)):
                    return self._resume(turn, branch, wait.end(cancellation))
                to_stop |= {
                    s: cancellation.reason for s in running if s.child and s not in self._asked
                }
        if to_stop:
            self._asked.update(to_stop)
            joins.ask_to_stop(turn, self._main, to_stop, next(iter(to_stop.values())))
        return None

    def _ahead_of_a_cancel(self, turn: Turn, branch: Branch, wait: OpenYield) -> list[Step]:
        running = [step for step in wait.watched if not step.settled]
        if wait.is_a_call:
            return running
        below = [s for s in running if isinstance(s, BranchStep) and branch.is_above(s.scope)]
        return [*below, *joins.under_way(turn, (step for step in running if step.child))]

    def _resume(self, turn: Turn, branch: Branch, cancel: bytes | None) -> Branch:
        key = self._waiting.pop(branch).key or _NOWHERE
        del self._by_key[key]
        self._branches.record(turn, SwitchKind.RESUME, key, cancel)
        branch.reach_the_present()
        return branch

    def _apply_a_signal(
        self, turn: Turn, waits: dict[Branch, OpenYield], in_turn: InboxMessage | None
    ) -> bool:
        """Apply the one whose turn it is, or else one with `between_actions=True`."""
        main, message = self._main, in_turn
        fields, definition = main.program.fields, main.program.definition
        is_listening = any(wait.takes_signals for wait in waits.values())
        if definition and definition.interjecting and not (is_listening or turn.cancel):
            message = turn.inbox.find(definition.interjecting)
        if message is None:
            return False
        main.go_live(turn, adds_record=True)
        draft = Draft(fields, None)
        outcome = signals.apply(turn, main, draft, message)
        draft.close()
        # It waits for an action whose result is about to overwrite what it would change.
        if changed := fields.read(draft.changes):
            callers = (branch for branch, wait in waits.items() if wait.is_a_call)
            if any(not half_assigned(branch.frame()).isdisjoint(changed) for branch in callers):
                return False
        if turn.engine.interrupts.struck():
            raise Interrupted
        turn.consume(outcome, early=None if in_turn else message)
        self._branches.record(turn, SwitchKind.SIGNAL, _NOWHERE, draft.changes, message.seq)
        fields.install(draft.changes)
        main.save_fields(turn)
        return True

    def _fail_if_abandoned(self, turn: Turn) -> None:
        """An error whose future is gone is the run's now, and not only once all else has ended."""
        for step in self._branches.uncollected():
            if step.is_abandoned and step.raised and not self._is_failing:
                verdicts.judge_uncollected(turn, self._main, step.raised)
                self._branches.record(turn, SwitchKind.FAIL, step.key)
                self._fail(step)

    def _fail(self, step: BranchStep) -> None:
        self._is_failing = True
        for branch in self._waiting:
            branch.cancel(f"The run fails, because its {step} has.")

    def _park(
        self,
        turn: Turn,
        waits: dict[Branch, OpenYield],
        untils: Iterable[int | None],
        holds_a_cancel: bool,
    ) -> Parked:
        awaited = [
            [s for s in wait.watched if s.child and not s.settled] for wait in waits.values()
        ]
        pending = {step.child: step for steps in awaited for step in steps}
        stuck = joins.stuck_among(turn, pending) if pending else []
        if len(stuck) == len(pending) and not any(
            w.until or w.takes_signals for w in waits.values()
        ):
            if not stuck:
                raise misuse(f"The run's branches wait for each other: {_in_words(waits)}.")
            raise BlockedByChild(pending[stuck[0].id], stuck, turn.run.reports + 1, holds_a_cancel)
        needs = [
            max(len(steps) - len(stuck), 1) if wait.needs_all and not holds_a_cancel else 1
            for wait, steps in zip(waits.values(), awaited, strict=True)
            if steps
        ]
        reasons = [
            f"It waits for {pending[c.id]} (run {c.id!r}), which is blocked." for c in stuck[:1]
        ]
        for step in self._branches.uncollected()[:1]:
            error = str(failures.describe(step.raised or Exception())).rstrip(".")
            reasons.append(f"Its {step} has raised {error}, and no code has collected that yet.")
        reason = (
            " ".join(reasons + [THE_CANCEL_WAITS] * bool(holds_a_cancel and turn.cancel)) or None
        )
        return self._main.parked(
            turn,
            Status.WAITING,
            min(filter(None, untils), default=None),
            Detail(reason=reason, waiting_for=_in_words(waits)),
            cancellable=not (self._branches.cancelled or (holds_a_cancel and _is_overdue(turn))),
            reports=min(needs, default=None),
        )


def _is_overdue(turn: Turn) -> bool:
    return bool(turn.cancel) or (turn.start.deadline or FOREVER) <= turn.now()


def _in_words(waits: dict[Branch, OpenYield]) -> str:
    """What the run waits for. A wait for other branches says less than their own waits do."""
    all_of_them = list(waits.values())
    telling = [
        w for w in all_of_them if w.takes_signals or w.until or any(s.child for s in w.watched)
    ]
    kinds = dict.fromkeys(wait.what for wait in telling or all_of_them)
    more = f" and {len(kinds) - _NAMED:,} more" * (len(kinds) > _NAMED)
    return ", ".join(islice(kinds, _NAMED)) + more
