"""The other side of every action. Like a payment gateway, it acts once for each key."""

from weakref import WeakKeyDictionary

from greenlet import getcurrent

import skipper_celery as sk
from skipper_engine import limits
from tests.simulation import invariants
from tests.simulation.processes import POLICY, Shutdown, held_lease
from tests.simulation.workflows import BLIND, place_of

_CUTS = {"charge": "charges cut short", "ship": "shipments cut short"}


class Provider:
    def __init__(self, world):
        self._world = world
        self._keys, self._labels = {}, {}
        self._kills = {}
        # For each lease, the last call under it that has to be recorded at once.
        self._unrecorded = WeakKeyDictionary()
        # For each lease, the key of its latest call, and how many signals the run had by then.
        self._latest = WeakKeyDictionary()
        # The labels of the calls that took effect, by their kind.
        self.effects = {kind: [] for kind in ("charge", "refund", "notify", "ship", "decline")}
        # The true time, the kind and the label of each, in their order.
        self.firsts = []
        # Not those that only a replaced owner made: its late call is outside the promise.
        self._shipments = set()
        # From a charge's key to that of its refund.
        self._refunds = {}

    def call(self, kind, label, undoes=None):
        world, process, key = self._world, getcurrent().process, sk.idempotency_key()
        lease = held_lease.get()
        world.note(f"{kind} {label}, under epoch {lease.run.epoch}")
        self._check_key(key, (kind, label))
        self._check_start(key, label, lease, process.now())
        if undoes:
            self._check_order(undoes, key, label, lease.run)
        self._check_flags(key, lease)
        process.step()
        world.troubles.before_the_effect(label)
        self._take_effect(kind, label, key)
        if kind == "ship" and world.observer.runs[lease.run.id].epoch == lease.run.epoch:
            self._shipments.add(label)
        if kind in _CUTS and world.faults.strike(_CUTS[kind]):
            self._cut_short(process)
        if world.faults.strike("actions that kill five workers"):
            self._kills.setdefault(key, limits.LOST_LEASES)
        if self._kills.get(key):
            self._kills[key] -= 1
            process.crash()
        if world.faults.strike("slow actions"):
            process.sleep(world.random.randrange(2 * POLICY.lease))
        process.step()
        world.troubles.after_the_effect(kind, label)
        if kind in ("charge", "refund", "ship"):
            self._unrecorded[lease] = key
        return label

    def shipments_since(self, label):
        """Those that came after this step in its run, or after that run's start in its parent."""
        id, generation, number = place_of(label)
        found = {
            shipment
            for shipment in self._shipments
            if (place := place_of(shipment))[:2] == (id, generation) and place[2] > number
        }
        start = self._world.clients.start_of(id)
        return found | (self.shipments_since(start) if start else set())

    def _take_effect(self, kind, label, key):
        if label not in self.effects[kind]:
            self.effects[kind].append(label)
            self.firsts.append((self._world.scheduler.now, kind, label))
            self._world.count("actions")
        elif key in self._world.observer.results:
            self._world.count("attempts by a replaced owner that landed after the record")
        else:
            self._world.count("repeats of an unrecorded action")

    def _cut_short(self, process):
        """The worst moment for a cancel: money has moved, and no record says so."""
        if self._world.random.random() < 0.5:
            self._world.clients.cancel_now(sk.run_id())
        if self._world.random.random() < 0.5:
            process.crash()
        raise Shutdown

    def _check_key(self, key, call):
        """A label has the outcomes that led to its call, so this also sees a branch that flips."""
        if self._keys.setdefault(call, key) != key:
            self._world.fail("keys", f"{call} was made with two keys.")
        if self._labels.setdefault(key, call) != call:
            self._world.fail("keys", f"{call} has the key of {self._labels[key]}.")

    def _check_start(self, key, label, lease, now):
        """Nothing can stop an owner that has passed its last check, or whose clock is behind.

        So an action may start only under a lease that was taken before its result was recorded,
        and that by the process's own clock has not run out.
        """
        observer, run, fail = self._world.observer, lease.run, self._world.fail
        if key in observer.results and observer.results[key].epoch <= run.epoch:
            fail("repeated", f"{label} was recorded, and has started again.")
        if observer.expiries[run.id, run.epoch] <= now:
            fail("expired", f"{label} has started under a lease that had run out.")
        if (last := self._unrecorded.get(lease)) and last not in observer.results:
            fail("unrecorded", f"{label} has started before {self._labels[last]} was recorded.")

    def _check_flags(self, key, lease):
        observer = self._world.observer
        run, (last, inbox) = observer.runs[lease.run.id], self._latest.get(lease, (key, 0))
        # After a lost lease, the call in flight has to be repeated as it was.
        is_free = run.epoch == lease.run.epoch and run.epoch not in observer.takeovers[run.id]
        if last != key and is_free and not (run.cancel or run.ending):
            for failure in invariants.of_a_next_action(run, observer.mail(run), inbox):
                self._world.fail(*failure)
        self._latest[lease] = key, run.inbox

    def _check_order(self, undoes, key, label, run):
        world, observer = self._world, self._world.observer
        if observer.runs[run.id].epoch == run.epoch:
            if undoes not in observer.results and not label.endswith(BLIND):
                world.fail("undo order", f"{label} is being undone, and has no recorded result.")
            charges = observer.charges[run.id]
            newer = charges[charges.index(undoes) + 1 :] if undoes in charges else []
            if any(
                self._refunds.get(charge) not in observer.results
                and not self.shipments_since(self._labels[charge][1])
                for charge in newer
            ):
                world.fail("undo order", f"{label} is not the newest charge left to undo.")
            if undoes not in self._refunds and sk.run_id() != run.id:
                world.count("undos of a completed child's charges")
        self._refunds[undoes] = key
