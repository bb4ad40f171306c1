"""Signals with `between_actions=True`, which don't wait for a wait.

They are applied as a durable call returns, so that the code's next line and the next call's
arguments see them. Each leaves a record that names that call, and replay installs it there.
"""

from skipper_engine.history.records import MAIN, Interjection, Key
from skipper_engine.steps import signals
from skipper_engine.steps.assignments import half_assigned
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.commands import Command, Done
from skipper_engine.steps.fields import Draft
from skipper_engine.turn.halts import Interrupted
from skipper_engine.turn.turn import Turn

_THE_START = Key(MAIN, "", -1)


class BeginMethod(Command):
    """Lets signals in before the method's first line."""

    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Done:
        return Done()


def after_a_call(turn: Turn, branch: Branch) -> None:
    """Install the signals that followed the latest call, or new ones if history ends here."""
    key = _latest_key(branch)
    while (record := branch.next_interjection) and record[:3] == key:
        branch.install_interjection(record)
    if (step := turn.history.steps.get(key)) and not step.child and step.settled:
        branch.install_interjections(before=step.position)
    is_behind = branch.next_interjection or branch.replaying or branch.cursor.may_be_behind
    # After a crash the next action may have been in flight, and must get the same arguments.
    if not (is_behind or turn.in_flight.is_possible):
        apply_new(turn, branch)


def apply_new(turn: Turn, branch: Branch) -> None:
    definition, fields = branch.program.definition, branch.program.fields
    names = definition.interjecting if definition and branch.scope == MAIN else []
    # Among branches the scheduler applies them, so that they have a place in its order.
    while names and not (turn.cancel or branch.has_company) and (message := turn.inbox.find(names)):
        branch.go_live(turn, adds_record=True)
        draft = Draft(fields, None)
        outcome = signals.apply(turn, branch, draft, message)
        draft.close()
        changed = fields.read(draft.changes)
        # Or the assignment would overwrite the signal's change.
        if changed and not half_assigned(branch.frame()).isdisjoint(changed):
            return
        if turn.engine.interrupts.struck():
            raise Interrupted
        turn.consume(outcome, early=message)
        steps = len(turn.history.steps)
        turn.record(
            Interjection(*_latest_key(branch), steps, message.seq, draft.changes), urgent=True
        )
        branch.install_interjections()


def _latest_key(branch: Branch) -> Key:
    return branch.cursor.latest.key if branch.cursor.latest else _THE_START
