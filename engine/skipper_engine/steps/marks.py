"""Durable calls that only leave a mark: versions, the point of no return, a new generation."""

from typing import TYPE_CHECKING, Any

from skipper_engine.definitions.members import VersionGate
from skipper_engine.errors import DefinitionError
from skipper_engine.history.records import MAIN, Cleared, Version
from skipper_engine.turn.halts import ContinueAsNew

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow


def version(flow: "Flow", change: str, lowest: int, highest: int) -> int:
    gate, turn = VersionGate(change, lowest, highest), flow.turn
    declared = flow.definition.gates.values() if flow.definition else ()
    if fixed := turn.start.versions.get(change) or turn.history.versions.get(change):
        return gate.check(fixed)
    if flow.rehearsal or any(other.change == change for other in declared):
        return gate.check(1)
    value = gate.check(1 if flow.replay.may_be_behind else highest)
    turn.record(Version(change, value))
    return value


def clear_compensations(flow: "Flow") -> None:
    """Cancelled is never raised here, so nothing can come between an action and this call."""
    cleared = flow.turn.history.cleared
    positions = [
        step.position for step in flow.steps if step.arguments and step.position not in cleared
    ]
    flow.steps.clear()
    if positions and not flow.rehearsal:
        flow.before_going_live()
        flow.turn.record(Cleared(flow.turn.now(), positions), urgent=True)


def continue_as_new(flow: "Flow", args: tuple[Any, ...], kwargs: dict[str, Any]) -> ContinueAsNew:
    if flow.scope != MAIN or flow.definition is None:
        raise DefinitionError("on_finished can't call continue_as_new: the run has ended.")
    flow.next_input = flow.definition.signature.encode(args, kwargs)
    return ContinueAsNew()
