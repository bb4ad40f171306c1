"""A handle names one run, and is how everything outside the run deals with it."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    overload,
)

from skipper_celery import hosts
from skipper_celery.client import waiting
from skipper_celery.client.aio import AsyncHandle
from skipper_celery.client.options import NO_OPTIONS
from skipper_celery.client.protocols import Runs, Starts
from skipper_celery.client.receipts import Receipt
from skipper_celery.client.sender import Sender
from skipper_celery.hosts import Host
from skipper_engine import context
from skipper_engine.client import (
    HistoryEntry,
    Interest,
    Reader,
    RerunPlan,
    RunInfo,
    Signer,
    StoredItems,
    StreamItem,
    Timeline,
    repairs,
    rerunning,
    scheduling,
    starting,
    unused_signals,
    views,
)
from skipper_engine.clock import Duration, nanos, positive_nanos
from skipper_engine.codec import ValueCodec
from skipper_engine.definitions import WORKFLOWS, Cron, Definition, Future, action_of, cron_of
from skipper_engine.errors import DefinitionError
from skipper_engine.execution import ChildFuture, current_execution, execution_for
from skipper_engine.history import SignalBody
from skipper_engine.host import Engine
from skipper_engine.limits import checked_name
from skipper_engine.runs import StartOptions, cancelling, early, reading
from skipper_engine.status import Status
from skipper_engine.steps import SendSignal, StartChild, await_run, cancel_run, read_run
from skipper_engine.store import Run

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")
W_co = TypeVar("W_co", covariant=True)


class Handle(Generic[W_co]):
    """A handle starts, signals, reads, cancels and repairs one run of a workflow.

    Get one from `X.handle(id)` or `skipper.handle(id)`, which do no I/O. A call that needs the run
    raises `RunNotFound` if there is none. Durations are seconds or a `timedelta`.

    Workflow code may call `start`, `result`, `signal`, `query` and `cancel`. Those calls are
    recorded, so that a replay doesn't repeat them, and a run that it starts is its child.

    Attributes:
        id: The run's id.
        created: On the handle that a start or a rerun returns, whether that call made the run.
    """

    _workflow_type: W_co
    _entry_type: W_co
    # On the handle that a start returns: whether that call has made the run.
    created = False
    _keep_for: int | None = None
    # The run that an inline start has completed, which spares the first `result()` its read.
    _completed: Run | None = None

    def __init__(
        self,
        definition: Definition | None,
        id: str | None,
        options: StartOptions | None = None,
        host: Host | None = None,
    ) -> None:
        self.id = hosts.new_run_id() if id is None else checked_name("A run's id", id)
        self._is_named = id is not None
        self._definition = definition
        self._workflow = definition.name if definition else None
        self._options = options or NO_OPTIONS
        self._preferred = host or hosts.named()
        self._once: str | None = None
        self._by: str | None = None
        self._sender = Sender([self.id])

    @property
    def aio(self) -> AsyncHandle[W_co]:
        """This is the same handle with coroutines for its calls, for async views."""
        return AsyncHandle(self)

    def start(self: Starts[V, P], *args: P.args, **kwargs: P.kwargs) -> "Handle[V]":
        """Store the run for a worker to execute, and return its handle without waiting.

        The arguments are those of the workflow. Starting the same id again with equal arguments
        does nothing, so a request is safe to repeat.

        Raises:
            ArgumentError: The arguments don't fit the workflow.
            RunConflict: The id is taken by another workflow, or by a run with other arguments.
        """
        return cast("Handle[V]", self)._start(args, kwargs, inline=False)

    def start_inline(self: Starts[V, P], *args: P.args, **kwargs: P.kwargs) -> "Handle[V]":
        """Start the run like `start`, but execute it in this process until it ends or has to wait.

        Workers take it on from there. A run with a `countdown`, an `eta` or a `debounce` is only
        stored.

        Raises:
            DefinitionError: The start would be a part of your open transaction.
        """
        return cast("Handle[V]", self)._start(args, kwargs, inline=True)

    def schedule(
        self: Starts[V, P], cron: Cron | str, /, *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Make a schedule that starts a run with these arguments at each time that `cron` names.

        The handle's id names the schedule, and calling this again changes it. Its runs get the
        handle's `queue`, `timeout`, `tags` and `priority`.

        Args:
            cron: A `Cron`, or a cron expression in UTC.

        Raises:
            RunConflict: The id is that of another workflow's schedule, or of one declared in code.
        """
        cast("Handle[V]", self)._schedule(cron_of(cron), args, kwargs)

    def unschedule(self) -> bool:
        """Delete the schedule with this id, and return whether there was one. Its runs go on.

        Raises:
            RunConflict: A workflow's `schedule=` still declares it, or it is another workflow's.
        """
        engine = self._host("unschedule").engine
        return scheduling.unschedule(engine, self._sender.open(engine)[0], self.id, self._workflow)

    def result(self: "Handle[Runs[..., R]]", timeout: Duration | None = None) -> R:
        """Wait for the run to end, and return what the workflow returned.

        Args:
            timeout: How long to wait. The default is no limit, and workflow code can't give one.

        Raises:
            RunFailed: The run failed. Its error is the `__cause__`.
            RunCancelled: The run was cancelled, or passed its own timeout.
            RunBlocked: The run can't go on until a person repairs it.
            TimeoutError: The run is still open after `timeout`. It goes on.
        """
        if here := current_execution():
            if timeout is not None:
                here.refuse("In workflow code result() takes no timeout. Give the child timeout=.")
            if child := self.__skipper_future__():
                return cast(R, child.result())
            return cast(R, here.ask(await_run(self.id, self._workflow, self._result_codec())))
        host = self._host("result")
        self._sender.refuse_uncommitted(host.engine, "result()")
        known, self._completed = self._completed, None
        # Not on the caller's connection, whose snapshot may never show the end.
        run = known or reading.fetch(host.engine.store, self.id, self._workflow)

        def is_over() -> bool:
            nonlocal run
            run = reading.fetch(host.engine.store, self.id, self._workflow)
            return reading.has_stopped(run)

        interest = Interest(self.id, reading.has_stopped)
        if timeout is not None:
            nanos("timeout", timeout)
        if not reading.has_stopped(run) and not waiting.wait_for(host, interest, is_over, timeout):
            now = views.describe(run)
            why = now.reason or (now.waiting_for and f"It waits for {now.waiting_for}.")
            raise TimeoutError(f"Run {self.id!r} is still {now.status}. {why or ''}".rstrip())
        return cast(R, reading.result(run))

    def stream(
        self, after: int | str | None = 0, *, timeout: Duration | None = None
    ) -> Iterator[StreamItem]:
        """Iterate over what the run emits with `sk.emit`, as it comes, until the run has ended.

        Args:
            after: The `number` of the last item that you have, or a `Last-Event-ID` header's text.
            timeout: How long to wait for each item. The default is no limit.

        Raises:
            TimeoutError: No item came within `timeout`.
        """
        return waiting.stream(*self._reader(after), timeout)

    @overload
    def signal(
        self: "Handle[V]",
        method: Callable[Concatenate[V, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Receipt[R]: ...

    @overload
    def signal(self, method: str, /, *args: Any, **kwargs: Any) -> Receipt[Any]: ...

    def signal(self, method: Any, /, *args: Any, **kwargs: Any) -> Receipt[Any]:
        """Send the run a signal, and return a receipt as soon as that is stored.

        The run calls the signal's handler with these arguments, usually at its next wait.

        Args:
            method: The `@sk.signal` method, as in `Order.approve`, or its name.

        Raises:
            ArgumentError: The arguments don't fit the method.
            RunFinished: The run has ended.
        """
        definition = self._known_definition("signal")

        def mail() -> tuple[str, bytes]:
            name, signature = definition.method("signal", method)
            return name, signature.encode(args, kwargs)

        return self._post(definition, mail)

    @overload
    def query(
        self: "Handle[V]",
        method: Callable[Concatenate[V, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R: ...

    @overload
    def query(self, method: str, /, *args: Any, **kwargs: Any) -> Any: ...

    def query(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a query on the run's saved state fields, and return its value.

        The query runs in this process. It needs no worker, and changes nothing.

        Args:
            method: The `@sk.query` method, as in `Order.total`, or its name.
        """
        definition = self._known_definition("query")
        name, signature = definition.method("query", method)
        return self._read(
            name, lambda run: reading.query(run, definition, name, args, kwargs), signature.result
        )

    def cancel(self, reason: str = "", compensate: bool = True, *, force: bool = False) -> None:
        """Ask the run to stop and to undo its actions. This doesn't wait for it to do so.

        The workflow's code gets `Cancelled` at its next action or wait.

        Args:
            reason: Why, for the run's history and for whoever waits for its result.
            compensate: Whether to run the undos of the actions that it has done.
            force: Go straight to the undos, even if it is unknown whether an action had its effect.

        Raises:
            RunFinished: The run has already ended.
        """
        request = (str(reason), bool(compensate), bool(force))
        if here := current_execution():
            here.ask(cancel_run(self.id, self._workflow, *request))
            return
        engine = (host := self._host("cancel")).engine
        if not compensate and self._definition is None:
            cancelling.refuse_if_delayed(self._fetch(host))
        store, wake = self._sender.open(engine)
        now = engine.clock.now()
        wake(cancelling.cancel(store, self.id, self._workflow, now, *request, self._by))

    def once(self, key: str) -> Self:
        """Return a handle whose signal is delivered only once for `key`, such as a webhook's id.

        A repeat does nothing and returns the first one's receipt, even after the run has ended.
        """
        other = copy(self)
        other._once = checked_name("A once key", key)
        return other

    def early(self, keep_for: Duration) -> Self:
        """Return a handle whose signal is kept for that long if the run has not been started yet.

        The run gets the signal when it starts. Use this for a webhook that may come first.
        """
        other = copy(self)
        other._keep_for = positive_nanos("keep_for", keep_for)
        return other

    def by(self, who: str) -> Self:
        """Return a handle whose signals, cancels and repairs the history credits to `who`."""
        other = copy(self)
        other._by = checked_name("Who did it", who)
        return other

    def using(self, session_or_connection: Any) -> Self:
        """Return a handle whose starts, signals, cancels and schedules join your transaction.

        They commit or roll back with it, so commit before you wait for a result.

        Args:
            session_or_connection: A SQLAlchemy session or connection on Skipper's database. With an
                async one, make the calls through `aio`.
        """
        other = copy(self)
        other._sender = Sender([self.id], session_or_connection)
        return other

    def describe(self) -> RunInfo:
        """Return the run as it stands now: its status, the reason for that, its input and so on."""
        store = self._sender.reads(self._host("describe").engine)
        return views.describe(reading.fetch(store, self.id, self._workflow, with_progress=True))

    def history(self) -> list[HistoryEntry]:
        """Return the run's attempts of actions, waits, signals and undos, in order.

        After `continue_as_new` the history begins afresh.
        """
        return list(self.timeline())

    def timeline(self) -> Timeline:
        """Return the history as a sequence that loads only the entries that you index or slice."""
        host = self._host("history")
        return Timeline(self._sender.reads(host.engine), self._fetch(host))

    def emitted(self) -> Sequence[StreamItem]:
        """Return the items that the run has emitted so far. Unlike `stream`, this never waits."""
        host = self._host("emitted")
        return StoredItems(host.engine.store, self._fetch(host).id)

    def unused_signals(self) -> list[HistoryEntry]:
        """Return the signals and events that the run has not applied, even if it has ended."""
        host = self._host("unused_signals")
        return unused_signals(self._sender.reads(host.engine), self._fetch(host))

    def fields(self) -> dict[str, Any]:
        """Return the saved state fields by name. One that no longer fits its type is plain data."""
        return views.fields(self._fetch(self._host("fields")))

    def retry(self, *, step: str | None = None) -> None:
        """Have a blocked or retrying run try again now.

        The action that it is stuck at gets fresh attempts, with the same idempotency key.

        Args:
            step: The `describe().step` that you looked at, so that no later step is retried.

        Raises:
            RunConflict: There is nothing to retry, or the run is no longer stuck at `step`.
            RunFinished: The run has ended.
        """
        repairs.retry(self._for_repair("retry"), self.id, self._workflow, Signer(self._by), step)

    def resolve(self, value: Any = None, *, step: str | None = None) -> None:
        """Record `value` as the result of the action that the run is stuck at, and let it go on.

        The action doesn't run again. If the run is stuck at an undo, this marks that as done.

        Args:
            value: The result, which must fit the action's return annotation.
            step: The `describe().step` that you looked at, so that no later step is resolved.

        Raises:
            RunConflict: The run is not stuck at an action, or no longer at `step`.
            RunFinished: The run has ended.
        """
        engine = self._for_repair("resolve")
        with hosts.storing_in(self._host("resolve")):
            repairs.resolve(engine, self.id, self._workflow, value, Signer(self._by), step)

    def discard(self, signal: Receipt[Any] | int) -> None:
        """Drop a signal that the run has not applied, such as one whose handler blocks the run.

        Args:
            signal: Its receipt, or its number as in `describe().signal`.

        Raises:
            RunConflict: The signal is no longer waiting, or a worker is executing the run.
            RunFinished: The run has ended.
        """
        if isinstance(signal, Receipt) and signal.run_id == self.id:
            signal = signal.number
        if type(signal) is not int:
            raise TypeError(
                "discard takes a receipt from this run, or a signal's number as in "
                f"describe().signal, not {signal!r}."
            )
        repairs.discard(
            self._for_repair("discard"), self.id, self._workflow, signal, Signer(self._by)
        )

    @overload
    def rerun(
        self,
        from_step: object = None,
        id: str | None = None,
        *,
        resend: bool = False,
        dry_run: Literal[False] = False,
    ) -> Self: ...

    @overload
    def rerun(
        self,
        from_step: object = None,
        id: str | None = None,
        *,
        resend: bool = False,
        dry_run: Literal[True],
    ) -> RerunPlan: ...

    def rerun(
        self,
        from_step: object = None,
        id: str | None = None,
        *,
        resend: bool = False,
        dry_run: bool = False,
    ) -> Self | RerunPlan:
        """Make a new run from this ended one, and return its handle. A repeat starts nothing.

        The new run keeps the results of the earlier steps, and runs the rest on today's code.

        Args:
            from_step: The first step to run again, as an entry of `history()`, its `step`, or an
                action that was called once. The default is the step that failed, or the earliest
                that was undone if that comes first. A run that completed has no default.
            id: The new run's id. The default is the old one with `~rerun1`.
            resend: Also apply the signals that may be answers to the steps that run again.
            dry_run: Store nothing, and return a `RerunPlan` of what would run again.

        Raises:
            RunConflict: The run is still open, or can't be rerun from that step.
        """
        new_id = None if id is None else checked_name("A run's id", id)
        request = rerunning.Request(self.id, self._workflow, _step(from_step), new_id, bool(resend))
        engine = self._for_repair("rerun")
        with hosts.storing_in(self._host("rerun")):
            if dry_run:
                return rerunning.plan(engine, request)
            other = copy(self)
            other.id, other.created = rerunning.rerun(engine, request, self._by)
        other._is_named, other._sender, other._completed = True, Sender([other.id]), None
        self._completed = None  # the rerun may have taken the id
        return other

    def __repr__(self) -> str:
        return f"<{self._workflow or 'run'} {self.id!r}>"

    def _host(self, call: str) -> Host:
        context.current().allow_io(f"{call}() on a run's handle")
        return hosts.current(self._preferred)

    def _reader(self, after: int | str | None) -> tuple[Host, Reader]:
        host = self._host("stream")
        self._sender.refuse_uncommitted(host.engine, "stream()")
        return host, Reader(self.id, self._workflow, after)

    def _for_repair(self, call: str) -> Engine:
        """Return the engine, unless a repair would wait for the caller's own lock on the row."""
        engine = self._host(call).engine
        self._sender.refuse_uncommitted(engine, f"{call}()")
        return engine

    def _fetch(self, host: Host) -> Run:
        return reading.fetch(self._sender.reads(host.engine), self.id, self._workflow)

    def __skipper_future__(self) -> Future[Any] | None:
        here = execution_for("gather, first or as_completed")
        step = here.program.children.workflows.get(self.id)
        return ChildFuture(step, self._result_codec()) if step else None

    def _result_codec(self) -> ValueCodec:
        return self._definition.signature.result if self._definition else ValueCodec("result")

    def _known_definition(self, call: str) -> Definition:
        """An untyped handle has to look its workflow up, which workflow code may not do."""
        if self._keep_for and not self._definition:
            raise DefinitionError("early() has to know the workflow: X.handle(id).early(...).")
        return self._definition or reading.definition_of(self._fetch(self._host(call)))

    def _read(self, what: str, look: Callable[[Run], Any], codec: ValueCodec) -> Any:
        if here := current_execution():
            return here.ask(read_run(self.id, self._workflow, what, look, codec))
        return look(self._fetch(self._host(what)))

    def _post(self, definition: Definition, mail: Callable[[], tuple[str, bytes]]) -> Receipt[Any]:
        def sealed(trace: str | None = None) -> tuple[str, bytes]:
            name, stored = mail()
            return name, SignalBody(arguments=stored, by=self._by, trace=trace).seal()

        if here := current_execution():
            delivery = here.ask(SendSignal(definition, self.id, self._once, sealed, self._keep_for))
            return Receipt(self._preferred, delivery, definition, self._sender)
        host = self._host("signal")
        with hosts.storing_in(host):
            message = sealed(host.engine.observer.trace())
        store, wake = self._sender.open(host.engine)
        to = host.engine, store, definition, self.id
        delivery = early.signal(*to, message, self._once, self._keep_for)
        wake(delivery.wake)
        return Receipt(host, delivery, definition, self._sender)

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any], inline: bool) -> Self:
        definition, options = self._startable("start"), self._options
        encode = partial(self._encode, definition, args, kwargs)
        if options.debounce and not self._is_named:
            raise DefinitionError("debounce joins the starts that have one id, so give it an id.")
        if options.debounce and (here := current_execution()):
            here.refuse("A debounced run can't be a child. Start it from an action.")
        if (here := current_execution()) and not inline:
            self.id = here.ask(StartChild(definition, self.id, self._is_named, options, encode))
            step = here.program.children.workflows.get(self.id)
            return self._started(step is not None)
        engine, input = self._host("start_inline" if inline else "start").engine, encode()
        if inline:
            self._sender.refuse_inline(engine)
        if inline and not (options.countdown or options.debounce) and options.eta is None:
            run = starting.start_inline(engine, definition, self.id, options, input)
            return self._started(run is not None, run)
        store, wake = self._sender.open(engine)
        started = starting.start(engine, store, definition, self.id, options, input)
        wake(*started.wake_ups)
        return self._started(bool(started.created))

    def _started(self, created: bool, run: Run | None = None) -> Self:
        """Return a copy, so that the answer of one start is not changed by the next."""
        self.created, self._completed = created, None
        other = copy(self)
        other._completed = run if run and run.status == Status.COMPLETED else None
        return other

    def __copy__(self) -> Self:
        # The result that an inline start has seen is for one call, since the id may be restarted.
        other = object.__new__(type(self))
        vars(other).update(vars(self), _completed=None)
        return other

    def _schedule(self, cron: Cron, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        definition, options = self._startable("schedule"), self._options
        if not self._is_named:
            raise DefinitionError("A schedule needs an id: X.handle(id).schedule(cron, ...).")
        if options.countdown or options.eta or options.debounce or options.restarts:
            raise ValueError(
                "A schedule's runs take a queue, a timeout, tags and a priority. The cron says "
                "when they start, so leave the handle's other options out."
            )
        engine, input = self._host("schedule").engine, self._encode(definition, args, kwargs)
        store, _ = self._sender.open(engine)
        scheduling.schedule(engine, store, definition, self.id, cron, options, input)

    def _startable(self, call: str) -> Definition:
        if self._definition is None:
            what = "Start a run" if call == "start" else "Make a schedule"
            raise DefinitionError(f"{what} from its workflow: X.handle(id).{call}(...).")
        return self._definition

    def _encode(
        self, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bytes:
        WORKFLOWS.check_current(definition.name, definition)
        if self._preferred is None:
            return definition.signature.encode(args, kwargs)
        with hosts.storing_in(self._preferred):
            return definition.signature.encode(args, kwargs)


def _step(given: object) -> str | int | None:
    """A step goes by its name or its number, or by its entry, its action or its workflow."""
    if given is None or type(given) is int or isinstance(given, str):
        return given
    if isinstance(given, HistoryEntry) and given.step:
        return given.step
    named = action_of(given) or getattr(given, "__skipper_definition__", None)
    if named is None:
        raise TypeError(f"from_step takes a step from history(), or its action, not {given!r}.")
    return str(named.name)
