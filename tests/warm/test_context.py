"""Kept code has its own context variables and each turn's, and tools still see it."""

import logging
import subprocess
import sys
import traceback
from contextvars import ContextVar, copy_context
from pathlib import Path
from textwrap import dedent

import coverage
import pytest
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import skipper_celery as sk
from skipper_celery.telemetry.observer import OpenTelemetry

tenant = ContextVar("tenant", default=None)
request = ContextVar("request", default=None)


@pytest.fixture
def look():
    @sk.action
    def look() -> list:
        return [tenant.get(), request.get()]

    return look


def tick(h, **variables):
    """One second passes on a worker whose task has set these."""

    def task():
        for name, value in variables.items():
            globals()[name].set(value)
        h.advance(1)
        assert all(globals()[name].get() == value for name, value in variables.items())
        assert tenant.get() == variables.get("tenant")

    copy_context().run(task)


@pytest.mark.parametrize(
    ("own", "others"), [("acme-corp", "other"), (7000, 2), (1, 2), (True, False)]
)
def test_it_keeps_its_own_and_sees_each_turns(h, cache, look, replays, own, others):
    @sk.workflow
    def looking() -> list:
        replays.append(True)
        tenant.set(own)
        return [(sk.sleep(1), request.get(), look())[1:] for _ in range(3)]

    run = looking.handle(countdown=1).start()
    tick(h, request="first", tenant=own)  # an earlier task has left the very same value behind
    tick(h, request="second", tenant=others)
    tick(h)
    tick(h, request="last")
    assert [list(seen) for seen in run.result()] == [
        ["second", [own, "second"]],
        [None, [own, None]],
        ["last", [own, "last"]],
    ]
    assert len(replays) == (1 if own in ("acme-corp", 7000) else 2)


class Session:
    def __init__(self, number):
        self.number = number


@pytest.mark.parametrize("make", [int, lambda n: n + 1000, Session])
def test_no_action_gets_an_earlier_tasks_value(h, cache, make):
    seen, given = [], [make(number) for number in range(3)]
    note = sk.action(name="note")(lambda: seen.append(request.get()))

    @sk.workflow
    def noting() -> None:
        while True:
            note()
            sk.sleep(1)

    noting.handle(countdown=1).start()
    for value in given:
        tick(h, request=value)
    assert seen == given


def test_an_action_sees_a_context_that_the_code_has_entered(h, cache, look):
    def as_a_tenant():
        tenant.set("acme")
        sk.sleep(1)
        return look()

    run = sk.workflow(name="entering")(lambda: copy_context().run(as_a_tenant)).handle().start()
    tick(h, request="first")
    assert run.result() == ["acme", "first"]


def test_a_variable_that_it_resets_has_this_turns_value(h, cache, look, replays):
    @sk.workflow
    def looking() -> list:
        replays.append(True)
        token = request.set("mine")
        sk.sleep(1)
        during = look()
        request.reset(token)
        return [during[1], look()[1]]

    run = looking.handle(countdown=1).start()
    tick(h, request="first")
    tick(h, request="second")
    assert (run.result(), len(replays)) == (["mine", "second"], 1)


def test_one_runs_variables_never_reach_another(h, new_cache, look):
    @sk.workflow
    def setting() -> None:
        try:
            tenant.set("secret")
            sk.sleep(100)
        finally:
            tenant.set("from the finally")

    @sk.workflow
    def looking() -> list:
        sk.sleep(1)
        return look()

    h._cache = new_cache(most=1)
    setting.handle().start()
    h.drain()
    run = looking.handle().start()
    tick(h)
    assert (run.result(), tenant.get()) == ([None, None], None)


def test_an_action_sees_the_error_that_the_code_is_handling(h, cache):
    @sk.action
    def report() -> str:
        return traceback.format_exc()

    @sk.workflow
    def handling() -> str:
        try:
            raise ValueError("this one")
        except ValueError:
            sk.sleep(1)
            return report()

    run = handling.handle().start()
    h.advance(1)
    assert run.result().count('File "') == 1
    assert 'raise ValueError("this one")' in run.result()


def test_the_log_and_sentry_show_the_line_of_a_bug_in_kept_code(h, cache, replays, caplog):
    def helper():
        sk.sleep(1)
        return {}["typo"]

    @sk.workflow
    def buggy() -> None:
        replays.append(True)
        helper()

    events = []
    buggy.handle().start()
    h.drain()
    client = sentry_sdk.Client(
        "http://key@127.0.0.1/1",
        before_send=lambda event, _: events.append(event),  # it gives None, so nothing is sent
        default_integrations=False,
    )
    with sentry_sdk.isolation_scope() as scope:
        scope.set_client(client)
        h._clock.move_to(h._clock.at + 10**9)
        h.drain()
        (record,) = [r for r in caplog.records if r.levelno == logging.ERROR]
        sentry_sdk.capture_exception(record.exc_info)
    frames = events[0]["exception"]["values"][-1]["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames] == ["buggy", "helper"]
    assert 'return {}["typo"]' in caplog.text
    assert len(replays) == 1


def test_spans_of_kept_code_belong_to_the_turn_that_runs_it(h, shop, cache, replays, monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    h.engine.observer = OpenTelemetry()

    @sk.workflow
    def traced() -> None:
        replays.append(True)
        for _ in range(2):
            sk.sleep(1)
            with provider.get_tracer("app").start_as_current_span("phase"):
                shop.step("a")

    traced.handle().start()
    h.advance(2)
    by_id = {span.context.span_id: span for span in spans.get_finished_spans()}
    phases = [by_id[s.parent.span_id] for s in by_id.values() if s.name == "action step"]
    turns = [span.context.span_id for span in by_id.values() if span.name == "run traced"]
    assert [(span.name, span.parent.span_id) for span in phases] == [
        ("phase", t) for t in turns[1:]
    ]
    assert len(replays) == 1


APP = """
    import skipper_celery as sk

    @sk.action
    def double(n: int) -> int:
        return 2 * n

    @sk.workflow
    def flow(n: int) -> int:
        total = double(n)
        try:
            sk.sleep(1)
            total += double(total)
        finally:
            total += 1
        if total < 0:
            return 0
        return total
"""
MAIN = """
    from skipper_celery.testing import Harness
    from skipper_engine.execution.cache import Cache
    import app

    with Harness() as h:
        h._cache = Cache(shortest=1)
        run = app.flow.handle().start(1)
        h.advance(1)
        print("result", run.result())
"""


def run_program(folder, *command, typed=""):
    (folder / "app.py").write_text(dedent(APP))
    (folder / "main.py").write_text(dedent(MAIN))
    return subprocess.check_output(
        [sys.executable, "-m", *command, "main.py"], cwd=folder, input=typed, text=True, timeout=120
    )


def test_coverage_with_its_default_settings_sees_exactly_the_lines_that_ran(tmp_path):
    assert "result 7" in run_program(
        tmp_path, "coverage", "run", "--branch", "--include=app.py,main.py"
    )
    measured = coverage.Coverage(data_file=tmp_path / ".coverage")
    measured.load()
    source = Path(tmp_path / "app.py").read_text().splitlines()
    missing = measured.analysis2(str(tmp_path / "app.py"))[3]
    assert [source[line - 1].strip() for line in missing] == ["return 0"]
    assert measured.analysis2(str(tmp_path / "main.py"))[3] == []


def test_a_debugger_steps_over_a_durable_call(tmp_path):
    typed = "break app.py:13\ncontinue\nnext\np 'total is %d' % total\nclear 1\ncontinue\nquit\n"
    shown = run_program(tmp_path, "pdb", typed=typed)
    assert "-> total += double(total)" in shown
    assert "total is 6" in shown
    assert "result 7" in shown
