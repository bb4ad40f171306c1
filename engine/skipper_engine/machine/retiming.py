"""Bringing forward the timers of parked machines after a deploy has shortened them.

A parked run holds the `timing` of the code that parked it. Runs are grouped by it, so a look at
a few of each group tells whether today's code differs. A run's due time is only ever made
earlier, so workers with different code can't push it back and forth.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from skipper_engine.clock import after
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.history.documents import Start, State
from skipper_engine.host.engine import Engine
from skipper_engine.machine import position
from skipper_engine.machine.definition import MachineDefinition
from skipper_engine.machine.position import Position
from skipper_engine.store.rows import Run, Write

_BATCH = 100


def retime(engine: Engine, queues: Collection[str] | None = None) -> Iterator[float]:
    """Yields after each batch, with how full it was, for the caller to rest or stop."""
    schedule = engine.store.schedule
    for timing in schedule.timings():
        runs = schedule.parked(timing, queues, after="", most=_BATCH)
        definition = WORKFLOWS.get(runs[0].workflow) if runs else None
        if isinstance(definition, MachineDefinition):
            is_stale = not all(_is_current(definition, run) for run in runs)
            while is_stale and runs:
                for run in runs:
                    _retime(engine, definition, run)
                yield len(runs) / _BATCH
                runs = schedule.parked(timing, queues, after=runs[-1].id, most=_BATCH)
        yield 0


def _is_current(definition: MachineDefinition, run: Run) -> bool:
    try:
        return definition.timing(definition.graph_for(Start.read(run.start))) == run.timing
    except (CodecError, DefinitionError):
        return False


def _retime(engine: Engine, definition: MachineDefinition, run: Run) -> None:
    try:
        write = _plan(definition, run, engine.clock.now())
    except (CodecError, DefinitionError):
        return  # the run will say what is wrong when it wakes
    engine.store.runs.write(run, write, if_no_news=True)  # if this loses, the run is awake anyway


def _plan(definition: MachineDefinition, run: Run, now: int) -> Write:
    graph, here = definition.graph_for(Start.read(run.start)), Position.saved_in(run.state)
    write = Write({"timing": definition.timing(graph)})
    node = here and graph.nodes.get(definition.vocabulary.state(here.state))
    if not (here and node and run.state):
        return write
    length = node.timeout.delay if node.timeout else None
    if callable(length) or node.terminal or node.immediate is not None:
        due_at: int | None = now  # only a replay can tell
    else:
        deadline = None if length is None else after(here.timers_from, length)
        timers = position.timers_of(node, here.timers_from, deadline)
        here = replace(here, timers=position.unfired(timers, here.fired))
        state = State.read(run.state)
        state.fields[position.FIELD] = here.encode()
        write.columns["state"] = state.seal()
        due_at = here.timers[0].due_at if here.timers else None
    if due_at is not None and (run.due_at is None or due_at < run.due_at):
        write.columns.update({"due_at": due_at, "sent_at": None})
    return write
