"""Runs are started on one version of a module, and go on under the next, on one database."""

import importlib
import sys
from types import ModuleType, SimpleNamespace

import pytest

import skipper_celery as sk
from skipper_engine.definitions.workflow import WORKFLOWS
from tests.machines.parts import Spy
from tests.support.asserting import A_WHILE, DAY, assert_blocked, status

EVENTS = """
class Ev(sk.Event): ...
class Paid(Ev):
    cents: int
class Refunded(Paid): ...
class Poked(Ev): ...
class Closed(Ev): ...
"""

OLD = f"""
from datetime import timedelta
from enum import Enum, auto
import skipper_celery as sk
from evolution_world import shop, Spy
DAY = timedelta(days=1)

class S(Enum):
    NEW = auto()
    OPEN = auto()
    DONE = auto()
{EVENTS}
class Account(sk.StateMachine[S, Ev, dict]):
    initial = S.NEW
    balance: int = sk.state_field(0)
    spare: int = sk.state_field(0)

    def define(self, m):
        with m.state(S.NEW) as s:
            s.on_entry(lambda: shop.charge("fee"))
            s.on(Paid, self.pay, guard=lambda e: e.cents > 0)
        with m.state(S.OPEN) as s:
            s.on(Paid, self.pay)
            s.on(Closed, lambda e: sk.transition_to(S.DONE))
            s.after(1 * DAY, lambda: shop.notify("first"), id="first")
            s.after(5 * DAY, lambda: shop.notify("second"), id="second")
            s.timeout(10 * DAY, lambda: sk.transition_to(S.DONE))
        m.state(S.DONE).terminal()
        m.middleware(Spy([]))

    def pay(self, event):
        self.balance += event.cents
        shop.step("book")
        shop.step("thank")
        shop.notify.named("receipt")("receipt")
        shop.notify.named("audit")("audit")
        return sk.transition_to(S.OPEN)

    @sk.query
    def total(self) -> int:
        return self.balance
"""

PAYMENT = ["book", "thank", "receipt", "audit"]
FIRST = '            s.after(1 * DAY, lambda: shop.notify("first"), id="first")\n'
SECOND = '            s.after(5 * DAY, lambda: shop.notify("second"), id="second")\n'
RECEIPT = '        shop.notify.named("receipt")("receipt")\n'
AUDIT = '        shop.notify.named("audit")("audit")\n'
CLOSED = "            s.on(Closed, lambda e: sk.transition_to(S.DONE))\n"
PAID = "            s.on(Paid, self.pay)\n"
INITIAL = "    initial = S.NEW\n"


@pytest.fixture
def deploy(shop, tmp_path, monkeypatch):
    """Imports the module afresh, with each (old, new) of `edits` applied to its source."""
    world = ModuleType("evolution_world")
    world.shop, world.Spy = shop, Spy
    monkeypatch.setitem(sys.modules, "evolution_world", world)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "moved_events.py").write_text(f"import skipper_celery as sk\n{EVENTS}")

    def load(*edits):
        source = OLD
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "accounts.py").write_text(source)
        sys.modules.pop("accounts", None)
        importlib.invalidate_caches()
        return importlib.import_module("accounts")

    yield load
    del WORKFLOWS._entries["Account"]
    for module in ("accounts", "moved_events"):
        sys.modules.pop(module, None)


@pytest.fixture
def live(h, shop, deploy):
    """Parks a run in OPEN, two days after entry and with its first hook fired; then deploys."""

    def change(*edits, old=()):
        before = deploy(*old)
        run = before.Account.handle("r").start({})
        for event in (before.Poked(), before.Paid(0), before.Refunded(5)):
            run.send(event)
        h.advance(2 * DAY)
        assert shop.done == ["charge fee", *PAYMENT, "first"]
        shop.done.clear()
        new = deploy(*edits)
        return SimpleNamespace(**vars(new), run=new.Account.handle("r"))

    return change


SAFE = {
    "add a state": [
        ("    NEW = auto()\n", "    HELD = auto()\n    NEW = auto()\n"),
        ("        m.middleware", "        m.state(S.HELD).terminal()\n        m.middleware"),
    ],
    "add an event": [("class Poked", "class Fresh(Ev): ...\nclass Poked")],
    "reorder handlers": [(PAID + CLOSED, CLOSED + PAID)],
    "move the events": [(EVENTS, "from moved_events import *\n")],
    "add a handler for an event in the log": [
        ("        m.middleware", "        m.on(Poked, self.pay)\n        m.middleware")
    ],
    "add a closer handler for an event in the log": [
        (
            "            s.on(Paid, self.pay, g",
            "            s.on(Refunded, print)\n            s.on(Paid, self.pay, g",
        )
    ],
    "remove middleware": [("        m.middleware(Spy([]))\n", "")],
    "edit plain code": [
        ("self.balance += event.cents", "self.balance = event.cents + self.balance")
    ],
    "add a state field": [("    spare:", "    note: str = sk.state_field('')\n    spare:")],
    "remove a state field": [("    spare: int = sk.state_field(0)\n", "")],
    "turn on THROW": [(INITIAL, INITIAL + "    invalid_transition_policy = sk.THROW\n")],
}


@pytest.mark.parametrize("edits", SAFE.values(), ids=SAFE)
def test_changes_that_leave_the_run_as_it_was(h, shop, live, edits):
    new = live(*edits)
    new.run.send(new.Paid(2))
    h.advance(10 * DAY)
    assert (new.run.result(), new.run.query(new.Account.total)) == (new.S.DONE, 7)
    assert shop.done == [*PAYMENT, "first", "second"]
    outcomes = [record.outcome for record in new.run.snapshot().event_history]
    assert outcomes == ["NO_HANDLER", "GUARD_REJECTED", "TRANSITION", "TRANSITION"]


def test_added_middleware_is_not_called_for_the_past(shop, live):
    new = live(
        ("        m.middleware", "        m.middleware(Spy(shop.done))\n        m.middleware")
    )
    new.run.send(new.Closed()).result()
    assert shop.done == ["before", "after", "terminal"]


def hook(days, name):
    return f'            s.after({days} * DAY, lambda: shop.notify("{name}"), id="{name}")\n'


BY_POSITION = [(', id="first"', ""), (', id="second"', "")]
ONLY_FIRST = [(SECOND, "")]


@pytest.mark.parametrize(
    ("old", "edits", "fired"),
    [
        ([], [(SECOND, SECOND + hook(7, "third"))], {"second": 5, "third": 7}),
        (
            BY_POSITION,
            [(SECOND, SECOND + hook(7, "third")), *BY_POSITION],
            {"second": 5, "third": 7},
        ),
        (BY_POSITION, [(SECOND, ""), BY_POSITION[0]], {}),
        (ONLY_FIRST, [(FIRST + SECOND, "")], {}),
        ([], [(SECOND, hook(3, "between") + SECOND)], {"between": 3, "second": 5}),
        ([], [(FIRST, hook(0.5, "overdue") + FIRST)], {"overdue": 2, "second": 5}),
        ([], [(FIRST + SECOND, hook(3, "second") + hook(4, "first"))], {"second": 3}),
        ([], [("1 * DAY", "4 * DAY"), ("5 * DAY", "8 * DAY")], {"second": 8}),
        ([], [("5 * DAY", "3 * DAY")], {"second": 3}),
        ([], [("5 * DAY", "1.5 * DAY")], {"second": 2}),
    ],
    ids=[
        *("append", "append by position", "remove unfired", "remove fired", "insert"),
        *("insert one that is overdue", "reorder", "lengthen", "shorten", "shorten into the past"),
    ],
)
def test_changed_after_hooks_fire_once_at_their_new_time(h, shop, live, old, edits, fired):
    began = h.now
    new = live(*edits, old=old)
    h.advance(10 * DAY)
    assert (status(new.run), shop.done) == (sk.Status.COMPLETED, list(fired))
    days = [(firing.started_at - began) / DAY for firing in new.run.snapshot().hook_history]
    assert days == [1, *fired.values()]


def test_a_new_hook_does_not_fire_for_earlier_entries(h, shop, live):
    entry = '            s.on_entry(lambda: shop.charge("fee"))\n'
    live((entry, entry + hook(0.001, "welcome")))
    h.advance(10 * DAY)
    assert shop.done == ["second"]


@pytest.mark.parametrize("length", ["{} * DAY", "lambda: {} * DAY"])
@pytest.mark.parametrize("days", [3, 12])
def test_a_changed_timeout_fires_at_its_new_time(h, live, length, days):
    began = h.now
    old, new = ([(SECOND, ""), ("10 * DAY", length.format(n))] for n in (10, days))
    run = live(*new, old=old).run
    h.drain()
    assert run.snapshot().pending_timers[0].due_at == began + days * DAY
    h.advance(20 * DAY)
    assert run.describe().finished_at == began + days * DAY


def test_retiming_only_ever_wakes_a_run_earlier(h, deploy, live):
    began, run = h.now, live(("5 * DAY", "3 * DAY")).run
    for edits in ([("5 * DAY", "3 * DAY")], [], [("5 * DAY", "3 * DAY")], []):
        deploy(*edits)
        h.drain()
        assert run.describe().wake_at == began + 3 * DAY
    assert h.engine.store.runs.get("r").epoch == 2  # and it needs no replay


def test_unchanged_code_rewrites_no_parked_run(h, live):
    live()
    before = h.engine.store.runs.get("r")
    h.drain()
    assert h.engine.store.runs.get("r") == before


@pytest.mark.parametrize(
    ("edits", "done"),
    [
        ([(RECEIPT, "")], ["book", "thank", "audit"]),
        ([(AUDIT, "")], ["book", "thank", "receipt"]),
        ([(RECEIPT + AUDIT, AUDIT + RECEIPT)], ["book", "thank", "audit", "receipt"]),
        ([(AUDIT, AUDIT + AUDIT.replace("audit", "new"))], [*PAYMENT, "new"]),
        (
            [
                (
                    AUDIT,
                    AUDIT
                    + '        if sk.version("v", 1, 2) == 2:\n    '
                    + AUDIT.replace("audit", "new"),
                )
            ],
            PAYMENT,
        ),
    ],
    ids=["remove", "remove the last", "reorder", "add", "add behind a gate"],
)
def test_named_calls(shop, live, edits, done):
    new = live(*edits)
    new.run.send(new.Paid(1)).result()
    new.run.send(new.Closed()).result()
    assert shop.done == done


@pytest.mark.parametrize(
    "event",
    [
        [("class Refunded(Paid)", "class Returned(Paid, alias='Refunded')")],
        [
            ("Refunded", "Returned"),
            (INITIAL, INITIAL + "    event_renames = {'Refunded': 'Returned'}\n"),
        ],
    ],
    ids=["alias", "event_renames"],
)
def test_renames_show_only_the_new_names(h, deploy, live, event):
    renames = "    state_renames = {'OPEN': 'ACTIVE', 'DONE': 'ENDED'}\n"
    edits = [("OPEN", "ACTIVE"), ("DONE", "ENDED"), *event, (INITIAL, INITIAL + renames)]
    finished = deploy().Account.handle("finished").start({})
    finished.send(sys.modules["accounts"].Paid(1))
    finished.send(sys.modules["accounts"].Closed())
    h.drain()
    sys.modules["evolution_world"].shop.done.clear()
    new = live(*edits)
    run = new.run
    assert (run.state(), new.Account.handle("finished").result()) == (new.S.ACTIVE, new.S.ENDED)
    views = repr([run.snapshot(), run.mermaid(), run.history(), run.describe()])
    assert [name in views for name in ("ACTIVE", "Returned", "OPEN", "Refunded")] == [1, 1, 0, 0]
    assert run.send(new.Returned(1)).result().state == new.S.ACTIVE


GATE = (INITIAL, INITIAL + "    gate = sk.version('strict', 1, 2)\n")
EXTRA = 'shop.step("extra")'


@pytest.mark.parametrize(
    "edits",
    [
        [
            GATE,
            (
                '        shop.step("book")',
                f'        self.gate == 2 and {EXTRA}\n        shop.step("book")',
            ),
        ],
        [GATE, ("e.cents > 0", f"e.cents > 0 and (self.gate == 1 or {EXTRA})")],
        [GATE, (PAID, PAID + f"            self.gate == 2 and s.on_entry(lambda: {EXTRA})\n")],
        [(PAID, PAID + f"            self.input.get('v2') and s.on_entry(lambda: {EXTRA})\n")],
    ],
    ids=["handler", "guard", "define", "input"],
)
def test_gated_behaviour_is_only_for_new_runs(shop, live, edits):
    new = live(*edits)
    new.run.send(new.Paid(1)).result()
    assert shop.done == PAYMENT
    new.Account.handle().start({"v2": True}).send(new.Paid(1)).result()
    assert "extra" in shop.done


NEW_STATE = OLD[
    OLD.index("        with m.state(S.NEW)") : OLD.index("        with m.state(S.OPEN)")
]
BREAKING = {
    "remove a state that it passed": (
        [(NEW_STATE, ""), ("= S.NEW", "= S.OPEN")],
        "has been in NEW",
    ),
    "remove the state that it is in": (
        [
            ("with m.state(S.OPEN)", "with m.state(S.OTHER)"),
            ("    DONE =", "    OTHER = auto()\n    DONE ="),
        ],
        "has been in OPEN",
    ),
    "remove a handler": (
        [("s.on(Paid, self.pay, g", "s.on(Closed, self.pay, g")],
        "lost its handler for Paid",
    ),
    "change a guard's yes": ([("e.cents > 0", "e.cents > 9")], "now says no"),
    "change a guard's no": ([("e.cents > 0", "e.cents >= 0")], "now says yes"),
    "change a target": (
        [("transition_to(S.OPEN)", "transition_to(S.DONE)")],
        "TRANSITION to OPEN, and now has TRANSITION to DONE",
    ),
    "change the initial state": ([("= S.NEW", "= S.OPEN")], "initial transition had"),
    "leave a state at once": (
        [(PAID, PAID + "            s.immediately_transition_to(S.DONE)\n")],
        "had stayed in OPEN",
    ),
    "rename a state": ([("OPEN", "ACTIVE")], "state_renames = {'OPEN': 'NEW'}"),
    "rename an event": ([("Refunded", "Returned")], "alias='Refunded'"),
    "shift calls": (
        [('step("book")\n        shop.step("thank")', 'step("thank")\n        shop.step("book")')],
        "reordered",
    ),
    "add a call": ([(AUDIT, AUDIT + f"        {EXTRA}\n")], "calls step #3"),
    "remove a call": ([('        shop.step("thank")\n', "")], "gone on to step #2"),
    "remove a hook's call": (
        [('            s.on_entry(lambda: shop.charge("fee"))\n', "")],
        "gone on to charge #1",
    ),
    "change a type": ([("cents: int", "cents: str")], "Paid.cents should be str"),
    "raise in the past": (
        [(AUDIT, AUDIT + "        raise ValueError\n")],
        "raises ValueError where",
    ),
    "raise in define": (
        [("        m.middleware", "        int('x')\n        m.middleware")],
        "define raised ValueError",
    ),
    "break validation": ([("5 * DAY", "50 * DAY")], "shorter than the timeout"),
}


@pytest.mark.parametrize(("edits", "words"), BREAKING.values(), ids=BREAKING)
def test_other_changes_block_do_nothing_and_heal_on_rollback(h, shop, deploy, live, edits, words):
    run = live(*edits).run
    h.advance(3 * DAY + A_WHILE)
    assert_blocked(run, words, "roll back")
    assert shop.done == []
    deploy()
    h.advance(10 * DAY)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["second"])


def test_an_event_that_the_worker_does_not_know_waits_for_one_that_does(h, deploy, live):
    fresh = SAFE["add an event"]
    new = live(*fresh)
    receipt = new.run.send(new.Fresh())
    deploy()
    h.advance(A_WHILE)
    info = new.run.describe()
    assert (info.status, info.signal) == (sk.Status.WAITING, 4)
    assert "Fresh, which the last worker to try doesn't know" in info.reason
    deploy(*fresh)
    h.advance(A_WHILE)
    assert receipt.result().outcome is sk.Outcome.NO_HANDLER
