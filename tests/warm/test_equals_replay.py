"""A workflow that a worker has kept goes on exactly as a replay from the top would."""

import decimal
import random
import sqlite3
from collections import defaultdict
from contextlib import closing
from copy import deepcopy

import pytest

import skipper_celery as sk
from skipper_engine import context
from skipper_engine.client import pausing
from skipper_engine.execution.executor import execute
from tests.support.asserting import assert_blocked, raising, status


@pytest.fixture
def desk(shop, replays, hurries):
    """It parks in every way there is. SEEN has what each order found, each time it was reached."""

    @sk.action
    def record(items: list[str]) -> int:
        shop.during.pop("record", lambda: None)()
        return len(items)

    @sk.workflow
    def errand(name: str) -> str:
        sk.sleep(20)
        return shop.step(name)

    class Desk(sk.Workflow):
        orders: list[str] = sk.state_field(factory=list)
        notes: list[str] = sk.state_field(factory=list)
        SEEN = defaultdict(list)  # noqa: RUF012

        def run(self) -> None:
            replays.append(True)
            found = []
            for number in range(1000):
                sk.wait_until(lambda: len(self.orders) > number)  # noqa: B023
                try:
                    found.append(self.serve(self.orders[number], number))
                finally:
                    found.append(sk.random())
                state = (found, self.notes, self.orders[: number + 1], sk.now(), sk.uuid4())
                self.SEEN[number].append(deepcopy(state))

        def serve(self, order, number):
            match order:
                case "call":
                    return record(self.notes)
                case "sleep":
                    return sk.sleep(30, name=f"nap {number}")
                case "wait":
                    had = len(self.notes)
                    return sk.wait_until(lambda: len(self.notes) > had, timeout=40)
                case "keep":
                    return sk.checkpoint(f"keep {number}", lambda: self.notes.append("kept"))
                case "fan":
                    futures = (shop.step.delay(f"{number}.{n}") for n in range(4))
                    return [future.result() for future in sk.as_completed(futures, limit=2)]
                case "child":
                    return errand.handle().start(str(number)).result()
                case "stranger":
                    return errand.handle("stranger").result()
                case "version":
                    return sk.version(f"v{number}", 1, 2), sk.clear_compensations()

        @sk.signal
        def order(self, what: str) -> None:
            self.orders.append(what)

        @sk.signal
        def note(self, text: str) -> None:
            self.notes.append(text)

        @sk.signal(between_actions=hurries)
        def hurry(self) -> None:
            self.notes.append("hurry")

    errand.handle("stranger", countdown=200).start("s")
    return Desk


ORDERS = ["call", "call", "sleep", "wait", "keep", "fan", "child", "stranger", "version"]


@pytest.mark.parametrize("hurries", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_three_workers_and_a_cold_one_agree(h, shop, desk, replays, new_cache, hurries, seed):
    rng, workers = random.Random(seed), [new_cache() for _ in range(3)]
    run = desk.handle("r").start()
    moves = [
        lambda: run.signal(desk.order, rng.choice(ORDERS)),
        lambda: run.signal(desk.order, rng.choice(ORDERS)),
        lambda: run.signal(desk.note, "x" * rng.choice([1, 5, 2500])),
        lambda: run.signal(desk.hurry),
        lambda: shop.during.update(record=raising(ConnectionError())),
        lambda: h.advance(rng.choice([1, 15, 45])),
    ]
    for _ in range(50):
        h._cache = rng.choice(workers)
        rng.choice(moves)()
        h.drain()
    shop.during.clear()
    h.advance(1000)
    assert hurries or len(replays) == 3
    for h._cache in [*workers, None]:
        run.signal(desk.order, "call").result()

    assert status(run) == "WAITING"
    assert len(desk.SEEN) > 5
    for live, *replayed in desk.SEEN.values():
        assert replayed == [live] * len(replayed)
    assert all(len(sightings) > 1 for sightings in list(desk.SEEN.values())[:-1])
    assert len(shop.keys) == len(set(shop.keys))


@pytest.fixture
def ticker(shop, replays):
    @sk.workflow
    def ticker(ticks: int) -> list[str]:
        replays.append(True)
        found = []
        for tick in range(ticks):
            sk.sleep(1)
            found.append(shop.step(f"t{tick}"))
        return found

    return ticker


def test_a_short_run_always_replays_and_a_long_one_whenever_it_has_doubled(
    h, ticker, replays, new_cache
):
    h._cache = new_cache(shortest=20, replays_at_growth=2)
    run = ticker.handle().start(100)
    h.advance(9)
    assert len(replays) == 10
    h.advance(91)
    assert run.result() == [f"T{tick}" for tick in range(100)]
    assert len(replays) == 11 + 3  # it was kept at 21 records, and replayed at 43, 89 and 181


def test_code_that_is_not_deterministic_is_found_without_a_restart(h, shop, new_cache):
    chance = iter(range(100))

    @sk.workflow
    def fickle() -> None:
        shop.step(str(next(chance)))
        while True:
            sk.sleep(1)

    h._cache = new_cache(replays_at_growth=2)
    run = fickle.handle().start()
    h.advance(5)
    assert_blocked(run, "is given another value")


def test_a_deploy_in_the_same_process_is_not_served_by_the_old_code(h, cache):
    def deploy(answer):
        @sk.workflow(name="versioned")
        def versioned() -> str:
            sk.sleep(1)
            return answer

        return versioned

    run = deploy("old").handle().start()
    h.drain()
    deploy("new")
    h.advance(1)
    assert run.result() == "new"


def test_a_database_that_was_restored_and_went_another_way_wins(h, cache):
    class Log(sk.Workflow):
        lines: list[str] = sk.state_field(factory=list)

        def run(self) -> list[str]:
            seen = []
            while len(seen) < 3:
                sk.wait_until(lambda: len(self.lines) > len(seen))
                seen.append(self.lines[len(seen)])
            return seen

        @sk.signal
        def add(self, line: str) -> None:
            self.lines.append(line)

    run = Log.handle().start()
    run.signal(Log.add, "one").result()
    with h.engine.store.database.engine.connect() as connection:
        live = connection.connection.dbapi_connection
    with closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        run.signal(Log.add, "lost").result()
        backup.backup(live)
    h._cache = None
    run.signal(Log.add, "kept").result()
    h._cache = cache
    run.signal(Log.add, "last")
    assert run.result() == ["one", "kept", "last"]


@pytest.mark.parametrize("repair", ["retry", "resolve"])
def test_a_repair_that_a_worker_has_slept_through_counts(h, new_cache, repair):
    paid, is_broken = [], [True]

    @sk.action
    def quote() -> int:
        return {}["typo"] if is_broken else 1

    @sk.action
    def pay(amount: int) -> None:
        paid.append(amount)

    class Payout(sk.Workflow):
        amount: int | None = sk.state_field(None)

        def run(self) -> None:
            quoted = quote.delay()
            sk.wait_until(lambda: self.amount is not None)
            quoted.result()
            pay(self.amount)

        @sk.signal
        def approve(self, amount: int) -> None:
            self.amount = amount

    run, sleeper = Payout.handle().start(), new_cache()
    assert execute(h.engine, run.id, sleeper)
    run.signal(Payout.approve, 5)
    h.drain()
    assert status(run) == "BLOCKED"
    is_broken.clear()
    run.retry() if repair == "retry" else run.resolve(1)
    h._cache = sleeper
    h.drain()
    assert (status(run), paid) == ("COMPLETED", [5])


def test_the_codes_own_copy_of_its_variables_is_left_alone(h, cache):
    @sk.workflow
    def greet(name: str) -> str:
        given = locals()
        sk.sleep(1)
        return given["name"]

    context.set_watcher(None)  # as on a worker: a profiler would fill the copy again
    run = greet.handle().start("ann")
    h.advance(1)
    assert run.result() == "ann"


def test_a_cancel_is_raised_in_the_kept_code_and_undoes_its_actions(h, shop, cache, replays):
    @sk.workflow
    def order() -> None:
        replays.append(True)
        shop.charge("a")
        try:
            sk.sleep(60)
        finally:
            shop.notify("closing")

    run = order.handle().start()
    h.drain()
    run.cancel()
    h.drain()
    assert (status(run), len(replays)) == ("CANCELLED", 1)
    assert shop.done == ["charge a", "closing", "refund pay-a"]
    assert cache.count == 0


def test_the_precision_of_decimals_stays_the_codes_own(h, cache, replays):
    @sk.workflow
    def divide() -> str:
        replays.append(True)
        decimal.getcontext().prec = 3
        sk.sleep(1)
        return str(decimal.Decimal(1) / 3)

    run = divide.handle().start()
    h.advance(1)
    assert (run.result(), len(replays), decimal.getcontext().prec) == ("0.333", 1, 28)


@pytest.mark.parametrize("is_seen_by_another", [False, True])
def test_a_signal_between_actions_reaches_a_call_that_has_not_begun(
    h, shop, cache, is_seen_by_another
):
    class Mailing(sk.Workflow):
        to: str = sk.state_field("old")

        def run(self) -> str:
            shop.step("first")
            return shop.step(self.to)

        @sk.signal(between_actions=True)
        def redirect(self, to: str) -> None:
            self.to = to

    shop.during["first"] = lambda: pausing.pause(h.engine, "Mailing", None)
    run = Mailing.handle().start()
    h.drain()
    run.signal(Mailing.redirect, "new")
    if is_seen_by_another:
        h._cache = None
        h.drain()
        h._cache = cache
    pausing.resume(h.engine, "Mailing")
    assert (run.result(), shop.done) == ("NEW", ["first", "new"])


def test_a_signal_that_only_newer_workers_let_in_between_actions_counts(
    h, shop, cache, replays, monkeypatch
):
    class Parcel(sk.Workflow):
        is_urgent: bool = sk.state_field(False)

        def run(self) -> bool:
            replays.append(True)
            sk.sleep(10)
            shop.step("pack")
            was_urgent = self.is_urgent
            sk.sleep(10)
            return was_urgent

        @sk.signal
        def hurry(self) -> None:
            self.is_urgent = True

    run = Parcel.handle().start()
    h.drain()
    with monkeypatch.context() as newer_worker:
        newer_worker.setattr(h, "_cache", None)
        newer_worker.setattr(h.engine.workflow(run.describe().workflow), "interjecting", ["hurry"])
        shop.during["pack"] = lambda: run.signal(Parcel.hurry)
        h.advance(10)
    h.advance(10)
    assert (run.result(), len(replays)) == (True, 2)
