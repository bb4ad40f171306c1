"""Stored names, and the definitions that they stand for in this process."""

import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from skipper_engine import app_code
from skipper_engine.errors import DefinitionError
from skipper_engine.limits import checked_name

D = TypeVar("D")


class Registry(Generic[D]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, tuple[D, Any]] = {}
        self._free: set[str] = set()
        self.watchers: list[Callable[[D], None]] = []

    def add(self, name: str, definition: D, source: Any) -> None:
        """`source` is the function or class. The same one may come again, as on a reload."""
        if checked_name(f"The {self._kind}'s name", name).startswith("#"):
            raise DefinitionError(f"The {self._kind} name {name!r} must not start with '#'.")
        earlier = self._entries[name][1] if name in self._entries else None
        if earlier and name not in self._free and not _same(earlier, source):
            raise DefinitionError(
                f"{_path(earlier)} and {_path(source)} are both the {self._kind} {name!r}. "
                "Runs refer to it by that name, so give one of them name=."
            )
        app_code.note_declaration()
        self._entries[name] = definition, source
        self._free.discard(name)
        for watcher in self.watchers:
            watcher(definition)

    def __iter__(self) -> Iterator[D]:
        return iter([definition for definition, _ in self._entries.values()])

    def get(self, name: str) -> D | None:
        entry = self._entries.get(name)
        return entry[0] if entry else None

    def check_current(self, name: str, definition: D, source: Any) -> None:
        """A factory makes look-alikes with different closures, and only one has the name."""
        if self.get(name) not in (None, definition) and "<locals>" in source.__qualname__:
            raise DefinitionError(
                f"{_path(source)} was defined more than once as the {self._kind} {name!r}. "
                "Give each its own name=."
            )

    def free_local_names(self) -> None:
        """Let later definitions take the names of those made inside functions, such as tests."""
        self._free = {
            n for n, entry in self._entries.items() if "<locals>" in entry[1].__qualname__
        }


def _same(one: Any, other: Any) -> bool:
    if one.__qualname__ != other.__qualname__:
        return False
    # A script that is also imported has two module names and one file.
    return bool(one.__module__ == other.__module__ or _file(one) == _file(other))


def _file(source: Any) -> str:
    try:
        return os.path.realpath(inspect.getfile(inspect.unwrap(source)))
    except (TypeError, OSError):
        return str(source.__module__)


def _path(source: Any) -> str:
    return f"{source.__module__}.{source.__qualname__}"
