"""Takes an exception apart, into the map that `revival` reads.

Format 1 has the repr of an argument that can't be stored, and leaves such an attribute out. What
is kept of those goes beside them, under `kept_args` and `kept`.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import MemberDescriptorType
from typing import Any

from pydantic import ValidationError

from skipper_engine.codec import credential_names, descriptions
from skipper_engine.codec.blob import pack, unpack
from skipper_engine.codec.credentials import redact
from skipper_engine.codec.redacted_trees import redact_tree
from skipper_engine.codec.replicas import Partial, description_of
from skipper_engine.codec.revival import Flat, Part, codec_for, lineage, marks_of, paths_of
from skipper_engine.errors import CodecError

TEXT_LENGTH = 16_000
# Text is redacted before it is cut, since a cut could part a credential from what marks it.
READ_LENGTH = 8 * TEXT_LENGTH
_PART_BYTES = 256 * 1024
# For all that one error holds, so that its record always fits.
_TOTAL_BYTES = 1024 * 1024
_DEPTH = 10
_MEMBERS = 100
_ITEMS = 1000


def flatten(error: BaseException) -> Flat:
    return _Flattener(error, (), _Room()).flat()


def outline(error: BaseException) -> Flat:
    """Gives the error's classes and message, with none of its parts."""
    classes, message = paths_of(type(error)), text_of(str, error)
    flat = {"classes": classes, "message": message, "args": [pack(message)], "attributes": {}}
    marks = marks_of(type(error))
    return flat | {"marks": list(marks)} if marks else flat


def remains(error: BaseException) -> Flat:
    """Gives the error's outline, with each attribute marked as lost so none reads as absent."""
    held = (item for item in vars(error).items() if type(item[0]) is str and item[0][:2] != "__")
    kept = {name[:200]: descriptions.lost(value) for name, value in islice(held, _MEMBERS)}
    return outline(error) | {"kept": kept}


def text_of(show: Callable[[Any], str], value: Any) -> str:
    try:
        return redact(show(value)[:READ_LENGTH])[:TEXT_LENGTH]
    except Exception:
        return f"(its __{show.__name__}__ failed)"


class _Room:
    left = _TOTAL_BYTES


class _Flattener:
    def __init__(self, error: BaseException, above: tuple[BaseException, ...], room: _Room) -> None:
        """`above` are the errors that lead to this one."""
        self._error = error
        self._above = (*above, error)
        self._room = room
        self._codec = codec_for(type(error))

    def flat(self) -> Flat:
        error, flat = self._error, outline(self._error)
        self._room.left -= len(pack(flat))
        if isinstance(error, BaseExceptionGroup):
            flat["group"] = [text_of(str, error.message), self._members(error)]
        elif isinstance(error, ValidationError):
            problems = error.errors(include_url=False)[:_MEMBERS]
            parts = [{n: self._part(p) or self._text(p) for n, p in e.items()} for e in problems]
            flat["validation"] = [error.title, parts]
        else:
            self._add_arguments(flat)
        for name, value in _attributes(error):
            if part := self._part(value, name):
                flat["attributes"][name] = part
            else:
                # This is the whole of an object that lacked an attribute, such as the settings.
                depth = _DEPTH if isinstance(error, AttributeError) and name == "obj" else 0
                kept = self._keep(depth, _reduced(error, name, value), name)
                flat.setdefault("kept", {})[name] = kept
        if error.__cause__ is not None and (cause := self._part(error.__cause__)):
            flat["cause"] = cause
        elif error.__context__ is not None and not error.__suppress_context__:
            flat["context"] = self._part(error.__context__) or outline(error.__context__)
        return flat

    def _add_arguments(self, flat: Flat) -> None:
        flat["args"] = []
        for at, value in enumerate(self._error.args[:_MEMBERS]):
            part = self._part(value)
            flat["args"].append(part or self._text(value))
            if part is None and type(value) is not str and value is not self._error:
                kept = flat.setdefault("kept_args", {})[str(at)] = self._keep(0, value, "")
                if isinstance(kept, list) and kept[0] == "object":
                    # The error's own text is made of these.
                    kept[1] = kept[1] | {"repr": text_of(repr, value), "str": text_of(str, value)}
                    self._room.left -= len(kept[1]["repr"]) + len(kept[1]["str"])

    def _members(self, group: BaseExceptionGroup[Any]) -> list[Flat]:
        members: list[Flat] = []
        kinds: set[type] = set()
        for member in group.exceptions:
            has_room = len(members) < _MEMBERS and self._room.left > 0
            # One of each class at least, for `except*`.
            if has_room or type(member) not in kinds or isinstance(member, BaseExceptionGroup):
                kinds.add(type(member))
                members.append(_Flattener(member, self._above, self._room).flat())
        return members

    def _text(self, value: Any) -> bytes:
        text = text_of(str if type(value) is str else repr, value)
        stored = pack(text[: TEXT_LENGTH if self._room.left > 0 else 200])
        self._room.left -= len(stored)
        return stored

    def _part(self, value: Any, name: str = "") -> Part | None:
        """Gives the stored form of the value if it can be stored whole, and otherwise None."""
        if issubclass(type(value), BaseException):
            is_new = not any(value is error for error in self._above)
            fits = is_new and self._room.left > 0 and len(self._above) < _DEPTH
            return _Flattener(value, self._above, self._room).flat() if fits else None
        if issubclass(type(value), Partial):
            return None
        with suppress(CodecError):
            stored = self._codec.encode(value)
            # A status code is kept even after a large response body has used up the room.
            if len(stored) <= max(min(_PART_BYTES, self._room.left), 200):
                stored = pack(redact_tree(unpack(stored), name))
                self._codec.decode(stored)
                self._room.left -= len(stored)
                return stored
        return None

    def _keep(self, depth: int, value: Any, name: str) -> Part:
        """Gives the stored form of as much of the value as can be stored."""
        cls, has_room = type(value), depth < _DEPTH and self._room.left > 0
        if value is self._error:
            return ["itself"]
        if issubclass(cls, Partial):
            return ["object", description_of(value)[1]]
        if depth < _DEPTH and (part := self._part(value, name)):
            return part
        keep = partial(self._keep, depth + 1)
        if has_room and cls is io.BytesIO and not value.closed:
            self._room.left -= len(body := descriptions.safe_body(value.getvalue()))
            return ["stream", body]
        if has_room and cls in (list, tuple, set, frozenset) and len(value) <= _ITEMS:
            # A list under `password` has a form's complaints about it, and not the password.
            inner = "item" if credential_names.is_secret(name) else name
            return [cls.__name__, *(keep(item, inner) for item in value)]
        if has_room and cls is dict and len(value) <= _ITEMS:
            return ["dict", *(part for key in value for part in self._pair(keep, value, key, name))]
        package = str(type(self._error).__module__).partition(".")[0]
        before = self._room.left
        described = descriptions.describe(value, name, package, keep if has_room else None)
        self._room.left = before - len(pack(described))
        return ["object", described]

    def _pair(self, keep: descriptions.Keep, whole: Any, key: Any, name: str) -> list[Part]:
        """Keeps a dict's entry, whose key or whose dict's name may show it to be a credential."""
        item = whole[key]
        if type(key) is str and type(item) is str:
            ((key, item),) = redact_tree({key: item}, name).items()
        return [keep(key, "key"), keep(item, key if type(key) is str else "item")]


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    held = {name: value for name, value in vars(error).items() if isinstance(name, str)}
    yield from (held | _formatted(held)).items()
    # Slots, which is also where builtins keep errno, filename and the like.
    for cls in lineage(type(error))[:-1]:
        for name, member in vars(cls).items():
            is_slot = isinstance(member, MemberDescriptorType) or name == "characters_written"
            if is_slot and not name.startswith("__") and cls is not BaseExceptionGroup:
                with suppress(AttributeError):
                    part = member.__get__(error)
                    if part is not None or cls.__module__ != "builtins":
                        yield name, part


def _formatted(held: dict[str, Any]) -> dict[str, str]:
    """Formats a lazy message, which may pick its plural by its `params` as Django's do."""
    message, params = held.get("message"), held.get("params")
    if hasattr(type(message), "casefold") and not isinstance(message, str) and type(params) is dict:
        with suppress(Exception):
            return {"message": str(held["message"] % params).replace("%", "%%")} if params else {}
    return {}


def _reduced(error: BaseException, name: str, value: Any) -> Any:
    """Gives the plain form of an attribute that its class offers to pickle, as psycopg's do."""
    with suppress(Exception):
        return error.__reduce__()[2][name]  # type: ignore[index]
    return value
