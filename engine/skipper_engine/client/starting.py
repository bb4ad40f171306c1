"""Starting a run from outside any other."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from skipper_engine.definitions.workflow import Definition
from skipper_engine.execution.executor import execute_leased
from skipper_engine.host.engine import Engine
from skipper_engine.runs import debouncing, restarting
from skipper_engine.runs.creating import (
    StartOptions,
    check_same,
    check_same_links,
    run_of,
    with_wake_up,
)
from skipper_engine.store.rows import Run, WakeUp
from skipper_engine.store.store import Tables

# Of a larger crowd, the rest is left to the sweeper, which feeds the broker a window at a time.
_WOKEN_AT_ONCE = 1000


class Started(NamedTuple):
    """The ids of the runs that are new, and the wake-ups to send once they are committed."""

    created: set[str]
    wake_ups: list[WakeUp]


def start(
    engine: Engine,
    tables: Tables,
    definition: Definition,
    id: str,
    options: StartOptions,
    input: bytes,
) -> Started:
    """Store the run for a worker."""
    new = run_of(engine, definition, id, options, input)
    if options.debounce:
        run, is_new = tables.atomically(lambda t: debouncing.start(engine, t, new, options))
    else:
        run = _insert(engine, tables, definition, with_wake_up(engine, new), options, input)
        is_new = run is not None
    return Started({id} if is_new else set(), [run.wake_up()] if run and run.sent_at else [])


def start_many(
    engine: Engine,
    tables: Tables,
    definition: Definition,
    inputs: Mapping[str, bytes],
    options: StartOptions,
) -> Started:
    new = [run_of(engine, definition, id, options, input) for id, input in inputs.items()]
    new.sort(key=lambda run: run.id)  # so that two calls with the same ids can't deadlock
    new[:_WOKEN_AT_ONCE] = [with_wake_up(engine, run) for run in new[:_WOKEN_AT_ONCE]]
    check = partial(_check_repeat, definition, options, inputs)
    stored = tables.runs.insert_many(new, options.tags, check)
    stored.sort(key=lambda run: run.created_at)
    return Started({run.id for run in stored}, [run.wake_up() for run in stored if run.sent_at])


def start_inline(
    engine: Engine, definition: Definition, id: str, options: StartOptions, input: bytes
) -> Run | None:
    """Gives the run as its turn has left it, if it is new. It is inserted with its lease."""
    new = run_of(engine, definition, id, options, input)
    new.begin_leased(engine.policy.lease)
    if run := _insert(engine, engine.store, definition, new, options, input):
        execute_leased(engine, run, inline=True)
    return run


def _insert(
    engine: Engine,
    tables: Tables,
    definition: Definition,
    run: Run,
    options: StartOptions,
    input: bytes,
) -> Run | None:
    """Gives the run as it is stored, or None if this start is a repeat."""
    if options.restarts:
        run, is_new = tables.atomically(lambda t: restarting.insert(engine, t, run, options.tags))
        taken = None if is_new else run
    else:
        taken = tables.runs.insert(run, options.tags)
    if taken:
        _check_repeat(definition, options, {run.id: input}, taken)
    return None if taken else run


def _check_repeat(
    definition: Definition, options: StartOptions, inputs: Mapping[str, bytes], taken: Run
) -> None:
    check_same(definition, taken, inputs[taken.id])
    check_same_links(taken, options)
