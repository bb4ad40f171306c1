import threading
from datetime import UTC, datetime

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.support.asserting import DAY, status


@pytest.mark.parametrize("mock_undo", [False, True])
def test_the_real_undo_of_a_mocked_action_never_runs(h, shop, mock_undo):
    refunded = []

    @sk.workflow
    def failing() -> None:
        shop.refund(shop.charge("a"), "a")
        shop.charge("b")
        raise ValueError

    h.mock(shop.charge, lambda name: "fake")
    if mock_undo:
        h.mock(shop.refund, lambda payment, name: refunded.append(payment))
    assert status(failing.handle().start_inline()) == sk.Status.FAILED
    assert (shop.done, refunded) == ([], ["fake"] * 2 * mock_undo)


def test_each_timer_fires_at_its_own_time_with_no_thread(skipper_harness):
    woke = []

    @sk.action(timeout=5)
    def note() -> None:
        woke.append((skipper_harness.now - began, threading.current_thread()))

    @sk.workflow
    def alarm(days: int) -> None:
        sk.sleep(days * DAY)
        note()

    began = skipper_harness.now
    for days in (3, 1, 2):
        alarm.handle().start(days)
    skipper_harness.advance(10 * DAY)
    assert woke == [(days * DAY, threading.current_thread()) for days in (1, 2, 3)]
    assert skipper_harness.now == began + 10 * DAY


def test_a_harness_on_a_database_keeps_its_runs(database_url):
    @sk.workflow(name="harness.kept")
    def kept() -> datetime:
        sk.sleep(DAY)
        return sk.now()

    began = datetime(2030, 1, 1, tzinfo=UTC)
    with Harness(database_url=database_url, now=began):
        kept.handle("r").start_inline()
    with Harness(database_url=database_url, now=began + 2 * DAY):
        assert kept.handle("r").result() == began + 2 * DAY
