"""Finding the undos that workflow code has called itself, which must not be made again."""

from typing import Any

from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.errors import CodecError
from skipper_engine.history.log import History
from skipper_engine.history.steps import SUCCEEDED, Step


class UndosByHand:
    """Pairs each such call with the latest earlier action whose result it was given."""

    def __init__(self, history: History) -> None:
        # Each has, for an action's step, the call by hand.
        self._undone: dict[Step, Step] = {}
        self._unclear: dict[Step, Step] = {}
        done: dict[str, list[tuple[Step, Action[..., Any]]]] = {}
        for step in history.main_steps():
            is_made = step.last.outcome in SUCCEEDED or step.doubt
            if is_made and step.last.action in done:
                self._pair(step, done[step.last.action])
            action = ACTIONS.get(step.last.action)
            if action and action.undo and step.tried:
                done.setdefault(action.undo.name, []).append((step, action))

    def has_undone(self, step: Step) -> bool:
        return step in self._undone

    def may_have_undone(self, step: Step) -> Step | None:
        """A call that had the step's result, but other arguments or an unknown outcome."""
        return self._unclear.get(step)

    def since(self, failed: Step) -> Step | None:
        """A call after that step that took back what the run had done before it."""
        pairs = (*self._undone.items(), *self._unclear.items())
        return next(
            (call for step, call in pairs if step.position <= failed.position < call.position), None
        )

    def _pair(self, call: Step, candidates: list[tuple[Step, Action[..., Any]]]) -> None:
        unclear = None
        for at in reversed(range(len(candidates))):
            step, action = candidates[at]
            names_it, is_exact = _compare(call, step, action)
            if is_exact and call.last.outcome in SUCCEEDED:
                self._undone[candidates.pop(at)[0]] = call
                return
            unclear = unclear or (step if names_it or is_exact else None)
        if unclear:
            self._unclear[unclear] = call


def _compare(call: Step, step: Step, action: Action[..., Any]) -> tuple[bool, bool]:
    """Whether the call was given a result that identifies the step, and all that the undo would."""
    assert action.undo is not None
    undo, succeeded = action.undo.signature, step.last.outcome in SUCCEEDED
    try:
        result = action.signature.result.decode(step.last.value or b"") if succeeded else None
        given = action.signature.decode(step.arguments or b"", step.omitted)
        automatic = undo.encode((result, *given.args), given.kwargs)
        differences = undo.differences(call.arguments or b"", call.omitted, automatic)
    except CodecError:
        return True, False  # today's code can't tell, so a person has to
    identifies = result is not None and not isinstance(result, bool)
    return identifies and next(iter(undo.python.parameters)) not in differences, not differences
