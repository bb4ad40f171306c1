"""Reads annotations. That happens on first use, when the classes that they name exist."""

import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Final, NotRequired, Required, get_args, get_origin

from skipper_engine.codec import typing_imports
from skipper_engine.codec.paths import loaded_class

_WRAPPERS = (Annotated, ClassVar, Final, Required, NotRequired)

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    # By default these evaluate every annotation, and raise for a name that isn't defined yet.
    annotations_of = partial(get_annotations, format=Format.FORWARDREF)
    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    annotations_of = inspect.get_annotations
    signature_of = inspect.signature


@dataclass(frozen=True)
class Unresolved:
    """Marks an annotation that can't be evaluated. It counts as `Any`, and messages name it."""

    text: str
    why: str


def function_hints(fn: Any) -> dict[str, Any]:
    target = function_behind(fn)
    if not inspect.isfunction(target):
        return {}
    names = target.__globals__
    owner = loaded_class(target.__module__, target.__qualname__.rpartition(".")[0])
    nearby = (_nested_in(owner, names) if owner else {}) | _enclosed(target)
    nearby |= _type_parameters(target)
    return {name: _resolve(hint, names, nearby) for name, hint in annotations_of(target).items()}


def class_hints(cls: type) -> dict[str, Any]:
    hints = {}
    for base in reversed(cls.__mro__):
        names = getattr(sys.modules.get(base.__module__), "__dict__", {})
        nearby = _nested_in(base, names) | {base.__name__: base}
        for name, hint in annotations_of(base).items():
            hints[name] = _resolve(hint, names, nearby)
    return hints


def function_behind(fn: Callable[..., Any]) -> Any:
    """Gives the function that a decorated function, a partial, a method or an object runs."""
    fn = inspect.unwrap(fn)
    if isinstance(fn, partial):
        return function_behind(fn.func)
    if inspect.ismethod(fn):
        return function_behind(fn.__func__)
    is_an_object = not (inspect.isroutine(fn) or isinstance(fn, type))
    return function_behind(type(fn).__call__) if is_an_object else fn


def bare(hint: Any) -> Any:
    """Gives the type that an annotation means, without `Annotated`, `NewType` or an alias."""
    while True:
        if get_origin(hint) in _WRAPPERS:
            hint = get_args(hint)[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            try:
                hint = hint.__value__
            except NameError:
                return Any
        else:
            return type(None) if hint is None else hint


def is_typed_dict(hint: Any) -> bool:
    # typing.is_typeddict doesn't know the ones from typing_extensions, which pydantic asks for.
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def _nested_in(cls: type, names: dict[str, Any]) -> dict[str, Any]:
    """Gives the classes that a class body can name, and its module can't."""
    nested = {k: v for k, v in vars(cls).items() if isinstance(v, type) and k not in names}
    return nested | _type_parameters(cls)


def _enclosed(fn: Any) -> dict[str, Any]:
    """Gives the local classes that the function's body uses, which its annotations may name too."""
    names = {}
    for at, cell in enumerate(fn.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            if isinstance(cell.cell_contents, type):
                names[fn.__code__.co_freevars[at]] = cell.cell_contents
    return names


def _type_parameters(owner: Any) -> dict[str, Any]:
    parameters = getattr(owner, "__type_params__", ())
    return {p.__name__: p for p in parameters} if isinstance(parameters, tuple) else {}


def _resolve(hint: Any, names: dict[str, Any], local_names: dict[str, Any]) -> Any:
    """Evaluates one annotation, in which a missing name costs only its own part."""

    def holder() -> None: ...

    holder.__annotations__ = {"hint": hint}
    try:
        return typing.get_type_hints(holder, names, local_names, include_extras=True)["hint"]
    except Exception as error:
        if isinstance(error, NameError) and error.name and error.name not in local_names:
            return _resolve(hint, names, local_names | {error.name: _missing(error.name, names)})
        text = str(getattr(hint, "__forward_arg__", hint))
        return Annotated[Any, Unresolved(text, f"{type(error).__name__}: {error}")]


def _missing(name: str, names: dict[str, Any]) -> Any:
    try:
        return typing_imports.load(name, names)
    except Exception as error:  # an import may raise anything
        return Annotated[Any, Unresolved(name, str(error))]
