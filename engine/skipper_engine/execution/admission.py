"""A workflow with limits begins only once its run has their permits."""

from skipper_engine.definitions.workflow import Definition
from skipper_engine.execution import ending
from skipper_engine.execution.driver import Driver
from skipper_engine.history.records import Ending
from skipper_engine.status import Status
from skipper_engine.steps import limited
from skipper_engine.steps.branch import Parked
from skipper_engine.store.permit_requests import Holding, Need
from skipper_engine.store.rows import LIMITED
from skipper_engine.turn.halts import PASSED_ITS_TIMEOUT
from skipper_engine.turn.transitions import Park
from skipper_engine.turn.turn import Turn


def is_needed(turn: Turn, definition: Definition) -> bool:
    """A run that began before its workflow had limits goes on, and is not counted."""
    run = turn.run
    if not (definition.options.limits or run.permits) or run.permits & Holding.ADMITTED:
        return False
    return not turn.has_begun and bool(definition.options.limits or run.permits & Holding.RUN)


def needs(turn: Turn, definition: Definition) -> list[Need]:
    given = definition.signature.decode(turn.start.input)
    return limited.needs(definition.options.limits, definition.signature, given.args, given.kwargs)


def admit(turn: Turn, definition: Definition) -> bool:
    """Gives False if the run has ended instead. If it has to wait, this parks it."""

    def step() -> Parked | None:
        if _stop(turn):
            return None
        in_line = limited.ask(turn, Holding.RUN, needs(turn, definition))
        if in_line is None or _stop(turn):
            return None
        deadline = None if turn.in_flight.is_possible else turn.start.deadline
        until = min((at for at in (in_line.until, deadline) if at is not None), default=None)
        return Parked(Park(Status.PENDING, until, in_line.detail(), LIMITED))

    Driver(turn).finish(step)
    if turn.run.permits & Holding.ADMITTED:
        return True
    ending.end(turn, definition, _stop(turn) or Ending(Status.CANCELLED.value, turn.now()), None)
    return False


def _stop(turn: Turn) -> Ending | None:
    """How a run that is cancelled or out of time ends, with none of its method run."""
    notice, deadline, now = turn.cancel, turn.start.deadline, turn.now()
    # A worker whose code had no limits may have died in the first action. Only replay can tell.
    if turn.in_flight.is_possible and not turn.is_forced:
        return None
    if deadline is not None and deadline <= (notice.at if notice else now):
        return Ending(Status.TIMED_OUT.value, now, reason=PASSED_ITS_TIMEOUT)
    return Ending(Status.CANCELLED.value, now, reason=notice.reason) if notice else None
