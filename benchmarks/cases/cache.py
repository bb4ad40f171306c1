"""Workers' memory when the runs that they wake outweigh their caches of parked executions."""

from collections import Counter

from benchmarks.cases.measures import park, signal_ms, wait_until_parked
from benchmarks.report.results import Result, Series, Target
from benchmarks.rig.checks import require
from benchmarks.rig.cloning import clone_runs, count_runs, ids_of
from benchmarks.rig.contenders import Skipper
from benchmarks.rig.meters import resident_mib_by_pid

# The cache's stated bound, for each process.
ROOM_MIB = 64
# A long run has this many actions behind it, and holds this many small dicts: about 1 MiB.
ACTIONS, ROWS = 120, 4000
# Memory is read after each batch of this many wake-ups.
BATCH = 10


def overflowing(lab):
    """Worker memory with 100,000 parked runs, whose long ones overflow the cache"""
    runs, long = lab.size((100_000, 500), (1000, 20))
    skipper = lab.enter(Skipper, workers=2)
    park(skipper, 10)
    hoarders = Hoarders(lab, skipper, long)
    clone_runs(skipper, ["Listener"], (runs - long) // 10 - 1)
    parked = count_runs(skipper, ["Listener", "Hoarder"])
    require(parked == {"WAITING": runs}, f"The runs are not all parked: {parked}.")
    skipper.stop_workers()  # So that the caches begin empty.
    skipper.start_workers(2)
    signal_ms(lab, skipper, lab.size(20, 4))
    before = resident_mib_by_pid(skipper.workers)
    peaks = hoarders.wake_all()  # Once, whatever the rounds: memory is not noisy.
    woken = hoarders.finish()

    [main] = skipper.workers
    names = {pid: f"Child {n}" for n, pid in enumerate(sorted(woken), 1)} | {main.pid: "Main"}
    series = [Series(name, [peaks[pid] - before[pid]]) for pid, name in names.items()]
    overflow = min(woken.values()) * hoarders.mib_each / ROOM_MIB
    require(lab.quick or (len(woken) == 2 and overflow > 2), "A cache did not overflow enough.")
    most = max(each.median for each in series)
    target = Target(f"A process's largest growth to {ROOM_MIB} MiB", most / ROOM_MIB, at_most=1)
    note = (
        f"Of {runs:,} parked runs, {long:,} are long, and hold {hoarders.mib_each:.2f} MiB each in "
        "a local variable. Each of those was woken and parked again. The variables that a child "
        f"met would fill its cache at least {overflow:.1f} times. The figures are peaks."
    )
    yield Result("Worker memory with full caches", "MiB of resident growth", series, [target], note)


class Hoarders:
    """Clones of a long run. Each parks again after its first signal, and ends at its second."""

    def __init__(self, lab, contender, count):
        self._ledger = lab.ledger
        self._contender = contender
        self._history, self._waves = lab.ledger.reserve(ACTIONS), []
        self._table_sum, size = contender.client.measure_table(ROWS)
        self.mib_each = size / 2**20
        id = contender.client.start_hoarder(self._history[0], ACTIONS, ROWS)
        wait_until_parked(contender, [id])
        clone_runs(contender, ["Hoarder"], count - 1)
        self._ids = ids_of(contender, "Hoarder")

    def wake_all(self):
        """Gives each worker process's peak of memory, by its pid."""
        peaks = Counter()
        for ids in self._signal_in_batches():
            wait_until_parked(self._contender, ids)
            peaks |= Counter(resident_mib_by_pid(self._contender.workers))
        return peaks

    def finish(self):
        """Gives how many of the runs each process woke for their first signal, by its pid."""
        client = self._contender.client
        results = [result for ids in self._signal_in_batches() for result in client.results(ids)]
        shared = sum(self._history) + self._table_sum
        expected = [shared + sum(slots) for slots in zip(*self._waves, strict=True)]
        require([total for total, _ in results] == expected, "Long runs stored wrong results.")
        for slots in (self._history, *self._waves):
            self._ledger.require_once(slots)
        return Counter(pids[0] for _, pids in results)

    def _signal_in_batches(self):
        """Yields the ids of each batch once its actions have begun."""
        self._waves.append(self._ledger.reserve(len(self._ids)))
        for at in range(0, len(self._ids), BATCH):
            ids, slots = self._ids[at : at + BATCH], self._waves[-1][at : at + BATCH]
            self._contender.client.signal_hoarders(ids, slots)
            self._ledger.wait_for(slots)
            yield ids
