"""Looking at the frames of parked workflow code: what they hold open, and what they weigh."""

import dis
import gc
import inspect
import logging
import sys
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from skipper_engine import app_code
from skipper_engine.execution.execution import Execution

# A greenlet's own frames and saved stack.
_GREENLET_BYTES = 32 * 1024
# Weighing is spread out, so that it looks at about this many objects for each turn.
_OBJECTS_A_TURN = 200
# These belong to the process, and dropping a run would not free them.
_SHARED = (type, ModuleType, CodeType, logging.Logger)


class Stack:
    """A parked execution, and about how many bytes its variables and its instance hold."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.weight = 0
        self._objects_owed = 0

    def weigh(self, most: int) -> None:
        self._objects_owed -= _OBJECTS_A_TURN
        if self._objects_owed > 0:
            return
        program, seen, self.weight = self.execution.program, set[int](), _GREENLET_BYTES
        waiting = [program.instance, program.errors.all, *self.execution.variables.context.values()]
        for frame in _frames(self.execution.waiting_frame()):
            waiting += _variables(frame)
        while waiting and self.weight <= most:
            if id(held := waiting.pop()) not in seen and not _is_shared(type(held)):
                seen.add(id(held))
                with suppress(Exception):  # a class may work out its own size
                    self.weight += sys.getsizeof(held)
                waiting += _parts(held)
        self._objects_owed = len(seen)


def is_in_a_with_block(frame: FrameType | None) -> bool:
    """Whether any frame but Skipper's own is inside one."""
    theirs = (f for f in _frames(frame) if app_code.package_of(f) not in app_code.OURS)
    return any(_is_in_a_with_block(each.f_code, each.f_lasti) for each in theirs)


def process_memory() -> int:
    import psutil  # only a worker needs it

    return int(psutil.Process().memory_info().rss)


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


def _frames(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _variables(frame: FrameType) -> list[Any]:
    values = list((variables := frame.f_locals).values())
    # Before Python 3.13 this is a copy that the frame keeps, and it would keep them all alive.
    if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables.clear()
    return values


def _is_shared(kind: type) -> bool:
    return issubclass(kind, _SHARED) or str(kind.__module__).startswith(app_code.OURS)


def _parts(held: Any) -> list[Any]:
    if type(held) is FunctionType:  # its globals are the module's
        return [held.__closure__, held.__defaults__]
    return [*held, *held.values()] if type(held) is dict else gc.get_referents(held)
