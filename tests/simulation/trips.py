"""A second kind of work: runs with branches and streams, whose senders withdraw signals."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

import skipper_celery as sk
from skipper_engine.client.streams import decoded
from skipper_engine.clock import SECOND
from skipper_engine.history.records import WAIT, SwitchKind, key_of
from skipper_engine.store.rows import Item
from tests.simulation import workflows
from tests.simulation.clients import Clients, insist
from tests.simulation.scheduler import MILLISECOND, this_thread
from tests.simulation.workflows import Listening, charge, decline, notify, ship

_STEPS = ["charge", "notify", "wait"] * 3 + ["sleep", "talk", "spawn", "delayed"] * 2
_STEPS += ["guarded", "bug"]
_WORDS = ["one", "two", "three"]
_ITEMS = f"SELECT {', '.join(Item._fields)} FROM skipper_items WHERE uid = ? ORDER BY number"


@sk.action(name="simulation.talk", retry=sk.Retry(delay=0.5, backoff=1))
def talk(label: str) -> str:
    process = this_thread().process
    process.world.provider.call("notify", label)
    for word in _WORDS:
        sk.emit([label, word])
        process.sleep(process.world.random.choice((1, 60, 700)) * MILLISECOND)
        process.step()
        try:
            sk.progress(word)
        except sk.Cancelled:
            process.world.count("actions that were told to stop")
            raise
    return label


class Trip(Listening, name="simulation.Trip"):
    """Each label has the trail of all legs so far, so a replay in another order gets other keys."""

    def run(self, plan: dict) -> None:
        self.trail = []
        legs = [sk.spawn(self._leg, f"0.{n}", leg) for n, leg in enumerate(plan["legs"][1:])]
        self._leg("0.main", plan["legs"][0])
        if plan["then"] == "race":
            sk.first(legs).result()
            for leg in legs:
                leg.cancel()
        elif plan["then"] != "leave":
            sk.gather(legs)
        if plan["then"] == "ship":
            sk.spawn(sk.sleep, 0.5)
            sk.spawn(self._ship)

    def _ship(self):
        ship(f"{sk.run_id()}@0:1")
        sk.clear_compensations()

    def _leg(self, name, steps):
        for number, (kind, argument) in enumerate(steps):
            self._take(kind, argument, f"{name}.{number}")
            self.trail.append(f"{name}.{number}")
            sk.emit(self.trail[:])

    def _take(self, kind, argument, place):
        world, label = this_thread().process.world, f"{sk.run_id()}@0:{place}"
        match kind:
            case "charge":
                charge(label)
            case "delayed":
                charge.delay(label).result()
            case "guarded":
                with workflows.reporting(label):
                    charge(label)
            case "notify":
                notify(f"{label} {self.trail} {self.tokens} {sk.uuid4().hex[:6]}")
            case "talk":
                talk(label)
            case "sleep":
                world.stopwatch.start(label, argument)
                sk.sleep(argument)
                world.stopwatch.stop(label)
            case "wait":
                had = len(self.tokens)
                met = sk.wait_until(lambda: self.closed or len(self.tokens) > had, argument)
                notify(f"{label} {met} {self.trail} {self.tokens}")
            case "spawn":
                sk.spawn(self._leg, place, argument).result()
            case "bug":
                world.troubles.in_workflow_code()
            case "decline":
                decline(label)


class BatchedTrip(Trip, name="simulation.BatchedTrip", checkpoint_mode=sk.EVENTUAL):
    pass


class Travellers(Clients):
    def __init__(self, world):
        super().__init__(world)
        self._trips = {}

    def begin(self):
        random = self._random
        if random.random() < 0.25:  # sagas and machines have their signals withdrawn too
            return super().begin()
        workflow = self._workflows["r0"] = random.choice((Trip, BatchedTrip))
        timeout = random.uniform(0.01, 8) if random.random() < 0.15 else None
        handle = self._handles["r0"] = workflow.handle("r0", timeout=timeout)
        legs = [self._leg() for _ in range(random.randint(2, 4))]
        if random.random() < 0.25:
            random.choice(legs).append(["decline", None])
        plan = {"legs": legs, "then": random.choice(("gather", "race", "leave", "ship"))}
        self._trips["r0"] = plan
        self._later(partial(self._start, handle, plan, timeout), random.randrange(SECOND))
        for _ in range(random.randint(0, 2)):
            self._later(partial(self._burst, handle), self._some_time())
        if random.random() < 0.3:
            self._later(partial(self._cancel, handle), self._some_time())

    def after_sending(self, receipt):
        if self._random.random() < 0.5:
            self._later(partial(self._withdraw, receipt), self._random.randrange(40 * MILLISECOND))

    def failures(self):
        world = self._world
        for id, plan in self._trips.items():
            if (run := world.observer.runs.get(id)) is None:  # its sender died first
                continue
            items = [
                decoded(Item(*row)) for row in world.database.driver.execute(_ITEMS, [run.uid])
            ]
            history = world.observer.history(run)
            world.counts["branches"] += sum(key.action == "#spawn" for key in history.steps)
            world.counts["stream items"] += len(items)
            yield from _stream(run, plan, items, world.counts["resolves by a person"] > 0)
            yield from _deadlines(run, history, world.observer.mail(run))

    def _leg(self, is_nested=False):
        random, leg = self._random, []
        for kind in random.choices(_STEPS, k=random.randint(1, 2)):
            if kind != "spawn":
                leg.append([kind, random.choice((0, 0.02, 0.5, 2, 4))])
            elif not is_nested:
                leg.append([kind, self._leg(is_nested=True)])
        return leg

    def _withdraw(self, receipt):
        with suppress(sk.Rejected, sk.RunBlocked):
            try:
                insist(lambda: receipt.result(0, withdraw=True))
            except TimeoutError:
                self.withdrawn.add((receipt.run_id, receipt.number))
                self._world.count("signals withdrawn")


def _stream(run, plan, items, may_be_resolved):
    if [item.number for item in items] != list(range(1, len(items) + 1)):
        yield "stream", f"The stream of {run.id} has a gap."
    trails = [item.value for item in items if item.call is None]
    if any(trail[:-1] != earlier for earlier, trail in zip([[], *trails], trails, strict=False)):
        yield "stream", f"{run.id} has emitted {trails}, which is not one trail."
    is_whole = run.status == "COMPLETED" and plan["then"] != "race"
    if is_whole and len(trails) != sum(map(_length, plan["legs"])):
        yield "skipped", f"{run.id} is complete, and has only taken {trails[-1:]}."
    said = defaultdict(lambda: defaultdict(list))
    for item in items:
        if item.call:
            said[item.value[0]][item.attempt].append(item.value[1])
    taken = Counter(f"{run.id}@0:{trail[-1]}" for trail in trails)
    for label, attempts in said.items():
        if any(words != _WORDS[: len(words)] for words in attempts.values()):
            yield "stream", f"The attempts of {label} have emitted {dict(attempts)}."
        if taken[label] and not may_be_resolved and attempts[max(attempts)] != _WORDS:
            yield "stream", f"{label} has returned, and its last attempt has not all its items."


def _length(leg):
    return sum(1 + (_length(argument) if kind == "spawn" else 0) for kind, argument in leg)


def _deadlines(run, history, mail):
    """No signal is applied while a branch is in a wait whose deadline it has missed."""
    sent, deadlines = {one.seq: one.sent_at for one in mail}, {}
    for switch in history.switches:
        key = key_of(*switch[:3])
        if switch.kind == SwitchKind.YIELD and switch.action == WAIT:
            wait = history.steps[key]
            if wait.last.until != wait.last.began and not wait.optional:
                deadlines[key] = wait.last.until
        elif switch.kind == SwitchKind.RESUME:
            deadlines.pop(key, None)
        elif switch.signal and any(until < sent[switch.signal] for until in deadlines.values()):
            yield "deadline", f"A wait of {run.id} has taken a signal from after its deadline."
