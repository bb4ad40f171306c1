"""What may have effects although workflow code is running."""

import logging
import signal
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import pytest

import skipper_celery as sk
from tests.support.asserting import assert_blocked

pytestmark = pytest.mark.filterwarnings("error::skipper_celery.testing.NondeterminismWarning")


@pytest.fixture
def effect():
    """It reads the clock and starts a thread, and counts how often that ran."""

    def effect(*_):
        thread = threading.Thread(target=effect.times.append, args=[time.time()])
        thread.start()
        thread.join()
        return True

    effect.times = []
    return effect


def test_unchecked_code_is_exempt_until_its_block_ends(calling, effect):
    def mixed():
        with sk.unchecked():
            with sk.unchecked():
                effect()
            effect()
        threading.Thread().start()

    assert_blocked(calling(mixed), "started a thread")
    assert len(effect.times) == 2


def test_a_generators_block_covers_only_the_generator(calling, effect):
    def pages():
        with sk.unchecked():
            yield effect()
            yield effect()

    def reading():
        reader = pages()
        with sk.unchecked():
            next(reader)
        next(reader)
        threading.Thread().start()

    assert_blocked(calling(reading), "started a thread")
    assert len(effect.times) == 2


def test_the_apps_context_manager_may_open_a_block(calling, effect):
    @contextmanager
    def measured():
        with sk.unchecked():
            yield

    def measuring():
        with measured():
            effect()
        threading.Thread().start()

    assert_blocked(calling(measuring), "started a thread")
    assert len(effect.times) == 1


def test_a_block_may_span_a_wait_and_covers_only_its_own_run(h, calling, effect):
    def waiting():
        with sk.unchecked():
            sk.sleep(10)
            return sk.wait_until(effect)

    run = calling(waiting)
    with sk.unchecked():
        assert_blocked(calling(lambda: threading.Thread().start()), "started a thread")
    h.advance(10)
    assert run.result() is True


def test_a_signal_handler_needs_a_block_of_its_own(h, effect):
    class Listener(sk.Workflow):
        def run(self):
            with sk.unchecked():
                sk.sleep(60)

        @sk.signal
        def poke(self, careful: bool):
            (sk.unchecked()(effect) if careful else effect)()

    run = Listener.handle().start()
    run.signal(Listener.poke, True)
    run.signal(Listener.poke, False)
    h.drain()
    assert_blocked(run, "Signal 2", "started a thread")
    assert len(effect.times) == 1


def test_an_import_is_exempt(calling, effect, tmp_path, monkeypatch):
    (tmp_path / "eager_module.py").write_text("import builtins; builtins.effect()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.effect", effect, raising=False)

    assert calling(lambda: bool(__import__("eager_module"))).result() is True
    del sys.modules["eager_module"]
    assert len(effect.times) == 1


def test_the_apps_log_handler_is_exempt(calling, effect):
    logger, handler = logging.Logger("audit"), logging.Handler()
    handler.emit = effect
    logger.addHandler(handler)

    assert calling(lambda: logger.error("paid")).result() is None
    assert len(effect.times) == 1


def test_code_that_only_interrupts_the_workflow_is_exempt(calling, effect):
    class Litter:
        def __del__(self):
            effect()

    def interrupted():
        weakref.finalize(Litter(), effect)
        signal.raise_signal(signal.SIGUSR2)

    before = signal.signal(signal.SIGUSR2, effect)
    try:
        assert calling(interrupted).result() is None
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert len(effect.times) == 3


@pytest.mark.parametrize("first", ["sk.Workflow", "pass"], ids=["Skipper first", "Sentry first"])
@pytest.mark.slow
def test_sentry_may_report_but_its_wrappers_exempt_nothing(script, first):
    script(f"""
        import threading, warnings
        from concurrent.futures import ThreadPoolExecutor
        import sentry_sdk, sentry_sdk.worker
        import skipper_celery as sk
        {first}
        sent = []

        class Transport(sentry_sdk.Transport):
            worker = sentry_sdk.worker.BackgroundWorker()

            def capture_envelope(self, envelope):
                self.worker.submit(lambda: sent.append(envelope.get_event()))

        sentry_sdk.init(dsn="http://key@127.0.0.1/1", transport=Transport)
        from skipper_celery.testing import Harness, NondeterminismWarning
        warnings.simplefilter("error", NondeterminismWarning)

        @sentry_sdk.trace
        def traced():
            threading.Thread().start()

        @sk.workflow
        def reporting(how: str) -> None:
            if how == "report": sentry_sdk.capture_message("odd")
            if how == "thread": threading.Thread().start()
            if how == "pool": ThreadPoolExecutor().submit(int)
            if how == "traced": traced()

        with Harness():
            reporting.handle().start("report").result()
            Transport.worker.flush(60)
            assert [event["message"] for event in sent] == ["odd"]
            for how in ("thread", "pool", "traced"):
                assert "app.py" in reporting.handle().start_inline(how).describe().reason
    """)
