"""This module checks that a value comes out of a message unchanged. Only its sender can tell."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from kombu.exceptions import SerializationError
from kombu.serialization import dumps, loads
from pydantic import BaseModel

from skipper_celery.canvas import values
from skipper_engine.codec import Signature, ValueCodec
from skipper_engine.errors import ArgumentError, CodecError

# For each position or keyword that was given, its parameter's name and annotation.
Places = dict[int | str, tuple[str, Any]]
_REMEDY = "Start the workflow with delay() or a handle, or send plain data, such as an id."


class _Arrival(Enum):
    SAME = auto()
    REFUSED = auto()
    CHANGED = auto()


def check_arguments(
    wanted: Signature,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    serializer: str,
    is_final: bool,
) -> None:
    """Refuse the arguments of a signature if they would not reach the workflow unchanged.

    A chain may yet put an argument in front. One reading must fit, and none may mislead.
    """
    given: dict[int | str, Any] = dict(enumerate(args))
    given.update(kwargs)
    problem = f"Wrong arguments for {wanted.name}({', '.join(wanted.python.parameters)})."
    fits = False
    for places in _readings(wanted, len(args), kwargs, is_final):
        arrivals = {at: _arrival(hint, given[at], serializer) for at, (_, hint) in places.items()}
        for at, arrival in arrivals.items():
            if arrival is not _Arrival.SAME:
                problem = _problem(wanted, places[at][0], given[at])
        if _Arrival.REFUSED not in arrivals.values():
            if _Arrival.CHANGED in arrivals.values():
                raise ArgumentError(problem)
            fits = True
    if not fits:
        raise ArgumentError(problem)


def check_first(wanted: Signature, value: Any, serializer: str) -> None:
    """Refuse a result that would reach a workflow changed. The workflow refuses a misfit itself."""
    try:
        name, hint = _places(wanted, wanted.python.bind_partial, 0, 1, {})[0]
    except TypeError:
        return
    if _arrival(hint, value, serializer) is _Arrival.CHANGED:
        raise ArgumentError(_problem(wanted, name, value))


def check_whole(value: Any, serializer: str) -> None:
    """Refuse a result that would lose something on its way to a task. Its form may change."""
    parts = values.fields_of(value)
    if isinstance(parts, dict | list | tuple | set | frozenset):
        for part in parts.values() if isinstance(parts, dict) else parts:
            check_whole(part, serializer)
    elif value is not None and _arrival(type(value), value, serializer) is not _Arrival.SAME:
        raise ArgumentError(
            f"The result has a {type(value).__name__}, which would not reach the next task "
            "unchanged. Return plain data, such as an id."
        )


def _problem(wanted: Signature, name: str, value: Any) -> str:
    return (
        f"Wrong arguments for {wanted.name}: the {type(value).__name__} given as {name} doesn't "
        f"fit its annotation, or would not come out of a message unchanged. {_REMEDY}"
    )


def _readings(wanted: Signature, count: int, names: dict[str, Any], is_final: bool) -> list[Places]:
    def bound(bind: Callable[..., Any], aheads: range) -> list[Places]:
        found = []
        for ahead in aheads:
            with suppress(TypeError):
                found.append(_places(wanted, bind, ahead, count, names))
        return found

    python, usual = wanted.python, range(1 if is_final else 2)
    # The signature's own `delay` may add any number of arguments.
    more = range(0 if is_final else len(python.parameters))
    return (
        bound(python.bind, usual)
        or bound(python.bind, more)[:1]
        or bound(python.bind_partial, usual)
    )


def _places(
    wanted: Signature, bind: Callable[..., Any], ahead: int, count: int, names: dict[str, Any]
) -> Places:
    places: Places = {}
    bound = bind(*[None] * ahead, *range(count), **{name: name for name in names})
    for name, taken in bound.arguments.items():
        several = taken if isinstance(taken, tuple | dict) else [taken]
        places |= {at: (name, wanted.hint_of(name)) for at in several if at is not None}
    return places


def _arrival(hint: Any, value: Any, serializer: str) -> _Arrival:
    try:
        kind, encoding, data = dumps([values.sendable(value, [serializer])], serializer)
        arrived = values.rebuilt(hint, loads(data, kind, encoding, accept=[kind])[0])
        ValueCodec("argument", hint).check(arrived)
    except (SerializationError, ValueError, CodecError):
        return _Arrival.REFUSED
    # A plain form, such as a dict for a dataclass, means what `delay` would make of it.
    is_plain = values.fields_of(value) is value and not isinstance(value, BaseModel | Enum)
    meant = values.rebuilt(hint, value) if is_plain else value
    return _Arrival.SAME if _is_equal(meant, arrived) else _Arrival.CHANGED


def _is_equal(one: Any, other: Any) -> bool:
    """Compare field by field, because a class's own `==` may skip some, or go by identity."""
    if isinstance(one, BaseModel) or values.fields_of(one) is not one:
        return type(one) is type(other) and _is_equal(_state(one), _state(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_equal(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(_is_equal, one, other))
    return bool(one == other or (one != one and other != other))  # NaN equals nothing


def _state(record: Any) -> Any:
    if isinstance(record, BaseModel):
        return [dict(record), record.__pydantic_private__]
    return values.fields_of(record)
