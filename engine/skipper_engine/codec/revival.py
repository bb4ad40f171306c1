"""Makes a stored error an exception again, which the same `except` catches."""

import inspect
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from skipper_engine import context
from skipper_engine.codec import dynamic_classes
from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.classes import descendants
from skipper_engine.codec.dynamic_classes import Marks
from skipper_engine.codec.hints import class_hints, function_hints
from skipper_engine.codec.paths import loaded_class
from skipper_engine.codec.replicas import Headers, replica
from skipper_engine.codec.values import ErrorPartCodec, ValueCodec

Flat = dict[str, Any]
# An argument or an attribute: a packed value, another error, or a list that starts with its kind.
Part = bytes | Flat | list[Any]
# A class's module and qualified name.
Path = tuple[str, str]

_STAND_IN = "_skipper_stand_in"
_MARKS = "_skipper_marks"
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def lineage(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if issubclass(base, BaseException)]


def paths_of(cls: type) -> list[Path]:
    """Gives the paths of the class and its bases, or of those that a stand-in stands for."""
    return vars(cls).get(_STAND_IN) or [(str(c.__module__), c.__qualname__) for c in lineage(cls)]


def marks_of(cls: type) -> Marks | None:
    """Gives the marks of a class that can't be found by its name, and None for any other."""
    if _STAND_IN in vars(cls):
        return vars(cls).get(_MARKS)
    is_found = loaded_class(str(cls.__module__), cls.__qualname__) is cls
    return None if is_found else dynamic_classes.marks_of(cls)


def codec_for(cls: type) -> ValueCodec:
    constructor = function_hints(inspect.getattr_static(cls, "__init__"))
    return ErrorPartCodec([*class_hints(cls).values(), *constructor.values()])


def revive(flat: Flat, above: tuple[BaseException, ...] = ()) -> BaseException:
    """Rebuilds an error. `above` are the errors that hold this one."""
    paths, marks = _class_in(flat)
    if cls := _one_class(_find(paths, marks), paths, marks):
        with suppress(Exception), context.entered(context.Context()):
            error = _filled(flat, cls, above)
            str(error)  # which may need an attribute that could not be stored
            return error
    return _filled(flat, None, above)


def newcomers(error: BaseException) -> Iterator[type]:
    """Gives the classes, made since its revival, that should catch the error or one it holds.

    A lazy import or a client's first use can make one as late as the `except` clause itself.
    """
    for held in filter(_is_provisional, _chain(error)):
        cls = type(held)
        found = _find_with_bases(paths_of(cls), _revived_as.get(cls) or marks_of(cls))
        yield from (c for c in found if not isinstance(held, c))


def may_have_newcomers(error: BaseException) -> bool:
    return any(map(_is_provisional, _chain(error)))


# The run-time classes that have been found by their homes, and the marks that they were found by.
_revived_as: WeakKeyDictionary[type, Marks] = WeakKeyDictionary()


def _is_provisional(error: BaseException) -> bool:
    """Whether its class is only the best that could be found when it was revived."""
    return _STAND_IN in vars(type(error)) or type(error) in _revived_as


def _class_in(flat: Flat) -> tuple[list[Path], Marks | None]:
    paths = [(module, qualname) for module, qualname in flat["classes"]]
    return paths, Marks(*flat["marks"]) if "marks" in flat else None


def _chain(error: BaseException) -> Iterator[BaseException]:
    yield error
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from _chain(member)
    if error.__cause__ is not None:
        yield from _chain(error.__cause__)


def _filled(flat: Flat, cls: type | None, above: tuple[BaseException, ...]) -> BaseException:
    """Makes an instance of the class, or of a stand-in if that is None, with all its parts."""
    reading = _Reading(codec_for(cls or Exception), above)
    args = reading.arguments(flat)
    error: BaseException
    if "validation" in flat:
        title, problems = flat["validation"]
        details = [_problem({n: reading.part(p, n) for n, p in each.items()}) for each in problems]
        error = ValidationError.from_exception_data(title, details)
    else:
        if "group" in flat:
            message, members = flat["group"]
            args = (message, [revive(member) for member in members])
        paths, marks = _class_in(flat)
        error = _blank(cls, args) if cls else stand_in(paths, flat["message"], args, marks)
    reading.above = (*above, error)
    parts = flat["attributes"] | flat.get("kept", {})
    attributes = {name: reading.part(part, name) for name, part in parts.items()}
    no_range(attributes.get("args"))  # setting it makes a tuple
    if "cause" in flat:
        attributes["__cause__"] = revive(flat["cause"])
    if "context" in flat:
        attributes["__context__"] = revive(flat["context"])
    for name, value in attributes.items():
        # Past a frozen class's __setattr__, and leaving out what is read-only.
        with suppress(AttributeError, TypeError):
            object.__setattr__(error, name, value)
    return error


class _Reading:
    def __init__(self, codec: ValueCodec, above: tuple[BaseException, ...]) -> None:
        self._codec = codec
        self.above = above

    def arguments(self, flat: Flat) -> tuple[Any, ...]:
        kept = flat.get("kept_args", {})
        parts = (kept.get(str(at), part) for at, part in enumerate(flat["args"]))
        return tuple(self.part(part, f"args[{at}]") for at, part in enumerate(parts))

    def part(self, part: Part, path: str) -> Any:
        if isinstance(part, bytes):
            return self._codec.decode(part)
        if isinstance(part, dict):
            return revive(part, self.above)
        match part:
            case ["itself"]:
                return self.above[-1]
            case ["stream", bytes(body)]:
                return io.BytesIO(body)
            case ["headers", dict(headers)]:
                return Headers(headers)
            case ["dict", *parts]:
                keys = [self.part(key, path) for key in parts[::2]]
                pairs = zip(keys, parts[1::2], strict=True)
                return {key: self.part(item, f"{path}[{key!r}]") for key, item in pairs}
            case ["object", dict(described)]:
                plain = self.part(described["plain"], path) if "plain" in described else None
                kept = described["attributes"].items()
                attributes = {name: self.part(item, f"{path}.{name}") for name, item in kept}
                return replica(path, described, plain, attributes)
            case [kind, *items]:
                made = (self.part(item, f"{path}[{at}]") for at, item in enumerate(items))
                return _CONTAINERS[kind](made)
        raise ValueError("a part is damaged")


def _blank(cls: type, args: tuple[Any, ...]) -> BaseException:
    """Makes an instance without its constructor, whose parameters could be anything."""
    if issubclass(cls, BaseExceptionGroup):
        args = tuple(map(no_range, args))
    base: Any = cls
    while base is not object:
        # Groups, and some classes from compiled code, can't be allocated without arguments.
        for given in () if inspect.isfunction(base.__new__) else ((), args):
            with suppress(TypeError):
                error: BaseException = base.__new__(cls, *given)
                vars(BaseException)["args"].__set__(error, args)
                return error
        base = base.__base__
    raise TypeError(f"{cls.__name__} can only be made by its constructor")


def _bare(qualname: str) -> str:
    return qualname.rpartition(".")[2]


def _find(paths: list[Path], marks: Marks | None = None) -> list[type]:
    """Gives the classes that the first path may mean. The other paths are those of its bases."""
    cls = None if marks else loaded_class(*paths[0])
    if cls and issubclass(cls, BaseException):
        return [cls]
    names = [_bare(qualname) for _, qualname in paths]
    alike = [c for c in dict.fromkeys(descendants(BaseException)) if c.__name__ == names[0]]
    alike = [c for c in alike if _STAND_IN not in vars(c)]
    if local := [c for c in alike if paths_of(c)[0] == paths[0]]:
        return dynamic_classes.matching(local, marks) if marks else local[-1:]
    # The class may have moved. The names of its bases tell it from another library's.
    moved = [c for c in alike if [base.__name__ for base in lineage(c)] == names]
    return moved if len(moved) == 1 else []


def _find_with_bases(paths: list[Path], marks: Marks | None) -> list[type]:
    return [cls for at in range(len(paths)) for cls in _find(paths[at:], None if at else marks)]


def _one_class(found: list[type], paths: list[Path], marks: Marks | None) -> type | None:
    """Picks the class. Of several that can't be told apart it makes a subclass, which all catch."""
    if len(found) > 1:
        with suppress(Exception):  # a class may make demands on its subclasses
            members = {"__module__": paths[0][0], _STAND_IN: paths, _MARKS: marks}
            return type(_bare(paths[0][1]), _lowest(found), members)
    if found and marks and marks.homes:
        _revived_as[found[-1]] = marks
    return found[-1] if found else None


def stand_in(
    paths: list[Path],
    message: str,
    args: tuple[Any, ...],
    marks: Marks | None = None,
    **methods: Any,
) -> BaseException:
    """Imitates an error whose class is missing or can't be rebuilt, with all the bases it can."""
    found = _find_with_bases(paths, marks)
    members = {"__module__": paths[0][0], "__str__": lambda self: message}
    members |= {_STAND_IN: paths, _MARKS: marks, **methods}
    for skipped in range(len(found)):
        with suppress(Exception):  # a base may be final, or make demands on its subclasses
            return _blank(type(_bare(paths[0][1]), _lowest(found[skipped:]), members), args)
    return Exception(message)


def _lowest(classes: list[type]) -> tuple[type, ...]:
    return tuple(c for c in classes if not any(o is not c and issubclass(o, c) for o in classes))


def _problem(problem: dict[str, Any]) -> InitErrorDetails:
    context = problem["ctx"] if isinstance(problem.get("ctx"), dict) else None
    return {
        "type": PydanticCustomError(problem["type"], problem["msg"], context),
        "loc": tuple(no_range(problem["loc"])),
        "input": problem["input"],
    }
