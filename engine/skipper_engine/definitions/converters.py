"""Defines `sk.converter`, by which the app teaches the codec to store a class."""

from collections.abc import Callable
from typing import Any, TypeVar

from skipper_engine.codec import converters
from skipper_engine.codec.classes import stored_name
from skipper_engine.codec.converters import Converter
from skipper_engine.codec.paths import path_of
from skipper_engine.codec.trees import BUILT_IN
from skipper_engine.definitions.functions import check_not_lazy
from skipper_engine.definitions.registry import Registry
from skipper_engine.errors import DefinitionError

T = TypeVar("T")
S = TypeVar("S")

CONVERTERS: Registry[Converter] = Registry("converter")
CONVERTERS.watchers.append(converters.add)


def converter(
    cls: type[T],
    to_stored: Callable[[T], S],
    from_stored: Callable[[S], T],
    *,
    name: str | None = None,
) -> None:
    """Teach Skipper to store the instances of a class, and of its subclasses.

    Call it in a module that every process imports. Both functions run at every replay, so they must
    do no I/O.

    Args:
        cls: A class that can't be stored yet.
        to_stored: Turns an instance into a value that can be stored, such as a tuple.
        from_stored: Turns that value back into an instance.
        name: The name by which stored values refer to the converter. By default it is the class's.

    Raises:
        DefinitionError: The class is one that Skipper has built in, or the name is taken.
    """
    given: Any = cls
    if not isinstance(given, type) or any(issubclass(known, given) for known in BUILT_IN):
        raise DefinitionError(f"converter takes a class that can't be stored yet, not {cls!r}.")
    for what, fn in (("to_stored", to_stored), ("from_stored", from_stored)):
        if not callable(fn):
            raise DefinitionError(f"A converter's {what} must be a function, not {fn!r}.")
        check_not_lazy(f"A converter's {what}", fn)
    made = Converter(stored_name(cls) if name is None else name, cls, to_stored, from_stored)
    if (earlier := CONVERTERS.get(made.name)) and path_of(earlier.cls) != path_of(cls):
        raise DefinitionError(
            f"{path_of(earlier.cls)} has a converter called {made.name!r} too, and stored values "
            "refer to it by that name. Give this one another name=."
        )
    CONVERTERS.add(made.name, made, to_stored)
