"""Running one signal's handler. One that fails leaves no trace in the state fields."""

from skipper_engine.codec import failures
from skipper_engine.errors import Rejected
from skipper_engine.history.documents import SignalBody, SignalOutcome
from skipper_engine.status import Status
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.fields import Draft
from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.halts import Block
from skipper_engine.turn.turn import Turn


def apply(turn: Turn, branch: Branch, draft: Draft, message: InboxMessage) -> bytes | None:
    """Run the handler, and give the receipt's outcome. "Applied, with no result" isn't stored."""
    definition = branch.program.definition
    if definition is None or message.name not in definition.signals:
        raise Block(
            f"Signal {message.seq} is {message.name!r}, which the last worker to try doesn't know. "
            f"Deploy code that has it, or call discard({message.seq}).",
            status=Status.WAITING,
            signal=message.seq,
        )
    signature = definition.signals[message.name]
    constants = definition.constants(turn.start)
    try:
        given = signature.decode(SignalBody.read(message.body).arguments)
        what = f"The signal handler {signature.name}"
        with definition.isolated(what, turn.known_as, constants, draft.touch) as instance:
            value = getattr(instance, message.name)(*given.args, **given.kwargs)
        stored = None if value is None else signature.result.checked(value)
        draft.accept(vars(instance))
    except Rejected as rejection:
        draft.roll_back()
        return SignalOutcome(outcome="rejected", error=failures.encode(rejection)).seal()
    except BaseException as error:
        draft.roll_back()
        if not isinstance(error, Exception) or turn.engine.interrupts.caused(error):
            raise
        failure = failures.encode(error)
        turn.note_error(error, failure)
        raise Block(
            f"Signal {message.seq} ({message.name}) failed with "
            f"{str(failures.describe(error)).rstrip('.')}. It is kept: deploy a fix and the run "
            f"goes on by itself, or call discard({message.seq}).",
            signal=message.seq,
            error=failure,
        ) from None
    if draft.has_pedigrees:
        turn.require_format()
    return stored and SignalOutcome(outcome="applied", value=stored).seal()
