"""Debounced starts: many calls lead to one run, with the input of the last.

Until the run begins, each call replaces its input and moves its time. A call after that is kept on
the agenda, and starts the id afresh once the run has ended.
"""

from dataclasses import dataclass, replace

from skipper_engine.clock import FOREVER, SECOND, after
from skipper_engine.history.documents import Document, Start
from skipper_engine.host.engine import Engine
from skipper_engine.runs import creating, restarting
from skipper_engine.runs.creating import StartOptions
from skipper_engine.status import FINAL, Status
from skipper_engine.store.agenda import Entry, EntryKind
from skipper_engine.store.rows import LIMITED, Run
from skipper_engine.store.store import Tables

# How often to look whether the run before has ended. A debounced run's end makes the entry due,
# unless that is locked, so a rare look will do. Any other run has to be polled.
_LOOK_AGAIN, _LOOK_SOON = 60 * SECOND, 5 * SECOND


@dataclass(kw_only=True)
class FollowUp(Document):
    """The start that is to follow an open run."""

    what = "debounced start"
    follows: bytes
    start: bytes
    priority: int | None = None


def start(
    engine: Engine, tables: Tables, run: Run, options: StartOptions
) -> tuple[Run | None, bool]:
    """Make one debounced start, inside `Tables.atomically`.

    Gives the run if it needs a wake-up for a new time, and whether this call has created it.
    """
    call = Start.read(run.start)

    def timed(first: Start) -> Run:
        """The run with this call's input, due after the quiet time or `max_wait` from `first`."""
        since = first.debounced_since or call.at
        latest = after(since, options.max_wait) if options.max_wait else FOREVER
        at = max(call.at, min(after(call.at, options.debounce or 0), latest))
        own = replace(_moved(call, at), debounced_since=since, previous=first.previous)
        own = replace(own, tags=first.tags)
        return creating.with_wake_up(engine, replace(run, start=own.seal(), due_at=at))

    while True:
        stored, is_new = restarting.insert(engine, tables, timed(call), options.tags)
        if is_new:
            return stored, True
        taken = tables.runs.lock(run.id)
        if taken and taken.uid == stored.uid and taken.status not in FINAL:
            break
    restarting.check_restartable(tables, run.workflow, taken)
    its_own = Start.read(taken.start)
    if its_own.debounced_since and not (taken.epoch or taken.cancel):
        # No worker has claimed it yet, so it takes the input and the later time.
        later = replace(timed(its_own), queue=taken.queue, priority=taken.priority)
        tables.runs.restate(taken, later)
        return later, False
    entry = tables.agenda.lock_or_add(Entry(EntryKind.DEBOUNCE, run.id, run.workflow, run.queue))
    if its_own.debounced_since and _is_queued(taken):
        # Its quiet time is over, so it takes the input and keeps its turn.
        newer = replace(its_own, input=call.input)
        tables.runs.restate(taken, replace(taken, start=newer.seal()))
        tables.agenda.delete(entry)
        return None, False
    # The run is under way, so this start is kept until it has ended.
    earlier = FollowUp.read(entry.body) if entry.body else None
    first = Start.read(earlier.start) if earlier and earlier.follows == taken.uid else call
    body = FollowUp(follows=taken.uid, start=timed(first).start, priority=run.priority).seal()
    due_at = _next_look(taken, call.at)
    tables.agenda.save(entry._replace(queue=run.queue, due_at=due_at, body=body))
    return None, False


def follow_up(engine: Engine, tables: Tables, entry: Entry, sends: bool) -> list[Run]:
    """Make the start that the entry keeps, if the run before it has ended."""
    kept, now = FollowUp.read(entry.body or b""), engine.clock.now()
    # Callers lock the run first, so waiting for it here could deadlock.
    last = tables.runs.lock(entry.id, if_free=True)
    is_locked = last is None and tables.runs.header(entry.id) is not None
    if is_locked or (last and last.uid == kept.follows and last.status not in FINAL):
        due_at = _next_look(last, now) if last else now + SECOND
        tables.agenda.save(entry._replace(due_at=due_at))
        return []
    if last and last.uid != kept.follows and Start.read(last.start).previous:
        tables.agenda.delete(entry)
        return []  # a later call has started the id afresh
    start = Start.read(kept.start)
    start = _moved(start, max(start.at, now))
    run = creating.new_run(engine, entry.id, entry.workflow, entry.queue, start, kept.priority)
    run = creating.with_wake_up(engine, run) if sends else run
    stored, is_new = restarting.insert(engine, tables, run, start.tags)
    tables.agenda.delete(entry)
    return [stored] if is_new else []


def _is_queued(run: Run) -> bool:
    """Whether it only waits for its workflow's limit."""
    is_at_rest = not (run.leased or run.lost or run.cancel)
    return is_at_rest and (run.status, run.action) == (Status.PENDING, LIMITED)


def _moved(start: Start, at: int) -> Start:
    """Gives the start at another time. The deadline moves too, since it counts from then."""
    return replace(start, at=at, deadline=start.deadline and after(start.deadline, at - start.at))


def _next_look(run: Run, now: int) -> int:
    return now + (_LOOK_AGAIN if Start.read(run.start).debounced_since else _LOOK_SOON)
