"""Replaying stored runs against the code at hand, to see what a deploy would do to them.

It claims nothing and writes nothing: each replay stops where the run would go live.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from skipper_engine.codec import failures
from skipper_engine.context import Context
from skipper_engine.definitions.action import ACTIONS, find_action
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.errors import CodecError, ConfigurationError, DefinitionError, StoreError
from skipper_engine.execution import admission, compensation, methods
from skipper_engine.execution.driver import Driver
from skipper_engine.execution.execution import Execution
from skipper_engine.history.documents import SignalBody
from skipper_engine.history.records import WAIT, Attempt, Key, StepOutcome
from skipper_engine.history.steps import label
from skipper_engine.host.engine import Engine
from skipper_engine.host.hooks import DriverHooks
from skipper_engine.host.observer import Observer
from skipper_engine.machine.position import FIELD, Position
from skipper_engine.runs.plans import Plan
from skipper_engine.status import Status
from skipper_engine.steps import calls, limited, overruns
from skipper_engine.steps.branch import Branch, Mode
from skipper_engine.steps.children import DelayAction
from skipper_engine.steps.live_wait import LiveWait
from skipper_engine.steps.matching import NOTHING
from skipper_engine.steps.waits import WaitUntil, install_skipped
from skipper_engine.store.agenda import EntryKind
from skipper_engine.store.rows import DELAYED, EVENT_MARK, Run
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block, HistoryEnded, LeaseLost, ReplayAgain
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.turn import Turn

Kind = Literal["blocks", "new call", "timer"]

_PAGE = 100


@dataclass(frozen=True)
class Finding:
    """One thing that a `ReplayReport` has found, with all the runs that it applies to.

    Attributes:
        kind: `"blocks"`, `"new call"` or `"timer"`.
        workflow: The name of their workflow.
        cause: What would happen, in words.
        runs: The ids of the runs, or of the schedules whose ticks could not run.
    """

    kind: Kind
    workflow: str
    cause: str
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ReplayReport:
    """What this process's code would do to the open runs, from `skipper.check_replay()`.

    Attributes:
        checked: How many open runs were checked.
        would_block: The causes for which runs would block, or schedules could not start their runs.
        new_calls: The named calls that were added at a point that runs have passed, and would run.
        moved_timers: The timers of state machines that would be moved, added or dropped.
    """

    checked: int
    would_block: list[Finding]
    new_calls: list[Finding]
    moved_timers: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether `would_block` is empty."""
        return not self.would_block


def check(engine: Engine, progress: Callable[[int, int], None] | None = None) -> ReplayReport:
    if not engine.store.database.has_tables():
        raise ConfigurationError(
            "The database has no current Skipper tables, so there is nothing to check. Is it the "
            "right one? If it is, migrate it first."
        )
    engine = replace(engine, observer=Observer())
    schedule, found = engine.store.schedule, defaultdict(list)
    total, checked, after = schedule.count_open(), 0, ""
    while runs := schedule.open(after, _PAGE):
        for run in runs:
            for kind, cause in dict.fromkeys(_findings(engine, run)):
                found[kind, run.workflow, cause].append(run.id)
            checked, after = checked + 1, run.id
            if progress:
                progress(checked, max(total, checked))
    for workflow, id, cause in _schedules_that_would_fail(engine):
        found["blocks", workflow, cause].append(id)
    findings = sorted(
        (Finding(*key, ids) for key, ids in found.items()), key=lambda f: -len(f.runs)
    )
    kinds = ("blocks", "new call", "timer")
    return ReplayReport(checked, *([f for f in findings if f.kind == kind] for kind in kinds))


def _schedules_that_would_fail(engine: Engine) -> Iterator[tuple[str, str, str]]:
    """Gives the workflow, the id and the cause. One that code declares follows that code."""
    for entry in engine.store.agenda.all(EntryKind.SCHEDULE):
        try:
            if (definition := WORKFLOWS.get(entry.workflow)) is None:
                raise DefinitionError(f"There is no workflow {entry.workflow!r}.")
            if not (plan := Plan.of(entry.body)).declared:
                definition.signature.decode(plan.input)
        except (CodecError, DefinitionError) as problem:
            yield entry.workflow, entry.id, f"The ticks of a schedule could not run. {problem}"


def _findings(engine: Engine, run: Run) -> Iterator[tuple[Kind, str]]:
    turn = Turn(Lease(engine, run), inline=False)
    notes: list[tuple[Kind, str]] = []
    try:
        turn.load()
        _inspect(turn, notes)
    except (Block, CodecError, DefinitionError) as problem:
        # A run that went on to a new generation meanwhile has had its history deleted.
        now = engine.store.runs.get(run.id)
        if now and now.generation == run.generation and not Status(now.status).is_final:
            notes.append(("blocks", str(problem).removesuffix(FIX_OR_ROLL_BACK).strip()))
    yield from notes


def _inspect(turn: Turn, notes: list[tuple[Kind, str]]) -> None:
    name = turn.run.workflow.removeprefix(DELAYED)
    if turn.run.workflow == overruns.WORKFLOW:
        return
    if turn.run.workflow.startswith(DELAYED):
        if (action := find_action(name)) is None:
            raise Block(f"There is no action {name!r}.")
        calls.needs_of(action, turn.start.input, turn.start.form)
        return
    if (definition := WORKFLOWS.get(name)) is None:
        raise Block(f"There is no workflow {name!r}.")
    if ending := turn.history.ending:
        return compensation.check_undos(turn) if ending.compensate else None
    if admission.is_needed(turn, definition):
        admission.needs(turn, definition)
    try:
        main = methods.main_execution(turn, definition, Mode.CHECK)
        methods.run_main(Driver(turn, hooks=_Check(turn, main.branch, notes)), main, definition)
    except ReplayAgain:
        notes.clear()
        turn.load()
        return _inspect(turn, notes)
    except (HistoryEnded, LeaseLost):  # a worker may claim the run at any time
        pass
    except (Block, CodecError, DefinitionError, StoreError):
        raise
    except (Exception, SystemExit) as error:
        raise Block(f"Its replay raises {failures.describe(error)}.") from error
    _check_inbox(turn, definition)
    compensation.check_undos(turn)


def _check_inbox(turn: Turn, definition: Definition) -> None:
    while message := turn.inbox.peek():
        arguments = SignalBody.read(message.body).arguments
        if message.is_event:
            definition.read_event(message.name.removeprefix(EVENT_MARK), arguments)
        else:
            definition.method("signal", message.name)[1].decode(arguments)
        turn.inbox.consume(None)


class _Check(DriverHooks):
    """Looks at the first live command of a replay, and passes over a new call where it can."""

    def __init__(self, turn: Turn, branch: Branch, notes: list[tuple[Kind, str]]) -> None:
        self._turn, self._branch, self._notes = turn, branch, notes
        self._matched: set[Key] = set()

    def step_matched(
        self, code: Context, call: tuple[object, ...], key: Key, is_live: bool
    ) -> None:
        self._matched.add(key)

    def history_ended(self, code: Context, command: object | None) -> bool:
        if command is None:
            self._branch.program.fields.stored()
            return False
        self._branch = cast(Execution, code).branch
        latest, goes_on = self._branch.cursor.latest, False
        if latest and latest.action != WAIT and self._is_inserted(latest.key):
            goes_on = self._skip_new_call(latest.action, latest.key, command)
        else:
            self._compare_timers()
            if isinstance(command, calls.CallAction):
                action = command.action
                limited.needs(action.limits, action.signature, command.args, command.kwargs)
            if latest and latest.action == WAIT:
                self._enter_wait(latest.key, command)
        if not self._branch.cursor.behind:
            self._branch.program.fields.stored()  # from here on, a turn saves them with each write
        return goes_on

    def _is_inserted(self, key: Key) -> bool:
        """Whether it is a named call at a point that the run has passed."""
        history = self._turn.history
        if key.action or key in history.steps:
            return False
        # Replay is no longer `behind` once a new call may have replaced the open named step.
        last = next(
            (s for s in reversed(history.scopes.get(key.scope, [])) if not (s.late or s.optional)),
            None,
        )
        is_open = last is not None and not (last.settled or last.key in self._matched)
        return self._branch.cursor.behind or is_open

    def _skip_new_call(self, name: str, key: Key, command: object) -> bool:
        """Replay can only go past it if there is no result to be guessed."""
        action = ACTIONS.get(name)
        is_mute = action is not None and action.signature.hints.get("return") is type(None)
        goes_on = is_mute and not isinstance(command, DelayAction)
        rest = "" if goes_on else " What follows it was not checked."
        self._notes.append(("new call", f"{label(name, key)} would run.{rest}"))
        if goes_on:
            done = Attempt(
                key.scope, name, key.place, StepOutcome.OK.value, 0, 0, NOTHING, late=True
            )
            self._turn.history.add(done)
        return goes_on

    def _enter_wait(self, key: Key, command: object) -> None:
        """Take a wait up to its first signal: install its changes, and ask its condition."""
        turn, branch, position = self._turn, self._branch, self._position()
        step, is_users = turn.history.steps.get(key), isinstance(command, WaitUntil)
        # A machine that moves on by itself has recalled its wait, and so installed the changes.
        if (position and position.moving and not is_users) or (step and step.settled):
            return
        install_skipped(turn, branch, step)
        condition = command.condition if isinstance(command, WaitUntil) else None
        LiveWait(turn, branch, key, step, condition, lambda began: None).is_met()

    def _position(self) -> Position | None:
        stored = (self._branch.program.own_fields() or {}).get(FIELD)
        return Position.decode(stored) if stored else None

    def _compare_timers(self) -> None:
        old, new = Position.saved_in(self._turn.run.state), self._position()
        if not (new and old and self._turn.run.timing is not None):
            return
        before = {timer.id: timer.due_at for timer in old.timers}
        after = {timer.id: timer.due_at for timer in new.timers}
        for id in sorted(before.keys() | after.keys()):
            if before.get(id) != after.get(id):
                what = f"The after hook {id!r}" if id else "The timeout"
                self._notes.append(("timer", f"{what} of {new.state} {_move(before, after, id)}."))


def _move(before: dict[str, int], after: dict[str, int], id: str) -> str:
    if id not in after:
        return "would no longer fire"
    if id not in before:
        return "would newly fire"
    return f"would fire {'earlier' if after[id] < before[id] else 'later'}"
