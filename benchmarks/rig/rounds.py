"""Taking turns, so that whatever else the machine is doing falls on all contenders alike."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.report.results import Series
from benchmarks.rig.contenders import Contender


class Sample(NamedTuple):
    value: float
    usage: Counter | None = None


class Trial(NamedTuple):
    name: str
    contender: Contender
    # Takes the lab, the contender, and how many operations to do.
    measure: Callable[..., Sample]


def alike(contenders, measure):
    return [Trial(contender.name, contender, measure) for contender in contenders]


def compare(lab, trials, count, slices=1):
    """Warm each trial up, and then give it `count` operations in each round.

    A small difference shows through the noise only if each round is cut into many `slices`.
    """
    for trial in trials:
        trial.measure(lab, trial.contender, min(count, 20))
    return interleave(lab, trials, max(count // slices, 1), slices)


def interleave(lab, trials, count, slices=1):
    samples = {trial.name: [] for trial in trials}
    for number in range(lab.rounds * slices):
        first = number % len(trials)
        for trial in trials[first:] + trials[:first]:
            _give_the_machine_to(lab, trial.contender)
            samples[trial.name].append(trial.measure(lab, trial.contender, count))
    for contender in lab.contenders:
        contender.thaw()
    return [_series(name, taken, count) for name, taken in samples.items()]


def _give_the_machine_to(lab, chosen):
    # An idle contender still polls, which would be timed and counted against the busy one.
    for contender in lab.contenders:
        if contender is not chosen:
            contender.freeze()
    chosen.thaw()
    time.sleep(0.05)  # Its own overdue polls go first.


def _series(name, samples, count):
    usage = Counter()
    for sample in samples:
        usage.update(sample.usage)
    costs = {what: total / (count * len(samples)) for what, total in usage.items()}
    return Series(name, [sample.value for sample in samples], costs)
