"""In every test, the harness warns of workflow code that reads the clock or chance."""

import cProfile
import gc
import json
import random
import sys
import time
import warnings
from datetime import datetime

import pytest
from dateutil import parser

import skipper_celery as sk
from skipper_celery.testing import Harness, NondeterminismWarning
from tests.machines.parts import Ev, Go, S, stoppable, to
from tests.proof.test_crash_everywhere import UNREPEATABLE

pytestmark = pytest.mark.filterwarnings("error::skipper_celery.testing.NondeterminismWarning")


class Moment(datetime):
    pass


@pytest.mark.parametrize(("read", "better"), [*UNREPEATABLE, (lambda: Moment.now(), "sk.now()")])
def test_a_read_is_named_by_line_and_only_once(h, calling, shop, read, better):
    def careless():
        for _ in range(3):
            shop.step("a")
            read()
            sk.sleep(1)

    with pytest.warns(NondeterminismWarning) as caught:
        run = calling(careless)
        h.advance(10)

    (warning,) = caught
    code = read.__code__
    assert (warning.filename, warning.lineno) == (code.co_filename, code.co_firstlineno)
    assert better in str(warning.message)
    assert run.result() is None


def test_parsing_a_date_is_a_read_only_if_today_fills_it_in(h, calling):
    assert calling(lambda: parser.parse("2024-01-02T03:04:05Z").day).result() == 2
    assert calling(lambda: parser.parse("03:04", default=sk.now()).hour).result() == 3
    with pytest.warns(NondeterminismWarning, match="default=sk.now"):
        calling(lambda: parser.parse("03:04").hour).result()


def test_conditions_guards_and_define_are_watched(h, calling):
    class Door(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            time.time()
            m.state(S.A).on(Go, to(S.B), guard=lambda event: random.random() < 2)
            stoppable(m, S.B)

    with pytest.warns(NondeterminismWarning) as caught:
        Door.handle().start().send(Go())
        calling(lambda: sk.wait_until(lambda: time.monotonic()))
    assert len({warning.lineno for warning in caught}) == 3


def test_as_an_error_it_fails_the_test_and_not_the_run():
    @sk.workflow
    def careless() -> bool:
        return time.time() > 0

    with pytest.raises(NondeterminismWarning), Harness():
        info = careless.handle().start_inline().describe()
    assert info.status == sk.Status.COMPLETED


def test_code_that_is_not_replayed_or_is_unchecked_may_read(h):
    @sk.action
    def stamp() -> float:
        return time.time()

    class Careful(sk.Workflow):
        at: float = sk.state_field(0.0)

        def run(self) -> None:
            stamp()
            sk.checkpoint("once", lambda: random.random())
            sk.logger.warning("%s %s %s", sk.now(), sk.uuid4(), random.Random(1).random())
            with sk.unchecked():
                time.perf_counter()
            sk.wait_until(lambda: self.at)

        @sk.signal
        def note(self) -> None:
            self.at = bool(time.time()) + 0.0

    def scenario(h):
        run = Careful.handle().start()
        run.signal(Careful.note)
        return run.result()

    assert scenario(h) is None
    assert h.crash_everywhere(scenario).points
    assert sys.getprofile() is None


@pytest.mark.parametrize("place", [0, 99], ids=["first", "last"])
@pytest.mark.parametrize("is_careless", [False, True])
def test_the_garbage_collector_raises_no_alarm_and_hides_none(h, is_careless, place):
    reads = []

    def timing(phase, info):
        reads.append(time.perf_counter())

    def abandoned():
        try:
            yield
        finally:
            timing("finally", None)

    @sk.workflow
    def collecting() -> None:
        cycle = [abandoned()]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        gc.collect(1)
        if is_careless:
            random.random()

    def scenario(h):
        return collecting.handle().start().result()

    gc.callbacks.insert(place, timing)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", NondeterminismWarning)
            scenario(h)
        assert ["sk.random()" in str(each.message) for each in caught] == [True] * is_careless
        assert is_careless or h.crash_everywhere(scenario).points
    finally:
        gc.callbacks.remove(timing)
    assert reads


@pytest.mark.slow
def test_a_collection_at_any_moment_leaves_no_stale_context(script):
    script("""
        import gc
        import skipper_celery as sk
        from skipper_celery.testing import Harness

        @sk.workflow
        def idle() -> None:
            sk.sleep(0)

        with Harness() as h:
            gc.callbacks.append(lambda phase, info: sk.logger.isEnabledFor(0))
            for threshold in range(1, 20):
                gc.set_threshold(threshold, 10**6)
                idle.handle().start().result()
                assert sk.uuid4().version == 4
    """)


def test_a_profiler_keeps_working(h, calling):
    def inner():
        pass

    with cProfile.Profile() as profile:
        calling(lambda: inner()).result()
    assert inner.__code__ in [entry.code for entry in profile.getstats()]


APP = """
    import time
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    @sk.action
    def pay() -> None:
        pass

    @sk.workflow
    def careless() -> None:
        pay()
        began = time.time()
        sk.sleep(0)
        pay()

    @sk.workflow
    def sound() -> None:
        pay()
        after = "crashes"
        pay()

    with Harness():
        careless.handle().start().result()
    Harness.crash_everywhere(lambda h: sound.handle().start().result())
"""


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
@pytest.mark.slow
def test_coverage_sees_every_line(script, tmp_path, monkeypatch, core):
    monkeypatch.setenv("COVERAGE_CORE", core)
    output = script(APP, "-m", "coverage", "run", "--branch", "--include=app.py")
    script(APP, "-m", "coverage", "json", "-o", "report.json")

    assert "app.py:12: NondeterminismWarning" in output
    assert json.loads((tmp_path / "report.json").read_text())["totals"]["percent_covered"] == 100


@pytest.mark.slow
def test_a_debugger_stops_and_steps_in_workflow_code(script):
    commands = ["tbreak 11", "tbreak 19", "c", "p time.time()", "n", "n", "p began > 0", "c", "n"]
    output = script(APP, "-m", "pdb", typed="\n".join([*commands, "p after", "c", "q", "y"]))

    assert "True" in output and "'crashes'" in output
    assert output.count("NondeterminismWarning") == 1
    assert "app.py:12: NondeterminismWarning" in output
