"""Finding the undos that the app's code has called itself, which must not be made again."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from skipper_engine.codec import blob
from skipper_engine.codec.call_forms import Form
from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.errors import CodecError, SkipperError
from skipper_engine.history.log import History
from skipper_engine.history.steps import SUCCEEDED, Step

# These results don't tell one call from another.
_VAGUE = [blob.pack(value) for value in (None, True, False)]


class UnclearUndo(SkipperError):
    """The error that is recorded for an undo that may be wrong to make, for a person to decide."""


class ManualCall(NamedTuple):
    """A call of an undo by workflow code, or inside the action or the child that `step` is."""

    step: Step
    undo: str
    arguments: bytes
    form: Form
    has_returned: bool


class ManualUndos:
    """Pairs each such call with the latest earlier action whose result it was given."""

    def __init__(
        self, history: History, strays: Sequence[ManualCall] = (), later: Sequence[Step] = ()
    ) -> None:
        """`strays` were made in other runs of the family, for no action of their own.

        `later` are steps from after the workflow's method.
        """
        self._undone: dict[Step, ManualCall] = {}
        self._unclear: dict[Step, ManualCall] = {}
        self._done: dict[str, list[tuple[Step, Action[..., Any]]]] = {}
        self.strays: list[ManualCall] = []
        undos = {action.undo.name for action in ACTIONS if action.undo}
        for step in (*history.main_steps(), *later) if undos else ():
            for call in _calls_in(step, undos):
                self._pair(call, is_stray=False)
            action = ACTIONS.get(step.last.action)
            if action and action.undo and _may_be_undone(step, action):
                self._done.setdefault(action.undo.name, []).append((step, action))
        for call in strays:
            self._pair(call, is_stray=True)

    def has_undone(self, step: Step) -> bool:
        return step in self._undone

    def call_for(self, step: Step) -> ManualCall | None:
        """The call that has undone the step, or may have."""
        return self._undone.get(step) or self._unclear.get(step)

    def objection(self, step: Step) -> UnclearUndo | None:
        """Object if a call had the step's result, but other arguments or an unknown end."""
        if (call := self._unclear.get(step)) is None:
            return None
        how = "with other arguments" if call.has_returned else "with an unknown outcome"
        where = "" if call.step.last.action == call.undo else f" in {call.step}"
        return UnclearUndo(
            f"the undo of {step} was not made, because the code has called {call.undo} for it"
            f"{where}, {how}."
        )

    def since(self, failed: Step) -> str | None:
        """An undo that was called after that step's error, for what the run had done by then."""
        for step, call in (*self._undone.items(), *self._unclear.items()):
            if step.order <= failed.order < call.step.order:
                return call.undo
        return next((call.undo for call in self.strays if failed.order < call.step.order), None)

    def stored_strays(self) -> list[Any] | None:
        """The strays in the form that a record's `undos` has, for the parent."""
        return [[c.undo, c.arguments, dict(c.form), c.has_returned] for c in self.strays] or None

    def _pair(self, call: ManualCall, is_stray: bool) -> None:
        candidates, unclear = self._done.get(call.undo, []), None
        for at in reversed(range(len(candidates))):
            step, action = candidates[at]
            names_it, is_exact = _compare(call, step, action)
            # Another run's call is offered to many, so only the result can show whose it is.
            if is_exact and call.has_returned and (names_it or not is_stray):
                self._undone[candidates.pop(at)[0]] = call
                return
            # With no result to tell by, any call that is left over may be a part of this undo.
            if names_it or is_exact or (_tells_nothing(step) and not is_stray):
                unclear = unclear or step
        if unclear:
            self._unclear[unclear] = call
        else:
            self.strays.append(call)


def _may_be_undone(step: Step, action: Action[..., Any]) -> bool:
    if step.last.outcome in SUCCEEDED:
        return True
    # An attempt that passed its timeout may have had its effect after the undo.
    return not step.overrun and bool(step.doubt or (step.tried and action.undo_even_if_failed))


def _tells_nothing(step: Step) -> bool:
    return step.last.outcome in SUCCEEDED and step.last.value in _VAGUE


def _calls_in(step: Step, undos: set[str]) -> Iterator[ManualCall]:
    has_returned = step.last.outcome in SUCCEEDED
    if step.last.action in undos and (has_returned or step.doubt):
        yield ManualCall(step, step.last.action, step.arguments or b"", step.form, has_returned)
    for inner in step.undos:
        match inner:
            case [str(undo), bytes(arguments), dict(form), bool(has_returned)]:
                yield ManualCall(step, undo, arguments, form, has_returned)


def _compare(call: ManualCall, step: Step, action: Action[..., Any]) -> tuple[bool, bool]:
    """Whether the call was given a result that identifies the step, and all that the undo would."""
    assert action.undo is not None
    undo, succeeded = action.undo.signature, step.last.outcome in SUCCEEDED
    try:
        result = action.signature.result.decode(step.last.value or b"") if succeeded else None
        stored = step.arguments or b""
        automatic = undo.encode(*action.signature.for_an_undo(stored, step.form, undo, result))
        differences = undo.differences(call.arguments, call.form, automatic)
    except CodecError:
        return True, False  # today's code can't tell, so a person has to
    # The result is the undo's first argument, or is among those that a decorator kept unnamed.
    holders = {*list(undo.python.parameters)[:1], "*args"}
    identifies = succeeded and not _tells_nothing(step)
    return identifies and holders.isdisjoint(differences), not differences
