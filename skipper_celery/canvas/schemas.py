"""This module teaches pydantic the classes that only the codec knows, to read them from JSON."""

from collections.abc import Callable
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import PlainValidator, PydanticSchemaGenerationError, TypeAdapter

from skipper_engine.codec import Converter, bare, class_hints, converter_of, record_fields


def adapter_for(hint: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticSchemaGenerationError:
        return TypeAdapter(_taught(hint))


def _taught(hint: Any) -> Any:
    """Return the annotation with a validator in place of each class that the codec can read."""
    hint = bare(hint)
    cls = get_origin(hint) or hint
    if read := _reader(cls) if isinstance(cls, type) else None:
        return Annotated[Any, PlainValidator(lambda v: v if isinstance(v, cls) else read(v))]
    if not (inner := tuple(map(_taught, get_args(hint)))) or inner == get_args(hint):
        return hint
    return (Union if cls is UnionType else cls)[inner]


def _reader(cls: type) -> Callable[[Any], Any] | None:
    if converter := converter_of(cls):
        return partial(_converted, converter)
    return None if record_fields(cls) is None else partial(_record, cls)


def _converted(converter: Converter, sent: Any) -> Any:
    try:
        return converter.from_stored(sent)
    except Exception as error:  # pydantic only reports a ValueError
        raise ValueError(f"the converter {converter.name} raised {error!r}") from None


def _record(cls: type, sent: Any) -> Any:
    fields, hints = {field.name: field for field in record_fields(cls) or ()}, class_hints(cls)
    if not (isinstance(sent, dict) and sent.keys() <= fields.keys()):
        raise ValueError(f"a {cls.__name__} has the fields {', '.join(fields)}")
    arguments: dict[str, Any] = {}
    for name, part in sent.items():
        if fields[name].init:
            # As a dict of one entry, so that an error's location has the field's name.
            holder: Any = dict.__class_getitem__((str, hints.get(name, Any)))
            made = adapter_for(holder).validate_python({name: part})
            arguments[str(getattr(fields[name], "alias", name))] = made[name]
    try:
        return cls(**arguments)
    except TypeError as error:
        raise ValueError(str(error)) from None
