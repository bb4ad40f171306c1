"""Whether a decorator may make a function's signature a poor guide to how it is called."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

# Functions that only read what they are given, and a dict's methods that only read it.
_READERS = {
    *("print", "repr", "str", "len", "dict", "list", "sorted", "format", "dumps"),
    *("debug", "info", "warning", "error", "exception", "critical", "log"),
}
_READING_METHODS = ("get", "items", "keys", "values", "copy")


def changes_arguments(
    fn: Callable[..., Any], is_harmless: Callable[[Any], bool] = lambda wrapper: False
) -> bool:
    """Whether any of the function's decorators may pass on another call than it got."""
    while (inner := getattr(fn, "__wrapped__", None)) is not None:
        if not (is_harmless(fn) or passes_on(fn)):
            return True
        fn = inner
    return False


def passes_on(wrapper: Any) -> bool:
    """Whether it takes `*args, **kwargs`, and hands both unchanged to what it wraps."""
    try:
        wrapper = getattr(wrapper, "__func__", wrapper)
        node = ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__))).body[0]
        cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
        inner = getattr(wrapper, "__wrapped__", None)
        wrapped = {name for name, cell in cells.items() if cell.cell_contents is inner}
    except (AttributeError, OSError, SyntaxError, ValueError):  # it has no source to read
        return False
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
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


def _calls(call: ast.Call, wrapped: set[str]) -> bool:
    callee = ast.unparse(call.func)
    # A task's `__call__` hands over to a method.
    return callee in wrapped or callee.endswith((".run", "._orig_run", ".__call__"))


def _read_by(node: ast.AST) -> list[ast.expr]:
    """Those of its operands that it can't change, if they are dicts."""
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
