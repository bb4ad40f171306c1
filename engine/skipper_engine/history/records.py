"""The records of a run's history. Each is stored as an array: its kind, then its fields.

The numbers here are stored, and fields are only ever added at the end.
"""

from enum import IntEnum
from typing import Any, NamedTuple, get_args, get_type_hints

from skipper_engine.errors import CodecError

# A state machine divides MAIN into scopes of its own.
MAIN, UNDO, FINISHED = "", "undo", "finished"

# What other steps have in place of an action's name.
WAIT, CHECKPOINT, MIDDLEWARE = "#wait", "#checkpoint", "#middleware"
# A wait for children, recorded only if the run parks or is cancelled there. And a child's start.
AWAIT, START = "#await", "#start "
# A signal to another run, and the cancel of a run or of a future.
SIGNAL, CANCEL = "#signal", "#cancel"
# A branch's start and its end, and the wait of a method for its branches, which leaves no step.
SPAWN, END, JOIN = "#spawn", "#end", "#join"
# A branch's scope is that of its spawn, then this, and then the spawn's ordinal.
BRANCH_MARK = "/"
# The newest format that this release can replay.
FORMAT = 2
# It makes a named tuple in half the time that the class does, which counts in a long replay.
_new = tuple.__new__


class Key(NamedTuple):
    """A step's identity: its action and its ordinal among that action's calls, or its name."""

    scope: str
    action: str
    place: int | str


def key_of(scope: str, action: str, place: int | str) -> Key:
    return _new(Key, (scope, action if type(place) is int else "", place))


class StepOutcome(IntEnum):
    """What one record says has happened to its step."""

    OK = 0  # `value` is the result
    FAILED = 1  # `value` is a deliberate error, which workflow code gets
    RETRY = 2  # `value` is the error; the next attempt is due at `until`
    STUCK = 3  # `value` is the error; a person must decide
    UNSTORABLE = 4  # it returned, and `value` is the codec's error
    LOST = 5  # its process died, or was interrupted, around this call
    RESET = 6  # a person gave it fresh attempts
    RESOLVED = 7  # a person supplied `value` as the result
    CANCELLED = 8  # Cancelled was raised here; `value` is [reason, timed out]
    OPEN = 9  # a wait that goes on
    MET = 10
    ELAPSED = 11
    DROPPED = 12  # an open wait that newer code no longer has, or a delayed action that never ran
    STARTED = 13  # `child` is the run that will report the outcome
    UNEXPECTED = 14  # workflow code gets the error in `value`, and the run blocks if that gets out


class Doubt(IntEnum):
    """Why a call that gave no result may have had its effect all the same, the weakest first."""

    NONE = 0
    ERROR = 1  # an unexpected error stopped it somewhere
    CONNECTION = 2  # a connection failed, maybe after an earlier request had got through
    LOST_REPLY = 3  # a timeout, a reset or a crash came while it was under way


class Attempt(NamedTuple):
    """One attempt of a call, or something else that happened to the call."""

    scope: str
    action: str
    place: int | str
    outcome: int
    began: int
    took: int
    value: bytes | None = None
    arguments: bytes | None = None  # only where they differ from the attempt before
    undoable: bool = False
    late: bool = False  # added by newer code, at a point that the run had already passed
    until: int | None = None
    changes: bytes | None = None
    child: str | None = None
    report: int | None = None  # the child's number among its siblings' ends
    # The digest of the workflow's code, only where it differs from the last one recorded.
    code: int | None = None
    # Which parameters the call gave by keyword, and the defaults of those that it left out.
    form: dict | None = None  # type: ignore[type-arg]
    # It was made in an `except` or a `finally` block, while an error was on its way.
    handling: bool = False
    doubt: int | None = None
    overrun: str | None = None  # the run that stands for its thread, if that outlived its timeout
    # The undos that were called inside it, as [name, arguments, form, whether it returned].
    undos: list | None = None  # type: ignore[type-arg]
    # At a child workflow's end: it has completed in spite of a cancel.
    too_late: bool = False
    # Its transaction met a conflict or an outage, so it is not one of the policy's attempts.
    excused: bool = False
    # If `arguments` has only previews of the large ones: their digests, as `abridging` has them.
    digests: dict | None = None  # type: ignore[type-arg]
    # In a rerun: its idempotency key, where that is not the one that follows from its place.
    given_key: str | None = None
    # A crash came before it, and may have lost the records of this call and of later ones.
    follows_a_gap: bool = False

    @property
    def ended(self) -> int:
        return self.began + self.took


class Wait(NamedTuple):
    """A wait so far. A later record of the same wait replaces it."""

    scope: str
    action: str
    place: int | str
    outcome: int
    began: int
    took: int
    value: bytes | None = None
    until: int | None = None
    changes: bytes | None = None  # all that signals changed during it
    sleep: bool = False
    applied: int | None = None  # the number of the last signal that it used
    # Digests of the calls that led to this wait, and of all such calls in the workflow's code.
    site: bytes | None = None
    sites: bytes | None = None
    handling: bool = False

    @property
    def ended(self) -> int:
        return self.began + self.took


class Interjection(NamedTuple):
    """A signal that was applied between two calls. The key is that of the earlier one."""

    scope: str
    action: str
    place: int | str
    steps: int  # how many the history had by then
    signal: int
    changes: bytes | None = None


class SwitchKind(IntEnum):
    """What has happened among a run's branches."""

    YIELD = 0  # the branch waits at the key, and lets others run
    RESUME = 1  # it goes on from there; `value` is set if that is with Cancelled
    SIGNAL = 2  # a signal was applied while all of them waited; `value` has its changes
    FAIL = 3  # the branch whose spawn is the key has an error that no code can collect any more


class Switch(NamedTuple):
    """One entry in the order in which branches have run, which replay keeps to."""

    scope: str
    action: str
    place: int | str
    kind: int
    steps: int  # how many the history had by then
    value: bytes | None = None
    signal: int | None = None


class Floor(NamedTuple):
    """What follows would be misread by a release that doesn't know this format."""

    format: int


class Version(NamedTuple):
    """The side of a code change that the run is on."""

    change: str
    value: int


class Initial(NamedTuple):
    """The first value of a state field that was added after the run was created."""

    field: str
    value: bytes


class Began(NamedTuple):
    """What `now()` says before the first step."""

    at: int


class Cleared(NamedTuple):
    """Steps, by position, that are never to be undone."""

    at: int
    positions: list  # type: ignore[type-arg]


class Ending(NamedTuple):
    """How the run ends. Only undos and `on_finished` follow."""

    status: str
    at: int
    value: bytes | None = None
    error: bytes | None = None
    reason: str | None = None
    compensate: bool = False
    replays: bool = True  # false if the workflow's method is not safe to call
    state: bytes | None = None
    # The positions of the delayed actions that the code never waited for.
    unawaited: list | None = None  # type: ignore[type-arg]


class Note(NamedTuple):
    """A part of a state machine's journal, which gives `topic` and `body` their meaning."""

    topic: int
    number: int
    body: list  # type: ignore[type-arg]
    applied: int | None = None  # the number of the event that it takes from the inbox


class Unknown(NamedTuple):
    """Written by a newer release."""

    kind: str


Mark = Version | Initial | Began | Cleared | Floor
Record = Attempt | Wait | Interjection | Switch | Mark | Ending | Note | Unknown
OF_A_STEP = (Attempt, Wait)

_KINDS: dict[int, Any] = {
    0: Attempt,
    1: Wait,
    2: Version,
    3: Initial,
    4: Began,
    5: Cleared,
    6: Ending,
    7: Note,
    8: Floor,
    9: Interjection,
    10: Switch,
}
_NUMBERS = {cls: kind for kind, cls in _KINDS.items()}
_TYPES = {
    cls: [get_args(hint) or hint for hint in get_type_hints(cls).values()] for cls in _NUMBERS
}
# The fields that may be left out, the last first.
_DEFAULTS = {cls: [*cls._field_defaults.values()][::-1] for cls in _NUMBERS}
# By how many fields were stored: the defaults of the rest.
_LEFT_OUT = {
    cls: {len(cls._fields) - n: defaults[:n][::-1] for n in range(len(defaults) + 1)}
    for cls, defaults in _DEFAULTS.items()
}
_OUTCOMES = {
    Attempt: frozenset(StepOutcome) - {StepOutcome.OPEN, StepOutcome.MET, StepOutcome.ELAPSED},
    Wait: frozenset(range(StepOutcome.CANCELLED, StepOutcome.DROPPED + 1)),
}
_SWITCH_KINDS = frozenset(SwitchKind)


def flatten(record: Record) -> list[Any]:
    flat = [_NUMBERS[type(record)], *record]
    # Fields at the end that have their default take no room.
    for default in _DEFAULTS[type(record)]:
        if flat[-1] is not default:
            break
        flat.pop()
    return flat


def parse(flat: Any) -> Record:
    try:
        cls = _KINDS.get(flat[0])
        if cls is None:
            return Unknown(f"kind {flat[0]!r}")
        types = _TYPES[cls]
        given = flat[1 : len(types) + 1]
        record: Record = _new(cls, given + _LEFT_OUT[cls][len(given)])
    except (TypeError, LookupError):
        raise _damaged() from None
    if not all(map(isinstance, given, types)):
        raise _damaged()
    if isinstance(record, OF_A_STEP) and record.outcome not in _OUTCOMES[cls]:
        return Unknown(f"outcome {record.outcome} for {record.action}")
    if cls is Switch and given[3] not in _SWITCH_KINDS:
        return Unknown(f"switch {given[3]}")
    return record


def _damaged() -> CodecError:
    return CodecError("The stored history can't be read: a record is damaged.")
