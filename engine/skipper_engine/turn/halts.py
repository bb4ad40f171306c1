"""The ways in which a turn ends before its run does."""

from collections.abc import Sequence
from dataclasses import replace

from skipper_engine.errors import KeyMissing
from skipper_engine.history.documents import Detail
from skipper_engine.history.steps import Step
from skipper_engine.status import Status
from skipper_engine.store.permit_requests import Need
from skipper_engine.store.rows import DELAYED, LIMITED, Child


class Suspend(GeneratorExit):
    """Unwinds workflow code. The reason is kept aside, so catching this changes nothing.

    Its base lets it leave the `finally` of a generator that is being closed without a warning.
    """


class ContinueAsNew(BaseException):
    """Leaves the workflow method as a return does: actions in a `finally` still run."""


class Released(Exception):
    """The run is stored as it stands, and the lease is given up."""


class HistoryEnded(Exception):
    """Code that is only being replayed has come to where the run would go live."""


class LeaseLost(Exception):
    """Another process has claimed the run."""


class ReplayAgain(Exception):
    """The code has only now made the class of an error that it was given, so it starts over."""


class SignalWithdrawn(Exception):
    """A signal that the turn has applied and not saved is withdrawn, so the code starts over."""


class Interrupted(Exception):
    """The host is shutting down."""


class Block(Exception):
    """The run can't go on. If it `heals`, other code could fix it, so it is tried again."""

    # The number of the child's report that is to wake the run.
    awaited: int | None = None
    # A cancel is waiting for that child, which may be past its point of no return.
    holds_up_a_cancel = False

    def __init__(
        self,
        reason: str,
        *,
        heals: bool = True,
        status: Status = Status.BLOCKED,
        step: Step | None = None,
        signal: int | None = None,
        error: bytes | None = None,
    ) -> None:
        super().__init__(reason)
        self.heals = heals
        self.status = status
        self.step = step
        self.action = step.last.action if step else None
        self.detail = Detail(
            reason=reason, step=step.position if step else None, signal=signal, error=error
        )

    def add_warning(self, sentences: str) -> None:
        self.args = (f"{self}{sentences}",)
        self.detail = replace(self.detail, reason=str(self))

    def add_waiting_cancel(self) -> None:
        self.detail = replace(self.detail, reason=f"{self} {THE_CANCEL_WAITS}")


class BlockedByChild(Block):
    """The run waits for a child that is blocked. Repairs of the run go to that child."""

    def __init__(
        self, step: Step, stuck: Sequence[Child], awaited: int, holds_up_a_cancel: bool
    ) -> None:
        child, more = stuck[0], len(stuck) - 1
        its = Detail.read(child.detail) if child.detail else Detail()
        others = f", as are {more} more, which retry() also reaches" if more else ""
        reason = f"It waits for {step} (run {step.child!r}), which is blocked{others}. {its.reason}"
        super().__init__(reason, heals=False, error=its.error)
        self.action = child.action or step.last.action.removeprefix(DELAYED)
        self.detail = replace(self.detail, child=step.child, child_revision=child.revision)
        self.awaited, self.holds_up_a_cancel = awaited, holds_up_a_cancel


class BlockedByKey(Block):
    """The run has encrypted data that this worker can't read."""

    def __init__(self, error: KeyMissing) -> None:
        super().__init__(f"{error} The run goes on by itself once a worker can read it.")


class BlockedByLimit(Block):
    """The run waits for a limit that may never have room. It keeps its place in the line."""

    def __init__(self, need: Need) -> None:
        super().__init__(
            f"It waits for {need}, whose permits are all held by runs that need another, for "
            "an action or a child. Give the child or the action a limit or a key of its "
            "own, raise the limit, or cancel one of those runs. It then goes on by itself."
        )
        self.action = LIMITED
        self.detail = replace(self.detail, waiting_for=str(need), limit=need.name)


FIX_OR_ROLL_BACK = "Deploy a fix or roll back, and the run goes on by itself."
RETRY_OR_RESOLVE = "Call retry() to run it again with the same key, or resolve() with its result."
IF_IT_IS_A_FAILURE = (
    "If this error is to be expected, catch it, or name it in fail_on= to have it fail the run."
)
PASSED_ITS_TIMEOUT = "The run passed its timeout."
THE_CANCEL_WAITS = (
    "The cancel waits, because an action may have had an effect that could not be undone yet. "
    "cancel(force=True) ends the run without it."
)


def misuse(problem: object) -> Block:
    return Block(f"{problem} {FIX_OR_ROLL_BACK}")


def misfit(problem: str, error: bytes | None = None) -> Block:
    reason = f"The code no longer fits this run's history: {problem} {FIX_OR_ROLL_BACK}"
    return Block(reason, error=error)


def from_a_newer_release(what: str) -> Block:
    return Block(
        f"The history has {what} from a newer release of skipper-celery. "
        "Upgrade the workers, and the run goes on by itself."
    )


def unknown_here(kind: str, name: str, queue: str) -> Block:
    return Block(
        f"The last worker to try doesn't know the {kind} {name!r}. Have a worker of the queue "
        f"{queue!r} import its module.",
        status=Status.PENDING,
    )
