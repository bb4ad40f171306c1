"""Maps stored names to the definitions that they stand for in this process.

A name means one function, because runs find their code by it. It passes to another only in a
reload, or in a test.
"""

import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from skipper_engine import app_code
from skipper_engine.codec.hints import function_behind
from skipper_engine.errors import DefinitionError
from skipper_engine.limits import checked_name

D = TypeVar("D")


@dataclass(frozen=True)
class _Origin:
    """The place where a declaration was made."""

    module: str = ""
    file: str = ""
    # The top-level code that was running. Each import or reload of a module has another object.
    load: CodeType | None = None
    # It was made by a function, such as a test, and not as part of an import.
    is_local: bool = True

    @classmethod
    def here(cls) -> "_Origin":
        frame: FrameType | None = sys._getframe()
        in_a_function = False
        while frame and frame.f_code.co_name != "<module>":
            is_a_function = bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)
            in_a_function |= is_a_function and app_code.package_of(frame) not in app_code.OURS
            frame = frame.f_back
        if frame is None:
            return cls()
        is_an_import = frame.f_back is not None and "importlib" in frame.f_back.f_code.co_filename
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        return cls(module, file, frame.f_code, in_a_function and not is_an_import)

    def reloads(self, earlier: "_Origin") -> bool:
        """Whether this is the same module loaded again, as is a script that is also imported."""
        is_the_same_file = os.path.realpath(self.file) == os.path.realpath(earlier.file)
        is_again = self.load is not earlier.load and None not in (self.load, earlier.load)
        return is_again and (self.module == earlier.module or is_the_same_file)


@dataclass
class _Entry(Generic[D]):
    definition: D
    source: Any
    origin: _Origin
    # How many times tests had run anything when it was made.
    trials: int
    is_free: bool = False


class Registry(Generic[D]):
    """The definitions of one kind, such as all actions, by name."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, _Entry[D]] = {}
        # Other modules may still hold these, and a reload has only brought their names up to date.
        self._reloaded: WeakSet[Any] = WeakSet()
        self._trials = 0
        self.watchers: list[Callable[[D], None]] = []

    def add(self, name: str, definition: D, source: Any) -> None:
        """Registers a definition. `source` is its function, callable object or class."""
        if checked_name(f"The {self._kind}'s name", name).startswith("#"):
            raise DefinitionError(f"The {self._kind} name {name!r} must not start with '#'.")
        entry = _Entry(definition, source, _Origin.here(), self._trials)
        if earlier := self._entries.get(name):
            if entry.origin.reloads(earlier.origin):
                self._reloaded.add(earlier.definition)
            elif not _may_replace(entry, earlier):
                raise DefinitionError(
                    f"{_both(earlier.source, source)} the {self._kind} {name!r}. Runs refer to it "
                    "by that name, so give each its own name=."
                )
        app_code.note_declaration()
        self._entries[name] = entry
        for watcher in self.watchers:
            watcher(definition)

    def modules(self) -> set[str]:
        """Gives the names of the modules whose import has declared something."""
        return {entry.origin.module for entry in self._entries.values()}

    def __iter__(self) -> Iterator[D]:
        return iter([entry.definition for entry in self._entries.values()])

    def get(self, name: str, *, unless_free: bool = False) -> D | None:
        entry = self._entries.get(name)
        return entry.definition if entry and not (unless_free and entry.is_free) else None

    def unless_free(self) -> list[D]:
        """Gives all definitions but those that an earlier test has left behind."""
        return [entry.definition for entry in self._entries.values() if not entry.is_free]

    def check_current(self, name: str, definition: D) -> None:
        """Refuses a definition whose name would now lead a worker to another one."""
        if self.get(name) not in (None, definition) and definition not in self._reloaded:
            raise DefinitionError(
                f"The {self._kind} {name!r} was defined more than once, and this is not the "
                "latest. Give each its own name=."
            )

    def note_trial(self) -> None:
        """Notes that a test has run something, and may now redefine it to stand for a deploy."""
        self._trials += 1

    def free_local_names(self) -> None:
        """Let later definitions take the names of those made inside functions, such as tests."""
        for entry in self._entries.values():
            entry.is_free = entry.origin.is_local


def _may_replace(entry: _Entry[Any], earlier: _Entry[Any]) -> bool:
    is_a_deploy = entry.trials > earlier.trials and entry.origin.load is earlier.origin.load
    return (
        earlier.is_free
        or _is_one_function(earlier.source, entry.source)
        or (is_a_deploy and _path(earlier.source) == _path(entry.source))
    )


def _is_one_function(one: Any, other: Any) -> bool:
    """Whether they are the same, or come from one `def` run twice alike, as in an app factory."""
    if not (inspect.isfunction(one) and inspect.isfunction(other)):
        return one is other or (inspect.ismethod(one) and one == other)
    with suppress(ValueError):  # a cell may be empty
        held, others = _held_by(one), _held_by(other)
        return one is other or (len(held) == len(others) and all(map(operator.is_, held, others)))
    return one is other


def _held_by(fn: Any) -> list[Any]:
    cells = (cell.cell_contents for cell in fn.__closure__ or ())
    defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values())
    return [fn.__code__, fn.__globals__, *cells, *defaults]


def _both(one: Any, other: Any) -> str:
    if _path(one) != _path(other):
        return f"{_path(one)} and {_path(other)} are both"
    kind = "classes" if isinstance(one, type) else "functions"
    kind = "methods" if inspect.ismethod(one) else kind
    return f"Two different {kind} called {_path(one)} are both"


def _path(source: Any) -> str:
    named = source if hasattr(source, "__qualname__") else function_behind(source)
    return f"{named.__module__}.{named.__qualname__}"
