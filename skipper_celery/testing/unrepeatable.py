"""This module recognises reads of the clock and of chance among a profiler's events."""

import dis
import random
import uuid
from datetime import date
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
# Functions written in C, by their name, and what to use in their place.
_BETTER = {
    **{clock + unit: "sk.now()" for clock in _CLOCKS for unit in ("", "_ns")},
    "urandom": "sk.uuid4()",
}
# These read the clock only when given no time, which leaves them this many arguments.
_NOW_BY_DEFAULT = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
# A method's qualified name would be that of a subclass, so these are known by their object.
_TODAY = ("now", "utcnow", "today")
_DRAWS = ("random", "getrandbits")
# It reads today's date before each parse, but uses it only for the parts that the text lacks.
_DATE_PARSER = "dateutil.parser._parser"


class Read(NamedTuple):
    """A read names the function that was called, and what to use in its place."""

    function: str
    better: str


class Reads:
    """This class picks out the reads that a replay would find changed."""

    def __init__(self) -> None:
        # Generators that workflow code has seeded for itself, which give the same again.
        self._seeded: WeakSet[random.Random] = WeakSet()
        # The latest call of dateutil's parser that took today for its default.
        self._parsing: FrameType | None = None

    def recognise(self, frame: FrameType, event: str, function: Any) -> Read | None:
        if event == "c_call" and isinstance(function, BuiltinFunctionType):
            read = self._in_c(frame, function)
            if read and frame.f_globals.get("__name__") == _DATE_PARSER:
                self._parsing, read = frame, None
            return read
        if event != "call":
            return None
        code = frame.f_code
        if code.co_name == "_build_naive" and frame.f_back is self._parsing:
            parsed = frame.f_locals.get("res")
            if any(getattr(parsed, part, 0) is None for part in ("year", "month", "day")):
                return Read("datetime.now", "default=sk.now()")
        if code is uuid.uuid1.__code__:
            return Read("uuid1", "sk.uuid4()")
        if code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self._seeded.discard(frame.f_locals["self"])
        elif code is random.Random.seed.__code__ or code is random.Random.setstate.__code__:
            self._seeded.add(frame.f_locals["self"])
        return None

    def _in_c(self, caller: FrameType, function: Any) -> Read | None:
        name, owner = function.__name__, function.__self__
        if name in _TODAY and isinstance(owner, type) and issubclass(owner, date):
            return Read(function.__qualname__, "sk.now()")
        if name in _DRAWS and isinstance(owner, random.Random):
            # Other threads draw from the global one, so seeding it doesn't help.
            is_seeded = owner is not vars(random)["_inst"] and owner in self._seeded
            return None if is_seeded else Read(f"Random.{name}", "sk.random()")
        if not isinstance(owner, ModuleType):
            return None
        if name in _NOW_BY_DEFAULT and _argument_count(caller) == _NOW_BY_DEFAULT[name]:
            return Read(name, "sk.now()")
        return Read(name, _BETTER[name]) if name in _BETTER else None


def _argument_count(caller: FrameType) -> int | None:
    """Count a C function's arguments from the instruction, as a profiler isn't shown them."""
    operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
    return count if dis.opname[operation] in ("CALL", "PRECALL") else None
