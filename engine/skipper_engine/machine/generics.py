"""Reads the type arguments that a class gave to a generic base."""

from typing import Any, TypeVar, get_args, get_origin


def type_arguments(cls: type, base: type) -> list[Any]:
    """Gives the arguments in the order of the base's parameters, with Any for those left open."""
    found = _resolve(cls, base, {})
    return [Any if isinstance(argument, TypeVar) else argument for argument in found]


def _resolve(cls: Any, base: Any, bound: dict[Any, Any]) -> list[Any]:
    if cls is base:
        return [bound.get(parameter, parameter) for parameter in base.__parameters__]
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(parent) or parent
        if isinstance(origin, type) and issubclass(origin, base):
            given = [bound.get(a, a) if isinstance(a, TypeVar) else a for a in get_args(parent)]
            parameters = getattr(origin, "__parameters__", ())
            return _resolve(origin, base, dict(zip(parameters, given, strict=False)))
    raise TypeError(f"{cls} is not a {base}")
