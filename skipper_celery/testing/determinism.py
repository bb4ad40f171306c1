"""Comparing the passes through a run's code, to find the line that differs on replay."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from types import FrameType
from typing import Any

from skipper_celery.guards.origins import Line, is_apps, line_of
from skipper_celery.testing.reads import ReadWatch, collector
from skipper_engine import context
from skipper_engine.history import History, Key
from skipper_engine.host import DriverHooks
from skipper_engine.store import Run


@dataclass
class _Call:
    what: tuple[Any, ...]
    # The end of the code has none.
    line: Line | None
    # The lines of the user's code that led to it, since the call before, if those are traced.
    path: list[Line]
    key: Key | None = None
    # History held no answer for it, so it may get another than it did before a crash.
    is_live: bool = False
    answer: tuple[Any, ...] | None = None


@dataclass
class _Pass:
    calls: list[_Call] = field(default_factory=list)
    path: list[Line] = field(default_factory=list)

    def take_path(self) -> list[Line]:
        path, self.path = self.path, []
        return path


class Watch(DriverHooks):
    """Compares each pass through a run's code with the longest one before it.

    Tracing lines would blind coverage tools and debuggers, so that is only done on request, to
    explain a difference that has been found.
    """

    def __init__(self) -> None:
        # The line to blame and the problem, by the lines of the two calls that differed.
        self.differences: dict[tuple[Line | None, Line | None], tuple[Line, str]] = {}
        self._passes: dict[context.Context, _Pass] = {}
        self._longest: dict[tuple[Any, ...], list[_Call]] = {}
        self._reads = ReadWatch()
        self._traces_lines = False

    @property
    def problems(self) -> dict[Line, str]:
        found = dict(self._reads.problems)
        for line, problem in self.differences.values():
            found.setdefault(line, f"{problem}. Read what it depends on in an action.")
        return found

    @contextmanager
    def watching(self, *, traces_lines: bool) -> Iterator[None]:
        self._longest.clear()
        self._traces_lines = traces_lines
        with ExitStack() as stack:
            if traces_lines:
                stack.callback(sys.settrace, sys.gettrace())
                sys.settrace(self._on_call)
            stack.callback(_restore_profiler, sys.getprofile())
            sys.setprofile(self._on_event)
            yield

    def code_began(self, code: context.Context) -> None:
        self._passes[code] = _Pass()

    def step_matched(
        self, code: context.Context, call: tuple[object, ...], key: Key, is_live: bool
    ) -> None:
        if line := _users_line(code.waiting_frame()):
            current = self._passes[code.main]
            current.calls.append(_Call(call, line, current.take_path(), key, is_live))

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if (here := context.current()).is_workflow_code and not here.is_in_engine:
            self._reads.on_event(frame, event, argument)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        # The engine calls some of the user's code only when it is live.
        here = context.current()
        is_replayed = (
            here.main in self._passes and not here.is_in_engine and not collector.is_running
        )
        return self._on_line if is_replayed and is_apps(frame) else None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        # After a call the line that made it decides, so that is noted again.
        at = frame if event == "line" else frame.f_back if event == "return" else None
        current = self._passes.get(context.current().main)
        if current and at and is_apps(at):
            current.path.append(line_of(at))
        return self._on_line

    def code_stopped(
        self, code: context.Context, run: Run, scope: str, history: History, has_ended: bool
    ) -> None:
        current, key = self._passes.pop(code), (run.uid, run.generation, scope)
        if has_ended:
            current.calls.append(_Call(("the end",), None, current.take_path()))
        for call in current.calls:
            if call.key and (step := history.steps.get(call.key)):
                last = step.last
                call.answer = (last.outcome, last.value, last.changes, last.began + last.took)
        longest = self._longest.get(key, [])
        for before, now in zip(longest, current.calls, strict=False):
            if before.what != now.what:
                if self._traces_lines or (before.line, now.line) not in self.differences:
                    self.differences[before.line, now.line] = _explain(before, now)
                break
            if now.is_live and now.answer != before.answer:
                longest = []  # what followed rested on an answer that was never saved
                break
        self._longest[key] = max(current.calls, longest, key=len)


def _users_line(frame: FrameType | None) -> Line | None:
    """The innermost line of the user's own workflow code on the stack."""
    while frame:
        if is_apps(frame):
            return line_of(frame)
        frame = frame.f_back
    return None


def _explain(before: _Call, now: _Call) -> tuple[Line, str]:
    line = now.line or before.line
    assert line is not None  # two ends don't differ
    is_same_path = bool(now.path) and before.path == now.path
    if now.line and (is_same_path or (before.line, before.what[0]) == (now.line, now.what[0])):
        return line, f"on replay it calls {now.what[0].lstrip('#')} with something else"
    pairs = enumerate(zip_longest(before.path, now.path))
    fork = next((number for number, (one, other) in pairs if one != other), 0)
    return now.path[fork - 1] if fork else line, "on replay it takes another branch"


def _restore_profiler(profiler: Any) -> None:
    if profiler is None or callable(profiler):
        sys.setprofile(profiler)
    else:
        profiler.enable()  # up to Python 3.11, cProfile's can't be set from Python
