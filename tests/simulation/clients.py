"""What the app and its operator do: start runs, signal them, cancel them and repair them."""

from contextlib import suppress
from functools import partial
from itertools import count

import skipper_celery as sk
from skipper_engine.clock import SECOND
from skipper_engine.runs.reading import needs_a_person
from tests.simulation import invariants, person
from tests.simulation.scheduler import MILLISECOND
from tests.simulation.workflows import SAGAS, BatchedTab, Heedful, Leave, Listening, Order, Tab

_STEPS = ["charge", "notify", "wait", "ship"] * 3 + ["child"] * 2
_STEPS += ["sleep", "gather", "first", "continue", "hurried", "blind", "guarded", "mail", "bug"]
_SHIPMENTS = ("plain", "plain", "guarded", "delayed")
_FOR_EVER = ("WAITING", None, None)


class Clients:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self._tokens = count(2)
        self._handles, self._workflows = {}, {}
        # What callers were told had been stored.
        self.started, self.receipts, self.withdrawn = {}, set(), set()
        # From the label of a parent's step to the id of the child that it started.
        self.children = {}
        # The children that are not to be undone with their parents.
        self.independent = set()

    def begin(self):
        random = self._random
        for number in range(random.randint(1, 2)):
            is_machine = random.random() < 0.25
            workflow = random.choice((Tab, BatchedTab) if is_machine else SAGAS)
            timeout = random.uniform(0.01, 8) if random.random() < 0.15 else None
            handle = self._handles[f"r{number}"] = workflow.handle(f"r{number}", timeout=timeout)
            self._workflows[handle.id] = workflow
            input = random.uniform(0.02, 4) if is_machine else self._plan(is_child=False)
            self._later(partial(self._start, handle, input, timeout), random.randrange(SECOND))
            for _ in range(random.randint(0, 2)):
                self._later(partial(self._burst, handle), self._some_time())
            if random.random() < 0.25:
                self._later(partial(self._cancel, handle), self._some_time())

    def operate(self):
        """Repair the runs that ask for it. Once faults stop, end the waits with no deadline."""
        world = self._world
        for run in world.observer.runs.values():
            if needs_a_person(run):
                if not world.faults.are_over and self._random.random() < 0.1:
                    self.cancel_now(run.id)
                else:
                    self._later(partial(person.repair, world, run))
            elif world.faults.are_over and (run.status, run.due_at, run.awaited) == _FOR_EVER:
                self._later(partial(self._close, self._handles[run.id]))

    def cancel_now(self, id, delay=0):
        """Of a child's id, the run at the top of its family."""
        self._later(partial(self._cancel, self._handles[id.partition("/")[0]], aim=False), delay)

    def after_sending(self, receipt):
        pass

    def expect_more(self):
        """Whether runs are yet to be started."""
        return False

    def failures(self):
        """What is wrong in the end with work that only these clients know."""
        return ()

    def note_child(self, label, id, is_tied):
        self.children[label] = id
        if not is_tied:
            self.independent.add(id)

    def start_of(self, id):
        """The label of the step that started this run, if it is a child."""
        return next((label for label, child in self.children.items() if child == id), None)

    def _plan(self, is_child):
        random, plan = self._random, []
        for kind in random.choices(_STEPS, k=random.randint(1, 3) if is_child else 4):
            seconds = random.choice((0, 0.02, 0.5, 2, 4))
            if kind == "child" and not is_child:
                workflow, is_tied = random.randrange(len(SAGAS)), random.random() < 0.8
                plan.append([kind, [workflow, self._plan(is_child=True), is_tied]])
            elif kind == "wait" and not is_child and random.random() < 0.3:
                plan.append([kind, None])
            elif kind == "ship":
                plan += [["charge", None], [kind, random.choice(_SHIPMENTS)]]
            elif kind != "child":
                plan.append([kind, 2 if kind == "gather" else seconds])
        if random.random() < 0.3:
            return [*plan, ["decline", None]]
        return plan + [["ship", "last"]] * (not is_child and random.random() < 0.25)

    def _some_time(self):
        return self._random.randrange(self._random.choice((SECOND, 8 * SECOND)))

    def _later(self, work, delay=0):
        def call():
            with suppress(sk.RunNotFound, sk.RunFinished):
                work()

        self._random.choice(self._world.apps).spawn(call, delay)

    def _start(self, handle, input, timeout):
        if timeout:
            self._world.stopwatch.start(handle.id, timeout)
        start = handle.start_inline if self._random.random() < 0.3 else handle.start
        insist(lambda: start(input))
        self.started[handle.id] = input
        if self._random.random() < 0.5:
            self._burst(handle)

    def _burst(self, handle):
        """Each signal wakes the run, so the next one races it as it parks again."""
        self._aim(handle)
        for _ in range(self._random.randint(1, 3)):
            token = next(self._tokens)
            once = handle.once(str(token))
            if isinstance(handle, sk.MachineHandle) and self._random.random() < 0.6:
                receipt = insist(partial(once.send, Order(token)))
            elif self._workflows[handle.id] is Heedful and self._random.random() < 0.6:
                receipt = insist(partial(once.signal, Heedful.flag, token))
            else:
                receipt = insist(partial(once.signal, Listening.add, token))
            self.receipts.add((handle.id, receipt.number, token))
            self._world.count("signals")
            self.after_sending(receipt)
            self._world.scheduler.pause(self._random.randrange(20 * MILLISECOND))

    def _cancel(self, handle, aim=True):
        if aim:
            self._aim(handle)
        insist(handle.cancel)
        for failure in invariants.of_an_accepted_cancel(self._world.observer.runs[handle.id]):
            self._world.fail(*failure)
        self._world.count("cancels")

    def _aim(self, handle):
        """Half of the time, wait until the run's deadline is a moment away, or a moment past."""
        run, scheduler = self._world.observer.runs.get(handle.id), self._world.scheduler
        if run and run.due_at and self._random.random() < 0.5:
            miss = self._random.randint(-8 * MILLISECOND, 8 * MILLISECOND)
            scheduler.pause(run.due_at - scheduler.now + miss)
            self._world.count("sends aimed at a deadline")

    def _close(self, handle):
        if not isinstance(handle, sk.MachineHandle):
            handle.signal(Listening.close)
        else:
            # Under faults most timers are overdue, which would hide one that fires early.
            is_done = self._random.random() < 0.6
            handle.send(Leave() if is_done else Order(next(self._tokens)))


def insist(call):
    while True:
        with suppress(sk.StoreError):
            return call()
