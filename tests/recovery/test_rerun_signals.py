"""Signals and machines' events in a rerun."""

from enum import Enum, auto

import pytest

import skipper_celery as sk
from tests.support.asserting import DAY, status


@pytest.fixture
def paid(ledger):
    class Paid(sk.Workflow):
        heard: list[str] = sk.state_field(factory=list)

        def run(self) -> list[str]:
            sk.wait_until(lambda: "approved" in self.heard)
            ledger.charge("card")
            if not sk.wait_until(lambda: "settled" in self.heard, timeout=DAY):
                raise TimeoutError("the bank never answered")
            ledger.send("parcel")
            return self.heard

        @sk.signal
        def tell(self, news: str) -> str:
            if news == "nonsense":
                raise sk.Rejected(news)
            self.heard.append(news)
            return sk.run_id()

    return Paid


@pytest.fixture
def refunded(h, ledger, paid):
    ledger.declined = {"parcel"}
    run = paid.handle("r").start()
    for news in ("nonsense", "approved", "settled"):
        run.once(news).signal(paid.tell, news)
        h.drain()
    ledger.mend()
    return run


def test_an_answer_to_what_was_undone_is_not_counted_on(h, ledger, paid, refunded):
    plan = refunded.rerun(dry_run=True)
    assert (plan.resent, plan.left_out) == ([], ["tell"])
    new = refunded.rerun()
    h.drain()
    assert (status(new), new.fields(), ledger.calls) == (
        "WAITING",
        {"heard": ["approved"]},
        ["card"],
    )

    # The app still knows only the first id. The bank repeats its old news, and then has some new.
    for run in (refunded, new):
        run.once("approved").signal(paid.tell, "approved")
    refunded.once("settled").signal(paid.tell, "settled")
    h.drain()
    assert status(new) == "WAITING"
    receipt = refunded.once("settled again").signal(paid.tell, "settled")
    assert (receipt.run_id, receipt.result()) == (new.id, "r")
    assert new.result() == ["approved", "settled"]


def test_unless_a_person_says_so(h, refunded):
    assert refunded.rerun(resend=True).result() == ["approved", "settled"]


def test_a_signal_from_before_the_first_effect_is_applied_again(h, refunded):
    new = refunded.rerun(0)
    h.drain()
    told = [(e.arguments["news"], e.outcome) for e in new.history() if e.kind == "signal"]
    assert told == [("nonsense", "rejected"), ("approved", "applied"), ("settled", "discarded")]


def test_a_cancel_and_a_workflows_signal_reach_the_rerun(h, paid, refunded):
    @sk.workflow
    def sender() -> str:
        return paid.handle("r").signal(paid.tell, "hello").result()

    new, sending = refunded.rerun(), sender.handle().start()
    h.advance(5)
    assert (sending.result(), new.fields()["heard"]) == ("r", ["approved", "hello"])
    refunded.cancel("the customer has left")
    h.drain()
    assert status(new) == "CANCELLED"
    with pytest.raises(sk.RunFinished, match="r~rerun1"):
        refunded.signal(paid.tell, "late")


def test_a_wait_that_timed_out_begins_anew(h):
    class Approval(sk.Workflow):
        approved: bool = sk.state_field(False)

        def run(self) -> None:
            if not sk.wait_until(lambda: self.approved, timeout=DAY):
                raise TimeoutError("nobody approved it")

    old = Approval.handle().start()
    h.advance(5 * DAY)
    new = old.rerun()
    h.drain()
    assert new.describe().wake_at == h.now + DAY


class Stage(Enum):
    NEW = auto()
    PACKED = auto()
    SENT = auto()


class Step(sk.Event): ...


class Pack(Step): ...


class Send(Step): ...


@pytest.fixture
def parcel(ledger, code):
    class Parcel(sk.StateMachine[Stage, Step, None]):
        initial = Stage.NEW
        invalid_transition_policy = sk.THROW

        def define(self, m):
            with m.state(Stage.NEW) as s:
                s.on(Pack, lambda _: ledger.send("box") and sk.transition_to(Stage.PACKED))
                if code.new:
                    s.on(Send, lambda _: sk.transition_to(Stage.SENT))
            with m.state(Stage.PACKED) as s:
                s.on_entry(lambda: ledger.send("label"))
                s.on(Send, lambda _: sk.transition_to(Stage.SENT))
            m.state(Stage.SENT).terminal()

    return Parcel


@pytest.mark.parametrize(("declined", "calls"), [("box", ["box", "label"]), ("label", ["label"])])
def test_a_machine_goes_on_with_the_event_that_failed_and_those_behind_it(
    h, ledger, parcel, declined, calls
):
    ledger.declined = {declined}
    old = parcel.handle().start(None)
    old.send(Pack()), old.send(Send())
    h.drain()
    ledger.mend()
    new = old.rerun()
    assert (new.result(), ledger.calls) == (Stage.SENT, calls)
    assert [visit.state for visit in new.snapshot().state_history] == list(Stage)
    assert [e.outcome for e in new.history() if e.kind == "event"] == ["applied"] * 2


def test_an_event_that_had_no_handler_meets_todays(h, parcel, code):
    old = parcel.handle().start(None)
    old.send(Send())
    h.drain()
    code.new = True
    assert (status(old), old.rerun().result()) == ("FAILED", Stage.SENT)


def test_a_cancelled_machine_is_back_in_its_state(h, ledger, parcel):
    old = parcel.handle().start(None)
    old.send(Pack()).result()
    old.cancel()
    h.drain()
    new = old.rerun()
    h.drain()
    assert (new.state(), ledger.calls) == (Stage.PACKED, ["box", "label"])
    assert old.send(Send()).result().state is Stage.SENT


class Listening(sk.Workflow):
    heard: list[str] = sk.state_field(factory=list)

    def run(self) -> None: ...

    @sk.signal
    def hear(self, news: str) -> None:
        self.heard.append(news)


@pytest.mark.parametrize("resend", [False, True])
def test_a_signal_from_a_step_that_runs_again_is_sent_anew(h, ledger, resend):
    class Parent(Listening):
        def run(self) -> list[str]:
            child = paying.handle().start(sk.run_id())
            sk.wait_until(lambda: self.heard)
            ledger.send(f"parcel for {self.heard[0]}")
            child.result()
            return self.heard

    @sk.workflow
    def paying(parent: str) -> None:
        Parent.handle(parent).signal(Parent.hear, ledger.charge("card"))
        sk.sleep(5)
        ledger.send("mail")

    ledger.declined = {"mail"}
    old = Parent.handle().start()
    h.advance(10)
    ledger.mend()
    new = old.rerun(resend=resend)
    h.advance(10)
    [payment] = new.result()
    assert ledger.effects[payment] == "card" and payment not in ledger.undone


@pytest.mark.parametrize("fails", ["child", "parent"])
def test_a_child_hears_once_from_its_parent(h, ledger, fails):
    class Child(Listening):
        def run(self) -> list[str]:
            if fails == "child":
                ledger.charge("card")
            sk.wait_until(lambda: self.heard)
            ledger.send("child")
            return self.heard

    @sk.workflow
    def parent() -> list[str]:
        child = Child.handle("child").start()
        if fails == "parent":
            ledger.charge("card")
        sk.sleep(1)
        child.signal(Child.hear, "go")
        heard = child.result()
        ledger.send("parent")
        return heard

    ledger.declined = {fails}
    old = parent.handle().start()
    h.advance(10)
    ledger.mend()
    new = old.rerun()
    h.advance(10)
    assert (status(new), new.result(), ledger.standing["card"]) == ("COMPLETED", ["go"], 1)


@pytest.mark.parametrize("id", [None, "r"])
def test_a_late_copy_of_a_signal_that_was_left_out_is_told_so(h, ledger, id):
    class Order(Listening):
        def run(self) -> None:
            ledger.charge("card")
            sk.wait_until(lambda: self.heard)
            ledger.send("parcel")

    ledger.declined = {"parcel"}
    old = Order.handle("r").start()
    old.once("event-1").signal(Order.hear, "paid")
    h.drain()
    ledger.mend()
    new = old.rerun(id=id)
    with pytest.raises(sk.Rejected, match="was discarded"):
        old.once("event-1").signal(Order.hear, "paid").result()
    old.once("event-2").signal(Order.hear, "paid")
    new.result()
