"""Delayed actions, children and branches in a rerun."""

import pytest

import skipper_celery as sk
from tests.recovery.ledger import Declined, Ledger
from tests.recovery.test_rerun import again, failed
from tests.support.asserting import status


def define_leg(ledger):
    @sk.workflow
    def leg(name: str, is_final: bool = False) -> str:
        ledger.charge(name)
        if is_final:
            sk.clear_compensations()
        ledger.send(f"confirm {name}")
        return name

    return leg


@pytest.fixture
def leg(ledger):
    return define_leg(ledger)


def test_a_fan_out_runs_only_what_did_not_complete(h, ledger):
    @sk.workflow
    def mailing() -> int:
        return len(sk.gather([ledger.send.delay(str(n)) for n in range(12)]))

    assert failed(h, ledger, mailing, "3", "7").rerun().result() == 12
    assert ledger.standing == {str(n): 1 for n in range(12)}


def test_a_delayed_action_in_doubt_keeps_its_key(h, ledger):
    @sk.workflow
    def delaying() -> None:
        ledger.send.delay("parcel").result()

    ledger.unanswered = {"parcel"}
    failed(h, ledger, delaying).rerun().result()
    assert (ledger.calls, ledger.standing) == (["parcel"], {"parcel": 1})


def test_a_future_that_the_code_cancelled_stays_so(h, ledger):
    @sk.workflow
    def hedging() -> None:
        spare, main = ledger.send.delay("spare"), ledger.send.delay("main")
        spare.cancel()
        main.result()

    failed(h, ledger, hedging, "main").rerun().result()
    assert ledger.standing == {"main": 1}


def test_a_child_that_failed_is_rerun_with_its_parent(anywhere):
    ledger = Ledger()
    leg = define_leg(ledger)

    @sk.workflow
    def trip() -> str:
        return leg.handle(f"{sk.run_id()}-hotel").start("hotel", True).result()

    old = failed(anywhere, ledger, trip, "confirm hotel")
    with pytest.raises(sk.RunConflict, match="a part of 'r', which is FAILED"):
        leg.handle("r-hotel").rerun()
    new = old.rerun()
    assert (new.result(), ledger.calls) == ("hotel", ["confirm hotel"])
    child = leg.handle("r-hotel").describe()
    assert (child.parent, leg.handle(child.rerun_of).describe().parent) == (new.id, "r")


def test_a_child_that_was_undone_is_started_afresh_under_its_id(h, ledger, leg):
    @sk.workflow
    def outer() -> None:
        leg.handle("flight").start("flight").result()

    @sk.workflow
    def trip() -> None:
        outer.handle().start().result()
        ledger.send("itinerary")

    old = failed(h, ledger, trip, "itinerary")
    assert again(old.rerun(dry_run=True))[:2] == [("charge@0", "undone"), ("send@1", "done")]
    old.rerun().result()
    assert ledger.calls == ["flight", "confirm flight", "itinerary"]
    assert ledger.standing["flight"] == 1


def test_a_child_that_starts_afresh_keeps_the_keys_that_are_in_doubt(h, ledger, leg):
    @sk.workflow
    def trip() -> None:
        ledger.charge("fee")
        leg.handle().start("hotel").result()

    ledger.unanswered = {"confirm hotel"}
    failed(h, ledger, trip).rerun().result()
    assert ledger.standing == {"fee": 1, "hotel": 1, "confirm hotel": 1}


def test_a_childs_effect_that_stands_is_not_doubled_by_default(h, ledger, leg):
    @sk.workflow
    def trip() -> None:
        ledger.charge("fee")
        leg.handle("hotel").start("hotel", True).result()

    with pytest.raises(sk.RunConflict, match="would make charge@0 of run 'hotel' again"):
        failed(h, ledger, trip, "confirm hotel").rerun()


def test_a_kept_child_is_the_reruns_to_keep_and_to_undo(h, ledger, leg):
    @sk.workflow
    def trip() -> None:
        leg.handle("flight").start("flight").result()
        sk.sleep(10)
        ledger.send("itinerary")

    old = trip.handle("r").start()
    h.drain()
    old.cancel(compensate=False)
    h.drain()
    new = old.rerun()
    assert leg.handle("flight").describe().parent == new.id
    ledger.declined = {"itinerary"}
    h.advance(10)
    assert status(new) == "FAILED" and ledger.standing == {"confirm flight": 1}


def test_the_failed_children_of_a_completed_run_are_rerun_by_themselves(h, ledger, leg, run):
    @sk.workflow
    def batch() -> None:
        legs = [leg.handle(name).start(name) for name in "abc"]
        sk.gather(legs, return_exceptions=True)

    ledger.declined = {"b"}
    parent = batch.handle("r").start()
    parent.result()
    ledger.mend()
    assert run("rerun", "--parent", "r", "--yes", "--json")["reruns"] == {"b": "b~rerun1"}
    assert leg.handle("b~rerun1").result() == "b"
    with pytest.raises(sk.RunConflict, match="rerun by itself"):
        parent.rerun(0)
    with pytest.raises(sk.RunConflict, match="a part of 'r'"):
        leg.handle("a").rerun(0)


def test_nothing_is_rerun_while_a_child_goes_on(h, ledger):
    @sk.workflow
    def later() -> None:
        sk.sleep(10)

    @sk.workflow
    def starter() -> None:
        later.handle("child").start()

    old = starter.handle().start()
    h.drain()
    with pytest.raises(sk.RunConflict, match=r"'child'.* is still WAITING"):
        old.rerun(0)


def test_branches_keep_what_each_had_done(h, ledger):
    def line(name):
        ledger.send(f"{name} 1")
        sk.sleep(len(name))
        ledger.send(f"{name} 2")
        return name

    @sk.workflow
    def both() -> list[str]:
        return sk.gather([sk.spawn(line, name) for name in ("a", "bb", "ccc")])

    ledger.declined = {"bb 2"}
    old = both.handle().start()
    h.advance(10)
    ledger.mend()
    assert (status(old), old.rerun().result()) == ("FAILED", ["a", "bb", "ccc"])
    assert sorted(ledger.calls) == ["bb 2", "ccc 2"]


@pytest.mark.parametrize("how", [{}, {"undo_with_parent": False}])
def test_a_parents_refund_for_one_child_counts_for_that_child(h, ledger, how):
    @sk.workflow
    def paying(what: str) -> str:
        payment = ledger.charge(what)
        if not how:
            sk.clear_compensations()
        return payment

    @sk.workflow
    def order() -> None:
        payments = [paying.handle(**how).start(what).result() for what in ("fee", "card")]
        try:
            ledger.send("parcel")
        except Declined:
            ledger.refund(payments[1], "card")
            raise

    ledger.declined = {"parcel"}
    old = order.handle().start()
    h.drain()
    ledger.mend()
    old.rerun().result()
    assert (ledger.calls, ledger.standing) == (
        ["card", "parcel"],
        {"fee": 1, "card": 1, "parcel": 1},
    )


def test_of_a_parent_and_its_child_that_are_rerun_at_once_one_is_refused(h, ledger, faults):
    @sk.workflow
    def payout() -> None:
        ledger.send("payout")

    @sk.workflow
    def tolerant() -> None:
        sk.gather([payout.handle("child").start()], return_exceptions=True)

    ledger.declined = {"payout"}
    parent = tolerant.handle().start()
    h.drain()
    ledger.mend()
    faults.at("before_repair", do=lambda _: payout.handle("child").rerun(), once=True)
    with pytest.raises(sk.RunConflict, match="changed meanwhile"):
        parent.rerun(0)
    h.drain()
    assert ledger.standing == {"payout": 1}


def test_a_kept_child_that_is_gone_could_not_be_undone(h, ledger, skipper):
    @sk.workflow
    def paying() -> None:
        ledger.charge("card")

    @sk.workflow
    def slow() -> None:
        paying.handle("child").start().result()
        sk.sleep(10)

    old = slow.handle().start()
    h.drain()
    old.cancel(compensate=False)
    h.drain()
    skipper.erase("child")
    with pytest.raises(sk.RunConflict, match="could not undo it"):
        old.rerun(dry_run=True)
