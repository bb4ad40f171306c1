"""A digest of a workflow's code, and of each place at which that code waits.

Both come from bytecode, because the files may already hold the next deploy. Comments and line
numbers don't count. The code is whatever the workflow reaches by name in the app's own modules,
apart from actions.
"""

import dis
from collections import ChainMap
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from skipper_engine import app_code

_WAITS = frozenset({"sleep", "sleep_until", "wait_until"})
_CONSTANTS = (type(None), str, bytes, int, float, Decimal, date, time, timedelta, Enum)
# By the name of a wrapper's class: the attribute that has its function.
_WRAPPED = {
    **dict.fromkeys(("staticmethod", "classmethod", "method"), "__func__"),
    **dict.fromkeys(("FunctionWorkflow", "_lru_cache_wrapper"), "__wrapped__"),
    **dict.fromkeys(("partial", "cached_property"), "func"),
    "property": "fget",
}
# By name, as gevent and Django have their own: thread-locals, and what a thread may hold.
_THREAD_LOCALS = {"_local", "local", "ConnectionProxy", "ConnectionHandler"}
_OF_A_THREAD = _THREAD_LOCALS | {"lock", "LockType", "RLock", "_RLock", "Semaphore", "Condition"}
_SITE_BYTES = 3
_DEEPEST = 10


class _Site(NamedTuple):
    """A call of a wait, or of a function that waits."""

    offsets: range
    digest: bytes


class Outline:
    """The digests of one workflow's code."""

    def __init__(self, source: Any) -> None:
        """`source` is the workflow's function or class."""
        walk = _Walk(source)
        self.digest = int.from_bytes(_digest(walk.parts, 4))
        # Whether it may hold what belongs to a thread, and so must not stay parked in one.
        self.uses_its_thread = walk.uses_its_thread
        self.thread_locals = list(walk.thread_locals.values())
        waiting = _names_that_wait(walk.codes)
        self._codes = walk.codes  # kept, so that their ids stay theirs
        self._sites = {id(code): list(_sites_in(code, waiting)) for code in walk.codes}
        self.sites = b"".join(site.digest for sites in self._sites.values() for site in sites)

    def site_at(self, frame: FrameType | None) -> bytes:
        """The calls through which the code on this stack has come to a wait, innermost first."""
        while frame and id(frame.f_code) not in self._sites:
            frame = frame.f_back
        found = b""
        while frame:
            sites = self._sites.get(id(frame.f_code))
            if sites is None and app_code.package_of(frame) == "skipper_engine":
                break
            for site in sites or ():
                found += site.digest if frame.f_lasti in site.offsets else b""
            frame = frame.f_back
        return found

    def has_shifted(self, site: bytes, old_site: bytes, old_sites: bytes) -> bool:
        """Whether another wait has taken the place of the recorded one, and it was no edit."""
        here, there = set(_split(site)), set(_split(old_site))
        if here <= there or there <= here:
            return False
        if len(self.sites) == len(old_sites):
            return self.sites == old_sites  # or else as many waits were edited in place
        now, then = _split(self.sites), _split(old_sites)
        old_one_remains = any(now.count(one) >= then.count(one) for one in there - here)
        return old_one_remains or any(then.count(one) >= now.count(one) for one in here - there)


class _Walk:
    """Collects what a workflow reaches. The `names` in a function pick the members to follow."""

    def __init__(self, source: Any) -> None:
        self.parts: list[object] = []
        self.codes: list[CodeType] = []
        self.uses_its_thread = False
        self.thread_locals: dict[int, object] = {}
        self._context_managers: set[int] = set()
        self._seen: set[tuple[int, int]] = set()
        bases = source.__mro__ if isinstance(source, type) else ()
        self._pending: list[tuple[Any, list[str]]] = []
        self._add("", source, [name for base in bases for name in vars(base)])
        for value, names in self._pending:
            self._follow(value, names)

    def _add(self, name: str, value: Any, names: list[str]) -> None:
        # Only types are asked, because asking a lazy object anything would evaluate it.
        kind = type(value)
        if issubclass(kind, (*_CONSTANTS, tuple, frozenset)) or name.isupper():
            self.parts.append([name, _plain(value)])
        self._note_if_of_a_thread(value, _OF_A_THREAD)
        key = (id(value), 0 if kind is FunctionType else id(names))
        if key not in self._seen and not hasattr(kind, "__skipper_action__"):
            self._seen.add(key)
            self._pending.append((value, names))

    def _follow(self, value: Any, names: list[str]) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._follow_function(value)
        elif inner := _WRAPPED.get(kind.__name__):
            self._add("", getattr(value, inner, None), names)
        elif kind is ModuleType and app_code.owns_module(value.__name__):
            self._add_named(vars(value), names)
        elif kind is ModuleType:
            for name in names:
                self._look_into_a_library(vars(value).get(name))
        else:
            for base in (value if issubclass(kind, type) else kind).__mro__:
                if app_code.owns_module(base.__module__):
                    self._add_named(vars(base), names)

    def _follow_function(self, fn: FunctionType) -> None:
        names = ["__init__"]
        if wrapped := vars(fn).get("__wrapped__"):
            self._add("", wrapped, names)
        if not app_code.owns_module(fn.__globals__.get("__name__")):
            self._look_into_a_library(fn)
            if fn.__globals__.get("__name__") == "contextlib":
                self._context_managers.add(id(wrapped))
        else:
            if id(fn) not in self._context_managers:  # those show as a `with` on the stack
                self.uses_its_thread |= any(map(_yields_in_a_with, _with_nested(fn.__code__)))
            codes = list(_with_nested(fn.__code__))
            self.codes += codes
            self.parts.append(_plain((fn.__code__, fn.__defaults__, fn.__kwdefaults__)))
            names += dict.fromkeys(name for code in codes for name in _names_in(code))
            self._add_named(ChainMap(_closure_of(fn), fn.__globals__), names)

    def _add_named(self, holder: Mapping[str, Any], names: list[str]) -> None:
        for name in names:
            if name in holder and (name == "__init__" or not name.startswith("__")):
                self._add(name, holder[name], names)

    def _look_into_a_library(self, fn: Any) -> None:
        """Its function may name a thread-local, as `set_current_tenant` would."""
        if type(fn) is FunctionType and not str(fn.__module__).startswith(app_code.OURS):
            for name in fn.__code__.co_names:
                self._note_if_of_a_thread(fn.__globals__.get(name), _THREAD_LOCALS)

    def _note_if_of_a_thread(self, value: object, kinds: set[str]) -> None:
        if _is_one_of(kinds, type(value)):
            self.uses_its_thread = True
            if _is_one_of({"local"}, type(value)):  # gevent's, which has values for each greenlet
                self.thread_locals[id(value)] = value


def _is_one_of(names: set[str], kind: type) -> bool:
    return any(b.__name__ in names and not app_code.owns_module(b.__module__) for b in kind.__mro__)


def _yields_in_a_with(code: CodeType) -> bool:
    """A suspended generator is on no stack, so only its code can show what it may hold open."""
    return {"YIELD_VALUE", "WITH_EXCEPT_START"} <= {i.opname for i in dis.get_instructions(code)}


def _closure_of(fn: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    return found


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_nested(constant)


def _names_in(code: CodeType) -> tuple[str, ...]:
    return (*code.co_names, *code.co_freevars)


def _names_that_wait(codes: list[CodeType]) -> set[str]:
    waiting, count = set(_WAITS), 0
    while count != len(waiting):
        count = len(waiting)
        waiting |= {code.co_name for code in codes if not waiting.isdisjoint(_names_in(code))}
    return waiting


def _sites_in(code: CodeType, waiting: set[str]) -> Iterator[_Site]:
    if waiting.isdisjoint((*_names_in(code), *code.co_varnames)):
        return
    steps = list(dis.get_instructions(code))
    for first, load in enumerate(steps):
        is_a_name = load.opname.startswith("LOAD_") and load.opcode not in dis.hasconst
        if is_a_name and isinstance(load.argval, str) and load.argval in waiting:
            last = next((n for n in range(first, len(steps) - 1) if _calls(steps[n], load)), None)
            if last is not None:
                parts = [_meaning(step) for step in steps[first:last]]
                offsets = range(steps[last].offset, steps[last + 1].offset)
                yield _Site(offsets, _digest(parts, _SITE_BYTES))


def _calls(step: dis.Instruction, load: dis.Instruction) -> bool:
    """The call of a name begins before that name ends, and the calls in its arguments don't."""
    if not (step.opname.startswith("CALL") and step.positions and load.positions):
        return False
    begins = (step.positions.lineno or 0, step.positions.col_offset or 0)
    return begins < (load.positions.end_lineno or 0, load.positions.end_col_offset or 0)


def _meaning(step: dis.Instruction) -> object:
    """What an instruction says, whichever function it stands in and wherever it stands there."""
    if step.opcode in (*dis.hasjrel, dis.EXTENDED_ARG) or step.opname == "KW_NAMES":
        return None
    return _plain(step.argval)


def _plain(value: Any, depth: int = 0) -> object:
    """The value in a form whose repr is the same in every process."""
    kind = type(value)
    if kind is CodeType:
        return [value.co_code, value.co_names, _plain(value.co_consts, depth)]
    if issubclass(kind, _CONSTANTS):
        return value.name if isinstance(value, Enum) else repr(value)
    if kind not in (tuple, list, set, frozenset, dict) or depth > _DEEPEST:
        return None
    items = [_plain(item, depth + 1) for item in (value.items() if kind is dict else value)]
    return items if kind in (tuple, list) else sorted(items, key=repr)


def _digest(parts: object, size: int) -> bytes:
    return blake2b(repr(parts).encode(errors="replace"), digest_size=size).digest()


def _split(sites: bytes) -> list[bytes]:
    return [sites[at : at + _SITE_BYTES] for at in range(0, len(sites), _SITE_BYTES)]
