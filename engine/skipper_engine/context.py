"""The context says what kind of code is running, which decides what each library call does."""

import random
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

from skipper_engine.clock import Clock
from skipper_engine.errors import CodecError, DefinitionError

# Gives what a test has put in the place of an action, if anything.
Mocks = Callable[[Any], Callable[..., Any] | None]
# It is told whether workflow code begins, and may give a function to call when that code ends.
Watcher = Callable[[bool], Callable[[], None] | None]


def no_mocks(action: object) -> None:
    return None


class Aborted(BaseException):
    """Leaves restricted code, even through Celery, which swallows errors of signals' receivers."""


class Context:
    """Ordinary code, outside any run."""

    what = "Code outside a workflow"
    is_workflow_code = False
    run_id: str | None = None
    clock = Clock()
    # The engine is answering a call that this code made, so what runs now is not this code.
    is_in_engine = False
    _at_exit: tuple[Callable[[], None], ...] = ()

    @property
    def replaying(self) -> bool:
        return False

    @property
    def main(self) -> "Context":
        """In a branch, the context of the workflow's method."""
        return self

    def call(self, action: Any, name: str | None, args: Any, kwargs: Any) -> Any:
        """Call an action, which outside a run is an ordinary function."""
        with entered(PlainCall()):
            return action.ordinary(no_mocks)(*args, **kwargs)

    def delay(self, action: Any, name: str | None, args: Any, kwargs: Any) -> Any:
        self.refuse_call(f"{action.name}.delay")

    def refuse_call(self, call: str) -> NoReturn:
        """Raise for a durable call, which only workflow code may make."""
        raise DefinitionError(f"{self.what} can't call {call}. Call it from the workflow's code.")

    def allow_io(self, call: str) -> None:
        """Raises where a call on a run's handle would not be safe."""

    def allow_task(self, task: str) -> None:
        """Stops a plain Celery task from being sent by code that may run again."""

    def refuse_use(self, problem: str) -> NoReturn:
        """Raise for a part of a stored error that wasn't kept. Workflow code can't catch it."""
        raise CodecError(problem)

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Call this once the code has been left, whatever it catches. The latest goes first."""
        self._at_exit = (callback, *self._at_exit)

    def waiting_frame(self) -> FrameType | None:
        """The innermost frame of the workflow code that waits for this code, on its own stack."""
        return None

    def new_run_id(self) -> str:
        return str(self.uuid4())

    def now(self) -> int:
        return self.clock.now()

    def uuid4(self) -> uuid.UUID:
        return uuid.uuid4()

    def random(self) -> float:
        return random.random()


class PlainCall(Context):
    """An action that was called outside any run, where nobody follows its progress or its items."""


class Restricted(Context):
    """A signal handler, a query or a wait's condition. Replay doesn't run these again."""

    is_workflow_code = True

    def __init__(self, what: str, run_id: str, outer: Context) -> None:
        self.what = what
        self.run_id = run_id
        self.clock = outer.clock

    def call(self, action: Any, name: str | None, args: Any, kwargs: Any) -> Any:
        self.refuse_call(f"the action {action.name}")

    def refuse_call(self, call: str) -> NoReturn:
        raise DefinitionError(
            f"{self.what} called {call}, but may only use state fields. Have the workflow's "
            "code wait for the field and make the call."
        )

    def allow_io(self, call: str) -> None:
        self.refuse_call(call)

    def allow_task(self, task: str) -> None:
        try:
            self.refuse_call(f"the task {task}")
        except DefinitionError as error:
            self.abort(error)

    def refuse_use(self, problem: str) -> NoReturn:
        self.abort(DefinitionError(problem))

    def abort(self, error: DefinitionError) -> NoReturn:
        """Leave the code with this error. It is kept aside, so that the code can't swallow it."""

        def report() -> None:
            raise error from None

        self._at_exit += (report,)
        raise Aborted from None


class InCondition(Restricted):
    """A wait's condition. On replay, no future that ended after `as_of` counts as done."""

    def __init__(self, outer: Context, as_of: int | None = None) -> None:
        super().__init__("A condition", outer.run_id or "", outer)
        self.as_of = as_of
        self._outer = outer
        # The steps of the futures that it has asked about.
        self.watched: set[Any] = set()

    def watch(self, step: object) -> None:
        self.watched.add(step)

    def waiting_frame(self) -> FrameType | None:
        return self._outer.waiting_frame()


class Replayed(Restricted):
    """Code that every replay runs again, and that may make no durable call."""

    def __init__(self, what: str, outer: Context, knows_the_time: bool) -> None:
        self.what = what
        self.run_id = outer.run_id
        self._outer = outer
        self._knows_the_time = knows_the_time

    @property
    def replaying(self) -> bool:
        return self._outer.replaying

    def refuse_call(self, call: str) -> NoReturn:
        raise DefinitionError(
            f"{self.what} only describes, so it can't call {call}. "
            "Make the call in a handler or a hook."
        )

    def now(self) -> int:
        return self._outer.now() if self._knows_the_time else self.refuse_call("now")

    def uuid4(self) -> NoReturn:
        self.refuse_call("uuid4")

    def random(self) -> NoReturn:
        self.refuse_call("random")


_OUTSIDE = Context()
_current: ContextVar[Context] = ContextVar("skipper_context", default=_OUTSIDE)
current: Callable[[], Context] = _current.get
_watcher: Watcher | None = None


def set_watcher(watcher: Watcher | None) -> None:
    """The hook through which the harness notices reads of the clock and of chance."""
    global _watcher
    _watcher = watcher


def leave_workflow_code() -> Callable[[], None] | None:
    """Tell the watcher that the engine takes over. It may give a function to call afterwards."""
    return _watcher(False) if _watcher else None


class entered:
    """Makes a context the current one. A generator would take three times as long as this."""

    __slots__ = ("_context", "_outer", "_unwatch")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._outer = _current.get()
        _current.set(self._context)
        self._unwatch = _watcher(self._context.is_workflow_code) if _watcher else None

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        # Python 3.11 can collect garbage in the middle of a `reset`. If that runs code which asks
        # for the context, the variable goes on to return a freed object, and the process crashes.
        _current.set(self._outer)
        if self._unwatch:
            self._unwatch()
        if callbacks := self._context._at_exit:
            self._context._at_exit = ()
            for callback in callbacks:
                callback()
