"""pause() and resume(), on every database."""

import pytest

import skipper_celery as sk
from tests.support.asserting import DAY, status


@pytest.fixture
def order(shop):
    @sk.workflow
    def order() -> None:
        shop.charge("a")
        shop.step("ship")

    return order


@pytest.mark.parametrize("start", ["start", "start_inline"])
def test_a_new_run_is_held_before_its_first_action(h, skipper, shop, order, start):
    skipper.pause(order)
    skipper.pause("order")
    run = getattr(order.handle(), start)()
    h.advance(DAY / 8)
    held = run.describe()
    assert (held.status, held.reason, held.wake_at) == ("WAITING", "order is paused.", None)
    with pytest.raises(sk.RunConflict, match="nothing to retry"):
        run.retry()
    assert (shop.done, skipper.resume(order)) == ([], 1)
    h.drain()
    assert (status(run), shop.done) == ("COMPLETED", ["charge a", "ship"])


def test_the_actions_of_branches_are_held_too(h, skipper, shop):
    @sk.workflow
    def trip() -> None:
        sk.gather([sk.spawn(shop.step, name) for name in "ab"])

    skipper.pause(trip)
    run = trip.handle().start()
    h.advance(60)
    assert shop.done == []
    skipper.resume(trip)
    h.drain()
    assert (status(run), sorted(shop.done)) == ("COMPLETED", ["a", "b"])


def test_a_running_run_stops_after_its_action(h, skipper, shop, order):
    shop.during["charge a"] = lambda: skipper.pause(order)
    run = order.handle().start_inline()
    assert (status(run), shop.done) == ("WAITING", ["charge a"])
    skipper.resume(order)
    h.drain()
    assert shop.done == ["charge a", "ship"]


def test_other_workflows_go_on(h, skipper, shop, order):
    other = sk.workflow(name="other")(lambda: [shop.notify(name) for name in "ab"])
    shop.during["a"] = lambda: skipper.pause(order)
    assert status(other.handle().start_inline()) == status(other.handle().start_inline())
    assert shop.done == list("abab")


def test_undos_and_delayed_actions_are_held_too(h, skipper, shop):
    @sk.workflow
    def fanning() -> None:
        shop.charge("a")
        shop.step.delay("far").result()

    runs = [fanning.handle().start_inline() for _ in range(2)]
    skipper.pause(fanning)
    h.drain()
    runs[0].cancel()
    h.drain()
    assert ([status(run) for run in runs], shop.done) == (
        ["COMPENSATING", "WAITING"],
        ["charge a"] * 2,
    )
    assert skipper.resume(fanning) == 2
    h.drain()
    assert sorted(shop.done[2:]) == ["far", "refund pay-a"]


def test_resume_wakes_nothing_early(h, skipper, shop, order):
    skipper.pause(order)
    order.handle(countdown=DAY).start()
    assert skipper.resume(order) == 0
    h.drain()
    assert shop.done == []


def test_a_resume_just_before_the_park_is_not_missed(h, skipper, shop, order, monkeypatch):
    pauses = h.engine.store.pauses
    holding = pauses.holding
    monkeypatch.setattr(pauses, "holding", lambda run: (holding(run), pauses.lift("order", 0))[0])
    skipper.pause(order)
    assert status(order.handle().start_inline()) == "COMPLETED"


def test_a_pause_keeps_an_action_that_was_in_flight(h, skipper, shop, process, order):
    shop.during["charge a"] = process.die
    with process.dies():
        order.handle("r").start_inline()
    skipper.pause(order)
    process.recover()
    order.handle("r").cancel()
    h.drain()
    assert shop.done == ["charge a"]
    skipper.resume(order)
    h.drain()
    assert shop.done == ["charge a", "charge a", "refund pay-a"]


@pytest.mark.parametrize("database_url", ["sqlite://"])
def test_a_misspelt_name_is_refused(h, skipper, order):
    with pytest.raises(sk.DefinitionError, match="Did you mean 'order'"):
        skipper.pause("ordre")
