"""This module carries typed values through Celery's messages, which may have only JSON's types."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum
from types import UnionType
from typing import Any, Union, get_args, get_origin

from kombu.exceptions import EncodeError
from kombu.serialization import dumps
from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import to_jsonable_python

from skipper_celery.canvas.schemas import adapter_for
from skipper_engine.codec import (
    Signature,
    ValueCodec,
    bare,
    class_hints,
    converter_of,
    is_typed_dict,
    record_fields,
)
from skipper_engine.errors import CodecError

_LISTS = (list, tuple, set, frozenset)


def sendable(value: Any, serializers: Collection[str]) -> Any:
    """Take apart only what can't be sent, so that a Decimal in a dataclass stays a Decimal."""
    with suppress(EncodeError):
        for serializer in serializers:
            dumps(value, serializer)
        return value
    if converter := converter_of(type(value)):
        return sendable(converter.to_stored(value), serializers)
    if isinstance(value, BaseModel):
        return sendable(value.model_dump(by_alias=True, round_trip=True), serializers)
    if isinstance(value, Enum):
        return sendable(value.value, serializers)
    if isinstance(value, _LISTS):
        return [sendable(item, serializers) for item in value]
    if isinstance(parts := fields_of(value), dict):
        return {_key(key): sendable(item, serializers) for key, item in parts.items()}
    return to_jsonable_python(value)


def typed(
    wanted: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Rebuild what `sendable` took apart. What doesn't fit is left for `start` to refuse."""
    try:
        given = wanted.python.bind(*args, **kwargs)
    except TypeError:
        return args, kwargs
    for name in given.arguments.keys() & wanted.hints.keys():
        hint, value = wanted.hints[name], given.arguments[name]
        parameter = wanted.python.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            given.arguments[name] = tuple(rebuilt(hint, item) for item in value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            given.arguments[name] = {key: rebuilt(hint, item) for key, item in value.items()}
        else:
            given.arguments[name] = rebuilt(hint, value)
    return given.args, given.kwargs


def rebuilt(hint: Any, sent: Any) -> Any:
    with suppress(CodecError):
        ValueCodec("argument", hint).check(sent)
        return sent
    with suppress(ValidationError, PydanticUserError):
        made = adapter_for(hint).validate_python(sent)
        if _is_faithful(made, sent) and not _is_a_guess(made, list(_unions(hint, set()))):
            return made
    return sent


def _is_a_guess(made: Any, unions: list[tuple[Any, ...]]) -> bool:
    """Whether another class of a union fits too. A Refund must never arrive as a Charge."""
    parts = dict(made) if isinstance(made, BaseModel) else fields_of(made)
    rivals = {cls for union in unions if type(made) in union for cls in union} - {type(made)}
    for rival in rivals if isinstance(parts, dict) else ():
        if _is_record(rival) and _field_names(rival) == parts.keys():
            with suppress(ValidationError):
                adapter_for(rival).validate_python(parts)
                return True
    inner = parts.values() if isinstance(parts, dict) else made if isinstance(made, _LISTS) else ()
    return any(_is_a_guess(part, unions) for part in inner)


def _unions(hint: Any, seen: set[type]) -> Iterator[tuple[Any, ...]]:
    hint = bare(hint)
    inner = [bare(part) for part in get_args(hint)]
    if get_origin(hint) in (Union, UnionType):
        yield tuple(part for part in inner if isinstance(part, type))
    if (_is_record(hint) or is_typed_dict(hint)) and hint not in seen:
        seen.add(hint)
        inner += class_hints(hint).values()
    for part in inner:
        yield from _unions(part, seen)


def _is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (record_fields(cls) is not None or issubclass(cls, BaseModel))


def _field_names(cls: Any) -> set[str]:
    if issubclass(cls, BaseModel):
        return set(cls.model_fields)
    return {field.name for field in record_fields(cls) or ()}


def _is_faithful(made: Any, sent: Any) -> bool:
    """Whether `made` still says what was sent.

    pydantic would also drop unknown keys, round a Decimal to a float, and take "1" for True.
    """
    if isinstance(made, BaseModel) or converter_of(type(made)):  # which have rules of their own
        return True
    if isinstance(made, Enum):
        return _is_faithful(made.value, sent)
    if isinstance(sent, dict) and isinstance(parts := fields_of(made), dict):
        if parts is made and len(made) == len(sent) and made.keys() != sent.keys():
            return all(map(_is_faithful, made.values(), sent.values()))  # JSON's keys are text
        return all(key in parts and _is_faithful(parts[key], sent[key]) for key in sent)
    if isinstance(sent, _LISTS) and isinstance(made, set | frozenset):
        kinds = {type(item): item for item in made}.values()
        fits = all(item in made or any(_is_faithful(k, item) for k in kinds) for item in sent)
        return fits and len(made) == len(sent)
    if isinstance(sent, _LISTS) and isinstance(made, Collection):
        return len(made) >= len(sent) and all(map(_is_faithful, made, sent))
    if isinstance(sent, str):  # the usual form of a Decimal, a UUID, a time or a duration
        return not isinstance(made, int | float)
    if type(sent) is int and type(made) is not bool:
        return bool(made == sent)
    return type(made) is type(sent)


def fields_of(value: Any) -> Any:
    if (fields := record_fields(type(value))) is not None:
        return {field.name: getattr(value, field.name) for field in fields}
    return value


def _key(key: Any) -> str:
    return str(next(iter(to_jsonable_python({key: None}))))
