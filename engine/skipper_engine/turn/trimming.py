"""Reading a history without the values that only a replay needs, which may not fit in memory."""

from skipper_engine.definitions.action import ACTIONS
from skipper_engine.history.records import (
    FINISHED,
    UNDO,
    Attempt,
    Note,
    Record,
    StepOutcome,
    Switch,
    Wait,
)


def trim_for_ending(record: Record) -> Record:
    """What is left of the record is enough to undo its run, and to end it."""
    if isinstance(record, Attempt) and record.outcome == StepOutcome.OK and not _matters(record):
        return record._replace(value=None, arguments=None, changes=None)
    if isinstance(record, Wait) and record.scope != FINISHED:
        return record._replace(changes=None)
    if isinstance(record, Switch):
        return record._replace(value=None)
    return record._replace(body=[]) if isinstance(record, Note) else record


def _matters(record: Attempt) -> bool:
    if record.scope in (UNDO, FINISHED):
        return True
    if record.action.startswith("#"):
        return False
    action = ACTIONS.get(record.action)
    return record.undoable or action is None or bool(action.undo or action.undoes)
