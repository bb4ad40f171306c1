from datetime import timedelta

import pytest
import sqlalchemy as sa

import skipper_celery as sk
from skipper_engine.codec import blob
from skipper_engine.store import schema
from tests.machines.parts import Go, Note, S, Stop, ignores, stays, stoppable, to
from tests.support.asserting import DAY, assert_blocked

HOUR = timedelta(hours=1)


def test_after_an_outage_everything_happens_in_the_order_of_its_own_time(h, shop, machine):
    def noted(note):
        shop.notify(note.text)
        return sk.ignore()

    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.after(2 * HOUR, lambda: shop.notify("2: nudge"))
            s.after(5 * HOUR, lambda: shop.notify("5: nudge"))
            s.timeout(7 * HOUR, lambda: shop.notify("7: timeout") or sk.transition_to(S.B))
        m.state(S.B).timeout(HOUR, to(S.DONE))
        m.on(Note, noted)
        stoppable(m)

    began, run = h.now, deployed.handle().start_inline(None)
    receipts = []
    for hours, event in [(1, Note("1")), (2, Note("3")), (3, Note("6")), (4, Note("10"))]:
        h.engine.clock.at += hours * 3600 * 10**9
        receipts.append(run.send(event))
    h.drain()
    assert shop.done == ["1", "2: nudge", "3", "5: nudge", "6", "7: timeout", "10"]
    assert [receipt.result().state.name for receipt in receipts] == list("AAAB")
    h.advance(HOUR)
    visits = run.snapshot().state_history
    assert [(visit.entered_at - began) / HOUR for visit in visits] == [0, 7, 11]


@pytest.mark.parametrize("mode", [sk.IMMEDIATE, sk.EVENTUAL])
def test_a_retried_transition_is_one_row_from_its_first_attempt(h, shop, machine, mode):
    @sk.action(retry=sk.Retry(delay=100, backoff=1), checkpoint_mode=mode)
    def flaky() -> None:
        if sk.attempt() < 3:
            raise ConnectionError

    @machine
    def deployed(self, m):
        m.state(S.A).on(Go, to(S.B))
        m.state(S.B).on_entry(lambda: (shop.step("first"), flaky()))
        stoppable(m)

    run = deployed.handle().start(None)
    h.advance(DAY)
    began, receipt = h.now, run.send(Go())
    h.drain()
    assert (run.snapshot().transition_history[1].ended_at, receipt.status) == (None, "pending")
    h.advance(200)
    _initial, move = run.snapshot().transition_history
    assert (shop.done, move.started_at, move.to_state) == (["first"], began, S.B)
    assert [(action.name, action.outcome) for action in move.actions] == [
        ("step", "ok"),
        *[("flaky", "retry")] * 2,
        ("flaky", "ok"),
    ]
    assert move.spans["entry"] == pytest.approx(move.ended_at - began, abs=timedelta(seconds=0.01))
    assert move.spans["entry"] >= timedelta(seconds=150) > move.spans["handler"]


def test_a_start_mark_is_durable_before_an_eventual_action(h, shop, process, machine):
    @sk.action(checkpoint_mode=sk.EVENTUAL)
    def cheap() -> None:
        shop.step("a")

    deployed = machine(lambda self, m: m.state(S.A).on(Go, lambda e: cheap() or sk.stay()))
    run = deployed.handle().start_inline(None)
    began, shop.during["a"] = h.now, process.die
    run.send(Go())
    with process.dies():
        h.drain()
    process.recover()
    assert [move.started_at for move in run.snapshot().transition_history] == [began, began]
    assert shop.keys[0] == shop.keys[1]


@pytest.fixture
def writes(faults):
    sizes = []

    def measure(run, write):
        blobs = [*write.columns.values(), *write.segments, *write.outcomes.values()]
        sizes.append(sum(len(part) for part in blobs if isinstance(part, bytes)))

    faults.at("before_commit", do=measure)
    return sizes


def test_marks_with_no_side_effect_between_them_share_a_commit(h, machine, writes):
    @machine
    def deployed(self, m):
        m.state(S.A).on(Go, to(S.B))
        m.state(S.B).immediately_transition_to(S.A)
        m.on(Note, ignores)

    run = deployed.handle().start(None)
    for event in [Go(), Note("")] * 5:
        run.send(event)
    h.drain()
    assert (len(writes), len(run.snapshot().transition_history)) == (1, 16)


@pytest.mark.slow
def test_writing_an_event_costs_the_same_at_the_ten_thousandth(h, machine, writes):
    run = machine(lambda self, m: m.state(S.A).on(Note, stays)).handle().start_inline(None)
    statements = []
    sa.event.listen(
        h.engine.store.database.engine,
        "before_cursor_execute",
        lambda c, cursor, sql, *_: sql.startswith("SELECT") or statements.append(sql),
    )

    def cost_of_one():
        statements.clear()
        run.send(Note("x"))
        h.drain()
        return len(statements), writes[-1]

    first, _ = cost_of_one()
    for number in range(9998):
        run.send(Note(str(number)))
    h.drain()
    last, size = cost_of_one()
    assert (last, len(run.snapshot().event_history)) == (first, 10_000)
    assert size < 4500


@pytest.fixture
def lived(h, shop, machine):
    @machine
    def deployed(self, m):
        with m.state(S.A) as s:
            s.on(Note, to(S.B), guard=lambda note: note.text)
            s.after(HOUR, lambda: shop.notify("nudge"), id="nudge")
        with m.state(S.B) as s:
            s.after(HOUR, lambda: None, id='odd"<id>')
            s.timeout(lambda: DAY, to(S.A))
        stoppable(m)

    run = deployed.handle("r").start(None)
    h.advance(2 * HOUR)
    for event in (Note(""), Go(), Note("yes")):
        run.send(event).result()
    run.machine = deployed
    return run


def test_the_snapshot(h, lived):
    snapshot, began = lived.snapshot(), h.now - 2 * HOUR
    assert snapshot.current_state == S.B
    assert [tuple(vars(visit).values()) for visit in snapshot.state_history] == [
        (S.A, began, h.now),
        (S.B, h.now, None),
    ]
    assert [(record.event, record.state, record.outcome) for record in snapshot.event_history] == [
        (Note(""), S.A, "GUARD_REJECTED"),
        (Go(), S.A, "NO_HANDLER"),
        (Note("yes"), S.A, "TRANSITION"),
    ]
    assert [move.trigger for move in snapshot.transition_history] == ["INITIAL", *["EVENT"] * 3]
    assert list(snapshot.transition_history[3].spans) == ["handler", "middleware", "exit", "entry"]
    (firing,) = snapshot.hook_history
    assert (firing.id, firing.due_at, firing.actions[0].name) == ("nudge", began + HOUR, "notify")
    assert [(timer.kind, timer.due_at) for timer in snapshot.pending_timers] == [
        ("after", h.now + HOUR),
        ("timeout", h.now + DAY),
    ]


def test_state_reads_no_history(h, lived):
    rewrite(h, lambda stored: b"junk")
    h.engine.store.database.statement(lambda c: schema.segments.drop(c))
    assert lived.state() == S.B


def rewrite(h, change):
    stored = change(h.engine.store.runs.get("r").history)
    h.engine.store.database.statement(
        lambda c: c.execute(schema.runs.update(), {"history": stored})
    )


def edit_notes(h, edit, version=1):
    def change(stored):
        body = blob.unseal(stored, "history")
        for record in body["records"]:
            if record[0] == 7:
                edit(record[1], record[3])
        return bytes([version]) + blob.seal(body | {"novelty": 1})[1:]

    rewrite(h, change)


def test_a_newer_writers_journal_renders(h, lived):
    before = lived.snapshot()
    edit_notes(h, lambda topic, body: body.append("extra"), version=9)
    assert lived.snapshot() == before
    assert lived.send(Go()).result().outcome is sk.Outcome.NO_HANDLER

    edit_notes(h, lambda topic, body: topic == 2 and body[1] == 3 and body.__setitem__(1, 77))
    outcomes = [record.outcome for record in lived.snapshot().event_history]
    assert outcomes == ["UNKNOWN", "NO_HANDLER", "TRANSITION", "NO_HANDLER"]
    lived.send(Stop())
    h.drain()
    assert_blocked(lived, "newer release")


def test_a_journal_below_the_floor_is_a_clear_error(h, lived):
    edit_notes(h, lambda topic, body: None, version=0)
    with pytest.raises(sk.CodecError, match="format 0, and the oldest known is 1"):
        lived.snapshot()


@pytest.mark.parametrize(
    ("name", "words"), [("A", "state Gone.*renames"), ("Go", "event Gone.*alias")]
)
def test_an_unknown_name_is_a_clear_error(h, lived, name, words):
    edit_notes(
        h, lambda topic, body: topic == 0 and body[1] == name and body.__setitem__(1, "Gone")
    )
    with pytest.raises(sk.CodecError, match=words):
        lived.snapshot()


def test_the_diagram_of_a_definition(lived):
    lines = [line.strip() for line in lived.machine.mermaid(None).splitlines()]
    assert lines == [
        "stateDiagram-v2",
        *(f'state "{name}" as s_{name}' for name in ("A", "B", "DONE")),
        "[*] --> s_A",
        "s_A --> s_B: Note (guarded)",
        "s_A --> s_DONE: Stop",
        "s_A: after 1 h, nudge",
        "s_B --> s_DONE: Stop",
        "s_B --> s_A: timeout (computed)",
        "s_B: after 1 h, odd#34;#60;id#62;",
        "s_DONE --> [*]",
    ]


def test_the_diagram_follows_a_handlers_code(machine):
    def choose(self, note):
        if self.current_state == S.C:
            return sk.stay()
        return self.finish() if note.text else sk.transition_to(S.A if self.input else S.B)

    @machine(choose=choose, finish=lambda self: sk.transition_to(S.DONE))
    def deployed(self, m):
        with m.state(S.A) as s:
            s.on(Note, self.choose)
            s.on(Go, ignores)
        m.state(S.B).terminal()

    lines = {line.strip() for line in deployed.mermaid(None).splitlines()}
    edges = {f"s_A --> s_{target}: Note" for target in ("A", "B", "DONE")}
    assert {line for line in lines if line.startswith("s_A")} == edges | {"s_A: on Go"}


def test_the_diagram_knows_transition_to_by_another_name(machine):
    to = sk.transition_to

    @machine()
    def deployed(self, m):
        m.state(S.A).on(Go, lambda event: to(S.DONE))

    assert "s_A --> s_DONE: Go" in deployed.mermaid(None)


def test_the_diagram_of_a_run(h, lived):
    h.advance(DAY)
    lived.send(Note("again")).result()
    assert [line.strip() for line in lived.mermaid().splitlines()][3:] == [
        "[*] --> s_A",
        "s_A --> s_B: Note (1, 3)",
        "s_B --> s_A: timeout (2)",
        "classDef current stroke-width:4px,font-weight:bold",
        "class s_B current",
    ]
