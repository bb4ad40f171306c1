"""Actions: the side effects of a workflow, and their undos."""

import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property, partial, update_wrapper
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    TypeVar,
    cast,
    overload,
)

from skipper_engine import context, event_loop
from skipper_engine.clock import Duration, positive_nanos
from skipper_engine.codec.abridging import Abridged
from skipper_engine.codec.hints import function_behind, signature_of
from skipper_engine.codec.signatures import Signature
from skipper_engine.definitions.error_kinds import FailOn, fail_on_of
from skipper_engine.definitions.functions import is_lazy, name_of
from skipper_engine.definitions.future import Future
from skipper_engine.definitions.limit import Limit, Limits, limits_of
from skipper_engine.definitions.policies import (
    CheckpointMode,
    Retry,
    checkpoint_mode_of,
    retry_of,
)
from skipper_engine.definitions.registry import Registry
from skipper_engine.errors import DefinitionError, did_you_mean
from skipper_engine.limits import checked_name

P = ParamSpec("P")
R = TypeVar("R")

# Set around an action whose framework drops the writes that nobody commits.
WRITES_NEED_A_COMMIT = ContextVar("skipper_writes_need_a_commit", default=False)


class Action(Generic[P, R]):
    """A function with a side effect, as `@sk.action` returns it. Call it like the function.

    A call from workflow code is retried as its policy says, and its result is saved, so that replay
    doesn't run it again. A call from anywhere else is an ordinary function call.

    Attributes:
        name: The name under which its calls are stored.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        retry: Retry | None = None,
        checkpoint_mode: CheckpointMode | None = None,
        timeout: Duration | None = None,
        queue: str | None = None,
        transactional: bool = False,
        fail_on: FailOn = None,
        may_change: str | Iterable[str] = (),
        limits: Limits = None,
    ) -> None:
        _check_callable(fn)
        # An object's attributes are its own business, and may have the names of ours.
        update_wrapper(self, fn, updated=("__dict__",) if inspect.isroutine(fn) else ())
        vars(self).pop("signature", None)
        self.fn = fn
        self.name = name_of(fn) if name is None else name
        self.retry = retry_of(retry)
        self.checkpoint_mode = checkpoint_mode_of(checkpoint_mode)
        self.timeout = None if timeout is None else positive_nanos("timeout", timeout)
        self.queue = None if queue is None else checked_name("queue", queue)
        self.transactional = transactional
        self.fail_on = fail_on_of(fail_on)
        self.may_change = _parameters_of(fn, may_change)
        self.undo: Action[..., Any] | None = None
        self.undo_even_if_failed: bool | None = None
        self.undoes: list[Action[..., Any]] = []
        self._limits = limits_of(limits)
        if type(self) is Action:  # a task's signature isn't known this early
            for limit in self._limits:
                limit.check_fits(self.signature)

    @property
    def limits(self) -> tuple[Limit, ...]:
        return self._limits

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.fn, of_an_action=True)

    @property
    def __skipper_action__(self) -> "Action[P, R]":
        return self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = context.current().call(self, None, args, kwargs)
        return result

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Start the action on any worker of its queue, and return a `Future` without waiting.

        Call it only from workflow code. The action has the same retries, timeout and undo as in a
        direct call.
        """
        return Named(self, None).delay(*args, **kwargs)

    def named(self, name: str) -> "Named[P, R]":
        """Give a call a name, as in `charge.named("deposit")(500)`, or with `.delay(500)`.

        A run's history then knows the call by that name and not by its order, so later code may
        move or remove it while runs are open. Give each call a name of its own.
        """
        return Named(self, checked_name("A call's name", name))

    @overload
    def compensate(
        self, undo: Callable[Concatenate[R, P], object], /
    ) -> "Action[Concatenate[R, P], Any]": ...

    @overload
    def compensate(
        self,
        /,
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        transactional: bool | None = None,
        even_if_failed: Literal[False] | None = None,
    ) -> "Callable[[Callable[Concatenate[R, P], object]], Action[Concatenate[R, P], Any]]": ...

    @overload
    def compensate(
        self,
        /,
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        transactional: bool | None = None,
        even_if_failed: Literal[True],
    ) -> (
        "Callable[[Callable[Concatenate[R | None, P], object]], "
        "Action[Concatenate[R | None, P], Any]]"
    ): ...

    def compensate(
        self,
        undo: Any = None,
        /,
        *,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        transactional: bool | None = None,
        even_if_failed: bool | None = None,
    ) -> Any:
        """Declare the function that undoes this action. Use it as a decorator.

        When a run fails, is cancelled or times out, the undos of its actions run, newest first. An
        undo gets the action's result, and then the action's arguments.

        Args:
            retry: The undo's own retry policy.
            timeout: How long one attempt of the undo may take, in seconds or as a `timedelta`.
            transactional: Whether the undo's database writes commit with its checkpoint. By default
                they do if the action's do.
            even_if_failed: With True, the undo also runs after the action has failed, and gets None
                as the result. With False it never does. By default, an action that may have had its
                effect is first tried again, to find that out.

        Raises:
            DefinitionError: The action has another undo, or this one can't take those arguments.
        """

        def declare(fn: Any) -> Any:
            if action_of(fn) is None:
                adopted = (adopt(fn) for adopt in UNDO_ADOPTERS)
                fn = next((made for made in adopted if made is not None), fn)
            undo: Action[..., Any] = action_of(fn) or Action(fn)
            if retry is not None:
                undo.retry = retry_of(retry)
            undo.transactional |= self.transactional if transactional is None else transactional
            if timeout is not None:
                undo.timeout = positive_nanos("timeout", timeout)
            if self.undo and self.undo.name != undo.name:
                raise DefinitionError(f"{self.name} already has the undo {self.undo.name}.")
            if type(self) is type(undo) is Action:  # a task's signature isn't known this early
                self._check_undo(undo)
            self.undo, self.undo_even_if_failed = undo, even_if_failed
            undo.undoes.append(self)
            return fn if action_of(fn) else undo

        return declare if undo is None else declare(undo)

    def function(self, mocks: context.Mocks) -> Callable[..., Any]:
        """What one attempt calls."""
        return mocks(self) or self.fn

    def ordinary(self, mocks: context.Mocks) -> Callable[..., Any]:
        """What a call from outside workflow code calls. It too is always synchronous."""
        return partial(_to_its_end, self.function(mocks))

    def identity(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        """What tells this call from others that one action makes."""
        return self.signature.identity(args, kwargs, self.may_change)

    def route(self, arguments: bytes | None = None) -> str | None:
        """The queue of its delayed calls, if it has one of its own."""
        return self.queue

    def abridge(self, arguments: bytes) -> Abridged | None:
        """What history is to keep of large arguments. Only undos ever read them from there."""
        return None if self.undo or self.undoes else self.signature.abridge(arguments)

    def time_limit(self) -> int | None:
        return self.timeout

    def check_usable(self) -> None:
        """Raise for the faults that would otherwise show only after its first effect."""
        if objection := self.signature.objection:
            raise DefinitionError(
                f"{self.name} was not called, because its result could never be stored. Its "
                f"annotation asks for {objection}."
            )
        if self.undo:
            ACTIONS.check_current(self.name, self)  # the undo is found by name
            if not type(self) is type(self.undo) is Action:
                self._check_undo(self.undo)

    def check_name(self, rivals: Iterable["Action[..., Any]"]) -> None:
        """Raise if this undo shares its name, which only matters once code calls it itself."""
        named = [*(one.undo for one in rivals), ACTIONS.get(self.name, unless_free=True)]
        if any(one and one.name == self.name and one.fn != self.fn for one in named):
            raise DefinitionError(
                f"The undo {self.name} shares its name with another undo or action, so a call of "
                "it can't be recorded. Put @sk.action(name=...) under its compensate."
            )

    def check_findable(self) -> None:
        """Raise unless a worker can find it by its name alone, as a delayed call needs."""
        if self.undoes and ACTIONS.get(self.name) is not self:
            self.check_name(ACTIONS.unless_free())
        else:
            ACTIONS.check_current(self.name, self)

    def __repr__(self) -> str:
        return f"<action {self.name}>"

    def _check_undo(self, undo: "Action[..., Any]") -> None:
        mine = self.signature.python.parameters.values()
        positional = [p.name for p in mine if p.kind <= p.POSITIONAL_OR_KEYWORD]
        keywords = {p.name: None for p in mine if p.kind is p.KEYWORD_ONLY}
        try:
            undo.signature.python.bind("result", *positional, **keywords)
        except TypeError as error:
            if self.signature.is_loose or undo.signature.is_loose:
                return  # a decorator may make up the difference
            wanted = ", ".join(["result", *(p.name for p in mine)])
            raise DefinitionError(
                f"The undo of {self.name} gets its result and then its arguments, so write "
                f"{undo.name}({wanted}). As it is: {error}."
            ) from None


class Named(Generic[P, R]):
    """An action with a name for one call, as `Action.named` returns it. Call it like the action."""

    def __init__(self, action: Action[P, R], name: str | None) -> None:
        self._action = action
        self._name = name

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = context.current().call(self._action, self._name, args, kwargs)
        return result

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        """Start the action as `Action.delay` does, under this name."""
        future: Future[R] = context.current().delay(self._action, self._name, args, kwargs)
        return future


ACTIONS: Registry[Action[..., Any]] = Registry("action")
# Each makes an action of a kind of undo that the engine doesn't know, or gives None.
UNDO_ADOPTERS: list[Callable[[object], object | None]] = []


def action_of(declared: object) -> Action[..., Any] | None:
    """The action behind an object. Only its type is asked, or a task would finalize its app."""
    is_action = hasattr(type(declared), "__skipper_action__")
    return cast(Any, declared).__skipper_action__ if is_action else None


def find_action(name: str) -> Action[..., Any] | None:
    """A declared action, or else the undo of this name, which code may call and delay too."""
    if declared := ACTIONS.get(name, unless_free=True):
        return declared
    undos = (one.undo for one in ACTIONS.unless_free() if one.undo and one.undo.name == name)
    return next(undos, None) or ACTIONS.get(name)


def _check_callable(fn: Any) -> None:
    if not callable(fn) or isinstance(fn, type):
        raise DefinitionError(
            f"An action must be a function, a bound method or a callable object, not {fn!r}. "
            "Options go by keyword."
        )
    if is_lazy(fn) and not inspect.iscoroutinefunction(function_behind(fn)):
        raise DefinitionError(
            f"An action must be a plain def or an async def, and {name_of(fn)} is a generator."
        )
    owner, _, name = fn.__qualname__.rpartition(".") if inspect.isfunction(fn) else ("", "", "")
    if owner and not owner.endswith("<locals>"):
        first = next(iter(signature_of(fn).parameters), None)
        if first in ("self", "cls"):
            raise DefinitionError(
                f"{fn.__qualname__} takes {first}, which an action is not given, since it may run "
                "in another process. Make it a function that takes what it needs as arguments, or "
                f"declare the method of one object: sk.action(instance.{name})."
            )


def _parameters_of(fn: Callable[..., Any], given: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([given] if isinstance(given, str) else given)
    if not names:
        return names
    signature = Signature(name_of(fn), fn)
    known = signature.python.parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    unknown = names - known.keys() - {"*args"}
    if unknown and not (takes_any or signature.is_loose):
        name = next(iter(unknown))
        raise DefinitionError(
            f"may_change names {name!r}, which is not a parameter of {signature.name}."
            f"{did_you_mean(str(name), known)}"
        )
    return names


def _to_its_end(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    value = fn(*args, **kwargs)
    return event_loop.run(value) if inspect.iscoroutine(value) else value
