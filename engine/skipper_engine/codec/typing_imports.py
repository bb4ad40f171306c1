"""Resolves the names that a module only defines under `if TYPE_CHECKING:`.

Such an import usually avoids a cycle, which is over by the time that a value is first stored.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any


def load(name: str, module_globals: dict[str, Any]) -> Any:
    """Run the statements that define the name, and leave the module as it is."""
    module, scope = module_globals.get("__name__", ""), dict(module_globals)
    source = ""
    with suppress(OSError, TypeError, KeyError):  # there may be none
        source = inspect.getsource(sys.modules[module])
    _define(name, _hidden_statements(source), scope, module)
    return scope[name]


def _define(name: str, statements: list[ast.stmt], scope: dict[str, Any], module: str) -> None:
    found = [part for statement in statements for part in _parts_that_bind(statement, name)]
    if not found:
        raise NameError(f"{module} has no {name!r} at its top level")
    for statement in found:
        # An alias may be made of other hidden names.
        others = [other for other in statements if other is not statement]
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id != name and node.id not in scope:
                with suppress(NameError):  # it may be a builtin
                    _define(node.id, others, scope, module)
        code = ast.fix_missing_locations(ast.Module([statement], []))
        exec(compile(code, f"<TYPE_CHECKING of {module}>", "exec"), scope)


def _parts_that_bind(statement: ast.stmt, name: str) -> Iterator[ast.stmt]:
    match statement:
        case ast.Import(aliases):
            wanted = (a for a in aliases if (a.asname or a.name.partition(".")[0]) == name)
            yield from (ast.Import([alias]) for alias in wanted)
        case ast.ImportFrom(module, aliases, level):
            wanted = (a for a in aliases if (a.asname or a.name) == name)
            yield from (ast.ImportFrom(module, [alias], level) for alias in wanted)
        case ast.Assign([ast.Name(target)]) | ast.AnnAssign(ast.Name(target)) if target == name:
            yield statement


@lru_cache(maxsize=64)
def _hidden_statements(source: str) -> list[ast.stmt]:
    blocks = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.If))
    hidden = (block for block in blocks if ast.unparse(block.test).endswith("TYPE_CHECKING"))
    return [statement for block in hidden for statement in block.body]
