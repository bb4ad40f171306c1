"""A step is one durable call or wait: all the records with one key."""

from collections.abc import Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, cast

from skipper_engine.codec import blob, failures
from skipper_engine.codec.abridging import WHOLE, Digests, fingerprint
from skipper_engine.codec.call_forms import Form
from skipper_engine.errors import CodecError, RunCancelled
from skipper_engine.history.records import (
    BRANCH_MARK,
    START,
    UNDO,
    Attempt,
    Doubt,
    Key,
    Record,
    StepOutcome,
    Switch,
    SwitchKind,
    Wait,
)

SUCCEEDED = frozenset({StepOutcome.OK, StepOutcome.RESOLVED})
# Workflow code gets the error of these.
RAISED = frozenset({StepOutcome.FAILED, StepOutcome.UNEXPECTED})
SETTLED = (
    SUCCEEDED
    | RAISED
    | {StepOutcome.CANCELLED, StepOutcome.MET, StepOutcome.ELAPSED, StepOutcome.DROPPED}
)
STUCK = frozenset({StepOutcome.STUCK, StepOutcome.UNSTORABLE})
FAILURES = STUCK | RAISED | {StepOutcome.RETRY}
# It ends the place of a step among the undos that makes a call again, to learn its outcome.
INQUIRY = "?"

_UNTRIED = frozenset({StepOutcome.CANCELLED, StepOutcome.STARTED, StepOutcome.DROPPED})
# These records say all that is in doubt about their step. Others only add to it.
_CONCLUSIVE = frozenset({StepOutcome.FAILED, StepOutcome.CANCELLED, StepOutcome.DROPPED})
# For the records that don't say.
_USUAL_DOUBT: dict[int, int] = {
    StepOutcome.LOST: Doubt.LOST_REPLY,
    StepOutcome.UNSTORABLE: Doubt.LOST_REPLY,
    StepOutcome.STUCK: Doubt.ERROR,
    StepOutcome.RETRY: Doubt.CONNECTION,
}


class Step:
    """One durable call or wait, as its records so far have left it."""

    # Most steps are one successful attempt, and set none of these.
    late = False
    child: str | None = None
    # Rises with each record of any step, so it tells which of two ended first.
    order = 0
    arguments: bytes | None = None
    digests: Digests | None = None
    form: Form = MappingProxyType({})
    undos: Sequence[Any] = ()
    error: bytes | None = None
    failures = 0
    # How many of those don't count against the retry policy.
    excused = 0
    # When the first of those failures began.
    failing_since = 0
    tried = False
    undoable = False
    given_key: str | None = None
    # It may be an earlier run's call again. A person who resolves it says that it is.
    _key_if_resolved: str | None = None
    follows_a_gap = False
    doubt: int = Doubt.NONE
    # An attempt has ended in a doubt that was for a person to settle.
    was_left_in_doubt = False
    overrun: str | None = None
    # It followed an error that a person has since repaired, so the code may now pass it by.
    optional = False
    # An older worker made its first attempt: only its failures leave out their doubt.
    began_in_format_1 = False
    # If such steps followed it: when it raised that error, which is the time that they saw.
    raised_at: int | None = None

    def __init__(self, key: Key, position: int, first: Attempt | Wait, code: int | None) -> None:
        self.key = key
        self.position = position
        self.began = first.began
        self.code = code
        self.handling = first.handling
        if isinstance(first, Attempt):
            self.late = first.late
            if first.doubt is None and first.outcome in (StepOutcome.RETRY, StepOutcome.STUCK):
                self.began_in_format_1 = True
        self.add(first)

    def add(self, record: Attempt | Wait) -> None:
        outcome = record.outcome
        self.last, self.settled = record, outcome in SETTLED
        if isinstance(record, Wait):
            return
        if record.arguments:
            self.arguments, self.form = record.arguments, record.form or Step.form
            self.digests = record.digests
        if record.given_key and outcome == StepOutcome.STUCK:
            self._key_if_resolved = record.given_key
        elif record.given_key:
            self.given_key = record.given_key
        elif self._key_if_resolved:
            self.given_key = self._key_if_resolved if outcome == StepOutcome.RESOLVED else None
            self._key_if_resolved = None
        if record.follows_a_gap:
            self.follows_a_gap = True
        if record.undos:
            self.undos = [*self.undos, *(undo for undo in record.undos if undo not in self.undos)]
        if record.child or outcome == StepOutcome.RESET:
            self.child = record.child  # a delayed action that is retried gets a new run
        # A child workflow's end says whether it has left anything to undo.
        is_a_childs_end = record.report is not None and self.is_workflow
        self.undoable = record.undoable or (self.undoable and not is_a_childs_end)
        self.tried |= outcome not in _UNTRIED
        if outcome in SUCCEEDED:
            self.doubt = Doubt.NONE
            return
        doubt = _USUAL_DOUBT.get(outcome, Doubt.NONE) if record.doubt is None else record.doubt
        self.doubt = doubt if outcome in _CONCLUSIVE else max(self.doubt, doubt)
        self.was_left_in_doubt |= bool(doubt) and outcome in (*STUCK, StepOutcome.UNEXPECTED)
        self.overrun = record.overrun or self.overrun
        if outcome in FAILURES:
            self.failing_since = self.failing_since if self.failures else record.began
            self.failures += 1
            self.excused += record.excused
            self.error = record.value
        elif outcome == StepOutcome.RESET:
            self.failures = self.excused = 0

    @property
    def fingerprint(self) -> bytes | None:
        """Stands for its arguments as they were packed, whether or not all of them were kept."""
        if self.digests:
            return cast(bytes, self.digests.get(WHOLE))
        return self.arguments and fingerprint(self.arguments)

    def was_given(self, arguments: bytes | None) -> bool:
        """Whether those are the very bytes of its arguments."""
        if self.digests and arguments:
            return self.fingerprint == fingerprint(arguments)
        return self.arguments == arguments

    def rank(self, order: int) -> None:
        self.order = order

    def make_optional(self, repaired: "Step") -> None:
        """Let code pass this step by, because the error that came before it has been repaired."""
        self.optional = True
        if not (self.handling or repaired.raised_at):
            repaired.raised_at = repaired.last.ended

    @property
    def is_workflow(self) -> bool:
        return self.last.action.startswith(START)

    @property
    def is_delayed(self) -> bool:
        return self.child is not None and not self.is_workflow

    def __str__(self) -> str:
        return label(self.last.action, self.key)


def label(action: str, key: Key) -> str:
    """A step in words, for errors."""
    what = action.removeprefix("#")
    if key.scope == UNDO:
        return what if is_inquiry(key) else f"the undo {what}"
    which = repr(key.place) if type(key.place) is str else f"#{int(key.place) + 1}"
    branch = branch_of(key.scope)
    return f"{what} {which} of branch {branch}" if branch else f"{what} {which}"


def branch_of(scope: str) -> str | None:
    """What people call a branch: "2.1" is the first that the method's second one has spawned."""
    try:
        return ".".join(str(int(n) + 1) for n in scope.split(BRANCH_MARK)[1:]) or None
    except ValueError:
        return scope  # it is damaged, and the rest of the history can still be shown


def scope_spawned_by(key: Key) -> str:
    return f"{key.scope}{BRANCH_MARK}{key.place}"


def is_inquiry(key: Key) -> bool:
    return key.scope == UNDO and str(key.place).endswith(INQUIRY)


def was_cancelled(record: Attempt) -> bool:
    """Whether it is the end of a child that a cancel or its timeout has stopped."""
    if record.outcome == StepOutcome.FAILED and record.report is not None:
        with suppress(CodecError):
            return failures.summary(record.value or b"").type == RunCancelled.__name__
    return False


def is_the_runs_cancel(record: Record, or_its_timeout: bool = True) -> bool:
    """Whether the cancel of the whole run has landed there, and not that of one branch."""
    match record:
        case Attempt() | Wait() if record.outcome == StepOutcome.CANCELLED:
            stored = record.value
        case Switch(kind=SwitchKind.RESUME):
            stored = record.value
        case _:
            return False
    with suppress(CodecError):
        # A cancel of one branch has a third item.
        match stored and blob.unpack(stored):
            case [_, is_a_timeout]:
                return or_its_timeout or not is_a_timeout
    return False
