"""The judge passes an honest ledger, and fails a doctored one for each rule."""

from types import SimpleNamespace

import pytest

from tests.chaos import __main__ as command
from tests.chaos import figures, judge, trial
from tests.chaos.orders import Order
from tests.chaos.troubles import BUG, LOST_REPLY

WHY = "chaos.charge #1 raised KeyError: 'trackng'."


def request(order, effect, **facts):
    usual = {"key": f"{order} {effect}", "worker": 1, "thread": 2, "at": 0, "due": None}
    if effect == "refund":
        usual["receipt"] = f"{order} charge"
    return SimpleNamespace(order=order, effect=effect, **usual | facts)


def returned(order, call, at=0):
    return SimpleNamespace(order=order, returned=call, at=at)


def fault(name, worker, at=0):
    return SimpleNamespace(fault=name, worker=worker, at=at)


@pytest.fixture
def evidence():
    return judge.Evidence(
        orders=[
            *(Order("sent", "timed"), Order("back", "out of stock"), Order("no", "withdrawn")),
            Order("stuck", "neglected and withdrawn", trouble=("charge", BUG)),
        ],
        lines=[
            request("stuck", "charge", trouble=BUG),
            *(request("sent", effect) for effect in ("charge", "charge", "book", "ship")),
            *(request("back", effect) for effect in ("charge", "book", "unbook", "refund")),
        ],
        books=[("sent", "book"), ("back", "book"), ("back", "unbook")],
        statuses={"sent": "COMPLETED", "back": "FAILED", "no": "CANCELLED", "stuck": "BLOCKED"},
        reasons={"stuck": WHY},
    )


def rules(evidence):
    return {breach.rule for breach in judge.breaches(evidence)}


def dropping(key):
    def drop(evidence):
        evidence.lines[:] = [line for line in evidence.lines if line.key != key]

    return drop


def adding(*lines):
    return lambda evidence: evidence.lines.extend(lines)


CUT_SHORT = [request("no", effect) for effect in ("charge", "book", "refund")]
DOCTORED = {
    "no charge": (dropping("sent charge"), judge.LOST),
    "no shipment": (dropping("sent ship"), judge.LOST, judge.KEPT),
    "no refund": (dropping("back refund"), judge.LOST, judge.KEPT),
    "a cancelled charge is kept": (adding(request("no", "charge")), judge.KEPT),
    "a charge whose reply was lost is kept": (
        adding(request("no", "charge", trouble=LOST_REPLY)),
        judge.KEPT,
    ),
    "a run ends over a charge in doubt": (
        lambda e: e.statuses.update(stuck="CANCELLED"),
        judge.KEPT,
    ),
    "a block names no error": (
        lambda e: e.reasons.update(stuck="chaos.charge #1 is stuck."),
        *(judge.KEPT, judge.STRANDED),
    ),
    "a block names another action": (
        lambda e: e.reasons.update(stuck=WHY.replace("charge", "ship")),
        *(judge.KEPT, judge.STRANDED),
    ),
    "a block outlasts its fix": (
        lambda e: e.orders.append(e.orders.pop()._replace(kind="withdrawn")),
        *(judge.KEPT, judge.STRANDED),
    ),
    "a block is no excuse for refunding a shipment": (
        adding(request("stuck", "ship", trouble=BUG), request("stuck", "refund")),
        judge.BOTH,
    ),
    "another's key": (lambda e: setattr(e.lines[-1], "key", "sent ship"), judge.LOST, judge.KEPT),
    "another's refund": (lambda e: setattr(e.lines[-1], "receipt", "sent charge"), judge.LOST),
    "an undo too many": (lambda e: e.books.append(("sent", "unbook")), judge.LOST),
    "a second key": (adding(request("sent", "ship", key="other")), judge.DOUBLED),
    "a refunded shipment": (lambda e: e.lines.insert(7, request("back", "ship")), judge.BOTH),
    "no write": (lambda e: e.books.remove(("sent", "book")), judge.WRITE_LOST),
    "no undoing write": (lambda e: e.books.remove(("back", "unbook")), judge.WRITE_LOST),
    "a second write": (lambda e: e.books.append(("sent", "book")), judge.WRITE_DOUBLED),
    "a second undoing write": (lambda e: e.books.append(("back", "unbook")), judge.WRITE_DOUBLED),
    "a step back": (adding(request("sent", "charge")), judge.REPEATED),
    "the latest step again": (
        adding(returned("sent", "ship"), fault("kill", 1), request("sent", "ship", worker=3)),
        judge.REPEATED,
    ),
    "the last undo again": (
        adding(returned("back", "run"), request("back", "refund")),
        judge.REPEATED,
    ),
    "a cancelled order's booking": (
        adding(*CUT_SHORT, returned("no", "book")),
        judge.WRITE_LOST,
    ),
    "a cancelled order completes": (adding(returned("sent", "cancel")), judge.IGNORED),
    "an open run": (lambda e: e.statuses.update(sent="WAITING"), judge.STRANDED),
    "a blocked run": (lambda e: e.statuses.update(back="BLOCKED"), judge.STRANDED),
    "a missing run": (lambda e: e.statuses.pop("no"), judge.STRANDED),
    "a fault fails a run": (lambda e: e.statuses.update(sent="FAILED"), judge.WRONG_ENDING),
}


@pytest.mark.parametrize("case", DOCTORED)
def test_doctored_evidence_breaks_its_rules(evidence, case):
    doctor, *broken = DOCTORED[case]
    assert rules(evidence) == set()
    doctor(evidence)
    assert rules(evidence) == set(broken)


def test_every_rule_has_a_doctored_case():
    assert {rule for _, *broken in DOCTORED.values() for rule in broken} == set(judge.RULES)


def test_a_booking_that_never_returned_may_be_cancelled_if_it_left_no_row(evidence):
    evidence.lines.extend(CUT_SHORT)
    assert rules(evidence) == set()
    evidence.books.append(("no", "book"))
    assert rules(evidence) == {judge.WRITE_LOST}


def test_a_thawed_process_is_excused_one_late_request(evidence):
    evidence.lines.extend([fault("thaw", 1), request("sent", "charge")])
    assert rules(evidence) == set()
    evidence.lines.append(request("sent", "book"))
    assert rules(evidence) == {judge.REPEATED}


def test_a_thaw_excuses_one_repeat_of_the_latest_step(evidence):
    evidence.lines.extend([returned("sent", "ship"), fault("thaw", 1), request("sent", "ship")])
    assert rules(evidence) == set()
    evidence.lines.append(request("sent", "ship"))
    assert rules(evidence) == {judge.REPEATED}


def test_a_replay_does_not_make_the_step_in_flight_a_recorded_one(evidence):
    replay = [returned("sent", "charge"), returned("sent", "book"), request("sent", "ship")]
    evidence.lines.extend(replay)
    assert rules(evidence) == set()


@pytest.mark.parametrize(("cancelled_at", "broken"), [(4, {judge.IGNORED}), (6, set())])
@pytest.mark.parametrize("ending", ["COMPLETED", "CANCELLED"])
def test_only_a_cancel_after_the_timer_may_be_too_late(evidence, cancelled_at, broken, ending):
    evidence.orders[2] = Order("no", "regretted")
    evidence.statuses["no"] = ending
    evidence.lines.extend([request("no", "charge"), request("no", "book")])
    evidence.lines.extend([returned("no", "cancel", cancelled_at), request("no", "ship", due=5)])
    evidence.books.append(("no", "book"))
    assert rules(evidence) == broken


def test_a_verdict_against_fails_the_command(evidence, monkeypatch, tmp_path, capsys):
    evidence.books.append(("sent", "book"))
    monkeypatch.setattr(trial, "run", lambda *_: trial.Outcome(evidence, 1, {}, {}, 0))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("os.environ", {})

    assert command.main(["--setup", "postgresql"]) == 1
    assert "sent: 2 book rows" in capsys.readouterr().out


def test_recovery_is_timed_from_the_kill_to_the_repeat():
    lines = [
        request("cut", "charge", at=1),
        request("done", "charge", at=1),
        request("elsewhere", "charge", worker=5, at=1),
        request("backing off", "charge", at=1, trouble=LOST_REPLY),
        fault("kill", 1, at=2),
        request("backing off", "charge", worker=3, at=3),
        request("cut", "charge", worker=3, at=6),
        request("done", "book", worker=3, at=7),
        request("elsewhere", "charge", worker=3, at=8),
    ]
    assert figures.recovery_times(lines) == [4]
