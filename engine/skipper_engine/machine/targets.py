"""Reads a handler's bytecode to see where it may lead. This is for diagrams, and calls nothing."""

import dis
import inspect
from collections.abc import Iterator
from enum import Enum
from functools import partial
from types import CodeType
from typing import Any

from skipper_engine.codec.hints import signature_of
from skipper_engine.machine.transitions import stay, transition_to

STAYS = "stay"


def targets_of(handler: Any, states: type[Enum], machine: type) -> list[Enum | str]:
    """Gives states, and STAYS. It follows calls to the machine's methods and nearby functions."""
    return list(dict.fromkeys(_scan(handler, states, machine, set())))


def _scan(fn: Any, states: type[Enum], machine: type, seen: set[CodeType]) -> Iterator[Enum | str]:
    if isinstance(fn, partial):
        yield from (a for a in (*fn.args, *fn.keywords.values()) if isinstance(a, states))
        fn = fn.func
    fn = inspect.unwrap(getattr(fn, "__func__", fn))
    if not inspect.isfunction(fn) or fn.__code__ in seen:
        return
    seen.add(fn.__code__)
    scope = _variables(fn)
    named: list[Enum] = []
    aimed: list[Enum] = []
    aiming = moves = False
    for instruction in dis.get_instructions(fn):
        is_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        is_name = instruction.opname.startswith("LOAD_") and instruction.opname != "LOAD_CONST"
        name = instruction.argval if is_name and isinstance(instruction.argval, str) else ""
        value = scope.get(name)
        if is_attribute:
            value = states.__members__.get(name, getattr(machine, name, None))
        if name == "transition_to" or value is transition_to:
            aiming = moves = True
        elif name == "stay" or value is stay:
            yield STAYS
        elif isinstance(value, states):
            (aimed if aiming else named).append(value)
        elif isinstance(value, dict):
            named += (target for target in value.values() if isinstance(target, states))
        elif inspect.isfunction(value) and (is_attribute or value.__module__ == fn.__module__):
            yield from _scan(value, states, machine, seen)
        elif instruction.opname.startswith(("RETURN", "STORE")):
            aiming = False
    # A state that isn't named in the call itself was chosen somewhere before it.
    yield from aimed or (named if moves else ())


def _variables(fn: Any) -> dict[str, Any]:
    parameters = signature_of(fn).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    cells = zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}
    return {**fn.__globals__, **closure, **defaults}
