"""A ledger watches reruns through crashes, and through programs that are made up from seeds."""

import random
from itertools import count

import pytest

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.recovery.test_rerun_families import define_leg
from tests.support.asserting import status


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["declined", "unanswered"])
def test_no_crash_doubles_an_effect(h, ledger, trouble):
    leg = define_leg(ledger)

    @sk.workflow
    def order() -> None:
        ledger.send("quote")
        leg.handle("hotel").start("hotel", True).result()
        ledger.charge("card")
        sk.gather([ledger.send.delay("parcel")])

    def scenario(h):
        ledger.reset()
        run = order.handle("r").start()
        for what in ("confirm hotel", "parcel"):
            setattr(ledger, trouble, {what})
            h.drain()
            run = run.rerun()
        ledger.mend()
        run.result()
        assert set(ledger.standing.values()) == {1} and len(ledger.standing) == 5

    assert Harness.crash_everywhere(scenario).points > 50


def made_up(chance, names, depth=0):
    """A program is a list of nodes, each a kind and a name or more programs."""
    kinds = ["charge", "send", "send", "delay", "sleep"] + ["branches", "children"] * (depth < 2)
    nodes = []
    for kind in chance.choices(kinds, k=chance.randint(1, 4 - depth)):
        inner = [made_up(chance, names, depth + 1) for _ in range(2)] if kind in kinds[5:] else []
        nodes.append([kind, f"{kind} {next(names)}", inner])
    return nodes


def calls_of(nodes):
    for kind, name, inner in nodes:
        yield from [name] * (kind in ("charge", "send", "delay"))
        yield from (call for program in inner for call in calls_of(program))


@pytest.mark.parametrize("seed", range(40))
def test_an_effect_is_only_repeated_if_the_plan_said_so(h, ledger, seed):
    def follow(nodes):
        for kind, name, inner in nodes:
            if kind == "branches":
                sk.gather([sk.spawn(follow, program) for program in inner])
            elif kind == "children":
                sk.gather([program.handle().start(one) for one in inner])
            elif kind == "delay":
                ledger.send.delay(name).result()
            elif kind == "sleep":
                sk.sleep(1 + sk.random())
            else:
                getattr(ledger, kind)(name)

    @sk.workflow
    def program(nodes: list) -> None:
        follow(nodes)

    chance = random.Random(seed)
    nodes = [*made_up(chance, count()), ["send", "send last", []]]
    calls, repeats = list(calls_of(nodes)), 0
    run = program.handle("r").start(nodes)
    for failures in (2, 1, 1, 0):
        ledger.mend()
        for name in chance.choices(calls, k=failures):
            is_lost = chance.random() < 0.3 and not name.startswith("charge")
            (ledger.unanswered if is_lost else ledger.declined).add(name)
        h.advance(200)
        if status(run) == "COMPLETED":
            break
        repeats += sum(step.repeats_an_effect for step in run.rerun(dry_run=True).again)
        run = run.rerun()

    assert status(run) == "COMPLETED", run.describe()
    assert sorted(ledger.standing) == sorted(calls)
    assert all(ledger.standing[name] == 1 for name in calls if name.startswith("charge"))
    assert sum(ledger.standing.values()) - len(calls) == repeats
