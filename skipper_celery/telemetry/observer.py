"""This module reports what the engine does as spans and measurements."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from skipper_celery.telemetry.instruments import SCOPE, Instruments
from skipper_engine.client import views
from skipper_engine.clock import SECOND
from skipper_engine.codec import failures
from skipper_engine.definitions import Verdict
from skipper_engine.errors import CodecError
from skipper_engine.history import SignalBody, Start
from skipper_engine.host import InAction, Observer
from skipper_engine.status import FINAL, Status
from skipper_engine.store import DELAYED, InboxMessage, Run

# Not the app's own propagator, whose baggage would be stored with every run.
_W3C = TraceContextTextMapPropagator()


class OpenTelemetry(Observer):
    """This observer opens a span for each start, turn and attempt, and counts their outcomes."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer(SCOPE)
        self._count = Instruments()

    def starting(self, workflow: str, id: str) -> str | None:
        facts = {"skipper.workflow": workflow, "skipper.run_id": id}
        with self._tracer.start_as_current_span(
            f"start {workflow}", kind=SpanKind.PRODUCER, attributes=facts
        ):
            return self.trace()

    def trace(self) -> str | None:
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        return carrier.get("traceparent")

    @contextmanager
    def turn(self, run: Run) -> Iterator[None]:
        kind, was_blocked = {"workflow": run.workflow}, run.status == Status.BLOCKED
        if run.epoch == 1 and not run.workflow.startswith(DELAYED):
            self._count.started.add(1, kind)
        if run.lost and not was_blocked and not run.stalls:
            self._count.recovered.add(1, kind)
        facts = {"skipper.workflow": run.workflow, "skipper.run_id": run.id}
        with self._tracer.start_as_current_span(
            f"run {run.workflow}",
            _context_in(Start, run.start),
            SpanKind.CONSUMER,
            facts,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                _record(span, error)
                raise
            finally:
                span.set_attribute("skipper.status", run.status)
                if run.status in (Status.BLOCKED, Status.FAILED):
                    span.set_status(StatusCode.ERROR, views.shown_detail(run).reason)
                if run.status == Status.BLOCKED and not was_blocked and run.awaited is None:
                    self._count.blocked.add(1, kind)
                if run.status in FINAL and not run.workflow.startswith(DELAYED):
                    self._count.ended.add(1, kind | {"status": run.status})

    @contextmanager
    def attempt(self, run: Run, inside: InAction) -> Iterator[None]:
        name = f"{'undo' if inside.original_key else 'action'} {inside.action}"
        facts = {"skipper.workflow": run.workflow, "skipper.run_id": inside.run_id or run.id}
        began, outcome = time.monotonic(), "error"
        with self._tracer.start_as_current_span(
            name,
            attributes={**facts, "skipper.attempt": inside.attempt},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
                outcome = "ok"
            except BaseException as raised:
                _record(span, raised.error if isinstance(raised, Verdict) else raised)
                raise
            finally:
                labels = {"workflow": run.workflow, "action": inside.action, "outcome": outcome}
                self._count.duration.record(time.monotonic() - began, labels)

    def retrying(self, run: Run, action: str) -> None:
        self._count.retried.add(1, {"workflow": run.workflow, "action": action})

    def spawned(self, run: Run) -> None:
        self._count.spawned.add(1, {"workflow": run.workflow})

    def emitted(self, run: Run) -> None:
        self._count.emitted.add(1, {"workflow": run.workflow})

    def withdrawn(self, workflow: str) -> None:
        self._count.withdrawn.add(1, {"workflow": workflow})

    def limited(self, run: Run, limit: str) -> None:
        self._count.limited.add(1, {"workflow": run.workflow, "limit": limit})

    def ticked(self, workflow: str, started: int, skipped: int) -> None:
        for outcome, count in (("started", started), ("skipped", skipped)):
            if count:
                self._count.ticks.add(count, {"workflow": workflow, "outcome": outcome})

    def received(self, message: InboxMessage) -> None:
        sender = trace.get_current_span(_context_in(SignalBody, message.body)).get_span_context()
        if sender.is_valid:
            trace.get_current_span().add_link(sender, {"skipper.signal": message.name})

    def timer_fired(self, run: Run, lateness: int) -> None:
        self._count.lateness.record(lateness / SECOND, {"workflow": run.workflow})


def _record(span: Span, error: BaseException) -> None:
    """Records the error as it is stored, because the SDK's own texts would hold credentials."""
    if span.is_recording():
        failure = failures.describe(error)
        texts = {"exception.message": failure.message, "exception.stacktrace": failure.traceback}
        span.record_exception(error, texts)
        span.set_status(StatusCode.ERROR, failure.type)


def _context_in(kind: type[Start | SignalBody], stored: bytes) -> Context:
    try:
        parent = kind.read(stored).trace
    except CodecError:  # the run will block, and say why
        parent = None
    return _W3C.extract({"traceparent": parent} if parent else {})
