"""The futures that workflow code holds for its steps, such as delayed actions and children."""

from abc import abstractmethod
from typing import TypeVar, cast

from skipper_engine import context
from skipper_engine.codec import blob
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions.future import Future
from skipper_engine.execution import execution
from skipper_engine.history.records import CANCEL
from skipper_engine.history.steps import Step
from skipper_engine.steps import children
from skipper_engine.steps.calls import AwaitResult, CallEngine, ReadResult
from skipper_engine.steps.program import KnownChildren
from skipper_engine.turn.turn import Turn

R = TypeVar("R")


class StepFuture(Future[R]):
    """A future that is done once its step is settled."""

    def __init__(self, step: Step) -> None:
        self.step = step

    @abstractmethod
    def read(self, here: "execution.Execution") -> R:
        """Give the result or raise the error, once it is known to have ended."""

    def waive(self) -> None:
        """The code has been given another error in place of this one's outcome."""

    def done(self) -> bool:
        step, here = self.step, context.current()
        if isinstance(here, context.InCondition):
            here.watch(step)
            return step.settled and step.order <= (here.as_of or step.order)

        def look(turn: Turn) -> bool:
            turn.lease.refresh()
            children.absorb(turn)
            return step.settled

        return bool(self._awaited_by("done()").ask(CallEngine("#done", None, look)))

    def __repr__(self) -> str:
        return f"<future of {self.step}>"

    def _awaited_by(self, call: str) -> "execution.Execution":
        here = execution.execution_for(f"{call} on a future")
        here.program.children.note_awaited([self.step])
        return here


class ChildFuture(StepFuture[R]):
    """The future of a delayed action, or of a child workflow."""

    def __init__(self, step: Step, codec: ValueCodec, known: KnownChildren | None = None) -> None:
        """`known` is told once the code has let go of the future."""
        super().__init__(step)
        self._codec, self._known = codec, known

    def result(self) -> R:
        return cast(R, self._awaited_by("result()").ask(AwaitResult(self.step, self._codec)))

    def read(self, here: "execution.Execution") -> R:
        return cast(R, here.ask(ReadResult(self.step, self._codec)))

    def cancel(self) -> None:
        def drop(turn: Turn) -> None:
            children.cancel(turn, [self.step.child or ""], "Its future was cancelled.")

        # The record says which child it was, so that a rerun doesn't start that again.
        which = blob.pack([self.step.position])
        self._awaited_by("cancel()").ask(CallEngine(CANCEL, which, drop, equals=lambda _: True))

    def __del__(self) -> None:
        if self._known:
            self._known.note_dropped(self.step)
