from enum import Enum

import pytest

import skipper_celery as sk
from tests.machines.parts import Ev, Go, S, stays, stoppable, to


class Other(Enum):
    X = 1


class Alien(sk.Event): ...


def nothing():
    pass


def faults(deployed):
    with pytest.raises(sk.DefinitionError) as raised:
        deployed.validate(None)
    return str(raised.value).split("\n- ")[1:]


def in_a(*wiring):
    def define(self, m):
        s = m.state(S.A)
        for wire in wiring:
            wire(s)
        stoppable(m)

    return define


def after(seconds, id=None):
    return lambda s: s.after(seconds, nothing, id=id)


def timeout(length):
    return lambda s: s.timeout(length, stays)


async def lazy(event): ...


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda self, m: m.state(S.A).after(1, nothing), "A: It is a dead end"),
        (lambda self, m: m.state(S.B).terminal(), "The initial state A is not defined"),
        (in_a(lambda s: s.immediately_transition_to(S.C)), "leads to C, which is not defined"),
        (in_a(lambda s: s.immediately_transition_to(S.A)), "for ever: A -> A"),
        (lambda self, m: stoppable(m, S.A, S.A), "A: It is defined twice"),
        (lambda self, m: stoppable(m, S.A, Other.X), "X: It is not a member of S"),
        (in_a(lambda s: s.terminal().immediately_transition_to(S.DONE)), "It is terminal"),
        (in_a(lambda s: s.on(Alien, stays)), "Alien has a handler, but is not a Ev"),
        (in_a(lambda s: s.on(Go(), stays)), "takes an event class"),
        (in_a(lambda s: s.on(Go)), "A handler was declared with no function"),
        (in_a(lambda s: s.on(Go, sk.stay())), "must be a plain function"),
        (in_a(lambda s: s.on(Go, lazy)), "must be a plain function"),
        (in_a(after(0)), "must be above zero"),
        (in_a(after("soon")), "must be a timedelta or a number"),
        (in_a(after(2), after(1)), "'#0' and '#1' are out of order"),
        (in_a(after(1), after(1)), "have the same duration"),
        (in_a(timeout(5), after(1)), "must be declared above the timeout"),
        (in_a(after(60), timeout(60)), "(1 min) must be shorter than the timeout"),
        (in_a(timeout(1), timeout(2)), "two timeouts"),
        (in_a(timeout(-1)), "can't be negative"),
        (in_a(after(1, "x"), after(2, "x")), "2 after hooks have the id 'x'"),
        (in_a(after(1, "#1"), after(2)), "2 after hooks have the id '#1'"),
    ],
)
def test_each_rule(machine, define, words):
    (fault,) = faults(machine(define))
    assert words in fault


def test_each_loop_is_one_fault_and_all_faults_come_at_once_with_nothing_stored(machine):
    @machine
    def deployed(self, m):
        for state, target in [(S.A, S.B), (S.B, S.C), (S.C, S.B), (S.DONE, S.DONE)]:
            m.state(state).immediately_transition_to(target)

    assert [fault.split(": ")[1] for fault in faults(deployed)] == ["B -> C -> B.", "DONE -> DONE."]
    with pytest.raises(sk.DefinitionError, match="B -> C -> B"):
        deployed.handle("r").start(None)
    with pytest.raises(sk.RunNotFound):
        deployed.handle("r").describe()


def test_what_is_fine(machine):
    deployed = machine(lambda self, m: (m.state(S.A), m.on(Go, stays)))
    assert deployed.handle().start(None).send(Go()).result().outcome is sk.Outcome.STAY
    machine(in_a(after(9), timeout(lambda: 1))).validate(None)


def test_two_events_with_one_alias(machine):
    class Family(sk.Event): ...

    class Paid(Family): ...

    class Settled(Family, alias="Paid"): ...

    (fault,) = faults(machine(lambda self, m: m.state(S.A).on(Paid, stays), family=Family))
    assert "share the alias 'Paid'" in fault


def test_renames_must_lead_somewhere(machine):
    deployed = machine(in_a(), state_renames={"OLD": "NWE", "B": "C"}, event_renames={"X": "Y"})
    assert len(faults(deployed)) == 3


def test_middleware_is_checked(machine):
    class Elsewhere(sk.Middleware[Other, Ev, object]):
        def after_transtion(self, context): ...

    def define(self, m):
        stoppable(m, S.A)
        m.middleware(Elsewhere())
        m.middleware(Elsewhere)

    text = " ".join(faults(machine(define)))
    for words in ("is for Other, not S", "Did you mean 'after_transition'", "takes an instance"):
        assert words in text


def test_handlers_on_a_terminal_state_only_warn(machine):
    deployed = machine(lambda self, m: m.state(S.A).terminal().on(Go, stays))
    with pytest.warns(UserWarning, match="A is terminal"):
        run = deployed.handle().start(None)
    assert run.result() == S.A


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        (lambda s: (s.on(Go, stays, guard=bool), s.on(Go, stays)), "never asks its later handler"),
        (lambda s: s.immediately_transition_to(S.DONE).on(Go, stays), "is left at once"),
    ],
)
def test_other_dead_handlers_warn_too(machine, wire, words):
    with pytest.warns(UserWarning, match=words):
        machine(in_a(wire)).validate(None)


def test_define_may_branch_on_the_input(machine):
    deployed = machine(lambda self, m: m.state(S.A).on(Go, to(S.A)) if self.input else None)
    deployed.validate(True)
    assert len(faults(deployed)) == 1


@pytest.mark.parametrize(
    "call", [lambda shop: shop.step("a"), lambda shop: sk.version("v", 1, 2), lambda shop: sk.now()]
)
def test_a_durable_call_in_define_is_an_error(shop, machine, call):
    with pytest.raises(sk.DefinitionError, match=r"Machine\.define only describes"):
        machine(lambda self, m: call(shop)).handle().start(None)
    assert shop.done == []


def test_a_machine_needs_its_type_parameters_and_no_run(machine):
    with pytest.raises(sk.DefinitionError, match=r"StateMachine\[States, Events, Input\]"):
        type("Bare", (sk.StateMachine,), {"define": nothing})
    with pytest.raises(sk.DefinitionError, match="has a run method"):
        machine(nothing, run=nothing)
    assert "no initial state" in faults(machine(in_a(), initial=None))[0]
