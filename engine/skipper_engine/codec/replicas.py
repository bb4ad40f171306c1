"""What a stored error holds in the place of an object that can't be stored, such as a response.

A replica has the parts that were kept. Using any other blocks the run, since an answer of None or
"no such attribute" would send workflow code down the wrong branch.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from skipper_engine import context
from skipper_engine.codec.adapters import constructed
from skipper_engine.codec.classes import loaded_class

# The attribute under which a replica has its path in the error, and its stored description.
_OWN = "_skipper_replica"
_OPERATIONS = (
    "len iter reversed contains getitem setitem call enter exit next int float index bytes fspath "
    "eq ne lt le gt ge add radd sub rsub mul rmul truediv mod neg await"
)


class Partial:
    """It knows which attributes the original had besides those that it has itself."""

    def __getattr__(self, name: str) -> Any:
        path, described = description_of(self)
        is_lost = name in described.get("lost", ()) or described.get("has_any", False)
        if is_lost and not name.startswith("_"):
            refuse(f"{path}.{name}")
        raise AttributeError(f"{path} has no attribute {name!r}")


class Replica(Partial):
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

    __hash__ = object.__hash__

    def _kept(self, what: str) -> Any:
        path, described = description_of(self)
        return described[what] if what in described else refuse(path)


def _lost_operation(self: Replica, *args: Any, **kwargs: Any) -> NoReturn:
    refuse(description_of(self)[0])


for _operation in _OPERATIONS.split():
    setattr(Replica, f"__{_operation}__", _lost_operation)


class Headers(Mapping[str, str]):
    """As in every client, the case of a name doesn't matter."""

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


def replica(path: str, described: dict[str, Any], plain: Any, attributes: dict[str, Any]) -> Any:
    """If the original extended a `plain` value, so does the replica."""
    name = described["class"].rpartition(":")[2]
    if isinstance(plain, Headers):
        made = type(name, (Partial, Headers), {})(plain)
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
        return (
            refuse(f"all of {path}.json()") if described["is_cut"] else json.loads(text, **options)
        )

    readings = {"content": body, "data": body, "text": text, "json": parse}
    return {name: reading for name, reading in readings.items() if name in described["lost"]}
