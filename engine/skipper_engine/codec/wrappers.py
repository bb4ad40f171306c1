"""Reads a decorator's source, to see whether it may change a function's arguments or result."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

# Functions that only read what they are given, and a dict's methods that only read it.
_READERS = {
    *("print", "repr", "str", "len", "dict", "list", "sorted", "format", "dumps"),
    *("debug", "info", "warning", "error", "exception", "critical", "log"),
}
_READING_METHODS = ("get", "items", "keys", "values", "copy")

Function = ast.FunctionDef | ast.AsyncFunctionDef


def decorators_of(fn: Callable[..., Any]) -> Iterator[Any]:
    """Gives the wrappers around a function, from the outermost."""
    while (inner := getattr(fn, "__wrapped__", None)) is not None:
        yield fn
        fn = inner


def passes_back(wrapper: Any) -> bool:
    """Whether all that it ever returns is what the function that it wraps has returned."""
    node, wrapped = _source_of(wrapper)
    parts = list(ast.walk(node)) if node else []

    def is_the_result(value: ast.expr | None) -> bool:
        call = value.value if isinstance(value, ast.Await) else value
        return isinstance(call, ast.Call) and _calls(call, wrapped)

    given = (part for part in parts if isinstance(part, ast.Assign) and is_the_result(part.value))
    holders = {target for part in given for target in part.targets}
    stored = [p for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)]
    results = {p.id for p in stored} - {p.id for p in stored if p not in holders}
    returned = [part.value for part in parts if isinstance(part, ast.Return)]
    return bool(returned) and all(
        is_the_result(value) or (isinstance(value, ast.Name) and value.id in results)
        for value in returned
    )


def passes_on(wrapper: Any) -> bool:
    """Whether it takes `*args, **kwargs`, and hands both unchanged to what it wraps."""
    node, wrapped = _source_of(wrapper)
    if node is None:
        return False
    taken = node.args
    own = [parameter.arg for parameter in (*taken.posonlyargs, *taken.args, *taken.kwonlyargs)]
    if not (taken.vararg and taken.kwarg) or own not in ([], ["self"]):
        return False
    args, kwargs, parts = taken.vararg.arg, taken.kwarg.arg, list(ast.walk(node))
    calls = [part for part in parts if isinstance(part, ast.Call) and _calls(part, wrapped)]
    given = ([ast.unparse(part) for part in (*call.args, *call.keywords)] for call in calls)
    if not calls or any(g[g[:1] == ["self"] :] != [f"*{args}", f"**{kwargs}"] for g in given):
        return False
    read = {part for holder in parts for part in _read_by(holder)}
    # The positional ones are a tuple, which nothing can change.
    return all(
        isinstance(part.ctx, ast.Load) and (part.id == args or part in read)
        for part in parts
        if isinstance(part, ast.Name) and part.id in (args, kwargs)
    )


def _source_of(wrapper: Any) -> tuple[Function | None, set[str]]:
    """Gives the wrapper's definition, if it can be read, and its names for what it wraps."""
    try:
        wrapper = getattr(wrapper, "__func__", wrapper)
        node = ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__))).body[0]
        cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
        inner = getattr(wrapper, "__wrapped__", None)
        wrapped = {name for name, cell in cells.items() if cell.cell_contents is inner}
    except (AttributeError, OSError, SyntaxError, ValueError):
        return None, set()
    return node if isinstance(node, Function) else None, wrapped


def _calls(call: ast.Call, wrapped: set[str]) -> bool:
    callee = ast.unparse(call.func)
    # A task's `__call__` hands over to a method.
    return callee in wrapped or callee.endswith((".run", "._orig_run", ".__call__"))


def _read_by(node: ast.AST) -> list[ast.expr]:
    """Gives those of the node's operands that it can't change, if they are dicts."""
    match node:
        case ast.keyword(None, value) | ast.FormattedValue(value):
            return [value]
        case ast.Subscript(value, _, ast.Load()):
            return [value]
        case ast.Attribute(value, method) if method in _READING_METHODS:
            return [value]
        case ast.Compare(_, _, others):
            return others
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), given) if name in _READERS:
            return given
    return []
