"""The builders that `define` gets. A method that takes a function is a decorator without one."""

from collections.abc import Callable
from datetime import datetime
from enum import Enum
from typing import Any, Generic, Self, TypeVar, overload

from skipper_engine.clock import Duration, nanos
from skipper_engine.definitions.functions import is_lazy
from skipper_engine.machine.events import Event
from skipper_engine.machine.graph import After, Graph, Handler, Node, Timeout
from skipper_engine.machine.middleware import Middleware
from skipper_engine.machine.transitions import Transition

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
H = TypeVar("H", bound=Callable[[], object])

EventHandler = Callable[[E], Transition[S]]
TimeoutHandler = Callable[[], Transition[S]]
TimeoutLength = Duration | datetime | Callable[[], Duration | datetime]

_LEFT_OUT: Any = object()


class _Handling(Generic[S]):
    def __init__(self, graph: Graph, handlers: list[Handler], where: str) -> None:
        self._graph = graph
        self._handlers = handlers
        self._where = where

    @overload
    def on(
        self,
        event: type[E],
        handler: EventHandler[E, S],
        guard: Callable[[E], object] | None = None,
    ) -> None: ...

    @overload
    def on(
        self, event: type[E], *, guard: Callable[[E], object] | None = None
    ) -> Callable[[EventHandler[E, S]], EventHandler[E, S]]: ...

    def on(self, event: Any, handler: Any = _LEFT_OUT, guard: Any = None) -> Any:
        """Declare the handler for an event class and its subclasses.

        Only the earliest handler that matches an event is asked, even if its guard says no.

        Args:
            event: A subclass of the machine's event family.
            handler: Is given the event, and returns `transition_to(...)`, `stay()` or `ignore()`.
                Leave it out to use this method as a decorator.
            guard: Is given the event first. If it returns false, the handler isn't called, and the
                machine stays as it is.
        """

        def add(fn: Any) -> None:
            if not (isinstance(event, type) and issubclass(event, Event)):
                self._problem(f"on() takes an event class first, not {event!r}.")
            elif guard is None or self._is_function("A guard", guard):
                for_any_state = self._handlers is self._graph.handlers
                self._handlers.append(Handler(event, fn, guard, for_any_state))

        return self._taking("A handler", handler, add)

    def _taking(self, what: str, fn: Any, add: Callable[[Any], None]) -> Any:
        def take(fn: Any) -> Any:
            self._graph.problems.remove(missing)
            if self._is_function(what, fn):
                add(fn)
            return fn

        missing = self._problem(f"{what} was declared with no function.")
        return take if fn is _LEFT_OUT else take(fn)

    def _is_function(self, what: str, fn: Any) -> bool:
        if callable(fn) and not is_lazy(fn):
            return True
        self._problem(f"{what} must be a plain function, such as a lambda, not {fn!r}.")
        return False

    def _problem(self, text: str) -> str:
        self._graph.problems.append(f"{self._where}: {text}")
        return self._graph.problems[-1]


class StateBuilder(_Handling[S]):
    """The builder of one state's handlers, hooks and timers, which `Builder.state` returns.

    It may be used in a `with` block, which only groups the lines. Handlers and hooks are workflow
    code: they may call actions, but not `wait_until`.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node.handlers, getattr(node.state, "name", repr(node.state)))
        self._node = node

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def on_entry(self, hook: H) -> H:
        """Add a function to call, with no arguments, each time that the machine enters this state.

        Hooks run in the order in which they were added. This method also works as a decorator.
        """
        self._taking("An entry hook", hook, self._node.on_entry.append)
        return hook

    def on_exit(self, hook: H) -> H:
        """Add a function to call, with no arguments, each time that the machine leaves this state.

        Hooks run in the order in which they were added. This method also works as a decorator.
        """
        self._taking("An exit hook", hook, self._node.on_exit.append)
        return hook

    @overload
    def after(
        self, duration: Duration, hook: Callable[[], object], id: str | None = None
    ) -> None: ...

    @overload
    def after(self, duration: Duration, *, id: str | None = None) -> Callable[[H], H]: ...

    def after(self, duration: Duration, hook: Any = _LEFT_OUT, id: str | None = None) -> Any:
        """Add a function to call once the machine has been in this state for a time.

        The machine stays in the state, so this suits a reminder. Declare these hooks from the
        shortest duration to the longest, and before the state's `timeout`.

        Args:
            duration: Seconds or a `timedelta`, counted from the end of the entry hooks.
            hook: A function with no arguments. Leave it out to use this method as a decorator.
            id: Identifies the hook in open runs, so that later code may add others before it. By
                default it is known by its position, as `"#0"`, `"#1"` and so on.
        """

        def add(fn: Any) -> None:
            node = self._node
            if id is not None and not (isinstance(id, str) and id):
                self._problem(f"The id of an after hook must be text, not {id!r}.")
            elif (delay := self._length("after", duration)) is not None:
                name = f"#{len(node.afters)}" if id is None else id
                node.afters.append(After(name, delay, fn, node.timeout is not None))

        return self._taking("An after hook", hook, add)

    @overload
    def timeout(self, duration: TimeoutLength, handler: TimeoutHandler[S]) -> None: ...

    @overload
    def timeout(
        self, duration: TimeoutLength
    ) -> Callable[[TimeoutHandler[S]], TimeoutHandler[S]]: ...

    def timeout(self, duration: Any, handler: Any = _LEFT_OUT) -> Any:
        """Declare the state's one timeout: what happens if the machine is still there after a time.

        Args:
            duration: Seconds or a `timedelta`, counted from the end of the entry hooks; a
                `datetime`; or a function that returns one of these, and is called at each entry.
            handler: Takes no arguments, and returns `transition_to(...)`, `stay()` or `ignore()`.
                Leave it out to use this method as a decorator.
        """

        def add(fn: Any) -> None:
            computed = (lambda: duration) if isinstance(duration, datetime) else duration
            delay = computed if callable(computed) else self._length("timeout", duration)
            if is_lazy(delay):
                self._is_function("The length of a timeout", delay)
            elif self._node.timeout:
                self._problem("It has two timeouts, and may have one.")
            elif delay is not None:
                self._node.set_timeout(Timeout(delay, fn))

        return self._taking("A timeout", handler, add)

    def terminal(self) -> Self:
        """Make this a final state: the run completes after its entry hooks."""
        self._node.make_terminal()
        return self

    def immediately_transition_to(self, state: S) -> Self:
        """Have the machine move on to `state` right after this state's entry hooks."""
        if self._node.immediate is not None:
            self._problem("It has two immediate transitions, and may have one.")
        self._node.lead_at_once_to(state)
        return self

    def _length(self, what: str, duration: Duration) -> int | None:
        try:
            return nanos(f"The duration of {what}", duration)
        except (TypeError, ValueError) as error:
            self._problem(str(error))
            return None


class Builder(_Handling[S]):
    """The builder that a state machine's `define` method gets, in order to declare the states.

    A handler that is declared with its `on` serves every state that isn't terminal, and has no
    handler of its own for the event. Mistakes are reported together, in one `DefinitionError` from
    `start` or `validate`.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, graph.handlers, "The machine")

    def state(self, state: S) -> StateBuilder[S]:
        """Declare a state, given as a member of the machine's enum, and return its builder."""
        node = Node(state)
        if not isinstance(state, Enum):
            self._problem(f"{state!r} is not one of its states.")
        elif self._graph.nodes.setdefault(state, node) is not node:
            self._graph.problems.append(f"{state.name}: It is defined twice.")
        return StateBuilder(self._graph, node)

    def middleware(self, middleware: Middleware[S, Any, Any]) -> None:
        """Add an instance of `Middleware`. Several are called in the order of adding."""
        if isinstance(middleware, Middleware):
            self._graph.middleware.append(middleware)
        else:
            self._problem(f"middleware() takes an instance of sk.Middleware, not {middleware!r}.")
