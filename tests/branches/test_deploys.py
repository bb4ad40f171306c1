"""Changing the code of runs that have branches, and keeping such runs warm."""

import pytest

import skipper_celery as sk
from skipper_engine.client import check
from skipper_engine.execution import Cache, run_due
from tests.support.asserting import DAY, assert_blocked, status


def test_new_calls_in_one_branch_shift_nothing_in_another(h, shop, code):
    def first():
        shop.step("first")
        if code.new:
            shop.notify.named("added")("added")
        sk.sleep(100)
        if code.new:
            shop.step("new")

    def second():
        for name in "xy":
            shop.step(name)
            sk.sleep(100)

    @sk.workflow
    def trip() -> None:
        sk.gather([sk.spawn(first), sk.spawn(second)])

    run = trip.handle().start()
    h.drain()
    code.new = True
    report = check(h.engine)
    assert report.ok
    assert [found.cause for found in report.new_calls] == ["notify 'added' of branch 1 would run."]
    h.advance(DAY)
    assert status(run) == sk.Status.COMPLETED
    assert sorted(shop.done) == ["added", "first", "new", "x", "y"]


@pytest.mark.parametrize("edit", ["longer", "raises", "swapped", "dropped", "condition"])
def test_code_that_no_longer_fits_is_found_by_the_check_and_blocks(h, shop, code, edit):
    def short():
        shop.charge("short")
        if code.new and edit == "longer":
            shop.step("more")
        if code.new and edit == "raises":
            raise ValueError

    def long():
        sk.wait_until(lambda: code.new and edit == "condition" and None.typo, timeout=100)

    @sk.workflow
    def trip() -> None:
        edited = {"swapped": [long, short], "dropped": [short]}.get(edit, [short, long])
        for leg in edited if code.new else [short, long]:
            sk.spawn(leg)

    run = trip.handle().start()
    h.drain()
    assert check(h.engine).ok
    code.new = True
    assert not check(h.engine).ok
    h.advance(200)
    assert_blocked(run)
    code.new = False
    h.advance(DAY)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge short"])


def test_a_warm_run_takes_up_its_branches_where_any_worker_has_left_them(h, shop):
    starts, closed = [], []

    class Desk(sk.Workflow):
        asked: int = sk.state_field(0)

        def run(self) -> list[str]:
            starts.append(1)
            self.seen = []
            sk.gather([sk.spawn(self.clerk, name) for name in "ab"])
            return self.seen

        def clerk(self, name):
            try:
                for number in range(1, 7):
                    sk.wait_until(lambda: self.asked >= number)  # noqa: B023
                    self.seen.append(sk.spawn(shop.step, f"{name}{number}").result())
                    shop.notify(" ".join(self.seen))
            finally:
                closed.append(name)

        @sk.signal
        def ask(self) -> None:
            self.asked += 1

    caches = [Cache(shortest=1, replays_at_growth=1000) for _ in range(2)]
    run = Desk.handle().start()
    for number in range(6):
        run.signal(Desk.ask)
        run_due(h.engine, caches[number % 2])
    assert (len(starts), len(shop.done)) == (2, 24)
    assert " ".join(run.result()) in shop.done
    caches[0].clear()
    assert (sorted(closed), len(shop.done)) == (list("aabb"), 24)


def test_a_method_that_has_returned_takes_no_new_call_and_the_old_version(h, shop, code):
    @sk.workflow
    def trip() -> None:
        sk.spawn(sk.sleep, 100)
        if code.new == "gated" and sk.version("more", 1, 2) == 1:
            return
        if code.new:
            shop.charge("new")

    run = trip.handle().start_inline()
    code.new = "bare"
    assert "the wait for its branches" in check(h.engine).would_block[0].cause
    code.new = "gated"
    assert check(h.engine).ok
    h.advance(200)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, [])
