"""What kind of code is running now. That decides what each call of the library does."""

import random
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NoReturn

from skipper_engine.clock import Clock
from skipper_engine.errors import CodecError, DefinitionError

if TYPE_CHECKING:
    from skipper_engine.definitions.action import Action
    from skipper_engine.definitions.policies import Retry
    from skipper_engine.execution.execution import Flow
    from skipper_engine.history.steps import Step
    from skipper_engine.store.app_transactions import Caller

# Gives what a test has put in the place of an action, if anything.
Mocks = Callable[["Action[..., Any]"], Callable[..., Any] | None]


def no_mocks(action: "Action[..., Any]") -> None:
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
    # These are called once, when the code has been left, whatever it has caught.
    at_exit: tuple[Callable[[], None], ...] = ()

    @property
    def replaying(self) -> bool:
        return False

    def call(
        self,
        action: "Action[..., Any]",
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        return action.ordinary(no_mocks)(*args, **kwargs)

    def flow(self, call: str) -> "Flow":
        raise DefinitionError(f"{self.what} can't call {call}. Call it from the workflow's code.")

    def allow_io(self, call: str) -> None:
        """Raises where a call on a run's handle would not be safe."""

    def allow_task(self, task: str) -> None:
        """Stops a plain Celery task from being sent by code that may run again."""

    def refuse_use(self, problem: str) -> NoReturn:
        """For a use of something that isn't there. Workflow code can't catch this."""
        raise CodecError(problem)

    def new_run_id(self) -> str:
        return str(self.uuid4())

    def now(self) -> int:
        return self.clock.now()

    def uuid4(self) -> uuid.UUID:
        return uuid.uuid4()

    def random(self) -> float:
        return random.random()


class Restricted(Context):
    """A signal handler, a query or a wait's condition. Replay doesn't run these again."""

    is_workflow_code = True

    def __init__(self, what: str, run_id: str, outer: Context) -> None:
        self.what = what
        self.run_id = run_id
        self.clock = outer.clock

    def call(
        self,
        action: "Action[..., Any]",
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        self.flow(f"the action {action.name}")

    def flow(self, call: str) -> "Flow":
        raise DefinitionError(
            f"{self.what} called {call}, but may only use state fields. Have the workflow's "
            "code wait for the field and make the call."
        )

    def allow_io(self, call: str) -> None:
        self.flow(call)

    def allow_task(self, task: str) -> None:
        try:
            self.flow(f"the task {task}")
        except DefinitionError as error:
            self.abort(error)

    def refuse_use(self, problem: str) -> NoReturn:
        self.abort(DefinitionError(problem))

    def abort(self, error: DefinitionError) -> NoReturn:
        """Leave the code with this error. It is kept aside, so that the code can't swallow it."""

        def report() -> None:
            raise error from None

        self.at_exit += (report,)
        raise Aborted from None


class InCondition(Restricted):
    # On replay: the `order` of its wait, after which no future counts as done.
    as_of: int | None = None

    def __init__(self, what: str, run_id: str, outer: Context) -> None:
        super().__init__(what, run_id, outer)
        # The steps of the futures that it has asked about.
        self.watched: set[Step] = set()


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

    def flow(self, call: str) -> NoReturn:
        raise DefinitionError(
            f"{self.what} only describes, so it can't call {call}. "
            "Make the call in a handler or a hook."
        )

    def now(self) -> int:
        return self._outer.now() if self._knows_the_time else self.flow("now")

    def uuid4(self) -> NoReturn:
        self.flow("uuid4")

    def random(self) -> NoReturn:
        self.flow("random")


class InAction(Context):
    """One attempt of an action or an undo."""

    what = "An action"
    # Whether it has an undo, or is one.
    is_undone = False
    # In a run that began under format 1, providers already hold its key for the actions it calls.
    lends_its_key = False

    def __init__(
        self,
        run_id: str,
        clock: Clock,
        mocks: Mocks,
        action: str,
        attempt: int,
        retry: "Retry",
        key: Callable[[], str],
        original_key: Callable[[], str] | None,
    ) -> None:
        self.run_id = run_id
        self.clock = clock
        self.mocks = mocks
        self.action = action
        self.attempt = attempt
        self.retry = retry
        self.key = key
        self.original_key = original_key
        self.transaction: Caller | None = None
        # These block the run, whatever the action does with them.
        self.refusals: list[DefinitionError] = []
        # The undos that it has called, in the form in which its record has them.
        self.undos: list[list[Any]] = []
        self._drawn: dict[bytes, int] = {}

    def call(
        self,
        action: "Action[..., Any]",
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """The inner action is an ordinary function, except that it has a key of its own."""
        if action.undo and not self.is_undone:
            self.refusals.append(
                DefinitionError(
                    f"{self.action} called {action.name}, whose undo would never run from there. "
                    f"Call {action.name} from the workflow, or give {self.action} an undo."
                )
            )
            raise self.refusals[0]
        inner = copy(self)
        if not self.lends_its_key:
            # By what the call is and not by its order, which may differ in the next attempt.
            what = action.identity(args, kwargs) if name is None else name.encode()
            inner.key, inner._drawn = self._draw(b"%b %b" % (action.name.encode(), what)), {}
        made = self._note_undo(action, args, kwargs)
        with entered(inner):
            result = action.ordinary(self.mocks)(*args, **kwargs)
        made[-1] = True
        return result

    def _note_undo(
        self, action: "Action[..., Any]", args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        """Its last item says whether the call has returned."""
        made: list[Any] = [False]
        if action.undoes:
            with suppress(CodecError):  # then it was not given what an action returned
                signature = action.signature
                form = signature.form(args, kwargs) or {}
                made = [action.name, signature.encode(args, kwargs), form, False]
                self.undos.append(made)
        return made

    def new_run_id(self) -> str:
        """The same in each attempt, so that the run starts once."""
        return self._draw(b"#start")()

    @property
    def has_drawn_keys(self) -> bool:
        return bool(self._drawn)

    def _draw(self, what: bytes) -> Callable[[], str]:
        what = blake2b(what).digest()
        self._drawn[what] = self._drawn.get(what, 0) + 1
        return partial(_derived_key, self.key, what + b"%d" % self._drawn[what])


def _derived_key(outer: Callable[[], str], what: bytes) -> str:
    # Providers hold these keys, so this derivation is as fixed as the stored format.
    digest = blake2b(what, digest_size=16, key=outer().encode()).digest()
    return str(uuid.UUID(bytes=digest, version=4))


class InCheckpoint(InAction):
    what = "A checkpoint's function"

    def call(
        self,
        action: "Action[..., Any]",
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        raise DefinitionError(
            f"A checkpoint's function called the action {action.name}, which would get no key, "
            f"retries or undo of its own. Call {action.name}.named(...) from the workflow instead."
        )


_OUTSIDE = Context()
_current: ContextVar[Context] = ContextVar("skipper_context", default=_OUTSIDE)
current: Callable[[], Context] = _current.get
# The harness sets this. It is told whether the code that begins is workflow code, and it may
# return a function to call when that code ends.
watcher: Callable[[bool], Callable[[], None] | None] | None = None


class in_engine:
    """Surrounds the engine's work for a call that workflow code made."""

    __slots__ = ("_context", "_unwatch", "_was")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._was, self._context.is_in_engine = self._context.is_in_engine, True
        self._unwatch = watcher(False) if watcher else None

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._context.is_in_engine = self._was
        if self._unwatch:
            self._unwatch()


class entered:  # a class, because a generator would take three times as long for each action
    __slots__ = ("_context", "_outer", "_unwatch")

    def __init__(self, context: Context) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._outer = _current.get()
        _current.set(self._context)
        self._unwatch = watcher(self._context.is_workflow_code) if watcher else None

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        # Python 3.11 can collect garbage in the middle of a `reset`. If that runs code which asks
        # for the context, the variable goes on to return a freed object, and the process crashes.
        _current.set(self._outer)
        if self._unwatch:
            self._unwatch()
        if callbacks := self._context.at_exit:
            self._context.at_exit = ()
            for callback in callbacks:
                callback()
