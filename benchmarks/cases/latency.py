"""How soon a parked run acts on what it is sent. Two worker processes wait for it."""

import statistics
import time

from benchmarks.cases.measures import PAUSE, ms_to_action, signal_ms, wait_until_parked
from benchmarks.report.results import Result, Target
from benchmarks.rig import restate
from benchmarks.rig.checks import require
from benchmarks.rig.contenders import Dbos, Floor, Skipper
from benchmarks.rig.rounds import Sample, Trial, alike, compare, interleave

# The timed events lie around the one in question, and the untimed ones come just before them.
UNTIMED, TIMED = 4, 11
# A wake-up is slow if it takes this many times the median.
SLOW = 5


def signal(lab):
    """Signal to next action"""
    contenders = [lab.enter(kind, workers=2) for kind in (Skipper, Dbos, Floor)]
    skipper, dbos, _ = series = compare(lab, alike(contenders, signal_ms), lab.size(50, 5))
    target = Target("Skipper's time to DBOS's", skipper.median / dbos.median, at_most=1)
    yield Result("Signal to next action", "ms", series, [target])


def round_trip(lab):
    """From `start` until `result()` has the answer, through a worker"""
    contenders = [lab.enter(kind, workers=2) for kind in (Skipper, Dbos, *restate.if_installed())]
    skipper, *peers = series = compare(lab, alike(contenders, _round_trip_ms), lab.size(100, 5))
    best = min(peers, key=lambda peer: peer.median)
    subject = f"Skipper's time to the best peer's ({best.name})"
    target = Target(subject, skipper.median / best.median, at_most=0.5)
    yield Result("Start to result, 5 actions", "ms", series, [target])


def _round_trip_ms(lab, contender, runs):
    slots, times = lab.ledger.reserve(5 * runs), []
    with lab.metered(contender) as usage:
        for first in slots[::5]:
            call = contender.client.timed("round_trip", first, 5)
            require(call.value == sum(range(first, first + 5)), "A run gave a wrong result.")
            times.append(1000 * call.seconds)
            time.sleep(PAUSE)
    lab.ledger.require_once(slots)
    return Sample(statistics.median(times), usage)


def machine(lab):
    """A machine's 10,000th event and its 10th, on warm workers"""
    yield _young_and_old(lab, Coin, lab.size(10_000, 100), "A machine's event to its action")


def workflow(lab):
    """A plain workflow's 20,000th signal and its 10th, on warm workers"""
    yield _young_and_old(lab, Listener, lab.size(20_000, 100), "A workflow's signal to its action")


def _young_and_old(lab, kind, age, title):
    skipper, backlog = lab.enter(Skipper), age - 10
    veteran = kind(lab, skipper, backlog + lab.rounds * (UNTIMED + TIMED))
    veteran.pile_up(backlog)
    skipper.start_workers(2)  # Only now, or they would fight the sender for the row.
    veteran.wait_until_grown()
    trials = [
        Trial(f"10th {kind.noun}", skipper, lambda *_: kind(lab, skipper).wake_ms()),
        Trial(f"{age:,}th {kind.noun}", skipper, lambda *_: veteran.wake_ms()),
    ]
    young, old = series = interleave(lab, trials, TIMED)
    target = Target(f"The {old.name} to the 10th", old.median / young.median, at_most=1.5)
    slow = sum(ms > SLOW * old.median for ms in veteran.times)
    note = (
        f"Of the long run's {len(veteran.times)} wake-ups, untimed ones included, {slow} took over "
        f"{SLOW} times the median, and the slowest {max(veteran.times):,.0f} ms. A process replays "
        "a run that it doesn't have in its cache. "
        f"The costs include a read before each {kind.noun}, to see that the run has parked."
    )
    return Result(title, "ms", series, [target], note)


class Recipient:
    """A run that answers each of `total` messages with an action."""

    # What it is sent, and the client's functions for sending one and for sending thousands.
    noun = send = send_many = None

    def __init__(self, lab, contender, total=UNTIMED + TIMED):
        self.times = []
        self._lab = lab
        self._contender = contender
        self._total = total
        self._id = self._start()
        self._batches = []

    def pile_up(self, count):
        self._contender.client.timed(self.send_many, self._id, self._reserve(count))

    def wait_until_grown(self):
        self._lab.ledger.wait_for(self._batches[-1])
        wait_until_parked(self._contender, [self._id])

    def wake_ms(self):
        for slot in self._reserve(UNTIMED):
            self._wake(slot)
        with self._lab.metered(self._contender) as usage:
            for slot in self._reserve(TIMED):
                self._wake(slot)
        for slots in self._batches:
            self._lab.ledger.require_once(slots)
        self._require_right([slot for slots in self._batches for slot in slots])
        return Sample(statistics.median(self.times[-TIMED:]), usage)

    def _wake(self, slot):
        wait_until_parked(self._contender, [self._id])  # So that each message has to wake it.
        self.times.append(ms_to_action(self._lab, self._contender, self.send, self._id, slot))

    def _reserve(self, count):
        self._batches.append(self._lab.ledger.reserve(count))
        return self._batches[-1]


class Coin(Recipient):
    """A machine that each event turns over."""

    noun, send, send_many = "event", "flip", "flip"

    def _start(self):
        return self._contender.client.start_coin()

    def _require_right(self, slots):
        side = "TAILS" if len(slots) % 2 else "HEADS"
        require(self._contender.client.side(self._id) == side, "The machine is in the wrong state.")


class Listener(Recipient):
    """A workflow that adds up its signals, and returns the sum after the last."""

    noun, send, send_many = "signal", "signal", "signal_in_bulk"

    def _start(self):
        [id] = self._contender.client.start_listeners(1, self._total)
        return id

    def _require_right(self, slots):
        if len(slots) == self._total:
            found = self._contender.client.results([self._id])
            require(found == [sum(slots)], "The workflow stored a wrong result.")
