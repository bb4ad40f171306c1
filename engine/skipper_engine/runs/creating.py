"""Making the row of a new run, and telling a repeated start from a conflicting one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from skipper_engine.clock import after
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import CodecError, RunConflict
from skipper_engine.history.documents import Start
from skipper_engine.host.engine import Engine
from skipper_engine.status import Status
from skipper_engine.store.rows import Run


@dataclass(frozen=True)
class StartOptions:
    """What one start sets, beyond the workflow's own options."""

    queue: str | None = None
    countdown: int = 0
    eta: int | None = None
    timeout: int | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    # For a child workflow: whether its actions are undone with its parent's once it has completed.
    undo_with_parent: bool = True
    # For a child workflow: whether its parent has anything to undo.
    has_stakes: bool = False
    # An action and its arguments, to be run on its own once the run has ended.
    then: tuple[str, bytes] | None = None
    priority: int | None = None
    # Whether a run that has the id and has ended is to make way.
    restarts: bool = False
    # How long calls must pause before the run begins, and how long after the first it does anyway.
    debounce: int | None = None
    max_wait: int | None = None


def run_of(
    engine: Engine,
    definition: Definition,
    id: str,
    options: StartOptions,
    input: bytes,
    **more: Any,
) -> Run:
    """`more` are other entries of its `Start`."""
    now = engine.clock.now()
    at = after(now, options.countdown) if options.eta is None else max(now, options.eta)
    timeout = options.timeout or definition.options.timeout
    then, then_input = options.then or (None, None)
    start = definition.new_start(
        input,
        at,
        tags=dict(options.tags),
        deadline=after(at, timeout) if timeout else None,
        has_stakes=options.has_stakes or None,
        then=then,
        then_input=then_input,
        **more,
    )
    definition.check_start(start)
    queue = queue_of(engine, definition, options.queue)
    return new_run(engine, id, definition.name, queue, start, options.priority)


def queue_of(engine: Engine, definition: Definition, chosen: str | None) -> str:
    own = chosen or definition.options.queue
    return own or engine.waker.queue_for(definition.name) or engine.policy.queue


def new_run(
    engine: Engine, id: str, workflow: str, queue: str, start: Start, priority: int | None = None
) -> Run:
    if trace := engine.observer.starting(workflow, id):
        start = replace(start, trace=trace)
    uid, now = engine.clock.new_uid(id), min(engine.clock.now(), start.at)
    status, stored = Status.PENDING.value, start.seal()
    return Run(id, uid, workflow, queue, status, now, now, stored, start.at, priority=priority)


def with_wake_up(engine: Engine, run: Run) -> Run:
    """The new run, marked as sent if its wake-up is not to be left to the sweeper."""
    return replace(run, sent_at=run.created_at) if engine.waker.takes(run.due_at or 0) else run


def check_workflow(workflow: str, taken: Run) -> None:
    if taken.workflow != workflow:
        raise RunConflict(f"The id {taken.id!r} belongs to a run of {taken.workflow}. Use another.")


def check_same(definition: Definition, taken: Run, input: bytes) -> None:
    """Raises unless starting `taken` again would only be a repeat."""
    check_workflow(definition.name, taken)
    start = Start.read(taken.start)
    if not _equal(definition, start.first_input or start.input, input):
        raise RunConflict(
            f"Run {taken.id!r} was already started with other input. Use another id for a new run."
        )


# By the name of a `then` action: what its arguments ask for, less what differs between repeats.
LINKS_OF: dict[str, Callable[[bytes], object]] = {}


def check_same_links(taken: Run, options: StartOptions) -> None:
    """Raises if a repeated start asks for other things to follow the run, which would be lost."""

    def links(action: str | None, arguments: bytes | None) -> object:
        return LINKS_OF.get(action, bytes)(arguments) if action and arguments else None

    start = Start.read(taken.start)
    if links(start.then, start.then_input) != links(*options.then or (None, None)):
        raise RunConflict(
            f"Run {taken.id!r} was already started with other links: its link, link_error, chain "
            "or chord differs from this start's. Give the same ones, or use another id for a new "
            "run. To reach the run without starting it, use its handle."
        )


def _equal(definition: Definition, stored: bytes, given: bytes) -> bool:
    def values(input: bytes) -> dict[str, Any]:
        return dict(definition.signature.decode(input).arguments)

    try:
        return stored == given or values(stored) == values(given)
    except CodecError:
        return False
