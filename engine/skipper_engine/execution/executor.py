"""A run's turn, from the claim to the release, and every way in which it can go wrong."""

import decimal
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import replace

from skipper_engine import limits
from skipper_engine.clock import SECOND
from skipper_engine.codec import failures
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import CodecError, DefinitionError, RowHeld, StoreError, StoreUnavailable
from skipper_engine.execution import crash_loops, delayed_actions, ending, methods
from skipper_engine.execution.execution import Flow
from skipper_engine.history.documents import Detail, Start
from skipper_engine.history.records import MAIN, Ending
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log, turn_of
from skipper_engine.status import Status
from skipper_engine.steps import doubts
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import DELAYED, Run, WakeUp
from skipper_engine.turn import alerts, handover
from skipper_engine.turn.halts import (
    FIX_OR_ROLL_BACK,
    THE_CANCEL_WAITS,
    Block,
    LeaseLost,
    Released,
    ReplayAgain,
    unknown_here,
)
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Turn

# The context outside any turn. A run that another starts inline begins from that, as it would on
# a worker, so that no ContextVar passes from run to run.
_callers_context: ContextVar[Context | None] = ContextVar("skipper_callers_context", default=None)


def execute(engine: Engine, id: str) -> bool:
    """Take the run's turn if it is due. Calling it early, late or twice does nothing."""
    if run := claim(engine, id):
        execute_leased(engine, run, inline=False)
    return run is not None


def claim(engine: Engine, id: str, most_lost: int | None = None) -> Run | None:
    """A run whose row a caller holds is left to the sweeper."""
    now = engine.clock.now()
    try:
        with impatient():
            return engine.store.runs.claim(id, now, now + engine.policy.lease, most_lost)
    except RowHeld:
        return None


def execute_leased(engine: Engine, run: Run, inline: bool) -> None:
    """Raises only what asks the process to exit. Anything else is logged, and tried again."""
    if (callers := _callers_context.get()) is None:
        engine.environment.before_turn()
        callers = copy_context()
    callers.copy().run(_take_turns, engine, run, inline, callers)


def _take_turns(engine: Engine, run: Run, inline: bool, callers: Context) -> None:
    lease = Lease(engine, run)
    lease.may_hand_over = not inline and engine.heartbeat is not None and engine.heartbeat.has_room
    turn = Turn(engine, lease, inline)
    renewing = engine.heartbeat.renewing(lease) if engine.heartbeat else nullcontext()
    _callers_context.set(callers)
    turn_of.set(run.id)
    try:
        with engine.interrupts.watching(inline), renewing, engine.observer.turn(run):
            while copy_context().run(_take_afresh, turn) and run.leased:
                turn.send_wakes()
                turn = Turn(engine, lease, inline)  # for a new generation, or to replay again
    finally:
        turn_of.set(None)
        turn.send_wakes()


def _take_afresh(turn: Turn) -> bool:
    # Code changes the precision of decimals in place, which a copied context would still share.
    decimal.setcontext(decimal.getcontext().copy())
    return _take(turn)


def _take(turn: Turn) -> bool:
    try:
        claimed_as = turn.run.status, turn.run.detail
        block = _blocked_by(_advance, turn)
        if block and turn.loaded and (warning := doubts.warning(turn, block.step)):
            block.args = (reason := f"{block}{warning}",)
            block.detail.reason = reason
        overrides = 0  # one for the workflow's method, and one for on_finished
        while block:
            if overrides < 2 and _cancel_overrides(turn, block):
                overrides += 1
                block = _blocked_by(_cancel_from_history, turn)
            elif turn.block(block):
                alerts.blocked(turn, block, *claimed_as)
                return False
            elif block.awaited:
                turn.step_aside()  # the news may be that the child is stuck no longer
                return False
        return True
    except ReplayAgain:
        return True
    except Released:
        pass
    except LeaseLost:
        log.warning("Run %r has a new owner, so this process drops it.", turn.run.id)
    except StoreUnavailable as error:
        if turn.run.leased:  # or else only an alert was cut short
            handover.give_back(turn, error)
    except BaseException as error:
        _abandon(turn, error)
        if not isinstance(error, Exception):
            raise
    return False


def _blocked_by(work: Callable[[Turn], None], turn: Turn) -> Block | None:
    try:
        work(turn)
    except ReplayAgain:
        if turn.history.unsaved:
            turn.checkpoint()
        raise
    except Block as block:
        return block
    except (CodecError, DefinitionError) as error:
        return Block(f"{error} {FIX_OR_ROLL_BACK}")
    return None


def _advance(turn: Turn) -> None:
    if turn.run.lost >= crash_loops.TOO_LARGE:
        return crash_loops.give_up_unread(turn)
    turn.load()
    if turn.run.lost >= limits.LOST_LEASES:
        raise crash_loops.block(turn)
    definition, decided = turn.engine.workflow(turn.run.workflow), turn.history.ending
    # After a crash only a replay can tell what was in flight, or had passed the point of no return.
    if turn.is_forced and not decided and not turn.after_loss:
        _cancel_from_history(turn)
    elif turn.run.workflow.startswith(DELAYED):
        delayed_actions.run(turn)
    elif decided and (definition or turn.is_forced):
        ending.wind_up(turn, definition, decided, None)
    elif definition:
        _run_to_its_end(turn, definition)
    else:
        raise unknown_here("workflow", turn.run.workflow, turn.run.queue)


def _run_to_its_end(turn: Turn, definition: Definition) -> None:
    main = turn.rest.wake(turn) if turn.rest else Flow(turn, definition, MAIN)
    try:
        outcome = methods.run_main(main, definition)
    except Released:
        if main.resume and turn.engine.resting:
            turn.engine.resting.keep(main, turn.rest)
        raise
    if isinstance(outcome, bytes):
        start = _next_generation(turn, definition, outcome, main.next_at or turn.now())
        unawaited = {step.child or "" for step in main.unawaited()}
        while not turn.cancel:
            if turn.continue_as_new(start):
                return alerts.unheard(turn, unawaited, turn.start.reports or 0, start.reports)
        outcome = Ending(Status.CANCELLED.value, turn.now())
    ending.end(turn, definition, outcome, main)


def _next_generation(turn: Turn, definition: Definition, input: bytes, at: int) -> Start:
    start = definition.new_start(input, at)
    first_input = turn.start.first_input or turn.start.input
    kept = {
        name: getattr(turn.start, name)
        for name in ("tags", "deadline", "then", "then_input", "trace", "unknown")
    }
    return replace(start, first_input=first_input, **kept)


def _cancel_overrides(turn: Turn, block: Block) -> bool:
    """Whether to end a cancelled run that its own code can't bring to an end."""
    try:
        notice = turn.cancel if turn.loaded else None
    except CodecError:
        return False
    if notice is None:
        return False
    if decided := turn.history.ending:
        return notice.force and not ending.has_cleanup(turn, decided)  # on_finished is in the way
    if notice.force:
        return True
    if block.status != Status.BLOCKED:
        return False
    # Any other call that needs an answer can get it among the undos.
    unsettled = (step for step in turn.history.main_steps() if not step.settled)
    steps = [step for step in unsettled if not doubts.needs_an_answer(step)]
    steps += [block.step] if block.step else []
    unknown = turn.after_loss or any(doubts.holds_up_a_cancel(turn, step) for step in steps)
    if (unknown or block.holds_up_a_cancel) and notice.compensate:
        block.detail.reason = f"{block} {THE_CANCEL_WAITS}"
        return False
    return True


def _cancel_from_history(turn: Turn) -> None:
    if turn.run.workflow.startswith(DELAYED):
        delayed_actions.finish(turn)
    elif decided := turn.history.ending:
        ending.finish(turn, decided, if_no_news=False)
    else:
        # Code that kills its process is not run even to rebuild the instance for on_finished.
        replays = turn.run.lost < limits.LOST_LEASES
        cancelled = Ending(Status.CANCELLED.value, turn.now(), replays=replays)
        ending.end(turn, turn.engine.workflow(turn.run.workflow), cancelled, None)


def _abandon(turn: Turn, error: BaseException) -> None:
    """Hand the run back at once. If even that fails, its lease runs out."""
    engine, run, now = turn.engine, turn.run, turn.now()
    failure = str(failures.describe(error)).rstrip(".")
    expected = not isinstance(error, Exception) or isinstance(error, StoreError)
    trace = None if expected or engine.interrupts.caused(error) else error
    log.warning("Run %r was interrupted by %s.", run.id, failure, exc_info=trace)
    # Ever later, so that a short spell of trouble doesn't use up all of the run's tries.
    due_at = now + (2 ** min(run.lost, limits.LOST_LEASES) - 1) * SECOND
    sends = engine.waker.takes(due_at)
    columns = {"due_at": due_at, "sent_at": now if sends else None, "updated_at": now}
    detail = Detail(reason=f"It was interrupted by {failure}.", error=failures.encode(error))
    with suppress(StoreError), impatient():
        # A blocked run keeps its reason.
        noted = {} if run.status == Status.BLOCKED else {"detail": detail.seal(), "action": None}
        if engine.store.runs.abandon(run, columns | noted) and sends:
            turn.wakes.append(WakeUp(run.id, run.queue, due_at, workflow=run.workflow))
