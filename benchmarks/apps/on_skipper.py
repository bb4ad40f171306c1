"""The work on Skipper."""

import os
import tracemalloc
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cache
from uuid import uuid4

import sqlalchemy as sa
from celery import Celery

import skipper_celery as sk
from benchmarks.apps.common import DATABASE_URL, PROFILE, YEAR, act, from_many_callers, total_of

app = Celery()
app.config_from_object(PROFILE)
key = os.environ.get("BENCHMARK_KEY")
skipper = sk.Skipper(app, encryption_keys=[key] if key else None)

work = sk.action(act)


@sk.workflow
def immediate(first: int, actions: int) -> int:
    return total_of(work, first, actions)


@sk.workflow(checkpoint_mode=sk.EVENTUAL)
def eventual(first: int, actions: int) -> int:
    return total_of(work, first, actions)


WORKFLOWS = {"IMMEDIATE": immediate, "EVENTUAL": eventual}


class Listener(sk.Workflow):
    """Answers each signal with an action."""

    slot: int | None = sk.state_field(None)

    def run(self, signals: int) -> int:
        total = 0
        for _ in range(signals):
            sk.wait_until(lambda: self.slot is not None, timeout=YEAR)
            slot, self.slot = self.slot, None
            total += work(slot)["slot"]
        return total

    @sk.signal
    def tell(self, slot: int) -> None:
        self.slot = slot


@sk.action
def work_somewhere(slot: int) -> tuple[int, int]:
    return act(slot)["slot"], os.getpid()


class Hoarder(Listener):
    """A listener with a history that is long enough for the cache, and a large local variable."""

    def run(self, signals: int, first: int, actions: int, rows: int) -> tuple[int, list[int]]:
        total, pids = total_of(work, first, actions), []
        table = table_of(rows)
        for _ in range(signals):
            sk.wait_until(lambda: self.slot is not None, timeout=YEAR)
            slot, self.slot = self.slot, None
            slot, pid = work_somewhere(slot)
            total += slot
            pids.append(pid)
        return total + sum(row["cents"] for row in table), pids


def table_of(rows):
    return [{"sku": f"sku-{number:08}", "cents": 1000 + number} for number in range(rows)]


@sk.workflow
def napper(slot: int, naps: int, seconds: float) -> int:
    for _ in range(naps):
        sk.sleep(seconds)
    return work(slot)["slot"]


@sk.workflow
def sleeper(first: int, until: datetime) -> int:
    sk.sleep_until(until)
    # Clones share their input, and differ only in the number at the end of their ids.
    return work(first + int(sk.run_id().rpartition("-")[2]))["slot"]


class Side(Enum):
    HEADS = auto()
    TAILS = auto()


class CoinEvent(sk.Event): ...


class Flipped(CoinEvent):
    slot: int


class Coin(sk.StateMachine[Side, CoinEvent, None]):
    initial = Side.HEADS

    def define(self, m: sk.Builder[Side]) -> None:
        m.state(Side.HEADS).on(Flipped, lambda event: self.land(event, Side.TAILS))
        m.state(Side.TAILS).on(Flipped, lambda event: self.land(event, Side.HEADS))

    def land(self, event: Flipped, side: Side) -> sk.Transition[Side]:
        work(event.slot)
        return sk.transition_to(side)


@app.task(ignore_result=True)
def ordinary(slot):
    act(slot)


def run_inline(firsts, actions, mode):
    runs = (WORKFLOWS[mode].handle().start_inline(first, actions) for first in firsts)
    return [(run.id, run.result())[0] for run in runs]


def start_each(firsts, actions, mode):
    return [WORKFLOWS[mode].handle().start(first, actions).id for first in firsts]


start_from_many = from_many_callers(start_each)


def round_trip(first, actions):
    return immediate.handle().start(first, actions).result(timeout=60)


def start_in_bulk(firsts, actions, mode):
    inputs = {str(uuid4()): (first, actions) for first in firsts}
    return [handle.id for handle in WORKFLOWS[mode].start_many(inputs)]


def is_idle():
    return skipper.engine.store.schedule.count_open() == 0


def results(ids):
    return [skipper.handle(id).result(timeout=60) for id in ids]


def start_listeners(count, signals):
    return [Listener.handle().start(signals).id for _ in range(count)]


def are_parked(ids):
    return all(skipper.handle(id).describe().status == "WAITING" for id in ids)


def signal(id, slots):
    for slot in slots:
        Listener.handle(id).signal(Listener.tell, slot)


def signal_in_bulk(id, slots):
    """A hundred to a commit, which builds a long history sooner."""
    with sa.create_engine(DATABASE_URL, poolclass=sa.NullPool).connect() as connection:
        for at in range(0, len(slots), 100):
            with connection.begin():
                handle = Listener.handle(id).using(connection)
                for slot in slots[at : at + 100]:
                    handle.signal(Listener.tell, slot)


def start_hoarder(first, actions, rows):
    return Hoarder.handle().start(2, first, actions, rows).id


def signal_hoarders(ids, slots):
    for id, slot in zip(ids, slots, strict=True):
        Hoarder.handle(id).signal(Hoarder.tell, slot)


def measure_table(rows):
    """The sum of a hoarder's table, and the bytes that it takes."""
    tracemalloc.start()
    table = table_of(rows)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return sum(row["cents"] for row in table), size


def start_napper(slot, naps, seconds):
    return napper.handle().start(slot, naps, seconds).id


def turns(id):
    return skipper.engine.store.runs.get(id).epoch


def start_sleeper(first, until):
    return sleeper.handle("sleeper-0").start(first, until).id


def send_ordinary_task(slot):
    ordinary.delay(slot)


def start_coin():
    return Coin.handle().start().id


def flip(id, slots):
    for slot in slots:
        Coin.handle(id).send(Flipped(slot))


def side(id):
    return Coin.handle(id).state().name


def sweep():
    skipper.engine.waker.sweeper.sweep([skipper.settings.queue], idle=True)


def list_page(filters):
    return [run.id for run in skipper.runs(**filters).page(50).runs]


@cache
def browser():
    from flask import Flask  # here, so that the workers' memory is measured without it

    from skipper_celery.flask import admin_blueprint

    site = Flask(__name__)
    site.register_blueprint(admin_blueprint(skipper, authorize=lambda: "ann"), url_prefix="/s")
    return site.test_client()


def run_page(id):
    return browser().get("/s/run", query_string={"id": id}).text


def purge(limit):
    return skipper.purge(older_than=timedelta(days=1), limit=limit)
