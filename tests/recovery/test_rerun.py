"""Where a rerun begins, what it keeps, and what it refuses."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import skipper_celery as sk
from tests.recovery.ledger import Declined, Ledger
from tests.support.asserting import DAY, status


@pytest.fixture
def order(ledger):
    return define_order(ledger)


def define_order(ledger):
    @sk.workflow
    def order() -> str:
        ledger.send("quote")
        ledger.charge("card")
        ledger.send("parcel")
        sk.clear_compensations()
        ledger.send("mail")
        return sk.run_id()

    return order


def failed(h, ledger, workflow, *declined, id="r"):
    ledger.declined = set(declined)
    run = workflow.handle(id, tags={"customer": "7"}).start()
    h.drain()
    assert status(run) == "FAILED"
    ledger.mend()
    return run


def again(plan):
    return [(step.step, step.effect) for step in plan.again]


def test_it_goes_on_from_the_step_that_failed(anywhere):
    ledger = Ledger()
    old = failed(anywhere, ledger, define_order(ledger), "mail")
    before = old.history()

    new = old.by("ann").rerun()

    assert (new.id, new.created, new.result(), ledger.calls) == ("r~rerun1", True, "r", ["mail"])
    assert ledger.standing == {"quote": 1, "card": 1, "parcel": 1, "mail": 1}
    assert (old.history(), status(old), old.describe().rerun) == (before, "FAILED", new.id)
    assert (new.describe().rerun_of, new.describe().tags) == ("r", {"customer": "7"})
    assert [(e.name, e.by) for e in new.history() if e.kind == "repair"] == [("rerun", "ann")]


def test_it_begins_no_later_than_what_was_undone(h, ledger, order):
    old = failed(h, ledger, order, "parcel")
    plan = old.rerun(dry_run=True)
    assert (plan.kept, again(plan)) == (1, [("charge@1", "undone"), ("send@2", "none")])
    with pytest.raises(sk.RunConflict, match="from send@2, because charge@1 has been undone"):
        old.rerun("send@2")
    assert old.describe().rerun is None

    old.rerun().result()
    assert ledger.calls == ["card", "parcel", "mail"] and ledger.standing["card"] == 1


def test_only_a_step_with_an_unknown_outcome_keeps_its_key(h, ledger, order):
    ledger.unanswered = {"parcel"}
    old = order.handle("r").start()
    h.drain()
    assert again(old.rerun(dry_run=True)) == [("charge@1", "undone"), ("send@2", "unknown")]

    # The first rerun doesn't get that far, and has to pass the key on.
    ledger.declined = {"card"}
    first = old.rerun()
    h.drain()
    ledger.mend()
    second = first.rerun()
    assert (second.id, second.result()) == ("r~rerun2", "r")
    assert ledger.standing == {"quote": 1, "card": 1, "parcel": 1, "mail": 1}


def test_an_undo_by_hand_counts_unless_the_code_had_gone_on_from_it(h, ledger):
    @sk.workflow
    def hotels() -> None:
        ledger.refund(ledger.charge("first choice"), "first choice")
        payment = ledger.charge("second choice")
        try:
            ledger.send("voucher")
        except Declined:
            ledger.refund(payment, "second choice")
            ledger.send("apology")
            raise

    old = failed(h, ledger, hotels, "voucher")
    assert [step.action for step in old.rerun(dry_run=True).cleanup] == ["refund", "send"]
    old.rerun().result()
    assert ledger.calls == ["second choice", "voucher"]


def test_what_on_finished_has_done_counts(h, ledger):
    class Late(sk.Workflow):
        payment: str = sk.state_field("")

        def run(self) -> None:
            self.payment = ledger.charge("card")
            sk.clear_compensations()
            ledger.send("parcel")

        def on_finished(self, outcome) -> None:
            if "FAILED" in str(outcome):
                ledger.refund(self.payment, "card")

    old = failed(h, ledger, Late, "parcel")
    assert [step.action for step in old.rerun(dry_run=True).cleanup] == ["refund"]
    old.rerun().result()
    assert ledger.standing == {"card": 1, "parcel": 1}


def test_an_effect_that_stands_in_a_finally_block_is_not_doubled_by_default(h, ledger):
    @sk.workflow
    def metered() -> None:
        try:
            ledger.send("work")
        finally:
            ledger.charge("fee")
            sk.clear_compensations()

    with pytest.raises(sk.RunConflict, match="would make charge@1 again"):
        failed(h, ledger, metered, "work").rerun()


def test_an_open_rerun_keeps_the_old_id_from_a_purge_and_a_restart(h, ledger, skipper):
    @sk.workflow
    def patient() -> None:
        ledger.send("mail")
        sk.sleep(40 * DAY)

    old = failed(h, ledger, patient, "mail")
    old.rerun()
    h.advance(31 * DAY)
    assert skipper.purge(30 * DAY) == 0
    with pytest.raises(sk.RunConflict, match="while its rerun 'r~rerun1' is open"):
        patient.handle("r", if_ended="restart").start()
    h.advance(10 * DAY)
    assert skipper.purge(30 * DAY) == 0
    h.advance(30 * DAY)
    assert skipper.purge(30 * DAY) == 2


def test_a_kept_step_is_undone_by_the_rerun_alone_and_knows_its_first_key(h, ledger):
    @sk.workflow
    def slow() -> None:
        ledger.charge("card")
        sk.sleep(10)
        ledger.send("parcel")

    old = slow.handle("r").start()
    h.drain()
    old.cancel(compensate=False)
    h.drain()
    ledger.declined = {"parcel"}
    new = old.rerun()
    h.advance(10)
    assert (status(new), ledger.calls) == ("FAILED", ["card", "parcel", "refund card"])
    with pytest.raises(sk.RunConflict, match="already been rerun as 'r~rerun1'"):
        old.rerun(id="other")


def test_what_was_past_the_point_of_no_return_stays_so(h, ledger, order):
    old = order.handle("r").start_inline()
    with pytest.raises(sk.RunConflict, match="has completed"):
        old.rerun()
    assert again(old.rerun("send@2", dry_run=True)) == [("send@2", "stands"), ("send@3", "done")]
    ledger.declined = {"parcel"}
    new = old.rerun("send@2")
    h.drain()
    assert status(new) == "FAILED" and not ledger.undone


def test_an_undo_that_was_given_up_takes_a_persons_word(h, ledger, order):
    ledger.declined = {"parcel", "refund card"}
    old = order.handle("r").start_inline()
    old.cancel(compensate=False)
    h.drain()
    ledger.mend()
    with pytest.raises(sk.RunConflict, match=r"may still stand.*from_step='charge@1'"):
        old.rerun()
    assert old.rerun(ledger.charge).result() == "r"


def test_a_repeat_starts_nothing(anywhere):
    ledger = Ledger()
    old = failed(anywhere, ledger, define_order(ledger), "mail")
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: old.rerun("send@3"), range(4)))
    assert ({run.id for run in made}, sum(run.created for run in made)) == ({"r~rerun1"}, 1)
    assert not asyncio.run(old.aio.rerun()).sync.created
    with pytest.raises(sk.RunConflict, match="already been rerun"):
        old.rerun("charge")
    anywhere.drain()
    assert ledger.calls == ["mail"]


def test_the_one_who_comes_second_gets_the_first_ones_rerun(h, ledger, order, faults):
    old = failed(h, ledger, order, "mail")
    faults.at("before_repair", do=lambda _: old.rerun(), once=True)
    assert (old.rerun().created, old.describe().rerun) == (False, "r~rerun1")


def test_it_can_take_the_id_over(h, ledger, order):
    old = failed(h, ledger, order, "mail")
    assert [old.rerun(id="r").created for _ in range(2)] == [True, False]
    assert order.handle("r").result() == "r" and ledger.calls == ["mail"]
    assert not old.rerun(id="r").created
    assert status(order.handle(old.describe().rerun_of)) == "FAILED"


@pytest.mark.parametrize("meant", ["charge@1", " charge", "@1", 1])
def test_ways_to_name_a_step(h, ledger, order, meant):
    assert failed(h, ledger, order, "mail").rerun(meant, dry_run=True).kept == 1


def test_refusals(h, ledger, order):
    old, open = failed(h, ledger, order, "mail"), order.handle("open").start()
    order.handle("taken", countdown=5).start()
    for call, error, words in [
        (open.rerun, sk.RunConflict, "only one that has ended"),
        (lambda: old.rerun(id="taken"), sk.RunConflict, "in use"),
        (lambda: old.rerun("send"), ValueError, "3 such steps. Name one: send@0, send@2"),
        (lambda: old.rerun("chrage@1"), ValueError, "Did you mean 'charge@1'"),
        (lambda: old.rerun(print), TypeError, "from_step takes"),
        (order.handle("nobody").rerun, sk.RunNotFound, "nobody"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert old.describe().rerun is None


def test_code_that_no_longer_fits_is_refused_before_anything_is_stored(h, ledger, code):
    @sk.workflow
    def edited() -> None:
        ledger.send("new" if code.new else "old")
        ledger.send("mail")

    old = failed(h, ledger, edited, "mail")
    code.new = True
    with pytest.raises(sk.RunConflict, match=r"doesn't fit.*send #1 is given another value"):
        old.rerun()
    old.rerun(0).result()
    assert ledger.calls == ["new", "mail"]


def test_kept_steps_keep_their_random_values_and_the_rest_get_new_ones(h, ledger):
    @sk.workflow
    def dice() -> None:
        ledger.send(f"kept {sk.uuid4()} {sk.random()}")
        ledger.charge(f"reference {sk.uuid4()}")
        sk.sleep(1)
        ledger.send("mail")

    runs = [dice.handle().start()]
    for declined in ({"mail"}, {"mail"}, set()):
        ledger.declined = declined
        h.advance(1)
        runs += [runs[-1].rerun()] if declined else []
    runs[-1].result()
    assert [what.split()[0] for what in ledger.standing] == ["kept", "reference", "mail"]
    assert len({what for what in ledger.calls if what.startswith("reference")}) == 3


def test_a_step_in_doubt_gets_the_same_arguments(h, ledger):
    seen = []

    @sk.action(retry=sk.Retry(attempts=1))
    def pay(reference: str) -> None:
        seen.append((reference, sk.idempotency_key()))
        if len(seen) == 1:
            raise ConnectionResetError

    @sk.workflow
    def paying() -> None:
        pay(f"{sk.uuid4()} {sk.now()} {sk.run_id()}")

    old = paying.handle().start_inline()
    h.advance(DAY)
    old.rerun().result()
    assert seen[0] == seen[1]


def test_versions_are_todays_from_where_it_begins(h, ledger, code):
    @sk.workflow
    def gated() -> list[int]:
        early = sk.version("early", 1, 1 + code.new)
        ledger.send("quote")
        late = sk.version("late", 1, 1 + code.new)
        ledger.send("mail")
        return [early, late]

    old = failed(h, ledger, gated, "mail")
    code.new = True
    assert old.rerun().result() == [1, 2]


def test_it_has_the_whole_timeout_again_and_goes_on_in_the_last_generation(h, ledger):
    @sk.workflow(timeout=100)
    def rounds(number: int) -> int:
        ledger.send(f"round {number}")
        if number < 2:
            sk.continue_as_new(number + 1)
        sk.sleep(60 if sk.now().year > 2030 else 200)
        return number

    old = rounds.handle().start(0)
    h.advance(400 * DAY)
    assert status(old) == "TIMED_OUT"
    new = old.rerun("send")
    h.advance(60)
    assert (new.result(), ledger.calls) == (2, ["round 0", "round 1", "round 2", "round 2"])


def test_a_long_history_is_kept_whole(h, ledger):
    @sk.workflow(checkpoint_mode=sk.EVENTUAL)
    def long() -> int:
        return len([ledger.send(str(n)) for n in range(300)])

    assert failed(h, ledger, long, "298").rerun().result() == 300
    assert ledger.calls == ["298", "299"]


def test_it_waits_for_its_workflows_limit_and_so_do_its_children(h, ledger):
    @sk.workflow(limits=[sk.Limit("one at a time", concurrency=1)])
    def exclusive(seconds: int = 0) -> None:
        sk.sleep(seconds)
        ledger.send.delay(f"mail {seconds}").result()

    old = failed(h, ledger, exclusive, "mail 0")
    exclusive.handle().start(50)
    h.drain()
    new = old.rerun()
    h.advance(49)
    assert (status(new), ledger.calls) == ("PENDING", [])
    h.advance(1)
    assert (status(new), ledger.calls) == ("COMPLETED", ["mail 50", "mail 0"])


def test_the_command(h, ledger, order, run):
    for id in "ab":
        failed(h, ledger, order, "parcel", id=id)
    plan = run("rerun", "a", "--dry-run")
    assert "again: charge@1. It was undone." in plan and "Would rerun: 1" in plan
    assert "@1" in run("show", "a")
    words = ["rerun", "--tag", "customer=7", "--yes", "--json"]
    assert run(*words)["reruns"] == {"a": "a~rerun1", "b": "b~rerun1"}
    assert run(*words)["done"] == []
    assert "was already rerun as a~rerun1" in run("rerun", "a")
    h.drain()
    assert ledger.standing == {"quote": 2, "card": 2, "parcel": 2, "mail": 2}
    assert "has completed" in run("rerun", "a~rerun1", "--dry-run", code=1)


def test_repeating_the_command_leaves_the_reruns_that_have_failed(h, ledger, order, run):
    failed(h, ledger, order, "parcel")
    ledger.declined, words = {"parcel"}, ["rerun", "--tag", "customer=7", "--yes"]
    run(*words)
    h.drain()
    assert "which --again includes: 1" in run(*words)
    assert run(*words, "--again", "--json")["reruns"] == {"r~rerun1": "r~rerun2"}


def test_the_command_asks_before_it_repeats_an_effect(h, ledger, order, run):
    old = failed(h, ledger, order, "mail")
    assert "so it happens twice" in run("rerun", "r", "--from-step", "send@0", code=1)
    assert old.describe().rerun is None
    assert "r is rerun as r~rerun1" in run("rerun", "r", "--from-step", "send@0", "--yes")
