"""Each limit and each kind of damage: a clear error, nothing lost, other runs unaffected."""

import struct
import zlib
from typing import Any

import pytest
import zstandard
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from skipper_engine import limits
from skipper_engine.codec import blob
from skipper_engine.history import records
from skipper_engine.store import schema
from tests.support.asserting import A_WHILE, DAY, assert_blocked, status


@pytest.fixture
def box(shop):
    class Box(sk.Workflow):
        content: Any = sk.state_field(None)

        def run(self, value: Any = None) -> Any:
            shop.charge("a")
            sk.sleep(DAY)
            return value

        @sk.signal
        def put(self, value: Any) -> None:
            self.content = value

    return Box


def change(h, table, **values):
    """Sets columns of the run "r", or of every row of another table."""
    update = table.update().values(**values)
    update = update.where(table.c.id == "r") if table is schema.runs else update
    h.engine.store.database.statement(lambda c: c.execute(update))


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_ids(h, box):
    assert box.handle("é" * 200).start().describe().id == "é" * 200
    for id in ("", "x" * 201):
        with pytest.raises(sk.LimitExceeded, match="1 to 200 characters"):
            box.handle(id)


@pytest.mark.parametrize(
    ("fits", "too_much", "words"),
    [
        (b"x" * (4 * 2**20 - 20), b"x" * 4 * 2**20, "limit of 4 MiB"),
        (nested(100), nested(101), "more than 100 deep"),
    ],
    ids=["size", "nesting"],
)
def test_values(h, box, fits, too_much, words):
    with pytest.raises(sk.CodecError, match=words):
        box.handle("r").start(too_much)
    run = box.handle("r").start(fits)
    with pytest.raises(sk.CodecError, match=words):
        run.signal(box.put, too_much)
    run.signal(box.put, fits)
    h.advance(DAY)
    assert run.result() == fits


def test_state(h):
    class Hoard(sk.Workflow):
        a: bytes = sk.state_field(b"")
        b: bytes = sk.state_field(b"")
        c: bytes = sk.state_field(b"")

        def run(self) -> None:
            self.a = self.b = self.c = bytes(3 * 2**20)

    assert_blocked(Hoard.handle().start_inline(), "8 MiB")


@pytest.mark.slow
def test_history(h, shop, code):
    @sk.action
    def tick() -> None: ...

    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def endless(done: int = 0) -> int:
        if done:
            return done
        for _ in range(200_000):
            tick()
        return sk.continue_as_new(200_000) if code.new else tick()

    run = endless.handle().start_inline()
    assert_blocked(run, "200,000 records", "continue_as_new")
    code.new = True
    h.mock(tick, lambda: shop.step("repeated"))
    h.advance(1)
    assert (run.result(), shop.done) == (200_000, [])


def test_unapplied_signals(h, box):
    run, other = box.handle("r").start(), box.handle().start()
    change(h, schema.runs, inbox=limits.UNAPPLIED_SIGNALS - 1)
    last = run.once("k").signal(box.put, 1)
    with pytest.raises(sk.LimitExceeded, match="100,000 signals"):
        run.signal(box.put, 2)
    run.once("k").signal(box.put, 1)
    other.signal(box.put, 1)
    last.result()
    run.signal(box.put, 2).result()


def bomb():
    payload = zstandard.compress(bytes(limits.BLOB_BYTES + 1))
    return struct.pack(">BBI", 1, 1, zlib.crc32(payload)) + payload


@pytest.mark.parametrize("column", ["history", "start", "state"])
@pytest.mark.parametrize("damage", ["flipped", "bomb"])
def test_a_damaged_blob_blocks_its_run_until_it_is_restored(h, shop, box, column, damage):
    run, other = box.handle("r").start(), box.handle().start()
    run.signal(box.put, 1).result()
    good = getattr(h.engine.store.runs.get("r"), column)
    bad = bomb() if damage == "bomb" else good[:-1] + bytes([good[-1] ^ 1])
    change(h, schema.runs, **{column: bad})
    h.advance(DAY)
    assert_blocked(run, "can't be read", "expand" if damage == "bomb" else "damaged")
    assert getattr(h.engine.store.runs.get("r"), column) == bad
    assert status(other) == sk.Status.COMPLETED
    change(h, schema.runs, **{column: good})
    h.advance(A_WHILE)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["charge a"] * 2)


def test_a_damaged_signal_can_be_discarded(h, box):
    run = box.handle("r").start()
    run.signal(box.put, 1)
    change(h, schema.inbox, body=b"junk")
    h.drain()
    assert_blocked(run, "Signal 1", "damaged")
    assert "damaged" in run.history()[-1].error.message
    run.discard(1)
    h.advance(DAY)
    assert status(run) == sk.Status.COMPLETED


def from_the_future(h, column, edit):
    body = blob.unseal(getattr(h.engine.store.runs.get("r"), column), column)
    edit(body)
    change(h, schema.runs, **{column: b"\x07" + blob.seal(body | {"novelty": 1})[1:]})


def add_a_field(flat):
    flat[1:] = [*records.parse(flat), "extra"]


def test_a_newer_releases_additions_are_kept(h, box):
    run = box.handle("r").start(5)
    run.signal(box.put, 1).result()
    from_the_future(h, "history", lambda body: add_a_field(body["records"][0]))
    for column in ("start", "state"):
        from_the_future(h, column, lambda body: None)
    run.signal(box.put, 2)
    h.advance(DAY)
    row = h.engine.store.runs.get("r")
    history, state = blob.unseal(row.history, "history"), blob.unseal(row.state, "state")
    assert (run.result(), history["novelty"], state["novelty"]) == (5, 1, 1)
    assert history["records"][0][-1] == "extra"


@pytest.mark.parametrize("record", [[99, "x"], [0, "", "charge", 1, 99, 0, 0]])
def test_an_unknown_record_blocks_even_a_cancel(h, shop, box, record):
    run = box.handle("r").start_inline()
    from_the_future(h, "history", lambda body: body["records"].append(record))
    run.cancel(force=True)
    h.advance(DAY)
    assert_blocked(run, "newer release")
    assert shop.done == ["charge a"]
    assert "unknown" in [entry.kind for entry in run.history()]


def test_a_missing_database_setting(monkeypatch):
    @sk.workflow(name="limits.homeless")
    def homeless() -> None: ...

    monkeypatch.setattr(hosts, "newest", None)
    with pytest.raises(sk.ConfigurationError, match=r"sk.Skipper\(app\)"):
        homeless.handle().start()
    app = Celery(broker="memory://", set_as_current=False)
    sk.Skipper(app)
    with pytest.raises(sk.ConfigurationError, match="skipper_database_url"):
        homeless.handle().start()
    app.conf.skipper_database_url = "sqlite://"
    assert homeless.handle().start_inline().describe().status == sk.Status.COMPLETED
