"""An action gets the call that its caller wrote."""

import functools
import inspect
import io
import logging
from dataclasses import dataclass

import celery
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.codec.helpers import exact
from tests.support.asserting import assert_blocked, status


def passes_on(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def reports_the_call(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return [args, kwargs, fn(*args, **kwargs)]

    return wrapper


def without_wraps(fn):
    return lambda *args, **kwargs: [args, kwargs, fn(*args, **kwargs)]


def injects_the_first(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn("session", *args, **kwargs)

    return wrapper


def takes_a_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, tenant=None, **kwargs):
        return [tenant, fn(*args, **kwargs)]

    return wrapper


def sets_a_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("k1", "injected")
        return fn(*args, **kwargs)

    return wrapper


def fills_in_a_keyword(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **{"k0": "injected"} | kwargs)

    return wrapper


DECORATORS = [
    passes_on,
    reports_the_call,
    without_wraps,
    injects_the_first,
    takes_a_keyword,
    sets_a_keyword,
    fills_in_a_keyword,
]
VALUES = st.sampled_from([None, 0, "default", "x", [1], (2,), {"k": 3}])


@st.composite
def calls(draw):
    """A function that returns its arguments, under decorators, and a call that may fit it."""
    only, either, named = ([f"{kind}{n}" for n in range(draw(st.integers(0, 2)))] for kind in "opk")
    required = draw(st.integers(0, len(only + either)))
    parts = [n if at < required else f"{n}='default'" for at, n in enumerate(only + either)]
    if only:
        parts.insert(len(only), "/")
    has_args, has_kwargs = draw(st.booleans()), draw(st.booleans())
    parts += ["*args"] if has_args else ["*"] if named else []
    parts += [name + draw(st.sampled_from(["", "='default'"])) for name in named]
    parts += ["**kwargs"] * has_kwargs
    names = {}
    exec(f"def act({', '.join(parts)}): return dict(locals())", names)
    fn, decorators = names["act"], draw(st.lists(st.sampled_from(DECORATORS), max_size=2))
    for decorator in decorators:
        fn = decorator(fn)
    count = draw(st.integers(len(only[:required]), len(only + either) + 2 * has_args))
    keywords = [*either[max(count - len(only), 0) :], *named]
    keywords += ["tenant"] * (takes_a_keyword in decorators) + ["z", "a"] * has_kwargs
    keywords = [*draw(st.permutations(keywords)), *only * has_kwargs]
    keywords = [name for name in keywords if draw(st.integers(0, 3))]
    args = [draw(VALUES) for _ in range(count - decorators.count(injects_the_first))]
    return fn, args, {name: draw(VALUES) for name in keywords}


@settings(max_examples=80)
@given(calls())
@pytest.mark.slow
def test_any_call_is_the_same_inside_a_run_as_outside(call):
    fn, args, kwargs = call
    try:
        outside = fn(*args, **kwargs)
    except TypeError:
        outside = None
    with Harness() as h:
        act = sk.action(fn, name="act")

        @sk.workflow
        def caller() -> list:
            both = [act(*args, **kwargs), act.delay(*args, **kwargs).result()]
            sk.sleep(1)
            return both

        run = caller.handle().start()
        h.advance(1)
        if outside is None:
            assert_blocked(run)
        else:
            assert exact(run.result()) == exact([outside, outside])


def test_a_retry_and_an_undo_get_the_call_too(h):
    calls = []

    def for_a_tenant(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            calls.append((fn.__name__, args, kwargs))
            return fn(*args, **kwargs)

        return wrapper

    @sk.action
    @for_a_tenant
    def table(name: str, tenant: str = "", shard: int = 0) -> str:
        if sk.attempt() == 1:
            raise sk.RetryableError("busy", after=1)
        return "made"

    @table.compensate
    @for_a_tenant
    def drop(made: str, name: str, tenant: str = "", shard: int = 0) -> None: ...

    @sk.workflow
    def setup() -> None:
        table("orders", tenant="acme")
        raise ValueError

    run = setup.handle().start()
    h.advance(2)
    assert status(run) == "FAILED"
    assert calls == [
        *[("table", ("orders",), {"tenant": "acme"})] * 2,
        ("drop", ("made", "orders"), {"tenant": "acme"}),
    ]


def logs(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        logging.getLogger(__name__).info("%s %s %s", args[0], kwargs, kwargs.get("tenant"))
        return fn(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("decorator", [passes_on, logs])
def test_a_decorator_that_changes_nothing_leaves_the_call_checked(h, decorator):
    @sk.action
    @decorator
    def bill(cents: int) -> None: ...

    @sk.workflow
    def order() -> None:
        bill("five")

    run = order.handle().start()
    h.drain()
    assert_blocked(run, "cents should be int, not str")


def test_a_decorator_may_return_something_else_than_the_annotation_says(seen_twice):
    def as_json(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            result = fn(*args, **kwargs)
            result = {"text": result.read()}
            return result

        return wrapper

    @sk.action
    @as_json
    def download() -> io.StringIO:
        return io.StringIO("a")

    assert seen_twice(download) == [{"text": "a"}] * 2


def test_otherwise_the_result_stays_checked(h):
    @sk.action
    @logs
    def count(name: str) -> int:
        return name

    @sk.workflow
    def tally() -> None:
        count("five")

    assert_blocked(tally.handle().start_inline(), "result should be int", "its annotation")


@dataclass
class Event:
    id: int


class EventTask(celery.Task):
    def __call__(self, *args, **kwargs):
        kwargs["event"] = Event(kwargs["event"])
        return super().__call__(*args, **kwargs)


@pytest.mark.parametrize("is_delayed", [False, True])
def test_a_tasks_base_class_may_convert_its_arguments(h, is_delayed):
    app = celery.Celery(set_as_current=False)

    @sk.action
    @app.task(base=EventTask, shared=False)
    def export(event: Event, style: str = "csv") -> str:
        return f"{event.id}.{style}"

    @sk.workflow
    def nightly() -> str:
        return export.delay(event=7).result() if is_delayed else export(event=7)

    assert nightly.handle().start().result() == export(event=7) == "7.csv"


def test_a_workflow_may_be_decorated_too(h):
    @sk.workflow
    @takes_a_keyword
    def report(name: str):
        return name

    assert report.handle().start("sales", tenant="acme").result() == ["acme", "sales"]
    assert list(inspect.signature(report).parameters) == ["name"]
