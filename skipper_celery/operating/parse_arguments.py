"""This module turns the text or JSON that a person enters into the typed arguments of a call."""

import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from typing import Any, get_args

from pydantic import PydanticUserError, ValidationError

from skipper_celery.canvas import values
from skipper_celery.canvas.schemas import adapter_for
from skipper_celery.operating import typed_values
from skipper_engine.codec import Signature, ValueCodec, bare, class_hints
from skipper_engine.definitions import ACTIONS, WORKFLOWS, Definition
from skipper_engine.errors import ArgumentError, CodecError, DefinitionError, did_you_mean
from skipper_engine.machine import Event, MachineDefinition


class Text(str):
    """This is text as a person typed it. What it means depends on the annotation that it meets."""


def workflow_named(name: str) -> Definition:
    if definition := WORKFLOWS.get(name):
        return definition
    near = did_you_mean(name, (known.name for known in WORKFLOWS))
    raise DefinitionError(f"This app has no workflow {name!r}.{near or ' Is its module imported?'}")


def arguments(
    signature: Signature, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Convert arguments as their annotations ask. A misfit is left for the call to refuse."""
    try:
        given = signature.python.bind(*args, **kwargs)
    except TypeError as error:
        wanted = ", ".join(signature.python.parameters)
        raise ArgumentError(f"Wrong arguments for {signature.name}({wanted}): {error}.") from None
    for name, sent in given.arguments.items():
        hint, kind = signature.hints.get(name, Any), signature.python.parameters[name].kind
        try:
            if kind is inspect.Parameter.VAR_POSITIONAL:
                given.arguments[name] = tuple(value(hint, item) for item in sent)
            elif kind is inspect.Parameter.VAR_KEYWORD:
                given.arguments[name] = {key: value(hint, item) for key, item in sent.items()}
            else:
                given.arguments[name] = value(hint, sent)
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from None
    return given.args, given.kwargs


def events_of(definition: Definition) -> dict[str, type[Event]]:
    """Return a machine's events by name, without their base class unless it is the only one."""
    if not isinstance(definition, MachineDefinition):
        raise DefinitionError(f"{definition.name} is not a state machine, so it takes no events.")
    events = definition.vocabulary.events()
    members = [cls for cls in events if cls is not definition.vocabulary.family] or events
    return {cls.__name__: cls for cls in members}


class EventSignature(Signature):
    """The parameters of an event are its fields, with the annotations of its class."""

    def __init__(self, event: type[Event]) -> None:
        super().__init__(event.__name__, event)
        self.hints = class_hints(event)


def event(
    definition: Definition, name: str, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> Event:
    known = events_of(definition)
    if name not in known:
        raise DefinitionError(
            f"{definition.name} has no event {name!r}.{did_you_mean(name, known)} "
            f"Its events: {', '.join(known)}."
        )
    args, kwargs = arguments(EventSignature(known[name]), args, kwargs)
    return known[name](*args, **kwargs)


def result_hint(stuck_at: str | None) -> Any:
    """Return the type that `resolve` takes for the action that a run is stuck at."""
    action = ACTIONS.get(stuck_at or "")
    return action.signature.result_hint if action else Any


def value(hint: Any, sent: Any) -> Any:
    made, problem = [], None
    for reading in _readings(hint, sent):
        try:
            made.append(_rebuilt(hint, typed_values.read(hint, reading, isinstance(sent, Text))))
        except ArgumentError as error:
            problem = problem or error
        else:
            if _fits(hint, made[-1]):
                return made[-1]
    if problem:
        raise problem
    if isinstance(made[-1], dict):
        _explain(hint, made[-1])
    if isinstance(sent, Text) and sent.lstrip().startswith(("{", "[")):
        try:
            json.loads(sent)
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"That is not valid JSON: {error}.") from None
    return made[-1]


def _readings(hint: Any, sent: Any) -> list[Any]:
    if not isinstance(sent, Text):
        return [sent]
    text = str.__str__(sent)
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return [text]
    if (
        bare(hint) in (Any, object)
        or isinstance(parsed, str)
        or (parsed is None and _fits(hint, None))
    ):
        return [parsed]
    if isinstance(parsed, dict | list):
        return [text, parsed, json.loads(text, parse_float=Decimal), parsed]
    # The text first, so that 42 is an order's id and 49.90 a Decimal where the code says so.
    return [text, parsed]


def _explain(hint: Any, sent: dict[Any, Any]) -> None:
    """Raise with the fields that don't fit. The call would only say that it is a dict."""
    try:
        adapter_for(hint).validate_python(sent)
        why = "Give only its fields, each of its own type, and write a Decimal as a string"
    except ValidationError as error:
        why = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    except PydanticUserError:
        return
    raise ArgumentError(f"The JSON doesn't fit {inspect.formatannotation(hint)}. {why}.")


def _rebuilt(hint: Any, sent: Any) -> Any:
    made = values.rebuilt(hint, sent)
    if isinstance(sent, str) and not _fits(hint, made):
        for cls in map(bare, (hint, *get_args(bare(hint)))):
            if isinstance(cls, type) and issubclass(cls, Enum) and sent in cls.__members__:
                return cls[sent]
    return made


def _fits(hint: Any, made: Any) -> bool:
    with suppress(CodecError):
        ValueCodec("value", hint).check(made)
        return True
    return False
