"""An execution is a run's workflow code in progress, on a greenlet of its own.

Only the code's own frames are on the greenlet. Each durable call switches to the driver with a
command, and gets the answer when the driver switches back: at once, or in a later turn.
"""

import decimal
import operator
import sys
import uuid
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

import greenlet

from skipper_engine import context
from skipper_engine.errors import DefinitionError
from skipper_engine.event_loop import is_green
from skipper_engine.execution import futures, greenlets, unwinding
from skipper_engine.execution.frames import is_in_a_with_block
from skipper_engine.execution.scheduler import Scheduler
from skipper_engine.execution.variables import Variables
from skipper_engine.history.records import BRANCH_MARK, MAIN, Began
from skipper_engine.runs import keys
from skipper_engine.steps.assignments import Assignments
from skipper_engine.steps.branch import Branch, Mode, Yielded
from skipper_engine.steps.branches import BranchStep
from skipper_engine.steps.calls import CallAction
from skipper_engine.steps.children import DelayAction
from skipper_engine.steps.commands import Command, Internal
from skipper_engine.steps.program import Program
from skipper_engine.turn.halts import Block, Suspend, misuse
from skipper_engine.turn.turn import Turn


@dataclass(slots=True)
class Request:
    """A command on its way to the driver, and the error that the code is handling, if any."""

    command: Command
    handling: BaseException | None
    # A library may have made a greenlet of its own under the workflow's code.
    asker: greenlet.greenlet
    # The context that the code has entered for this call, as with `copy_context().run`, if any.
    context: Context | None
    # Under gevent: calls a function with what belongs to the asker's "thread".
    in_its_thread: Callable[..., Any] | None


@dataclass
class _Refuse(Command):
    block: Block

    def step(self, turn: Turn, branch: Branch) -> NoReturn:
        raise self.block


class Execution(context.Context):
    """The context of one branch's code. That of the method has the others. It holds no turn."""

    what = "Workflow code"
    is_workflow_code = True
    run_id: str

    def __init__(
        self,
        turn: Turn,
        program: Program,
        scope: str,
        code: Callable[[], Any],
        mode: Mode = Mode.LIVE,
        spawned_by: "tuple[Execution, BranchStep] | None" = None,
    ) -> None:
        self.run_id, self.clock = turn.known_as, turn.engine.clock
        self.program = program
        spawner = spawned_by[0] if spawned_by else None
        origin = (spawned_by[0].branch, spawned_by[1]) if spawned_by else None
        self.branch: Branch = Branch(turn, program, scope, mode, self.waiting_frame, origin)
        self.variables: Variables = spawner.variables.for_a_branch() if spawner else Variables()
        self._main: Execution | None = spawner.main if spawner else None
        # For the method's: the executions of its open branches, and which of them are to run.
        self.spawned: dict[Branch, Execution] = {}
        self._scheduler: Scheduler | None = None
        # While it has yielded: what its code is in the middle of assigning.
        self._assignments: Assignments | None = None
        # What the code waits for. It is None before the code has begun, and once it has ended.
        self.request: Request | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        # Why the run must block, if another thread has used this context.
        self.stray_use: Block | None = None
        self._started_at = turn.start.at
        self._carry = None
        if is_green() and program.definition:
            framework = turn.engine.environment.for_another_thread
            self._carry = greenlets.carrier(framework, program.definition.outline.thread_locals)
        self._code = self._carry(code) if self._carry and (turn.inline or spawner) else code
        self._greenlet: Any = None
        self._is_on_its_greenlet = False
        # How often a call has raised Suspend since the code was told to stop, if it has been.
        self._stops: int | None = None

    @property
    def main(self) -> "Execution":
        return self._main or self

    @property
    def family(self) -> list["Execution"]:
        """The executions of its open branches, the newest first, and then this one."""
        return [*reversed(self.spawned.values()), self]

    @property
    def scheduler(self) -> Scheduler:
        self._scheduler = self._scheduler or Scheduler(self.branch)
        return self._scheduler

    @property
    def has_scheduler(self) -> bool:
        return self._scheduler is not None

    def add_branch(self, turn: Turn, step: BranchStep, code: Callable[[], Any]) -> None:
        new = Execution(turn, self.program, MAIN, code, self.branch.mode, (self, step))
        self.program.branches.note_spawn(step)
        self.main.spawned[new.branch] = new
        self.main.scheduler.add(new.branch)

    def cancel_branches(self, scope: str | None, reason: str) -> None:
        """Cancel the branch with that scope and those below it, or with no scope all of them."""
        spares_cleanup = True
        for branch in self.main.spawned:  # each comes before those that it has spawned
            if (own := branch.cursor.scope) == scope:
                spares_cleanup = not branch.is_cleanup
            is_meant = scope in (None, own) or own.startswith(f"{scope}{BRANCH_MARK}")
            if is_meant and not (branch.is_cleanup and spares_cleanup):
                branch.cancel(reason)

    def note_yield(self, yielded: Yielded) -> None:
        if self._assignments is None:
            self._assignments = Assignments(self.waiting_frame())
        self.main.scheduler.note_yield(self.branch, yielded)

    def check_assignments(self) -> None:
        """Raise if the code is about to overwrite what was changed while it had yielded."""
        read, self._assignments = self._assignments, None
        if read and (name := read.overtaken()):
            raise misuse(
                f"A statement has read {name} and then waited, and would now overwrite what "
                f"another branch or a signal has put there. Make the call on a line of its own, "
                f"and change {name} on the next."
            )

    def attach(self) -> None:
        """Make the caller this code's driver. Under gevent, each turn has another greenlet."""
        if self._greenlet is None:
            self._greenlet = greenlets.take(self.variables.context)
        self._driver = self._greenlet.parent = greenlet.getcurrent()

    def resume(self, answer: Any = None) -> Request | None:
        """Run the code up to its next request, or to its end."""
        last = self.request
        self.request = last.asker.switch(answer) if last else self._greenlet.switch(self._run)
        if self.request is None:
            self._detach()
            self.main.spawned.pop(self.branch, None)
        return self.request

    def stay_parked(self) -> None:
        """Let go of the turn's variables, and of its greenlet, which may hold connections."""
        self.variables.give_back()
        self._driver = self._greenlet.parent = greenlets.this_thread()
        for other in self.spawned.values():
            if other.request:
                other.variables.context.run(other.stay_parked)

    def unwind(self) -> None:
        """Leave the code for good. Its `finally` blocks run, and their durable calls do not."""
        self._stops = self._stops or 0
        while self.spawned:
            self.spawned.popitem()[1].unwind()
        if self._is_on_its_greenlet and not self._greenlet.dead:
            self.attach()
            tracer, asker = sys.gettrace(), self.request and self.request.asker
            (asker or self._greenlet).throw(Suspend)
            if sys.gettrace() is not tracer:  # it took a tracer to get out
                sys.settrace(tracer)
            self._detach()
        self.request = self._assignments = None
        if self.branch.mode is not Mode.REBUILD and self._main is None:
            # The instance may hold a generator, whose `finally` must find this context stopped.
            with context.entered(self):
                self.program.fields.let_go()

    def ask(self, command: Command) -> Any:
        """Make a durable call. The code gets its answer or Suspend, and no engine error."""
        if self._stops is not None:
            self._stops += 1
            unwinding.stop(self._stops)
        if self.is_in_engine:
            raise DefinitionError("A validator or a converter can't make a durable call.")
        carried = self._carry(operator.call) if self._carry else None
        asker = greenlet.getcurrent()
        entered = None if asker.gr_context is self.variables.context else copy_context()
        request = Request(command, sys.exception(), asker, entered, carried)
        # This takes a third of the time that a context manager would, for every call replayed.
        self.is_in_engine, unwatch = True, context.leave_workflow_code()
        try:
            answer = self._driver.switch(request)
        except greenlet.error:
            problem = misuse("Workflow code made a durable call in another thread.")
            self.stray_use = command.block if isinstance(command, _Refuse) else problem
            raise Suspend from None
        finally:
            self.is_in_engine = False
            if unwatch:
                unwatch()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def block(self, block: Block) -> NoReturn:
        """Stop the code here, whatever it catches, and block the run."""
        if self.is_in_engine and self._stops is None:
            raise block
        self.ask(_Refuse(block))
        raise AssertionError("unreachable")

    def refuse(self, problem: str) -> NoReturn:
        """Block for a misuse. An error could be caught, and be taken for a reason to refund."""
        self.block(misuse(problem))

    @property
    def can_stay_parked(self) -> bool:
        """Whether its code holds nothing that other work in this thread could meet."""
        definition = self.program.definition
        if not (definition and self.request) or self.request.context is not None:
            return False
        return not (definition.outline.uses_its_thread or is_in_a_with_block(self.waiting_frame()))

    def waiting_frame(self) -> FrameType | None:
        return self.request.asker.gr_frame if self.request else None

    @property
    def replaying(self) -> bool:
        return self.branch.replaying or self._stops is not None

    def call(self, action: Any, name: str | None, args: Any, kwargs: Any) -> Any:
        return self.ask(CallAction(action, name, args, kwargs))

    def delay(self, action: Any, name: str | None, args: Any, kwargs: Any) -> Any:
        step = self.ask(DelayAction(action, name, args, kwargs))
        return futures.ChildFuture(step, action.signature.result, self.program.children)

    def refuse_use(self, problem: str) -> NoReturn:
        if self.is_in_engine:
            super().refuse_use(problem)
        self.refuse(problem)

    def allow_task(self, task: str) -> None:
        self.refuse(
            f"Workflow code sent the Celery task {task}, which every replay would send again. "
            "Put @sk.action over the task and call it or its delay(), or send it from an action."
        )

    def allow_io(self, call: str) -> None:
        self.refuse(
            f"Workflow code called {call}, which every replay would do again. "
            "Make the call in an action."
        )

    def new_run_id(self) -> str:
        return keys.child_id(self.run_id, self.branch.draw_uuid("child", "/").hex)

    def now(self) -> int:
        """When the latest step ended. It needs no record, so code can add and drop calls of it."""
        branch = self.branch
        is_unknown = branch.time is None and branch.history.began is None
        if is_unknown and not (self.replaying or self.is_in_engine):
            self.ask(Internal(lambda turn: turn.record(Began(turn.now()))))
        return branch.time or branch.history.began or self._started_at

    def uuid4(self) -> uuid.UUID:
        return self.branch.draw_uuid()

    def random(self) -> float:
        return self.branch.draw_random()

    def _detach(self) -> None:
        greenlets.give_back(self._greenlet)
        self._greenlet = None

    def _run(self) -> None:
        try:
            self._is_on_its_greenlet = True
            # Code changes the precision of decimals in place, and later turns must keep to that.
            decimal.setcontext(decimal.getcontext().copy())
            with context.entered(self):
                try:
                    self.value = self._code()
                except BaseException as error:
                    self.error = error
                    unwinding.close_generators(error)
        except BaseException as error:  # an interrupt has struck between those lines
            self.error = error
        self._is_on_its_greenlet = False
        self._stops = self._stops or 0


def current_execution() -> Execution | None:
    """The execution whose own code is running. A condition or a signal's handler has none."""
    here = context.current()
    return here if isinstance(here, Execution) else None


def execution_for(call: str) -> Execution:
    """The execution that makes this call. It raises if the caller is not workflow code."""
    here = context.current()
    return here if isinstance(here, Execution) else here.refuse_call(call)
