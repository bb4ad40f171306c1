"""What has to hold once every run has ended."""

import re
from itertools import count

from skipper_engine.codec.failures import summary
from skipper_engine.history.documents import Start
from skipper_engine.runs import reading
from skipper_engine.store.rows import DELAYED
from tests.simulation import machines, money
from tests.simulation.invariants import token_of
from tests.simulation.troubles import TYPO
from tests.simulation.workflows import BLIND, HURRIED, is_rejected, order_label

_NAMES = ("add", "flag", "#Order")


def failures(world):
    runs, effects = world.observer.runs, world.provider.effects
    for id, input in world.clients.started.items():
        if id not in runs:
            yield "lost", f"{id} was started, and is not stored."
        elif isinstance(input, float):
            yield from machines.failures(world, runs[id], input)
        elif isinstance(input, list):
            yield from _plan(world, id, input)
    for id in sorted(world.observer.stoppable):
        if runs[id].status == "COMPLETED":
            yield "cancel", f"{id} has completed in spite of a cancel that found it in a wait."
    for id in world.clients.children.values():
        if id in runs and (found := len(world.observer.mail(runs[id]))) > 1:
            yield "doubled", f"{id} has {found} signals, and its parent sent one."
    for run in runs.values():
        yield from _ending(run)
        if run.workflow.endswith("Heedful"):
            yield from _flags(world, run)
    for id, number, token in sorted(world.clients.receipts):
        mail = world.observer.mail(runs[id])
        if (id, number) in world.clients.withdrawn:
            yield from _withdrawn(runs[id], mail, number, token, effects)
        else:
            yield from _signal(runs[id], mail, number, token, effects)
    yield from world.clients.failures()
    yield from money.failures(world)


def _plan(world, id, plan):
    """A run that has completed has made every call in its plan, and so have its children."""
    run, effects = world.observer.runs[id], world.provider.effects
    steps = list(_labelled(id, plan))
    # A run that has got to its decline has been through all the rest too.
    if run.status == "FAILED" and steps and steps[-1][2] in effects["decline"]:
        steps.pop()
    elif run.status != "COMPLETED":
        return
    for kind, argument, label in steps:
        if kind == "child":
            child = world.observer.runs.get(world.clients.children.get(label))
            if child and child.status == "COMPLETED":
                yield from _plan(world, child.id, argument[1])
            else:
                yield "skipped", f"{id} is {run.status}, and its child at {label} isn't complete."
        elif kind == "mail" and not _was_mailed(world, run, label):
            yield "dropped", f"{id} is {run.status}, and its mail at {label} was never sent."
        elif kind != "continue" and not _was_taken(kind, argument, label, effects):
            yield "skipped", f"{id} is {run.status} without its {kind} at {label}."
    if run.workflow.endswith("Watched") and f"{id} {run.status}" not in effects["notify"]:
        yield "skipped", f"{id} is {run.status} without its on_finished."
    if run.status == "COMPLETED" and run.cancel and _ends_undoably(steps):
        yield "cancel", f"{id} has completed in spite of a cancel, and its last step has an undo."


def _labelled(id, plan):
    generation, numbers = 0, count()
    for kind, argument in plan:
        yield kind, argument, f"{id}@{generation}:{next(numbers)}"
        if kind == "continue":
            generation, numbers = generation + 1, count()


def _ends_undoably(steps):
    """If so, no cancel is too late."""
    kinds = [kind for kind, _, _ in steps if kind != "bug"]
    return not kinds or kinds[-1] in ("charge", "hurried", "blind", "guarded", "gather", "continue")


def _was_mailed(world, run, label):
    """Or else a bug has failed its delayed action."""
    return f"{label} mail" in world.provider.effects["notify"] or any(
        one.parent == run.uid
        and f"{label} mail".encode() in Start.read(one.start).input
        and one.status == "FAILED"
        for one in world.observer.runs.values()
    )


def _was_taken(kind, argument, label, effects):
    match kind:
        case "charge" | "ship":
            return label in effects[kind]
        case "hurried" | "blind":
            return label + (HURRIED if kind == "hurried" else BLIND) in effects["charge"]
        case "guarded":
            return label in effects["charge"]
        case "bug" | "mail":
            return True
        case "gather":
            return all(f"{label}.{n}" in effects["charge"] for n in range(argument))
        case "first":
            return any(
                f"{label} {n}" in effects["notify"] and f"{label}.{n}" in effects[racer]
                for n, racer in enumerate(("charge", "notify"))
            )
        case "notify" | "sleep" | "wait":
            return any(one.startswith(f"{label} ") for one in effects["notify"])
    return False  # no run gets past a decline


def _ending(run):
    """No fault and no bug may be why a run ends badly."""
    reason = reading.detail_of(run).reason or ""
    has_a_cause = {
        "COMPLETED": True,
        "FAILED": run.status == "FAILED" and _has_failed_on_purpose(run, reason),
        # A delayed action that is still queued is dropped with no notice.
        "CANCELLED": run.cancel or (run.parent and run.history is None),
        "TIMED_OUT": Start.read(run.start).deadline,
    }
    if not has_a_cause[run.status]:
        yield "ending", f"{run.id} is {run.status} for no cause of its own. {reason}"


def _has_failed_on_purpose(run, reason):
    if run.workflow.startswith(DELAYED):
        # Its parent decides what follows from a bug.
        error = str(summary(reading.detail_of(run).error))
        return TYPO in error or "Declined" in error
    return "Declined" in reason or (HURRIED in reason and TYPO not in reason)


def _flags(world, run):
    """Those of the last generation are in its state, once each and in order."""
    history, first = world.observer.history(run), Start.read(run.start).applied or 0
    early = {record.signal for record in history.interjections}
    world.counts["signals applied between actions"] += len(early)
    flags = [one for one in world.observer.mail(run) if one.name == "flag"]
    applied = [one for one in flags if reading.signal_outcome(one, run).outcome == "applied"]
    # An earlier generation may have taken some ahead of their turn.
    own = [one for one in applied if one.seq in early or (one.seq > first and not one.outcome)]
    expected = [token_of(run, one) for one in own]
    if (found := reading.query(run, reading.definition_of(run), "flagged", (), {})) != expected:
        yield "signals", f"{run.id} has used the flags {expected}, and its state has {found}."


def _withdrawn(run, inbox, number, token, effects):
    """Its sender was told that it is never applied, so neither a field nor an action has it."""
    shown = next(reading.signal_outcome(one, run).outcome for one in inbox if one.seq == number)
    lists = re.findall(r"\[([\d, ]+)\]", " ".join(effects["notify"]))
    is_seen = any(str(token) in found.split(", ") for found in lists)
    if shown != "withdrawn" or is_seen or order_label(run.id, token) in effects["charge"]:
        yield "withdrawn", f"{run.id} has used {token}, which was withdrawn."


def _signal(run, inbox, number, token, effects):
    found = [one for one in inbox if one.name in _NAMES and token_of(run, one) == token]
    if [one.seq for one in found] != [number]:
        yield "lost", f"{run.id} accepted {token} as number {number}, and has {len(found)} of it."
        return
    shown = reading.signal_outcome(found[0], run).outcome
    if found[0].is_event:
        is_charged = order_label(run.id, token) in effects["charge"]
        allowed = ("applied" if is_charged else "unused", "interrupted")
    elif found[0].name == "flag":
        allowed = ("applied",) if number <= run.applied else ("unused", "applied")
    elif number <= run.applied:
        allowed = ("rejected" if is_rejected(token) else "applied",)
    else:
        allowed = ("unused",)
    # The reply to a withdrawal may be lost for good, along with its process.
    if shown not in (*allowed, "withdrawn"):
        yield "signals", f"{found[0].label} of {run.id} shows as {shown}, and was {allowed[0]}."
