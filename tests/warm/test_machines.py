"""A machine that a worker has kept in memory always equals a replay from the start."""

import gc
import random
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from copy import deepcopy

import pytest

import skipper_celery as sk
from skipper_engine import context
from skipper_engine.execution.executor import execute
from tests.machines.conftest import machine as machine
from tests.machines.parts import Ev, Go, GoFast, Note, S, Stop, to
from tests.store.helpers import statements
from tests.support.asserting import raising


@pytest.fixture
def tally(shop):
    """It keeps something in every way there is. SEEN has what each Go found, each time."""

    class Tally(sk.StateMachine[S, Ev, None]):
        initial = S.A
        notes: list[str] = sk.state_field(factory=list)
        muted: bool = sk.state_field(False)
        REPLAYS, SEEN = [], defaultdict(list)

        def define(self, m):
            if context.current().run_id:
                self.REPLAYS.append(True)
            self.plain, self.futures = [], []
            with m.state(S.A) as s:
                s.after(50, lambda: self.plain.append(("after", sk.now(), sk.random())))
                s.timeout(lambda: 100 + len(self.notes), to(S.B))
            m.state(S.B).on_entry(lambda: self.plain.append(shop.charge("b")))
            m.state(S.DONE).terminal()
            m.on(GoFast, self.fan_out)
            m.on(Go, self.look)
            m.on(Note, self.note)
            m.on(Stop, to(S.DONE))

        def note(self, event):
            self.plain.append((len(shop.step(event.text)), sk.uuid4()))
            sk.checkpoint("keep", lambda: self.notes.append(event.text[:3]))
            return sk.ignore() if self.muted else sk.transition_to(S.A)

        def fan_out(self, event):
            self.futures.append(shop.step.delay("far"))
            sk.clear_compensations()
            return sk.ignore()

        def look(self, event):
            results = [future.result() for future in self.futures]
            found = (self.current_state, self.plain, self.notes, self.muted, sk.now(), results)
            self.SEEN[sk.uuid4()].append(deepcopy(found))
            return sk.ignore()

        @sk.signal
        def toggle(self, note: str) -> None:
            self.muted = not self.muted
            self.notes += [note] if note else []

    return Tally


@pytest.mark.parametrize("seed", range(25))
def test_it_equals_a_replay(h, new_cache, shop, tally, seed):
    rng, workers = random.Random(seed), [new_cache() for _ in range(3)]
    run, sizes = tally.handle("r").start(), [1, 5, 1500, 5000]
    moves = [
        lambda: run.send(Note("x" * rng.choice(sizes))),
        lambda: run.signal(tally.toggle, rng.choice(["", "", "s"])),
        lambda: run.send(rng.choice([Go(), Go(), GoFast()])),
        lambda: h.advance(rng.choice([30, 60, 200])),
    ]
    for number in range(40):
        h._cache = rng.choice(workers)
        if number == 20:
            shop.during["x"] = raising(ConnectionError())
        for move in rng.choices(moves, k=rng.randint(1, 3)):
            move()
        h.drain()
    h.advance(2)
    for h._cache in [*workers, None]:  # the last replays it all from the start
        run.send(Go()).result()

    assert len(tally.REPLAYS) == 4
    for live, *replayed in tally.SEEN.values():
        assert replayed == [live] * len(replayed)
    assert all(len(sightings) > 1 for sightings in list(tally.SEEN.values())[:-1])


def test_a_kept_machine_reads_no_old_segment(h, new_cache, tally):
    h._cache = new_cache()
    run = tally.handle().start()
    for _ in range(5):
        run.send(Note("x" * 5000)).result()
    run.send(Go()).result()
    replays = len(tally.REPLAYS)
    run.send(Go())
    with statements(h.engine.store.database.engine) as seen:
        execute(h.engine, run.id, h._cache)
    assert not any("skipper_segments" in sql for sql, _ in seen)
    assert (len(tally.REPLAYS), len(tally.SEEN)) == (replays, 2)


@pytest.mark.parametrize("size", [1, 5000])
def test_it_is_dropped_if_the_database_was_restored_and_went_another_way(h, new_cache, tally, size):
    h._cache = worker = new_cache()
    run = tally.handle().start()
    run.send(Note("one")).result()
    with h.engine.store.database.engine.connect() as connection:
        live = connection.connection.dbapi_connection
    with closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        run.send(Note("lost".ljust(size))).result()
        backup.backup(live)
    h._cache = None
    h.advance(1)
    run.send(Note("kept".ljust(size))).result()
    h._cache = worker
    run.send(Go()).result()
    assert [*tally.SEEN.values()][-1][-1][2] == ["one", "kep"]


def test_one_that_is_dropped_runs_no_action(h, new_cache, shop, machine):
    release = sk.action(name="release")(lambda: shop.done.append("released"))

    @contextmanager
    def holding():
        try:
            yield
        finally:
            release()

    @machine
    def holder(self, m):
        self.holds = {"a": holding()}
        m.state(S.A).on_entry(lambda: self.holds["a"].__enter__())
        m.on(Go, to(S.A))

    h._cache = new_cache()
    holder.handle().start(None)
    h.drain()
    h._cache.clear()
    gc.collect()
    assert shop.done == []
