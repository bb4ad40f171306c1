"""Finding durable calls in the middle of an assignment, as in `self.total += charge()`.

Such a statement has read the old value, and overwrites whatever else changes it during the call.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from skipper_engine import app_code

# By the instruction that stores: that which would have read the same name.
_LOADS = {"STORE_ATTR": "LOAD_ATTR", "STORE_DEREF": "LOAD_DEREF"}


class _Target(NamedTuple):
    name: str
    # Or else it is a variable that is shared with an outer or an inner function.
    is_attribute: bool


def half_assigned(frame: FrameType | None) -> set[str]:
    """The attributes that the calling code has read and will set."""
    return {target.name for _, target in _targets(frame) if target.is_attribute}


class Assignments:
    """The values that a branch's unfinished assignments have read, from when it yields."""

    def __init__(self, frame: FrameType | None, instance: object) -> None:
        self._attributes = vars(instance)
        self._read = [(at, target, self._value(at, target)) for at, target in _targets(frame)]

    def overtaken(self) -> str | None:
        """The name of one that has been given another value since."""
        for frame, target, value in self._read:
            if self._value(frame, target) is not value:
                return f"self.{target.name}" if target.is_attribute else target.name
        return None

    def _value(self, frame: FrameType, target: _Target) -> Any:
        if target.is_attribute:
            return self._attributes.get(target.name)
        value = (variables := frame.f_locals).get(target.name)
        if type(variables) is dict:  # before Python 3.13, a copy that would keep them all alive
            variables.clear()
        return value


def _targets(frame: FrameType | None) -> Iterator[tuple[FrameType, _Target]]:
    while frame and app_code.package_of(frame) in app_code.OURS:
        frame = frame.f_back
    while frame and app_code.package_of(frame) != "skipper_engine":
        if target := _target_at(frame.f_code, frame.f_lasti):
            yield frame, target
        frame = frame.f_back


@lru_cache(maxsize=1024)
def _target_at(code: CodeType, offset: int) -> _Target | None:
    steps = [(step, step.positions or dis.Positions()) for step in dis.get_instructions(code)]
    later = (each for each in steps if each[0].offset > offset and each[0].opname[:5] == "STORE")
    store, place = next(later, (None, dis.Positions()))
    if store is None or store.opname not in _LOADS:
        return None
    # The statement begins with what it assigns to, so it holds all that is read from there on.
    earlier = (
        s for s, at in steps if s.offset < offset and (at.lineno or 0) >= (place.lineno or 0)
    )
    is_read = any((s.opname, s.argval) == (_LOADS[store.opname], store.argval) for s in earlier)
    return _Target(store.argval, store.opname == "STORE_ATTR") if is_read else None
