"""This module makes form fields from annotations."""

import json
import re
from dataclasses import dataclass, field, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel, SecretBytes, SecretStr
from werkzeug.exceptions import BadRequest

from skipper_celery.operating.parse_arguments import Text
from skipper_engine.codec import bare, class_hints, secret_in

SECRET = "secret."
_EXAMPLES: dict[Any, str] = {
    str: "",
    int: "42",
    float: "1.5",
    Decimal: "49.90",
    UUID: "",
    date: "2030-01-31",
    datetime: "2030-01-31 09:00",
    time: "09:00",
    timedelta: "90m",
}


@dataclass(frozen=True)
class Field:
    """A field is one input of a form, and reads its value back from the text that was sent."""

    name: str
    label: str
    widget: Literal["line", "password", "area", "select", "checkbox"]
    note: str = ""
    example: str = ""
    choices: dict[str, Any] = field(default_factory=dict)
    # Left empty, it isn't sent at all.
    has_default: bool = False
    # Or else it is sent as one of these: None, or the empty text.
    if_empty: tuple[Any, ...] = ()
    checked: bool = False
    # It takes only text, so quotes and `null` are not JSON here.
    is_verbatim: bool = False
    # What is typed into it has a secret, and is never put on a page.
    is_secret: bool = False

    @property
    def key(self) -> str:
        """The input's name has a prefix, so that it can't clash with a form's hidden fields."""
        return f"{SECRET if self.is_secret else 'field.'}{self.name}"

    @property
    def is_required(self) -> bool:
        return not (self.has_default or self.if_empty or self.widget == "checkbox")

    def read(self, text: str) -> Any:
        if self.widget == "checkbox":
            return bool(text)
        if not text:
            if not self.if_empty:
                raise BadRequest(f"Fill in {self.label}.")
            return self.if_empty[0]
        if self.widget == "select" and text in self.choices:
            return self.choices[text]
        return text if self.is_verbatim else Text(text.replace("\r\n", "\n"))


def of_parameter(parameter: Parameter, hint: Any) -> Field:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return of_hint(parameter.name, list[hint], has_default=True)
    if parameter.kind is Parameter.VAR_KEYWORD:
        return of_hint(parameter.name, dict[str, hint], has_default=True)
    return of_hint(parameter.name, hint, has_default=parameter.default is not Parameter.empty)


def of_hint(name: str, hint: Any, has_default: bool = False) -> Field:
    members = _members(hint)
    kinds = [member for member in members if member is not NoneType]
    note = _in_words(hint) + ", in UTC" * (datetime in kinds) + ", optional" * has_default
    common: dict[str, Any] = {"note": note, "has_default": has_default}
    common["is_secret"] = secret_in(hint) is not None
    if all(choices := [_choices(member) for member in members]):
        merged = {label: value for some in choices for label, value in some.items()}
        # Never None by default: deciding nothing has to be chosen too.
        return Field(name, name, "select", choices=merged, **common)
    takes_none = any(member in (NoneType, Any, object) for member in members)
    common["if_empty"] = (None,) if takes_none else ("",) if str in kinds else ()
    common["note"] += ", empty for None" * (takes_none and not has_default)
    if all(isinstance(kind, type) and kind in _EXAMPLES for kind in kinds):
        return Field(
            name, name, "line", example=_EXAMPLES[kinds[0]], is_verbatim=kinds == [str], **common
        )
    if kinds in ([SecretStr], [SecretBytes]):
        return Field(name, name, "password", is_verbatim=True, **common)
    outline = _outline(kinds[0])
    example = "JSON, or plain text" if isinstance(outline, str) else json.dumps(outline)
    return Field(name, name, "area", example=example, **common)


def _members(hint: Any) -> list[Any]:
    hint = bare(hint)
    return [*map(bare, get_args(hint))] if get_origin(hint) in (Union, UnionType) else [hint]


def _choices(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, Enum) and not issubclass(kind, Flag):
        return {member.name: member for member in kind}
    if get_origin(kind) is Literal:
        return {getattr(value, "name", None) or repr(value): value for value in get_args(kind)}
    if kind is bool:
        return {"True": True, "False": False}
    return {"None": None} if kind is NoneType else {}


def _outline(kind: Any) -> Any:
    """Return the shape of the JSON to type, one level deep."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: _in_words(info.annotation) for name, info in kind.model_fields.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return {name: _in_words(hint) for name, hint in class_hints(kind).items()}
    origin = get_origin(kind) or kind
    return [] if origin in (list, tuple, set, frozenset) else {} if origin is dict else ""


def _in_words(hint: Any) -> str:
    hint = bare(hint)
    return hint.__name__ if isinstance(hint, type) else re.sub(r"[\w<>]+\.", "", str(hint))
