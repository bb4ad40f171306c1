"""Replay accepts only what fits, and `check_replay` finds the rest beforehand."""

import subprocess
import sys
import textwrap
import uuid

import pytest

import skipper_celery as sk
from skipper_engine.client.checking import check
from tests.machines.parts import Ev, S, Stop
from tests.support.asserting import A_WHILE, DAY, assert_blocked, status


@pytest.fixture
def deploy(h, shop):
    """Loads source as a deploy would, with each pair of `edits` replaced in it."""

    def load(source, *edits):
        source = textwrap.dedent(source)
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in source
            source = source.replace(old, new)
        names = {"__name__": __name__, "sk": sk, "shop": shop, "DAY": DAY}
        exec(compile(source, __file__, "exec"), names)
        return names["Edited"]

    return load


@pytest.fixture
def edited(h, shop, deploy):
    """Parks a run under `source`, edits that, and runs it on. The check must have foreseen it."""

    def run_on(source, *edits, signal=None, blocks=None):
        run = deploy(source).handle().start_inline()
        if signal:
            run.signal(signal).result()
        deploy(source, *edits)
        shop.done.clear()
        causes = [finding.cause for finding in check(h.engine).would_block]
        h.advance(run.describe().wake_at - h.now + A_WHILE)
        if blocks:
            assert_blocked(run, blocks)
            assert (shop.done, [blocks in cause for cause in causes]) == ([], [True])
        else:
            assert (status(run).is_final, causes) == (True, []), run.describe().reason
        return run

    return run_on


CALLS = """
    SUBJECT = "welcome"

    @sk.action
    def edited_mail(text: str) -> None: ...

    @sk.action()
    def edited_pay(cents: int = 999, note: str = "") -> str:
        return "payment"

    @edited_pay.compensate
    def edited_refund(payment: str, cents: int = 999, note: str = "") -> None:
        shop.done.append(cents)

    def greet():
        edited_mail(SUBJECT + "!")

    class Edited(sk.Workflow):
        def run(self):
            greet()
            edited_pay(5, note="first")
            sk.sleep(DAY)
            raise ValueError
"""


@pytest.mark.parametrize(
    "edits",
    [
        ('"welcome"', '"hello"'),
        ('"!"', '"."'),
        ('"first"', '"second"', "@sk.action()", '@sk.action(may_change=("note",))'),
        ('note: str = ""', 'note: str = "", rush: bool = False'),
        ('note: str = ""', 'note: str = "", rush: bool = False', '"first"', '"first", rush=True'),
        (', note: str = ""', "", ', note="first"', ""),
        ('5, note="first"', 'note="first", cents=5'),
    ],
)
def test_ordinary_edits_stay_free(shop, edited, edits):
    assert (status(edited(CALLS, *edits)), shop.done) == (sk.Status.FAILED, [5])


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (("(5,", "(6,"), "another value for cents"),
        (("(5, ", "("), "another value for cents"),
        (('"first"', '"second"'), "may_change=('note',)"),
        (("cents", "amount"), "'cents' was removed or renamed, and 'amount' is new"),
    ],
)
def test_other_edits_block(edited, edits, words):
    edited(CALLS, *edits, blocks=words)


def test_a_value_for_a_parameter_that_was_left_to_its_default_is_a_difference(edited):
    source = CALLS.replace(', note="first"', "")
    edited(source, "edited_pay(5)", 'edited_pay(5, "new")', blocks="another value for note")


def test_an_undo_gets_the_default_that_the_call_was_made_with(shop, edited):
    edited(CALLS.replace("edited_pay(5, ", "edited_pay("), "999", "1")
    assert shop.done == [999]


def test_may_change_must_name_parameters():
    with pytest.raises(sk.DefinitionError, match="Did you mean 'note'"):
        sk.action(may_change="notes")(lambda note: None)


@pytest.mark.filterwarnings("ignore:.*differs on replay")
def test_a_random_reference_is_never_used_as_two(h, shop):
    @sk.workflow
    def order() -> None:
        reference = str(uuid.uuid4())
        shop.notify(reference)
        sk.sleep(1)
        shop.step(reference)

    run = order.handle().start()
    h.advance(A_WHILE)
    assert_blocked(run, "The workflow's code is the same", "sk.uuid4()")
    assert len(shop.done) == 1


LINKS = """
import sys
import skipper_celery as sk
from skipper_celery.testing import Harness

@sk.action
def make_link(user: str) -> str:
    return user

@sk.action
def mail(user: str, link: str) -> None:
    print(user, link)

@sk.workflow
def links(users: list[str]) -> None:
    for user in set(users):
        link = make_link(user)
        sk.sleep(60)
        mail(user, link)

with Harness(sys.argv[1]) as h:
    run = links.handle("r").start(list("abcdefgh"))
    h.advance(int(sys.argv[2]))
    print(run.describe().reason)
"""


@pytest.mark.slow
def test_the_order_of_a_set_gives_nobody_anothers_link(sqlite_url, monkeypatch):
    for seed, seconds in (("1", "0"), ("2", "3600")):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        command = [sys.executable, "-c", LINKS, sqlite_url, seconds]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert said.startswith("The code no longer fits")
    assert "The workflow's code is the same" in said


WAITS = """
    def pause(length):
        sk.sleep(length)

    class Edited(sk.Workflow):
        approved: bool = sk.state_field(False)
        verified: bool = sk.state_field(False)

        def run(self):
            sk.wait_until(lambda: self.approved, timeout=DAY)
            sk.sleep(30 * DAY)
            shop.step("pay out")
            sk.sleep(0)

        @sk.signal
        def approve(self) -> None:
            self.approved = True
"""
APPROVAL = "sk.wait_until(lambda: self.approved, timeout=DAY)"
MONTH = "sk.sleep(30 * DAY)"
NEXT = "\n        "


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (APPROVAL, f"sk.wait_until(lambda: self.verified){NEXT}{APPROVAL}", "taken the place"),
        ("self.approved,", "self.approved and self.verified,", "now that is false"),
        (MONTH, f"sk.sleep(1){NEXT}{MONTH}", "taken the place of wait #2"),
        (MONTH, f"pause(1){NEXT}{MONTH}", "taken the place of wait #2"),
    ],
)
def test_a_wait_that_has_shifted_or_is_no_longer_met_blocks(edited, old, new, words):
    edited(WAITS, old, new, signal="approve", blocks=words)


def test_also_through_a_helper(edited):
    source = WAITS.replace(MONTH, "pause(30 * DAY)")
    edits = ("pause(30 * DAY)", f"pause(1){NEXT}pause(30 * DAY)")
    edited(source, *edits, signal="approve", blocks="taken the place")


def test_also_when_the_open_sleep_is_removed_before_another(edited):
    source = textwrap.dedent(WAITS).replace(MONTH, f"sk.sleep(60){NEXT}{MONTH}")
    edited(source, "sk.sleep(60)", "", signal="approve", blocks="taken the place")


@pytest.mark.parametrize(
    "edits",
    [
        ("30 * DAY", "1"),
        ("30 * DAY", "0"),
        ("timeout=DAY", "timeout=2 * DAY", "30 * DAY", "DAY"),
        (MONTH, "pause(30 * DAY)"),
        (MONTH, f"{MONTH}{NEXT}sk.sleep(1)"),
        ("30 * DAY)", f"20 * DAY){NEXT}sk.sleep(1)"),
    ],
)
def test_editing_a_duration_or_adding_a_later_wait_stays_safe(h, shop, edited, edits):
    run = edited(WAITS, *edits, signal="approve")
    paid = next(entry for entry in run.history() if entry.kind == "action")
    assert (paid.at - run.describe().created_at).days == 30


FIELDS = """
    class Edited(sk.Workflow):
        balance: int = sk.state_field(0)

        def run(self):
            sk.sleep(DAY)
            return self.balance

        @sk.signal
        def pay(self) -> None:
            self.balance += 500

        @sk.query
        def owed(self) -> int:
            return self.balance
"""


def test_a_field_that_looks_renamed_blocks(edited, deploy):
    run = edited(FIELDS, "balance", "credit", signal="pay", blocks="renamed_from='balance'")
    renamed = deploy(FIELDS, "balance", "credit")
    with pytest.raises(sk.DefinitionError, match="renamed_from"):
        renamed.handle(run.id).query("owed")


@pytest.mark.parametrize(("old_names", "result"), [("'balance'", 500), ("()", 0)])
def test_unless_it_says_what_it_was(edited, old_names, result):
    edits = ("balance", "credit", "field(0)", f"field(0, renamed_from={old_names})")
    run = edited(FIELDS, *edits, signal="pay")
    assert (run.result(), run.fields()["credit"]) == (result, result)


def test_saying_so_heals_a_run_that_the_rename_has_blocked_on_something_else(h, shop, deploy):
    source = FIELDS.replace("return self.balance", "return 0", 1).replace(
        "sk.sleep(DAY)",
        "sk.sleep(1); shop.step(str(self.balance)); self.balance = 0; sk.sleep(DAY)",
    )
    run = deploy(source).handle().start()
    run.signal("pay")
    h.advance(1)
    deploy(source, "balance", "credit")
    h.advance(DAY)
    assert_blocked(run, "another value")
    deploy(source, "balance", "credit", "field(0)", "field(0, renamed_from='balance')")
    h.advance(A_WHILE)
    assert status(run) == sk.Status.COMPLETED


def test_a_rename_can_be_rolled_back(h, deploy):
    run = deploy(FIELDS).handle().start_inline()
    renamed = deploy(FIELDS, "balance", "credit", "field(0)", "field(0, renamed_from='balance')")
    run.signal("pay").result()
    assert renamed.handle(run.id).query("owed") == 500
    deploy(FIELDS)
    h.advance(DAY)
    assert run.result() == 500


@pytest.fixture
def counting(h, shop):
    """A machine that has had three events, whose handler then gains the code `more`."""
    later = []

    class Counting(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on(Stop, self.count)

        def count(self, event):
            for more in later:
                more()
            return sk.ignore()

    def gain(more):
        run = Counting.handle().start()
        for _ in range(3):
            run.send(Stop()).result()
        later.append(more)
        run.send(Stop())
        h.drain()
        return run

    return gain


@pytest.mark.filterwarnings("ignore:Counting")
@pytest.mark.parametrize("kind", ["mute", "unused", "delayed", "checkpoint"])
def test_a_machine_makes_no_new_call_for_past_events(shop, counting, kind):
    counting(
        {
            "mute": lambda: [shop.notify.named("n")("sms")],
            "unused": lambda: shop.step.named("n")("sms"),
            "delayed": lambda: shop.step.named("n").delay("sms"),
            "checkpoint": lambda: sk.checkpoint("n", lambda: shop.done.append("sms")),
        }[kind]
    )
    assert shop.done == ["sms"]


@pytest.mark.filterwarnings("ignore:Counting")
def test_and_makes_up_no_result_for_one(shop, counting):
    run = counting(lambda: shop.step.named("n")("sms").lower())
    assert_blocked(run, "added to a transition that is over")
    assert shop.done == []


def test_a_signal_whose_class_has_gained_a_field_is_the_same_signal(h, deploy):
    source = """
        from dataclasses import dataclass

        @dataclass
        class Note:
            text: str

        class EditedBox(sk.Workflow):
            def run(self):
                sk.sleep(2 * DAY)

            @sk.signal
            def put(self, note: Note) -> None: ...

        class Edited(sk.Workflow):
            def run(self):
                EditedBox.handle("box").start().signal(EditedBox.put, Note("a"))
                sk.sleep(DAY)
    """
    run = deploy(source).handle().start_inline()
    deploy(source, "text: str", "text: str; urgent: bool = False")
    h.advance(DAY)
    assert status(run) == sk.Status.COMPLETED
