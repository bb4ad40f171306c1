"""Starting a run from outside any other."""

from collections.abc import Mapping
from functools import partial

from skipper_engine.definitions.workflow import Definition
from skipper_engine.execution.executor import execute_leased
from skipper_engine.host.engine import Engine
from skipper_engine.runs.creating import (
    StartOptions,
    check_same,
    check_same_links,
    run_of,
    with_wake_up,
)
from skipper_engine.store.rows import Run, WakeUp
from skipper_engine.store.runs import Runs


def start(
    engine: Engine, runs: Runs, definition: Definition, id: str, options: StartOptions, input: bytes
) -> WakeUp | None:
    """Store the run for a worker. Gives the wake-up to send once that is committed."""
    run = with_wake_up(engine, run_of(engine, definition, id, options, input))
    if taken := runs.insert(run, options.tags):
        _check_repeat(definition, options, {id: input}, taken)
    return run.wake_up() if run.sent_at and not taken else None


def start_many(
    engine: Engine,
    runs: Runs,
    definition: Definition,
    inputs: Mapping[str, bytes],
    options: StartOptions,
) -> list[WakeUp | None]:
    new = [run_of(engine, definition, id, options, input) for id, input in inputs.items()]
    new = [with_wake_up(engine, run) for run in new]
    new.sort(key=lambda run: run.id)  # so that two calls with the same ids can't deadlock
    stored = runs.insert_many(
        new, options.tags, partial(_check_repeat, definition, options, inputs)
    )
    stored.sort(key=lambda run: run.created_at)
    return [run.wake_up() for run in stored if run.sent_at]


def _check_repeat(
    definition: Definition, options: StartOptions, inputs: Mapping[str, bytes], taken: Run
) -> None:
    check_same(definition, taken, inputs[taken.id])
    check_same_links(taken, options)


def start_inline(
    engine: Engine, definition: Definition, id: str, options: StartOptions, input: bytes
) -> None:
    """The row is inserted with its lease, so no claim and no message is needed."""
    run = run_of(engine, definition, id, options, input)
    run.begin_leased(engine.policy.lease)
    if taken := engine.store.runs.insert(run, options.tags):
        _check_repeat(definition, options, {id: input}, taken)
    else:
        execute_leased(engine, run, inline=True)
