"""Makes a call again as it was written: by position, by keyword, or with a default left out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from inspect import BoundArguments, Parameter, Signature
from typing import Any, NamedTuple

# How a call was written. It has the parameters that weren't given by position: True for one that
# was given by keyword, and otherwise its default of the time, or None if that can't be stored.
Form = Mapping[str, bytes | bool | None]


class Arguments(NamedTuple):
    """A call's arguments twice over: by name with all defaults, and as `args` and `kwargs`."""

    arguments: dict[str, Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # False if the call doesn't fit the signature, which a decorator then makes up for.
    is_bound: bool = True


def keywords_of(signature: Signature) -> set[str]:
    """Gives the parameters that a keyword can be given for."""
    parameters = signature.parameters.values()
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def bind(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> BoundArguments:
    """Binds as a real call does. `Signature.bind` refuses a keyword with a positional-only name."""
    parameters = signature.parameters
    rest = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
    if rest is None:
        return signature.bind(*args, **kwargs)
    keywords = keywords_of(signature)
    bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in keywords})
    if others := {name: kwargs[name] for name in kwargs if name not in keywords}:
        bound.arguments[rest] = others
    return bound


def as_written(
    signature: Signature, values: dict[str, Any], form: Form
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Rebuilds the call, or the nearest that is still right if the parameters have changed."""
    parameters = list(signature.parameters.values())
    bound_to_a_place = [at for at, p in enumerate(parameters) if _needs_its_place(p, values)]
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for at, parameter in enumerate(parameters):
        name = parameter.name
        could_be_next = len(args) == at and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
        if parameter.kind is Parameter.VAR_POSITIONAL:
            args += values.get(name, ())
        elif parameter.kind is Parameter.VAR_KEYWORD:
            kwargs |= values.get(name, {})
        elif bound_to_a_place and at <= bound_to_a_place[-1]:
            args.append(values.get(name, parameter.default))
        elif name in values and could_be_next and name not in form:
            args.append(values[name])
        elif name in values:
            kwargs[name] = values[name]
    in_order = {name: kwargs[name] for name in form if form[name] is True and name in kwargs}
    return tuple(args), in_order | kwargs


def for_an_undo(
    action: Signature, given: Arguments, undo: Signature, is_undo_wrapped: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Gives an action's arguments as its undo gets them, after the result.

    They go by position and with the action's defaults, since the undo may have other names and
    no defaults. Where it has the same ones, the call stays as it was written.
    """
    if not given.is_bound:
        return given.args, given.kwargs
    whole = BoundArguments(action, given.arguments)
    args, kwargs = list(whole.args), whole.kwargs
    mine, theirs = list(action.parameters), list(undo.parameters)[1:]
    while len(args) > len(given.args):
        name, at = mine[len(args) - 1], len(args) - 1
        is_the_same = name in theirs if is_undo_wrapped else theirs[at : at + 1] == [name]
        if not is_the_same or undo.parameters[name].kind is not Parameter.POSITIONAL_OR_KEYWORD:
            break
        kwargs = {name: args.pop()} | kwargs
    for name in (kwargs.keys() - given.kwargs.keys()) & undo.parameters.keys():
        default = undo.parameters[name].default
        with suppress(Exception):  # a default may have any __eq__
            if default is kwargs[name] or default == kwargs[name]:
                del kwargs[name]
    return tuple(args), kwargs


def _needs_its_place(parameter: Parameter, values: dict[str, Any]) -> bool:
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return bool(values.get(parameter.name))
    return parameter.kind is Parameter.POSITIONAL_ONLY and parameter.name in values
