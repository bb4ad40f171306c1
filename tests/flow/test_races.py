"""Many threads at once, on databases with row locks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.execution import run_due
from skipper_engine.store import schema
from tests.long_work.conftest import make_skipper, skipper
from tests.support import eventually

__all__ = ["make_skipper", "skipper"]
THREADS = 6


def together(work):
    barrier = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda n: (barrier.wait(), work(n))[1], range(THREADS)))


class Order(sk.Workflow, name="flow.Order"):
    seen: list[int] = sk.state_field(factory=list)

    @sk.signal
    def note(self, n: int) -> None:
        self.seen.append(n)

    def run(self, seconds: float = 0) -> list[int]:
        sk.sleep(seconds)
        return self.seen


def test_of_racing_restarts_one_makes_the_run(skipper):
    Order.handle("a").start_inline()
    made = together(lambda _: Order.handle("a", if_ended="restart").start(60).created)
    assert (sum(made), skipper.runs().count()) == (1, 2)


def test_early_signals_that_race_the_start_all_arrive(skipper):
    for id in "abc":
        handle = Order.handle(id)
        together(lambda n: handle.early(60).signal(Order.note, n) if n else handle.start())  # noqa: B023
        run_due(skipper.engine)
        assert sorted(handle.result(0)) == list(range(1, THREADS))


def test_racing_debounces_and_schedules_make_one_each(skipper):
    made = together(lambda n: Order.handle("a", debounce=60).start(n).created)
    together(lambda n: Order.handle("s").schedule("@yearly", n))
    assert (sum(made), skipper.runs().count(), len(list(skipper.schedules()))) == (1, 1, 1)


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_a_waiter_whose_row_an_app_holds_holds_up_nobody(skipper):
    class Job(Order, limits=[sk.Limit("flow.one", concurrency=1)]):
        pass

    first, second = (Job.handle(id).start_inline(60) for id in "12")
    with sa.create_engine(skipper.settings.database_url, poolclass=sa.NullPool).begin() as app:
        app.execute(
            sa.select(schema.runs.c.id)
            .filter_by(namespace=skipper.settings.namespace, id="2")
            .with_for_update()
        )
        first.cancel()
        run_due(skipper.engine)
        assert (first.describe().status, second.describe().status) == ("CANCELLED", "PENDING")
    eventually(lambda: run_due(skipper.engine) and second.describe().status == "WAITING")
