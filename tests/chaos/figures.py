"""What a trial measured, as lines to print."""

import math
from collections import Counter

from tests.chaos import judge, ledger


def report(outcome, breaches):
    evidence = outcome.evidence
    lines, broken = evidence.lines, Counter(breach.rule for breach in breaches)
    requests, honoured = ledger.requests(lines), ledger.honoured(lines)
    troubles = Counter(line.trouble for line in requests if hasattr(line, "trouble"))
    troubles["refusal"] = sum(hasattr(line, "refused") for line in lines)
    too_late = [
        id for id in ledger.returns(lines, "cancel") if evidence.statuses.get(id) == "COMPLETED"
    ]
    figures = {
        "runs": f"{len(evidence.orders)} in {outcome.seconds:.0f} s",
        "endings": _counts(Counter(evidence.statuses.values())),
        "faults": _counts(outcome.faults),
        "effects": _counts(Counter(line.effect for line in honoured)),
        "calls that met trouble": _counts(troubles),
        "cancels accepted": len(ledger.returns(lines, "cancel")),
        "cancels that were too late": len(too_late),
        **{rule: broken[rule] for rule in judge.RULES},
        "calls repeated, with the same key": len(requests) - len(honoured),
        "runs that crashes left for a person": outcome.retried,
        "recovery time": _spread(recovery_times(lines), median=0.5, worst=1),
        "timer lateness": _spread(timer_lateness(lines), median=0.5, p99=0.99, worst=1),
        **outcome.mishaps,
    }
    return [f"{name:<38}{value}" for name, value in figures.items()]


def recovery_times(lines):
    """From each kill to the repeat of each action that it interrupted."""
    killed_at, last_worker, times = {}, {}, []
    for line in lines:
        if getattr(line, "fault", None) == "kill":
            killed_at[line.worker] = line.at
        elif hasattr(line, "key"):
            if (worker := last_worker.get(line.key)) in killed_at:
                times.append(line.at - killed_at[worker])
            # After a lost reply or a bug, the repeat waits for a backoff or a person.
            last_worker[line.key] = None if hasattr(line, "trouble") else line.worker
    return times


def timer_lateness(lines):
    """From each deadline to the shipment that waited for it, with queues and outages included."""
    return [line.at - line.due for line in ledger.honoured(lines) if getattr(line, "due", None)]


def _counts(counter):
    return ", ".join(f"{count} {name}" for name, count in sorted(counter.items()))


def _spread(seconds, **quantiles):
    if not seconds:
        return "no samples"
    ranked = sorted(seconds)
    parts = [
        f"{name} {ranked[math.ceil(share * len(ranked)) - 1]:.2f} s"
        for name, share in quantiles.items()
    ]
    return f"{', '.join(parts)} ({len(ranked)} samples)"
