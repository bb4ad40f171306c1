"""Commands that only leave a mark: a version, an item, the point of no return, a new start."""

from dataclasses import dataclass
from typing import Any

from skipper_engine.definitions.members import VersionGate
from skipper_engine.errors import DefinitionError
from skipper_engine.history.documents import FeedValue
from skipper_engine.history.records import MAIN, Cleared, Version
from skipper_engine.steps.branch import Branch, Mode
from skipper_engine.steps.commands import Command, Done
from skipper_engine.store.rows import Emitted
from skipper_engine.turn.halts import ContinueAsNew
from skipper_engine.turn.output import ITEM
from skipper_engine.turn.turn import Turn


@dataclass
class ChooseVersion(Command):
    """`version`. Its answer is recorded the first time that the run gets here."""

    change: str
    lowest: int
    highest: int

    def step(self, turn: Turn, branch: Branch) -> Done:
        change, definition = self.change, branch.program.definition
        gate = VersionGate(change, self.lowest, self.highest)
        declared = definition.gates.values() if definition else ()
        if fixed := turn.start.versions.get(change) or turn.history.versions.get(change):
            return Done(gate.check(fixed))
        if branch.mode is Mode.REBUILD or any(other.change == change for other in declared):
            return Done(gate.check(1))
        is_behind = branch.cursor.may_be_behind or branch.program.branches.behind
        value = gate.check(1 if is_behind else self.highest)
        turn.record(Version(change, value))
        return Done(value)


@dataclass
class Emit(Command):
    """`emit`. The item goes with the next commit, so one from before any record is stored."""

    value: Any

    def step(self, turn: Turn, branch: Branch) -> Done:
        origin = branch.draw_origin()
        if branch.mode is Mode.LIVE and not branch.cursor.behind:
            body = FeedValue(value=ITEM.encode(self.value)).seal()
            branch.program.before_going_live(turn)
            turn.add_to_feed(Emitted(origin, body))
            turn.engine.observer.emitted(turn.run)
            if turn.has_a_long_feed:
                branch.checkpoint(turn)
        return Done()


class ClearCompensations(Command):
    """Cancelled is never raised here, so nothing can come between an action and this call."""

    def step(self, turn: Turn, branch: Branch) -> Done:
        cleared, steps = turn.history.cleared, branch.take_steps()
        positions = [s.position for s in steps if s.arguments and s.position not in cleared]
        if positions and branch.mode is not Mode.REBUILD:
            branch.program.before_going_live(turn)
            turn.record(Cleared(turn.now(), positions), urgent=True)
        return Done()


@dataclass
class StartOver(Command):
    """`continue_as_new`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def step(self, turn: Turn, branch: Branch) -> Done:
        definition = branch.program.definition
        if branch.scope != MAIN or definition is None:
            raise DefinitionError("on_finished can't call continue_as_new: the run has ended.")
        if branch.is_spawned:
            raise DefinitionError("Only the workflow's method can call continue_as_new, no branch.")
        branch.continue_as_new(definition.signature.encode(self.args, self.kwargs))
        return Done(ContinueAsNew())
