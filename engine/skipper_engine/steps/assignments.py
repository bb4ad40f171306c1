"""Finding durable calls in the middle of an assignment, as in `self.total += charge()`.

Such a statement has read the old value, and overwrites whatever else changes it during the call.
Only targets that are made of variables, constants, attributes and subscripts are found.
"""

import dis
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from inspect import getattr_static
from itertools import pairwise
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, NamedTuple

from skipper_engine import app_code

_NAME, _CONSTANT, _ATTRIBUTE, _ITEM = "name", "constant", "attribute", "item"
# By the start of an instruction's name, since each version of Python has variants of its own.
_KINDS = {
    _NAME: ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "STORE_DEREF"),
    _CONSTANT: ("LOAD_CONST", "LOAD_SMALL_INT"),
    _ATTRIBUTE: ("LOAD_ATTR", "STORE_ATTR"),
    _ITEM: ("BINARY_SUBSCR", "STORE_SUBSCR"),
}
_UNKNOWN = object()


class _Load(NamedTuple):
    """One step of a stack machine. A list of them gives the value of an assignment's target."""

    kind: str | None
    argument: Any = None


def half_assigned(frame: FrameType | None) -> set[str]:
    """The attributes that the calling code has read, and will set or change a part of."""
    loads = (load for _, target in _targets(frame) for load in target)
    return {load.argument for load in loads if load.kind == _ATTRIBUTE}


class Assignments:
    """The values that a branch's unfinished assignments have read, from when it yields."""

    def __init__(self, frame: FrameType | None) -> None:
        self._read = [(at, target, _value(at, target)) for at, target in _targets(frame)]

    def overtaken(self) -> str | None:
        """The text of a target that has been given another value since."""
        for frame, target, value in self._read:
            if _value(frame, target) is not value:
                return _text(target)
        return None


def _value(frame: FrameType, target: list[_Load]) -> Any:
    """It runs none of the app's properties or `__getitem__` methods."""
    variables, stack = frame.f_locals, list[Any]()
    with suppress(AttributeError, LookupError, TypeError):
        for kind, argument in target:
            if kind == _NAME:
                stack.append((variables if argument in variables else frame.f_globals)[argument])
            elif kind == _CONSTANT:
                stack.append(argument)
            elif kind == _ATTRIBUTE:
                found = getattr_static(holder := stack.pop(), argument)
                stack.append(
                    found.__get__(holder) if type(found) is MemberDescriptorType else found
                )
            else:
                key, holder = stack.pop(), stack.pop()
                is_a_dict = isinstance(holder, dict)
                stack.append(dict.get(holder, key) if is_a_dict else list.__getitem__(holder, key))
        return stack[0]
    return _UNKNOWN


def _text(target: list[_Load]) -> str:
    stack: list[str] = []
    for kind, argument in target:
        if kind == _ITEM:
            stack[-2:] = [f"{stack[-2]}[{stack[-1]}]"]
        elif kind == _ATTRIBUTE:
            stack[-1] += f".{argument}"
        else:
            stack.append(argument if kind == _NAME else repr(argument))
    return stack[0]


def _targets(frame: FrameType | None) -> Iterator[tuple[FrameType, list[_Load]]]:
    while frame and app_code.package_of(frame) in app_code.OURS:
        frame = frame.f_back
    while frame and app_code.package_of(frame) != "skipper_engine":
        if target := _target_at(frame.f_code, frame.f_lasti):
            yield frame, target
        frame = frame.f_back


@lru_cache(maxsize=1024)
def _target_at(code: CodeType, offset: int) -> list[_Load] | None:
    """What the statement that is making a call there assigns to, if it has read that before."""
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "NOP")]
    stores = (
        step
        for before, step in pairwise(steps)
        if step.offset > offset
        and step.opname[:5] == "STORE"
        and before.opname != "COPY"  # of `:=`
    )
    if (store := next(stores, None)) is None or _loads(store)[0].kind is None:
        return None
    # A store has the position of its whole target, and the statement begins with that.
    begins, ends = span = _span(store)
    parts = (s for s in steps if _span(s) != span and begins <= _span(s)[0] and _span(s)[1] <= ends)
    target = [load for step in (*parts, store) for load in _loads(step)]
    earlier = (s for s in steps if s.offset < offset and _span(s)[0] >= begins)
    read = [load for step in earlier if step.opname != "COPY" for load in _loads(step)]
    is_read = any(read[at : at + len(target)] == target for at in range(len(read)))
    return target if is_read and all(load.kind for load in target) else None


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    at = step.positions or dis.Positions()
    return (at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset or 0)


def _loads(step: dis.Instruction) -> list[_Load]:
    if step.argrepr == "[]" and step.opname == "BINARY_OP":
        return [_Load(_ITEM)]
    kind = next((kind for kind, names in _KINDS.items() if step.opname.startswith(names)), None)
    is_a_pair = kind == _NAME and type(step.argval) is tuple
    return [_Load(kind, each) for each in (step.argval if is_a_pair else [step.argval])]
