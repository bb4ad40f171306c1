"""A repair reaches only the step that its operator saw, through the site, its API and the CLI."""

import json
from types import SimpleNamespace

import pytest

import skipper_celery as sk
from skipper_celery.client.handles import Handle
from skipper_celery.operating import bulk
from skipper_engine.client import earlier_repairs

TOOLS = ["site", "api", "cli"]
FAMILIES = ["alone", "through a parent", "siblings", "child, then parent"]


@pytest.fixture
def bank(h):
    """`bank.stuck(family)` gives the run "r", which is at the first of two undos that fail."""
    bank = SimpleNamespace(broken={"a", "b"})

    @sk.action
    def charge(name: str) -> None: ...

    @charge.compensate
    def refund(_: None, name: str) -> None:
        if name in bank.broken:
            raise KeyError(name)

    @sk.action
    def ship() -> None:
        raise TypeError("no address")

    @sk.workflow
    def order(names: str, is_blocked: bool = False) -> None:
        for name in names:
            charge(name)
        if is_blocked:
            ship()
        raise ValueError("out of stock")

    @sk.workflow
    def basket(own: str, orders: list[str]) -> None:
        for name in own:
            charge(name)
        sk.gather([order.handle(f"order-{names}").start(names) for names in orders])

    def stuck(family, id="r"):
        run = {
            "alone": lambda: order.handle(id).start("ab"),
            "through a parent": lambda: basket.handle(id).start("", ["ab"]),
            "siblings": lambda: basket.handle(id).start("", ["a", "b"]),
            "child, then parent": lambda: basket.handle(id).start("a", ["b"]),
        }[family]()
        h.drain()
        assert (run.describe().status, run.describe().action) == ("BLOCKED", "refund")
        return run

    vars(bank).update(stuck=stuck, order=order)
    return bank


def resolved(skipper):
    histories = (skipper.handle(run.id).history() for run in skipper.runs())
    return sum(entry.outcome == "resolved" for history in histories for entry in history)


@pytest.mark.parametrize("verb", ["resolve", "retry"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tool", TOOLS)
def test_the_second_operator_is_refused(h, skipper, bank, operators, tool, family, verb):
    run, operator = bank.stuck(family), operators[tool]
    first, second = operator.look("r"), operator.look("r")
    assert operator.repair("resolve", "r", first) is None
    h.drain()

    assert "nothing was changed" in operator.repair(verb, "r", second)
    assert (run.describe().status, resolved(skipper)) == ("BLOCKED", 1)

    assert operator.repair("resolve", "r", operator.look("r")) is None
    h.drain()
    assert (run.describe().status, resolved(skipper)) == ("FAILED", 2)


@pytest.mark.parametrize("verb", ["resolve", "retry"])
@pytest.mark.parametrize("family", ["alone", "through a parent"])
@pytest.mark.parametrize(
    ("tool", "names_it"),
    [("site", True), ("api", True), ("api", False), ("cli", True), ("cli", False)],
)
def test_the_write_itself_checks_the_step(
    h, skipper, bank, operators, monkeypatch, tool, names_it, family, verb
):
    run, operator, repair = bank.stuck(family), operators[tool], getattr(Handle, verb)

    def overtaken(*args, **kwargs):
        monkeypatch.setattr(Handle, verb, repair)
        run.resolve()
        h.drain()
        repair(*args, **kwargs)

    monkeypatch.setattr(Handle, verb, overtaken)
    assert "is not stuck at" in operator.repair(verb, "r", names_it and operator.look("r"))
    assert (run.describe().status, resolved(skipper)) == ("BLOCKED", 1)


@pytest.mark.parametrize("tool", ["api", "cli"])
def test_a_run_that_was_seen_at_no_step_is_not_resolved_at_one(
    h, skipper, bank, operators, monkeypatch, tool
):
    resolve = Handle.resolve
    monkeypatch.setattr(Handle, "resolve", lambda *a, **k: [h.drain(), resolve(*a, **k)])
    bank.order.handle("r").start("ab")
    assert "has moved on" in operators[tool].repair("resolve", "r", None)
    assert resolved(skipper) == 0


@pytest.mark.parametrize("first", ["the same tool", "code, at the stuck run", "a retry"])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tool", "how"), [("api", '"step": "{}"'), ("cli", "--step {}")])
def test_after_another_repair_a_resolve_has_to_name_its_step(
    h, skipper, bank, operators, tool, how, family, first
):
    run, operator = bank.stuck(family), operators[tool]
    stuck = skipper.handle(run.describe().blocked_by or "r")
    if first == "the same tool":
        assert operator.repair("resolve", "r", None) is None
    elif first == "a retry":
        bank.broken.remove(stuck.describe().input["names"][-1])
        stuck.retry()
    else:
        stuck.resolve()
    h.drain()
    before = resolved(skipper)

    assert how.format(run.describe().step) in operator.repair("resolve", "r", None)
    assert (run.describe().status, resolved(skipper)) == ("BLOCKED", before)


@pytest.mark.parametrize("family", ["alone", "through a parent"])
@pytest.mark.parametrize("tool", ["api", "cli"])
def test_retries_of_the_same_step_leave_it_obvious(h, bank, operators, tool, family):
    bank.stuck(family)
    for verb in ("retry", "retry", "resolve", "retry"):
        assert operators[tool].repair(verb, "r", None) is None
        h.drain()


def test_two_undos_of_one_action_can_be_told_apart(h, bank):
    run = bank.stuck("alone")
    run.resolve()
    h.drain()
    stuck = [entry.arguments for entry in run.history() if entry.outcome == "stuck"]
    assert stuck == [{"name": "b"}, {"name": "a"}]


def test_a_resolve_meant_for_a_cancelled_action_spares_the_undo(h, bank, operators):
    run = bank.order.handle("r").start("a", is_blocked=True)
    h.drain()
    run.cancel()
    h.drain()
    assert "an earlier step, ship #" in operators["cli"].repair("resolve", "r", None)


def test_a_repair_in_an_earlier_generation_counts(h, operators):
    @sk.action
    def send() -> None:
        raise TypeError

    @sk.workflow
    def monthly() -> None:
        send()
        sk.continue_as_new()

    monthly.handle("r").start()
    h.drain()
    assert operators["cli"].repair("resolve", "r", None) is None
    h.drain()
    assert "an earlier generation" in operators["cli"].repair("resolve", "r", None)


def test_a_family_too_large_to_look_through_needs_a_step(bank, operators, monkeypatch):
    monkeypatch.setattr(earlier_repairs, "_MOST_RUNS", 2)
    bank.stuck("siblings")
    assert "too many descendants" in operators["cli"].repair("resolve", "r", None)


@pytest.mark.parametrize("verb", ["resolve", "retry"])
@pytest.mark.parametrize("which", [["--action", "refund", "--yes"], ["p", "q"]])
def test_a_bulk_repair_keeps_to_the_steps_that_it_listed(
    h, bank, operators, monkeypatch, which, verb
):
    runs = [bank.stuck("alone", id) for id in "pq"]
    overtake = [lambda: [runs[1].resolve(), h.drain()]]
    monkeypatch.setattr(bulk.time, "sleep", lambda _: overtake and overtake.pop()())
    tally = json.loads(operators["cli"].run(verb, *which, "--json").stdout)
    assert (tally["done"], list(tally["refused"])) == (["p"], ["q"])
    assert runs[1].describe().status == "BLOCKED"


def test_a_bulk_resolve_that_is_run_again_spares_the_next_undo(h, skipper, bank, operators):
    run, words = bank.stuck("alone"), ["resolve", "--action", "refund", "--yes"]
    for code in (0, 1):
        assert operators["cli"].run(*words).exit_code == code
        h.drain()
    assert resolved(skipper) == 1
    assert operators["cli"].run(*words, "--step", run.describe().step).exit_code == 0


def test_naming_the_action_rules_out_repairs_of_other_actions(h, bank, operators):
    run = bank.order.handle("r").start("a", is_blocked=True)
    for action in ("ship", "refund"):
        h.drain()
        assert "Done: 1." in operators["cli"].run("resolve", "--action", action, "--yes").output
    h.drain()
    assert run.describe().status == "FAILED"
