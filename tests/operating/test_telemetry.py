"""Spans, metrics and log records, in the harness."""

import logging
from types import SimpleNamespace

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import skipper_celery as sk
from skipper_celery.telemetry.instruments import report_backlogs
from skipper_celery.testing import Harness
from tests.support.asserting import DAY, raising


@pytest.fixture
def otel(monkeypatch):
    spans, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    # The global providers can only be set once a process.
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)

    def measured():
        (resource,) = reader.get_metrics_data().resource_metrics
        return {
            (metric.name.removeprefix("skipper."), *point.attributes.values()): (
                (point.count, point.sum) if hasattr(point, "count") else point.value
            )
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    span = tracers.get_tracer("app").start_as_current_span
    return SimpleNamespace(spans=spans.get_finished_spans, measured=measured, span=span)


@pytest.fixture
def h(skipper, otel):
    skipper.app.conf.skipper_telemetry = True
    with Harness() as harness:
        yield harness


@pytest.fixture
def order(shop):
    class Order(sk.Workflow):
        paid: bool = sk.state_field(False)

        def run(self) -> None:
            shop.charge("a")
            if not sk.wait_until(lambda: self.paid, timeout=DAY):
                raise ValueError("unpaid")
            shop.step.delay("ship").result()

        @sk.signal
        def pay(self) -> None:
            self.paid = True

    return Order


def test_one_trace_from_the_view_and_nothing_twice(h, skipper, otel, shop, order):
    shop.during["charge a"] = raising(ConnectionError("reset"))
    with otel.span("view") as view:
        run = order.handle("r").start()
    h.advance(2)
    with otel.span("webhook") as webhook:
        run.signal(order.pay)
    skipper.check_replay()
    run.result()

    ours = sorted((s for s in otel.spans() if s.name != "webhook"), key=lambda s: s.start_time)
    assert {span.context.trace_id for span in ours} == {view.get_span_context().trace_id}
    names = {span.context.span_id: span.name for span in ours}
    assert [(span.name, names[span.parent.span_id]) for span in ours[1:]] == [
        ("start Order", "view"),
        *[("run Order", "start Order"), ("action charge", "run Order")] * 2,
        ("run Order", "start Order"),
        ("start #step", "run Order"),
        ("run #step", "start #step"),
        ("action step", "run #step"),
        ("run Order", "start Order"),
    ]
    failed = ours[3]
    assert (failed.status.description, failed.attributes["skipper.run_id"]) == (
        "ConnectionError",
        "r",
    )
    assert [link.context.span_id for span in ours for link in span.links] == [
        webhook.context.span_id
    ]


def test_what_is_counted(h, otel, shop, process, order):
    shop.during["charge a"] = raising(ConnectionError())
    order.handle().start_inline()
    shop.during["charge a"] = raising(TypeError())
    order.handle().start_inline()
    shop.during["charge a"] = process.die
    with process.dies():
        order.handle().start_inline()
    h.advance(60)
    h.engine.clock.at += 2 * 86400 * 10**9
    h.drain()

    seen = otel.measured()
    fired, lateness = seen.pop(("timer.lateness", "Order"))
    assert (fired, round(lateness / 86400)) == (3, 2)
    assert {k: v[0] if type(v) is tuple else v for k, v in seen.items()} == {
        ("runs.started", "Order"): 3,
        ("runs.ended", "Order", "FAILED"): 2,
        ("runs.blocked", "Order"): 1,
        ("runs.recovered", "Order"): 1,
        ("actions.retried", "Order", "charge"): 1,
        ("action.duration", "Order", "charge", "error"): 3,
        ("action.duration", "Order", "charge", "ok"): 2,
        ("action.duration", "Order", "refund", "ok"): 2,
    }


@pytest.mark.slow
def test_a_run_that_keeps_trying_is_counted_as_blocked_once(h, otel):
    sk.workflow(name="typo")(lambda: {}["key"]).handle().start()
    h.advance(DAY)
    assert otel.measured()["runs.blocked", "typo"] == 1


def test_branches_items_and_withdrawals_are_counted_once(h, otel):
    class Chat(sk.Workflow):
        def run(self) -> None:
            sk.spawn(sk.emit, "hello")
            sk.sleep(10)
            None.typo  # noqa: B018

        @sk.signal
        def say(self) -> None: ...

    run = Chat.handle().start()
    h.advance(20)
    with pytest.raises(TimeoutError):
        run.signal(Chat.say).result(0, withdraw=True)
    names = ("branches.spawned", "items.emitted", "signals.withdrawn")
    assert [otel.measured()[name, "Chat"] for name in names] == [1, 1, 1]


def test_limits_and_ticks_are_measured(h, otel):
    @sk.workflow(limits=[sk.Limit("one", concurrency=1)])
    def job() -> None:
        sk.sleep(DAY)

    report_backlogs(h.engine)
    job.handle().start()
    job.handle("s").schedule(sk.Cron("* * * * *", overlap="skip"))
    h.advance(180)
    expected = {("limits.waits", "job", "one"): 1, ("schedules.ticks", "job", "started"): 1}
    expected |= {("schedules.ticks", "job", "skipped"): 2}
    expected |= {("limits.holding", "one"): 1, ("limits.waiting", "one"): 1}
    assert otel.measured().items() >= expected.items()


def test_the_gauges(h, otel, shop, order):
    report_backlogs(h.engine)
    assert otel.measured().items() >= {("backlog.blocked",): 0, ("backlog.age",): 0}.items()
    shop.during["charge a"] = raising(TypeError())
    order.handle().start_inline()
    order.handle().start()
    h.engine.clock.at += 90 * 10**9
    assert otel.measured().items() >= {("backlog.blocked",): 1, ("backlog.age",): 90}.items()


def test_log_records_carry_the_run_id(h, shop, order, caplog):
    def log_and_fail():
        logging.getLogger("gateway").warning("in an action")
        raise TypeError

    caplog.handler.addFilter(sk.add_run_id)
    shop.during["charge a"] = log_and_fail
    order.handle("r").start_inline()
    logging.getLogger("gateway").warning("outside")
    caplog.handler.removeFilter(sk.add_run_id)
    shop.during["charge a"] = raising(TypeError())
    order.handle("unfiltered").start_inline()
    assert [(record.name, record.run_id) for record in caplog.records] == [
        ("gateway", "r"),
        ("skipper", "r"),
        ("gateway", None),
        ("skipper", "unfiltered"),
    ]
