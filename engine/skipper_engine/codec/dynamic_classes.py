"""Tells apart exception classes that are made at run time, and so share a module and a name.

botocore makes a `ResourceNotFoundException` for each service, and a factory makes as many as it
is asked for. What differs is their homes: the classes and the variables that hold them.
"""

import sys
import uuid
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from skipper_engine import app_code
from skipper_engine.codec.classes import descendants
from skipper_engine.codec.paths import path_of
from skipper_engine.codec.refusal import Refusal

_IN_A_CLASS = "class "
_DEPTH = 3
# A larger collection holds data, and no classes.
_WIDEST = 500
_HOMES = 10


class Marks(NamedTuple):
    """What is stored of a class that can't be found by its name."""

    homes: list[str]
    # It is random, so it only finds the class in the process that raised the error.
    token: str


_marks: WeakKeyDictionary[type, Marks] = WeakKeyDictionary()


def marks_of(cls: type) -> Marks:
    if cls not in _marks:
        _marks[cls] = Marks(sorted(_homes((cls,))[0])[:_HOMES], uuid.uuid4().hex)
    return _marks[cls]


def matching(candidates: Sequence[type], marks: Marks) -> list[type]:
    """Gives the candidates that the marked class may be: several if nothing tells them apart."""
    if not marks.homes:
        own = [cls for cls in candidates if cls in _marks and _marks[cls].token == marks.token]
        return own or list(candidates)
    if len(candidates) == 1 and _marks.get(candidates[0]) == marks:
        return list(candidates)
    shared = [len(homes.intersection(marks.homes)) for homes in _known_homes(tuple(candidates))]
    if any(shared):
        return [cls for cls, count in zip(candidates, shared, strict=True) if count == max(shared)]
    if any(map(_may_yet_be_filled, marks.homes)):
        return []
    if len(candidates) > 1:
        raise Refusal(
            f"was of the class in {marks.homes[0]}, which is gone, and {len(candidates)} classes "
            "have its name. Keep that variable until the runs that have the error have ended"
        )
    return list(candidates)


def _may_yet_be_filled(home: str) -> bool:
    """Whether the class may only not have been made yet. Otherwise its variable was renamed."""
    module, _, path = home.partition(":")
    if home.startswith(_IN_A_CLASS) or module not in sys.modules:
        return True
    return path.partition(".")[0] in vars(sys.modules[module])


def _homes(classes: tuple[type, ...]) -> list[set[str]]:
    found: dict[int, set[str]] = {id(cls): set() for cls in classes}
    name = classes[0].__name__ if classes else ""
    for holder in descendants(object) if classes else ():
        if id(held := vars(holder).get(name)) in found:
            found[id(held)].add(_IN_A_CLASS + path_of(holder))
    for module_name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and app_code.owns_module(module_name):
            for path, held in _variables(vars(module), _DEPTH):
                if id(held) in found:
                    found[id(held)].add(f"{module_name}:{path}")
    return [found[id(cls)] for cls in classes]


# The search takes tens of milliseconds, and every replay would repeat it.
_known_homes = lru_cache(maxsize=64)(_homes)


def _variables(holder: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Gives what a namespace holds, with the path to it. It only reads dicts, so no code runs."""
    for name, held in list(holder.items()):
        if type(name) in (str, int) and not str(name).startswith("__"):
            yield str(name), held
            if depth > 1 and (inner := _namespace(held)):
                yield from ((f"{name}.{path}", part) for path, part in _variables(inner, depth - 1))


def _namespace(held: Any) -> Any:
    if type(held) in (list, tuple):
        return dict(enumerate(islice(held, _WIDEST)))
    if issubclass(type(held), ModuleType) or not (type(held) is dict or type(held).__dictoffset__):
        return None
    try:
        inner = held if type(held) is dict else object.__getattribute__(held, "__dict__")
    except AttributeError:
        return None
    return inner if len(inner) <= _WIDEST else None
