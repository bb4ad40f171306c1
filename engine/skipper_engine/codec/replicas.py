"""Stands in for the objects of a stored error that couldn't be stored, such as a response.

A replica has the parts that were kept. Using any other blocks the run, since an answer of None or
"no such attribute" would send workflow code down the wrong branch.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from skipper_engine import context
from skipper_engine.codec.paths import loaded_class
from skipper_engine.codec.subclasses import constructed

# The attribute under which a replica has its path in the error, and its stored description.
_OWN = "_skipper_replica"
_OPERATIONS = (
    "len iter reversed contains getitem setitem call enter exit next int float index bytes fspath "
    "lt le gt ge add radd sub rsub mul rmul truediv mod neg await"
)


class Partial:
    """An object that was kept in part. Reading an attribute that was lost blocks the run."""

    def __getattr__(self, name: str) -> Any:
        path, described = description_of(self)
        if name in described.get("lost", ()) or (described.get("has_any") and name[0] != "_"):
            refuse(f"{path}.{name}")
        raise AttributeError(f"{path} has no attribute {name!r}")


class Replica(Partial):
    """The stand-in for an object that extends no plain value."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance` answers as for the original
        module, _, qualname = description_of(self)[1]["class"].partition(":")
        return loaded_class(module, qualname) or Replica

    def __repr__(self) -> str:
        described = description_of(self)[1]
        return str(described.get("repr") or f"<{described['class'].rpartition(':')[2]}>")

    def __str__(self) -> str:
        return str(self._kept("str"))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __bool__(self) -> bool:
        return bool(self._kept("truth"))

    def __eq__(self, other: object) -> bool:
        return other is self if other is None or other is self else refuse(description_of(self)[0])

    __hash__ = object.__hash__

    def _kept(self, what: str) -> Any:
        path, described = description_of(self)
        return described[what] if what in described else refuse(path)


def _lost_operation(self: Replica, *args: Any, **kwargs: Any) -> NoReturn:
    refuse(description_of(self)[0])


for _operation in _OPERATIONS.split():
    setattr(Replica, f"__{_operation}__", _lost_operation)


class Headers(Mapping[str, str]):
    """The HTTP headers of a stored error. As in every client, the case of a name doesn't matter."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = {name.lower(): (name, value) for name, value in headers.items()}

    def __getitem__(self, name: str) -> str:
        return self._headers[str(name).lower()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._headers.values())

    def __len__(self) -> int:
        return len(self._headers)

    def __repr__(self) -> str:
        return repr(dict(self))


class _LenientHeaders(Headers):
    """Headers that give None for a name that they lack, as those of urllib and http.client do."""

    def __getitem__(self, name: str) -> Any:
        return self.get(name)

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in self._headers

    def get(self, name: str, default: Any = None) -> Any:
        return super().__getitem__(name) if name in self else default


def replica(path: str, described: dict[str, Any], plain: Any, attributes: dict[str, Any]) -> Any:
    """Builds a replica from its description. It extends a `plain` value if the original did."""
    name = described["class"].rpartition(":")[2]
    if isinstance(plain, Headers):
        is_lenient = "get_content_type" in described["lost"]
        made = type(name, (Partial, _LenientHeaders if is_lenient else Headers), {})(plain)
    elif "plain" in described:
        made = constructed(type(name, (Partial, type(plain)), {}), plain)
    else:
        made = Replica()
    held = object.__getattribute__(made, "__dict__")
    if described.get("has_keys_as_attributes"):
        held.update({key: item for key, item in plain.items() if isinstance(key, str)})
    if "body" in described:
        held.update(_readings_of_the_body(path, described))
    held.update(attributes, **{_OWN: (path, described)})
    return made


def description_of(made: Partial) -> tuple[str, dict[str, Any]]:
    # It has none while `copy` is putting one together.
    own = object.__getattribute__(made, "__dict__").get(_OWN)
    return own or ("It", {"class": ""})


def refuse(path: str) -> NoReturn:
    context.current().refuse_use(
        f"The code uses {path} of a stored error, which could not be kept. Catch the error in the "
        "action, and return or raise what the workflow needs of it."
    )


def _readings_of_the_body(path: str, described: dict[str, Any]) -> dict[str, Any]:
    body: bytes = described["body"]
    try:
        text = body.decode(described.get("encoding") or "utf-8", "replace")
    except LookupError:
        text = body.decode(errors="replace")

    def parse(**options: Any) -> Any:
        if described["is_cut"]:
            refuse(f"all of {path}.json()")
        try:
            return json.loads(text.removeprefix("\ufeff"), **options)
        except json.JSONDecodeError as error:
            # A client may have a subclass of its own, which is what its users catch.
            own = loaded_class(re.split("[.:]", described["class"])[0], "JSONDecodeError")
            raise (own or json.JSONDecodeError)(error.msg, error.doc, error.pos) from None

    readings = {"content": body, "data": body, "text": text, "json": parse}
    return {name: reading for name, reading in readings.items() if name in described["lost"]}
