"""A stored error as an exception again, which the same `except` catches."""

import inspect
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.classes import LoadedClasses, descendants, loaded_class
from skipper_engine.codec.hints import class_hints, function_hints
from skipper_engine.codec.values import ValueCodec

Flat = dict[str, Any]
# An argument or an attribute: a packed value, or another error.
Part = bytes | Flat
# A class's module and qualified name.
Path = tuple[str, str]

_STAND_IN = "_skipper_stand_in"


def lineage(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if issubclass(base, BaseException)]


def paths_of(cls: type) -> list[Path]:
    """A stand-in that is stored again gives the paths of the class that it stands for."""
    return vars(cls).get(_STAND_IN) or [(str(c.__module__), c.__qualname__) for c in lineage(cls)]


def codec_for(cls: type) -> ValueCodec:
    codec = ValueCodec("error")
    constructor = function_hints(inspect.getattr_static(cls, "__init__"))
    codec.classes = LoadedClasses([*class_hints(cls).values(), *constructor.values()])
    return codec


def revive(flat: Flat) -> BaseException:
    paths = [(module, qualname) for module, qualname in flat["classes"]]
    cls = _find(paths)
    codec = codec_for(cls or Exception)

    def read(part: Part) -> Any:
        return revive(part) if isinstance(part, dict) else codec.decode(part)

    args = tuple(map(read, flat["args"]))
    attributes = {name: read(part) for name, part in flat["attributes"].items()}
    no_range(attributes.get("args"))  # setting it makes a tuple
    if "cause" in flat:
        attributes["__cause__"] = read(flat["cause"])
    if "validation" in flat:
        title, problems = flat["validation"]
        details = [_problem({name: read(p) for name, p in each.items()}) for each in problems]
        return _filled(ValidationError.from_exception_data(title, details), attributes)
    if "group" in flat:
        message, members = flat["group"]
        args = (message, [*map(revive, members)])
    if cls:
        with suppress(Exception):
            error = _filled(_blank(cls, args), attributes)
            str(error)  # which may need an attribute that could not be stored
            return error
    return _filled(stand_in(paths, flat["message"], args), attributes)


def _filled(error: BaseException, attributes: dict[str, Any]) -> BaseException:
    for name, value in attributes.items():
        # Past a frozen class's __setattr__, and leaving out what is read-only.
        with suppress(AttributeError, TypeError):
            object.__setattr__(error, name, value)
    return error


def _blank(cls: type, args: tuple[Any, ...]) -> BaseException:
    """An instance made without its constructor, whose parameters could be anything."""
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


def _find(paths: list[Path]) -> type | None:
    """The class at the first path. The others are those of its bases."""
    cls = loaded_class(*paths[0])
    if cls and issubclass(cls, BaseException):
        return cls
    names = [_bare(qualname) for _, qualname in paths]
    namesakes = [
        c for c in descendants(BaseException) if c.__name__ == names[0] and _STAND_IN not in vars(c)
    ]
    if local := [c for c in namesakes if paths_of(c)[0] == paths[0]]:
        return local[-1]
    # The class may have moved. The names of its bases tell it from another library's.
    moved = {c for c in namesakes if [base.__name__ for base in lineage(c)] == names}
    return moved.pop() if len(moved) == 1 else None


def stand_in(
    paths: list[Path], message: str, args: tuple[Any, ...], **methods: Any
) -> BaseException:
    """For a class that isn't loaded or can't be rebuilt. It has as many of its bases as it can."""
    found = [cls for at in range(len(paths)) if (cls := _find(paths[at:]))]
    members = {"__module__": paths[0][0], "__str__": lambda self: message, _STAND_IN: paths}
    for skipped in range(len(found)):
        left = found[skipped:]
        bases = tuple(c for c in left if not any(o is not c and issubclass(o, c) for o in left))
        with suppress(Exception):  # a base may be final, or make demands on its subclasses
            return _blank(type(_bare(paths[0][1]), bases, members | methods), args)
    return Exception(message)


def _problem(problem: dict[str, Any]) -> InitErrorDetails:
    context = problem["ctx"] if isinstance(problem.get("ctx"), dict) else None
    return {
        "type": PydanticCustomError(problem["type"], problem["msg"], context),
        "loc": tuple(no_range(problem["loc"])),
        "input": problem["input"],
    }
