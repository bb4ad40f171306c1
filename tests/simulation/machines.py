"""What a Tab has to have done, worked out from its inbox and its effects.

Only the start of each hold comes from its journal, and the true clock has to bear that out.
"""

from skipper_engine.clock import nanos
from skipper_engine.history.documents import Start
from skipper_engine.history.log import History
from skipper_engine.machine import encoding
from tests.simulation.invariants import is_withdrawn, token_of
from tests.simulation.workflows import order_label


def failures(world, run, hold):
    """Each effect has to be that of the next event, or of the next timer."""
    mail = [one for one in world.observer.mail(run) if not is_withdrawn(one)]
    events = [one for one in mail if one.is_event]
    holds, timers, held_at = _holds(world, run), [], None
    latest_sent = max([Start.read(run.start).at, *(one.sent_at for one in events)])
    effects = _effects(world.provider.firsts, run.id)
    if effects and effects[0][1] != "open in OPEN":
        yield "machine", f"{run.id} has begun with {effects[0][1]}."
    for happened_at, effect in effects[1:]:
        event, (due, timer) = next(iter(events), None), next(iter(timers), (None, None))
        if held_at and held_at > max(happened_at + max(world.stopwatch.skews), latest_sent):
            yield "deadline", f"The timers of {run.id} have begun only after its {effect}."
        if effect == timer:
            world.count("machine timers")
            if happened_at + max(world.stopwatch.skews) < due:
                yield "early", f"{run.id} was to have its {timer} at {world.seconds(due)}."
            if event and not run.cancel and _was_in_time(world, run, mail, event, due):
                yield "deadline", f"{run.id} has had its {timer} in spite of {event.label}."
            timers.pop(0)
        elif event and effect == _effect_of(run, event):
            if timer and due < event.sent_at:
                yield "deadline", f"{run.id} has taken {event.label}, which came after its {timer}."
            held_at = holds.get(events.pop(0).seq) if event.name == "#Order" else None
            if held_at and held_at < happened_at + min(world.stopwatch.skews):
                yield "early", f"The timers of {run.id} have begun before its {effect}."
            timers = _timers(held_at, hold) if held_at else []
        else:
            yield "machine", f"No event or timer of {run.id} leads to its {effect}."
            return
    if run.status == "COMPLETED" and [effect for _, effect in effects[-1:]] != ["closed in CLOSED"]:
        yield "machine", f"{run.id} has completed without closing."


def _holds(world, run):
    """By the number of each event: when the timers of the state that it led to began."""
    history = History(world.observer.segments(run), run.history)
    entries = encoding.read(history.notes)[0]
    return {entry.seq: entry.timers_from for entry in entries if entry.done}


def _effects(firsts, id):
    found = []
    for at, kind, label in firsts:
        if kind == "charge" and label.startswith(f"{id}@"):
            found.append((at, label))
        elif kind == "notify" and label.startswith(f"{id} "):
            found.append((at, " ".join(label.split()[2:5])))
    return found


def _effect_of(run, event):
    is_order = event.name == "#Order"
    return order_label(run.id, token_of(run, event)) if is_order else "closed in CLOSED"


def _timers(held_at, hold):
    return [
        (held_at + nanos("hold", hold / 2), "reminder in HELD"),
        (held_at + nanos("hold", hold), "open in OPEN"),
    ]


def _was_in_time(world, run, mail, event, due):
    """Committed before any clock showed the deadline, and behind nothing that was sent after it."""
    committed_at = world.observer.arrivals[run.id, event.seq]
    is_clear = all(one.sent_at <= due for one in mail if one.seq <= event.seq)
    return is_clear and committed_at + max(world.stopwatch.skews) < due
