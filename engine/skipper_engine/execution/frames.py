"""Looking at the frames of parked workflow code: what they hold open, and what they weigh."""

import decimal
import dis
import gc
import io
import logging
import os
import sys
import traceback
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any

from skipper_engine import app_code

_USUAL_BYTES = 64
# This is more than any cache has room for.
_UNKNOWN_BYTES = 1 << 40
_HAS_PARTS = 1 << 14  # the flag of a class whose objects the garbage collector can look into
# These classes don't give their size either, and are known to be small.
_SMALL = (float, complex, bytes, range, type(iter(range(0))), NoneType, date, time, timedelta)
# These belong to the process, and dropping a run would not free them.
_SHARED = (type, ModuleType, CodeType, logging.Logger)


def weigh(stacks: list[FrameType | None], held: list[Any], most_objects: int) -> tuple[int, int]:
    """About how many bytes the frames' variables and `held` take, and how many objects it saw.

    What the frames' modules hold doesn't count. Past `most_objects` it guesses the rest.
    """
    frames, size = [each for top in stacks for each in _users_frames(top)], 0
    modules = {id(each.f_globals): each.f_globals for each in frames}.values()
    seen = {id(value) for names in modules for value in list(names.values())}
    seen |= {id(sys.__stdout__), id(sys.__stderr__)}  # a logger may lead to these
    known, waiting = len(seen), held + [value for each in frames for value in _variables(each)]
    while waiting and len(seen) - known < most_objects:
        kind: Any = type(one := waiting.pop())
        if id(one) not in seen and not _is_shared(kind):
            seen.add(id(one))
            waiting += (parts := _parts(one))
            with suppress(Exception):  # a class may work out its own size
                is_hidden = _hides_its_size(kind, len(parts) == 1 and parts[0] is kind)
                size += _UNKNOWN_BYTES if is_hidden else sys.getsizeof(one)
    count = len(seen) - known
    return size + len(waiting) * _USUAL_BYTES, count


def is_in_a_with_block(frame: FrameType | None) -> bool:
    """Whether any frame but Skipper's own is inside one."""
    return any(_is_in_a_with_block(each.f_code, each.f_lasti) for each in _users_frames(frame))


def process_memory() -> int:
    return int(_process(os.getpid()).memory_info().rss)


@lru_cache(maxsize=1)
def _process(pid: int) -> Any:
    import psutil  # only a worker needs it

    return psutil.Process(pid)


@lru_cache(maxsize=1024)
def _is_in_a_with_block(code: CodeType, offset: int) -> bool:
    """Follow the handlers that an error would meet. That of a `with` calls `__exit__` at once."""
    table, seen = vars(dis.Bytecode(code))["exception_entries"], set()
    while handler := next((each for each in table if each.start <= offset < each.end), None):
        if (offset := handler.target) in seen:
            break
        seen.add(offset)
        if dis.opname[code.co_code[offset + 2]] == "WITH_EXCEPT_START":
            return True
    return False


def _users_frames(frame: FrameType | None) -> list[FrameType]:
    frames = (each for each, _ in traceback.walk_stack(frame)) if frame else ()
    return [each for each in frames if app_code.package_of(each) not in app_code.OURS]


def _variables(frame: FrameType) -> list[Any]:
    values = list((variables := frame.f_locals).values())
    # Before Python 3.13 this is a copy that the frame keeps, and it would keep them all alive.
    # It has a further reference if the code itself holds it, from `locals()`.
    if type(variables) is dict and sys.getrefcount(variables) <= 3:
        variables.clear()
    return values


def _is_shared(kind: type) -> bool:
    return issubclass(kind, _SHARED) or str(kind.__module__).startswith(app_code.OURS)


@lru_cache(maxsize=1024)
def _hides_its_size(kind: Any, shows_only_its_class: bool) -> bool:
    """Whether its objects may hold memory that Python can't see, as a file or an image does."""
    if kind.__sizeof__ is not object.__sizeof__ or issubclass(
        kind, (*_SMALL, tzinfo, decimal.Context)
    ):
        return False
    if kind.__flags__ & _HAS_PARTS:
        is_opaque = shows_only_its_class and kind.__basicsize__ > _USUAL_BYTES
    else:
        is_opaque = kind.__basicsize__ > object.__basicsize__
    return issubclass(kind, io.IOBase) or (is_opaque and "pydantic" not in kind.__module__)


def _parts(held: Any) -> list[Any]:
    if type(held) is FunctionType:  # its globals are the module's
        return [held.__closure__, held.__defaults__]
    if type(held).__name__ == "ndarray":  # a view keeps the whole array alive
        return [held.base]
    return [*held, *held.values()] if type(held) is dict else gc.get_referents(held)
