"""A run's turn, from the claim to the release, and every way in which it can go wrong."""

import decimal
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import partial

from skipper_engine import limits
from skipper_engine.definitions.workflow import Definition
from skipper_engine.errors import CodecError, DefinitionError, KeyMissing, RowHeld, StoreUnavailable
from skipper_engine.execution import admission, crash_loops, delayed_actions, ending, methods
from skipper_engine.execution.cache import Cache, CacheEntry
from skipper_engine.execution.driver import Driver
from skipper_engine.execution.execution import Execution
from skipper_engine.history.records import Ending
from skipper_engine.host.engine import Engine
from skipper_engine.logs import log, turn_of
from skipper_engine.status import Status
from skipper_engine.steps import children, doubts
from skipper_engine.store.lock_waits import impatient
from skipper_engine.store.rows import DELAYED, Run
from skipper_engine.turn import alerts, handover
from skipper_engine.turn.halts import (
    Block,
    BlockedByKey,
    LeaseLost,
    Released,
    ReplayAgain,
    SignalWithdrawn,
    misuse,
    unknown_here,
)
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.transitions import Checkpoint, NewGeneration, Stall, StepAside
from skipper_engine.turn.turn import Turn

# The entries of its start that a run takes into its next generation.
_KEPT = ("tags", "deadline", "then", "then_input", "trace", "holder", "previous", "unknown")
_KEPT_FOR_THE_AGENDA = ("schedule", "tick", "zone", "debounced_since")
# The context outside any turn. A run that another starts inline begins from that, as it would on
# a worker, so that no ContextVar passes from run to run.
_callers_context: ContextVar[Context | None] = ContextVar("skipper_callers_context", default=None)


def execute(engine: Engine, id: str, cache: Cache | None = None) -> bool:
    """Take the run's turn if it is due. Calling it early, late or twice does nothing."""
    if run := claim(engine, id):
        execute_leased(engine, run, inline=False, cache=cache)
    return run is not None


def claim(engine: Engine, id: str, most_lost: int | None = None) -> Run | None:
    """Lease the run if it is due. One whose row a caller holds is left to the sweeper."""
    now = engine.clock.now()
    try:
        with impatient():
            return engine.store.runs.claim(id, now, now + engine.policy.lease, most_lost)
    except RowHeld:
        return None


def execute_leased(engine: Engine, run: Run, inline: bool, cache: Cache | None = None) -> None:
    """Raises only what asks the process to exit. Anything else is logged, and tried again."""
    if (callers := _callers_context.get()) is None:
        engine.environment.before_turn()
        callers = copy_context()
    callers.copy().run(_take_turns, engine, run, inline, callers, cache)


def _take_turns(
    engine: Engine, run: Run, inline: bool, callers: Context, cache: Cache | None
) -> None:
    heartbeat = engine.heartbeat
    lease = Lease(engine, run, may_hand_over=not inline and bool(heartbeat and heartbeat.has_room))
    renewing = heartbeat.renewing(lease) if heartbeat else nullcontext()
    _callers_context.set(callers)
    turn_of.set(run.id)
    turn = Turn(lease, inline)
    cached = cache.entry_for(run) if cache else nullcontext(CacheEntry())
    try:
        with (
            engine.interrupts.watching(inline),
            renewing,
            engine.observer.turn(run),
            cached as entry,
        ):
            while copy_context().run(_take, turn, entry) and run.leased:
                turn.send_wake_ups()
                turn = Turn(lease, inline)  # for a new generation, or to replay again
                entry.clear()
    finally:
        turn_of.set(None)
        turn.send_wake_ups()


def _take(turn: Turn, entry: CacheEntry) -> bool:
    """Whether the turn came to its end with no trouble."""
    # Actions change the precision of decimals in place, which a copied context would still share.
    decimal.setcontext(decimal.getcontext().copy())
    try:
        claimed_as = turn.run.status, turn.run.detail
        block = _blocked_by(partial(_advance, entry=entry), turn)
        if block and turn.loaded:
            block.add_warning(doubts.warning(turn, block.step))
        overrides = 0  # one for the workflow's method, and one for on_finished
        while block:
            if overrides < 2 and _cancel_overrides(turn, block):
                overrides += 1
                block = _blocked_by(_cancel_from_history, turn)
                continue
            turn.history.forget_unsaved_choices()
            if turn.commit(Stall(block)):
                alerts.blocked(turn, block, *claimed_as)
                return False
            if block.awaited:
                turn.commit(StepAside())  # the news may be that the child is stuck no longer
                return False
        return True
    except (ReplayAgain, SignalWithdrawn):
        return True
    except Released:
        pass
    except LeaseLost:
        log.warning("Run %r has a new owner, so this process drops it.", turn.run.id)
    except StoreUnavailable as error:
        if turn.run.leased:  # or else only an alert was cut short
            handover.give_back(turn, error)
    except BaseException as error:
        handover.abandon(turn, error)
        if not isinstance(error, Exception):
            raise
    return False


def _blocked_by(work: Callable[[Turn], None], turn: Turn) -> Block | None:
    try:
        work(turn)
    except ReplayAgain:
        if turn.history.unsaved:
            turn.commit(Checkpoint())
        raise
    except Block as block:
        return block
    except KeyMissing as error:
        return BlockedByKey(error)
    except (CodecError, DefinitionError) as error:
        return misuse(error)
    return None


def _advance(turn: Turn, entry: CacheEntry) -> None:
    if turn.run.lost >= crash_loops.TOO_LARGE:
        return crash_loops.give_up_unread(turn)
    if turn.run.lost >= limits.LOST_LEASES:
        turn.load()
        raise crash_loops.block(turn)
    parked = entry.load(turn)
    definition, decided = turn.engine.workflow(turn.run.workflow), turn.history.ending
    # After a crash only a replay can tell what was in flight, or had passed the point of no return.
    if turn.is_forced and not decided and not turn.in_flight.is_possible:
        _cancel_from_history(turn)
    elif turn.run.workflow.startswith(DELAYED):
        delayed_actions.run(turn)
    elif decided and (definition or turn.is_forced):
        ending.wind_up(turn, definition, decided, None)
    elif definition:
        if admission.is_needed(turn, definition) and not admission.admit(turn, definition):
            return
        if turn.lineage and not turn.has_begun:
            children.release_held(turn)
        main = parked or methods.main_execution(turn, definition)
        outcome = methods.run_main(Driver(turn, entry), main, definition)
        # Undos and `on_finished` see the variables that the method has set.
        main.variables.context.run(_conclude, turn, definition, main, outcome)
    else:
        raise unknown_here("workflow", turn.run.workflow, turn.run.queue)


def _conclude(turn: Turn, definition: Definition, main: Execution, outcome: Ending | None) -> None:
    if outcome is None and main.branch.next_generation:
        input, at = main.branch.next_generation
        lineage = turn.lineage and turn.lineage.for_a_new_generation(turn.history.given_keys)
        start = definition.new_start(
            input,
            at or turn.now(),
            lineage=lineage and lineage.seal(),
            first_input=turn.start.first_input or turn.start.input,
            **{name: getattr(turn.start, name) for name in (*_KEPT, *_KEPT_FOR_THE_AGENDA)},
        )
        unawaited = {step.child or "" for step in main.branch.unawaited()}
        while not turn.cancel:
            reports = turn.run.reports
            if turn.commit(NewGeneration(start)):
                return alerts.unheard_failures(turn, unawaited, turn.start.reports or 0, reports)
    ending.end(turn, definition, outcome or Ending(Status.CANCELLED.value, turn.now()), main)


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
    unknown = turn.in_flight.is_possible or any(
        doubts.holds_up_a_cancel(turn, step) for step in steps
    )
    if (unknown or block.holds_up_a_cancel) and notice.compensate:
        block.add_waiting_cancel()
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
