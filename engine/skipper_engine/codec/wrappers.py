"""Whether a decorator may make a function's signature a poor guide to how it is called."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any


def changes_arguments(
    fn: Callable[..., Any], is_harmless: Callable[[Any], bool] = lambda wrapper: False
) -> bool:
    """Whether any of the function's decorators does more with a call than pass it on."""
    while (inner := getattr(fn, "__wrapped__", None)) is not None:
        if not (is_harmless(fn) or passes_on(fn)):
            return True
        fn = inner
    return False


def passes_on(wrapper: Any) -> bool:
    """Whether it takes `*args, **kwargs`, and only ever hands both to what it wraps."""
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
    names, parts = (taken.vararg.arg, taken.kwarg.arg), list(ast.walk(node))
    calls = [part for part in parts if _is_a_handover(part, wrapped, *names)]
    uses = [part for part in parts if isinstance(part, ast.Name) and part.id in names]
    return bool(calls) and len(uses) == 2 * len(calls)


def _is_a_handover(node: ast.AST, wrapped: set[str], args: str, kwargs: str) -> bool:
    if not isinstance(node, ast.Call):
        return False
    callee = ast.unparse(node.func)
    given = [ast.unparse(part) for part in (*node.args, *node.keywords)]
    # A task's `__call__` hands over to a method.
    is_the_wrapped = callee in wrapped or callee.endswith((".run", "._orig_run", ".__call__"))
    return is_the_wrapped and given[given[:1] == ["self"] :] == [f"*{args}", f"**{kwargs}"]
