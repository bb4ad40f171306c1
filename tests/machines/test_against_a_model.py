"""Random machines, events, clock jumps and crashes, against a small interpreter."""

import random
from dataclasses import dataclass

import pytest

import skipper_celery as sk
from skipper_engine.execution.cache import Cache
from tests.machines.parts import Go, GoFast, Note, S, Stop
from tests.support.harnessed import Killed

EVENTS = [Go(), GoFast(), Note("yes"), Note(""), Stop()]
OPEN = [S.A, S.B, S.C]
# Far longer than the recovery from a crash, which the model doesn't wait for.
TICK = 1_000_000


@dataclass
class Plan:
    handlers: list  # of (event class, answer, guarded)
    afters: list
    timeout: tuple | None
    immediate: S | None


def random_machine(rng):
    def answer():
        return rng.choice([*OPEN, *OPEN, "stay", "ignore", "ignore", S.DONE])

    def handlers(most):
        events = rng.choices([Go, GoFast, Note, Stop], k=rng.randint(1, most))
        return [(event, answer(), event is Note and rng.random() < 0.5) for event in events]

    plans = {
        state: Plan(
            handlers(3),
            sorted(rng.sample(range(1, 6), rng.randint(0, 2))),
            (rng.randint(6, 9), answer()) if rng.random() < 0.6 else None,
            S.C if state is S.B and rng.random() < 0.3 else None,
        )
        for state in OPEN
    }
    return plans, handlers(1)


class Model:
    def __init__(self, plans, anywhere):
        self.plans, self.anywhere, self.effects, self.results = plans, anywhere, [], []
        self.states, self.inbox, self.state = [], [], None

    def enter(self, state, at):
        self.state, self.timers = state, []
        self.states.append(state)
        self.effects.append(f"enter {state.name}")
        if plan := self.plans.get(state):
            self.timers = [(at + delay, f"after {delay}", None) for delay in plan.afters]
            if plan.timeout:
                self.timers.append((at + plan.timeout[0], "timeout", plan.timeout[1]))
            if plan.immediate:
                self.answer(plan.immediate, at)

    def answer(self, answer, at):
        if answer in (None, "ignore"):
            return "IGNORED"
        self.effects += ["before", f"exit {self.state.name}"]
        self.enter(self.state if answer == "stay" else answer, at)
        return "STAY" if answer == "stay" else "TRANSITION"

    def work(self, now):
        """Events and timers go by their own times, and new timers count from `now`."""
        if self.state is None:
            self.enter(S.A, now)
        for event, sent_at in self.inbox:
            self.pass_time(sent_at, now)
            self.take(event, now)
        self.inbox = []
        self.pass_time(now, now)

    def pass_time(self, until, now):
        while self.timers and self.timers[0][0] < until:
            _due, effect, answer = self.timers.pop(0)
            self.effects.append(effect)
            self.answer(answer, now)

    def take(self, event, at):
        if self.state is S.DONE:
            return
        handlers = [*self.plans[self.state].handlers, *self.anywhere]
        _, answer, guarded = next((h for h in handlers if isinstance(event, h[0])), (0, 0, 0))
        if not answer:
            outcome = "NO_HANDLER"
        elif guarded and not event.text:
            outcome = "GUARD_REJECTED"
        else:
            self.effects.append(f"handle {event}")
            outcome = self.answer(answer, at)
        self.results.append((outcome, self.state))


def define_from(plans, anywhere, effect):
    class Audit(sk.Middleware):
        def before_transition(self, context):
            effect("before")

    def answering(answer, what):
        def handler(event=None):
            effect(what or f"handle {event}")
            fixed = {"stay": sk.stay(), "ignore": sk.ignore()}
            return fixed.get(answer) or sk.transition_to(answer)

        return handler

    def wire(builder, handlers):
        for event, answer, guarded in handlers:
            builder.on(event, answering(answer, None), (lambda e: e.text) if guarded else None)

    def define(self, m):
        for state in S:
            s = m.state(state)
            s.on_entry(lambda state=state: effect(f"enter {state.name}"))
            if (plan := plans.get(state)) is None:
                s.terminal()
                continue
            s.on_exit(lambda state=state: effect(f"exit {state.name}"))
            wire(s, plan.handlers)
            for delay in plan.afters:
                s.after(delay * TICK, lambda delay=delay: effect(f"after {delay}"))
            if plan.timeout:
                s.timeout(plan.timeout[0] * TICK, answering(plan.timeout[1], "timeout"))
            if plan.immediate:
                s.immediately_transition_to(plan.immediate)
        wire(m, anywhere)
        m.middleware(Audit())

    return define


@pytest.mark.filterwarnings("ignore:.*never")
@pytest.mark.parametrize("seed", range(60))
def test_the_engine_agrees_with_the_model(h, machine, faults, seed):
    rng, effects, dead = random.Random(seed), {}, []
    plans, anywhere = random_machine(rng)
    model, clock = Model(plans, anywhere), h.engine.clock

    def maybe_die(*_):
        if dead or rng.random() < 0.04:
            dead.append(True)
            raise Killed

    mode, repeats, deaths = rng.choice([sk.IMMEDIATE, sk.EVENTUAL]), [], []

    @sk.action(checkpoint_mode=mode)
    def effect(what: str) -> None:
        repeats.append(sk.idempotency_key() in effects)
        # As a provider would, by its key.
        assert effects.setdefault(sk.idempotency_key(), what) == what
        maybe_die()

    # Half of the seeds have two workers that keep parked machines, and one that doesn't.
    workers = [None, *(Cache(shortest=1, replays_at_growth=1000) for _ in range(seed % 2 * 2))]

    def work():
        while True:
            try:
                h._cache = rng.choice(workers)
                h.advance(40)
                if "cut short 5 times" not in (run.describe().reason or ""):
                    return
                run.retry()  # as an operator would, after a streak of bad luck
            except Killed:
                deaths.append(True)
                dead.clear()

    faults.at("before_commit", "after_commit", "before_abandon", do=maybe_die)
    began, now, receipts = clock.at, 0, []
    run = machine(define_from(plans, anywhere, effect)).handle().start(None)
    for number in range(1, 26):
        # Half a tick off, and each a little later, so that no event ties with a timer.
        now = int(now) + rng.choice([1, 1, 2, 5, 12]) + 0.3 + number / 100
        clock.at = began + round(now * TICK) * 10**9
        event = rng.choice(EVENTS)
        if not run.describe().status.is_final:
            receipts.append(run.send(event))
        model.inbox.append((event, now))
        if rng.random() < 0.5:  # or else the workers are down
            work()
            model.work(now)
    work()
    model.work(now)

    assert list(effects.values()) == model.effects
    assert [visit.state for visit in run.snapshot().state_history] == model.states
    results = [receipt.result() for receipt in receipts if receipt.status != "unused"]
    assert [(result.outcome, result.state) for result in results] == model.results
    assert run.state() == model.state
    assert mode is sk.EVENTUAL or sum(repeats) <= len(deaths)  # only what was in flight
