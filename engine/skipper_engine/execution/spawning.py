"""`spawn`, and the commands with which a branch starts, ends and is waited for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from skipper_engine.codec import blob, failures
from skipper_engine.definitions.action import action_of
from skipper_engine.definitions.functions import check_done, is_lazy, name_of
from skipper_engine.definitions.future import Future
from skipper_engine.errors import Cancelled, RunCancelled
from skipper_engine.execution import verdicts
from skipper_engine.execution.execution import Execution, execution_for
from skipper_engine.execution.futures import StepFuture
from skipper_engine.history.records import END, JOIN, MAIN, SPAWN, Attempt, Key, StepOutcome
from skipper_engine.logs import log
from skipper_engine.steps import children, yields
from skipper_engine.steps.branch import Branch, Mode, Yielded
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.commands import Answer, Command, Done, Internal
from skipper_engine.steps.joins import AwaitChildren
from skipper_engine.steps.waits import install_skipped
from skipper_engine.turn.halts import ContinueAsNew, misfit
from skipper_engine.turn.turn import Turn

P = ParamSpec("P")
R = TypeVar("R")


def spawn(fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
    """Run `fn(*args, **kwargs)` as a branch of this run, and return its `Future`.

    A branch is workflow code that goes on beside its caller, and may call actions, wait and spawn.
    Branches share the run's state and take turns at such calls, so they need no locks. The run
    waits for them all before it ends. Call it from workflow code, but not from `on_finished`.

    Args:
        fn: A plain function or method, not an `async def` or a generator. Its arguments and its
            result aren't stored, so they may be any objects.
    """
    here = execution_for("spawn")
    if here.branch.scope != MAIN:
        here.refuse("on_finished can't spawn branches. Use act.delay() and sk.gather() there.")
    if not callable(fn):
        here.refuse(f"spawn takes a function and then its arguments, not {type(fn).__name__}.")
    if action_of(fn) is None and is_lazy(fn):
        here.refuse(f"A branch must be a plain def, and {name_of(fn)} is async or a generator.")
    return BranchFuture(here.ask(Spawn(here, name_of(fn), partial(fn, *args, **kwargs))))


def joined(here: Execution, fn: Callable[..., R], *args: Any) -> R:
    """Call workflow code, and then wait for the branches that it has left open."""
    branches = here.program.branches
    try:
        value = fn(*args)
    except (Exception, Cancelled, ContinueAsNew) as error:
        if branches.open or branches.ended:
            here.ask(Join(here, None if isinstance(error, ContinueAsNew) else error))
        raise
    if branches.open or branches.ended:
        here.ask(Join(here, None))
    return value


class BranchFuture(StepFuture[R]):
    """The future of a branch."""

    step: BranchStep

    def result(self) -> R:
        here, step = self._awaited_by("result()"), self.step
        here.ask(AwaitChildren([step], lambda: step.settled, every=True))
        return self.read(here)

    def read(self, here: Execution) -> R:
        step = self.step
        here.branch.passed(step)
        step.collect()
        if isinstance(step.raised, Cancelled):  # which would look like a cancel of the caller
            raise RunCancelled(f"{str(step).capitalize()} was cancelled.")
        if step.raised:
            raise step.raised
        return cast(R, step.value)

    def cancel(self) -> None:
        """This needs no record. Each branch records where Cancelled was raised in it."""
        here, scope = self._awaited_by("cancel()"), self.step.scope
        self.waive()
        here.ask(Internal(lambda turn: here.cancel_branches(scope, "Its future was cancelled.")))

    def waive(self) -> None:
        self.step.waive()

    def __del__(self) -> None:
        self.step.abandon()


@dataclass
class Spawn(Command):
    """Starts a branch, and lets it run up to its first wait. Its answer is the branch's step."""

    spawner: Execution
    name: str
    code: Callable[[], Any]
    _started: BranchStep | None = None

    def step(self, turn: Turn, branch: Branch) -> Answer:
        # By the function's name, a reordering can be told from a renaming.
        arguments = blob.pack({"function": self.name})
        key, step = branch.cursor.take(SPAWN, None, arguments, lambda s: s.arguments == arguments)
        if self._started:
            return Done(self._started)
        if step is None:
            step = children.start(turn, branch, SPAWN, key, arguments, _as_started)
            if step.last.outcome == StepOutcome.OK:
                turn.engine.observer.spawned(turn.run)
        branch.passed(step)
        if step.last.outcome == StepOutcome.CANCELLED:
            return Done(branch.cancelled_at(step))
        own = self._started = BranchStep(key, self.name)
        self.spawner.add_branch(turn, own, partial(_run_branch, own, self.code))
        return Yielded(None)


def _as_started(key: Key, made: Attempt) -> Attempt:
    return made._replace(outcome=StepOutcome.OK.value)


def _run_branch(step: BranchStep, code: Callable[[], Any]) -> None:
    here = execution_for("a branch")
    try:
        check_done(f"The branch {step.name}", value := code())
    except (Exception, Cancelled) as error:
        here.ask(End(step, None, error))
    else:
        here.ask(End(step, value, None))


@dataclass
class End(Command):
    """Ends a branch. Its record keeps newer code from adding calls to one that is over."""

    own: BranchStep
    value: Any
    error: BaseException | None

    def step(self, turn: Turn, branch: Branch) -> Done:
        error, branches = self.error, branch.program.branches
        if error and turn.engine.interrupts.caused(error):
            raise error
        key, step = branch.cursor.take(END, None)
        verdicts.judge(turn, branch, error, is_final=False)
        install_skipped(turn, branch, None)
        outcome = StepOutcome.FAILED if error else StepOutcome.OK
        outcome = StepOutcome.CANCELLED if isinstance(error, Cancelled) else outcome
        if step and error and step.last.outcome == StepOutcome.OK and not step.optional:
            problem = failures.in_words(error)
            raise misfit(f"its {self.own} raises {problem} where it had returned.")
        is_repaired = step and step.last.outcome != outcome and branch.mode is Mode.LIVE
        if step is None or is_repaired:
            branch.go_live(turn, adds_record=False)
            stored = failures.encode(error) if isinstance(error, Exception) else None
            made = Attempt(key.scope, END, key.place, outcome.value, turn.now(), 0, stored)
            turn.record(made, urgent=True)
        step = turn.history.steps[key]
        record = cast(Attempt, step.last)._replace(outcome=outcome.value)
        self.own.end(record, step.order, self.value, error)
        branches.note_end(self.own)
        return Done()


class _YieldedJoin(yields.OpenYield):
    is_cancellable = False


@dataclass
class Join(Command):
    """Waits for all branches, once the code has returned or raised. It gives an error of theirs."""

    main: Execution
    error: BaseException | None
    _has_begun: bool = False

    def step(self, turn: Turn, branch: Branch) -> Answer:
        branches, key = branch.program.branches, Key(branch.cursor.scope, JOIN, 0)
        if not self._has_begun:
            self._has_begun = True
            self._begin(turn, branch)
        if branches.resumes_later(key):
            return Yielded(key)
        if branches.open or branches.has_yielded(key):
            waiting = _YieldedJoin(key, "its branches", lambda: not branches.open)
            return waiting.begin(turn, branch)
        return Done(self._uncollected_error(turn, branch))

    def _uncollected_error(self, turn: Turn, branch: Branch) -> BaseException | None:
        """The first that nobody has waived, unless the code has an error of its own."""
        failed = [(s, s.raised) for s in branch.program.branches.uncollected() if s.raised]
        for _, error in failed:
            verdicts.judge_uncollected(turn, branch, error)
        chosen = None
        for step, error in failed:
            step.collect()
            if counts := not (chosen or step.is_waived or isinstance(self.error, Exception)):
                chosen = error
            if not branch.replaying:
                message = "Run %r %s an error of its %s, which no code has collected: %s"
                facts = "fails with" if counts else "passes over", step, failures.describe(error)
                log.warning(message, turn.run.id, *facts)
        return chosen

    def _begin(self, turn: Turn, branch: Branch) -> None:
        branch.cursor.reach_the_join()
        if (error := self.error) is None:
            return branch.cursor.close()
        if turn.engine.interrupts.caused(error):
            raise error
        # First, because a run that blocks may be repaired, and a cancel can't be taken back.
        verdicts.judge(turn, branch, error)
        if isinstance(error, Exception):  # or else they have been cancelled along with it
            self.main.cancel_branches(None, "The workflow's method has raised an error.")
