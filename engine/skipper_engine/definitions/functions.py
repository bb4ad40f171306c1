"""Tells plain functions from lazy ones, whose call does nothing yet: async ones and generators."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from skipper_engine.codec.hints import function_behind
from skipper_engine.errors import DefinitionError

_TESTS = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def check_plain_function(what: str, fn: object) -> None:
    if not inspect.isroutine(fn):
        raise DefinitionError(f"{what} must be a function, not {fn!r}. Options go by keyword.")
    check_not_lazy(what, fn)


def check_not_lazy(what: str, fn: Any) -> None:
    if is_lazy(fn):
        raise DefinitionError(
            f"{what} must be a plain def, and {name_of(fn)} is async or a generator."
        )


def is_lazy(fn: Any) -> bool:
    """Whether calling it would not run its body. A plain decorator over it may well run that."""
    is_an_object = callable(fn) and not (inspect.isroutine(fn) or isinstance(fn, type))
    return any(test(fn) or (is_an_object and test(type(fn).__call__)) for test in _TESTS)


def check_done(what: str, value: object) -> None:
    """Refuses a result that is yet to run, as when a lambda or decorator hides a lazy function."""
    if isinstance(value, Awaitable | AsyncIterator) or inspect.isgenerator(value):
        if inspect.iscoroutine(value):
            value.close()  # or Python would warn of it as well
        raise DefinitionError(
            f"{what} gave a {type(value).__name__}, whose code nothing would run. Use a plain "
            "def, and leave async work to an action."
        )


def truth_of(what: str, value: object) -> bool:
    """Gives a predicate's answer, and refuses what is always true, such as a generator."""
    if type(value) is bool:
        return value
    if isinstance(value, Iterator) or inspect.isroutine(value):
        remedy = "Call it" if callable(value) else "Put any(...) or all(...) around it"
        raise DefinitionError(
            f"{what} gave a {type(value).__name__}, which is always true. {remedy}."
        )
    check_done(what, value)
    return bool(value)


def name_of(fn: Any) -> str:
    """Gives a callable's name. A partial goes by its function's, and an object by its class's."""
    if isinstance(name := getattr(fn, "__name__", None), str):
        return name
    behind = function_behind(fn).__name__
    return str(type(fn).__name__ if behind == "__call__" else behind)
