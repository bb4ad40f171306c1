"""The replay cursor matches the calls that code makes to the steps that history holds."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from skipper_engine.codec.abridging import fingerprint
from skipper_engine.errors import DefinitionError
from skipper_engine.history.log import History
from skipper_engine.history.records import AWAIT, JOIN, WAIT, Key, StepOutcome, key_of
from skipper_engine.history.steps import Step, label
from skipper_engine.turn.halts import misfit


def is_skippable(step: Step) -> bool:
    return step.optional or not step.key.action


@dataclass(slots=True)
class Match:
    """A call that code has made, its key, and the step that history had for it then."""

    action: str
    name: str | None
    arguments: bytes | None
    key: Key
    step: Step | None
    is_live: bool


class Cursor:
    """The place of one branch among the recorded steps of one scope."""

    def __init__(
        self, history: History, scope: str, left_for: Callable[[], str] | None = None
    ) -> None:
        """`left_for` says what the run went on to, if it has been through this whole scope."""
        self._history = history
        self.scope = scope
        self._left_for = left_for
        self.latest: Match | None = None
        # Those of the present command, and those that it is to get again after a park.
        self.matches: list[Match] = []
        self._again: list[Match] = []
        self.is_reissued = False
        self._ordinals: dict[str, int] = {}
        self._names: set[str] = set()
        # The steps that no call has taken yet, and the last of them that the code must reach.
        self._unnamed: dict[Key, Step] = {}
        self._named: dict[Key, Step] = {}
        self._last: Step | None = None
        # By action: unnamed steps that followed a repaired error. They are known by what they are.
        self._optional: defaultdict[str, list[Step]] = defaultdict(list)
        # Code may leave these waits out, and what signals did during them must not be lost.
        self.skippable_waits: deque[Step] = deque()
        # By action: the arguments on each side of calls that differed from their record.
        self._asked: defaultdict[str, set[bytes]] = defaultdict(set)
        self._stored: defaultdict[str, set[bytes | None]] = defaultdict(set)
        self._absorbed = 0
        # The code had come to its end, and waited for its branches. None once it is there again.
        self._joins_later: bool | None = False
        self.absorb()

    def absorb(self) -> None:
        """Add the steps that were recorded since it was made or rewound. They lie ahead."""
        steps = self._history.scopes.get(self.scope, [])
        for step in steps[self._absorbed :]:
            if not step.key.action:
                self._named[step.key] = step
            elif not step.optional:
                self._unnamed[step.key] = step
            elif step.key.action != AWAIT:
                self._optional[step.key.action].append(step)
            if step.last.action == WAIT and is_skippable(step):
                self.skippable_waits.append(step)
            if not (step.late or step.optional):
                self._last = step
        self._absorbed = len(steps)
        if self._history.switches and self._joins_later is not None:
            join = self._history.latest_switches.get(Key(self.scope, JOIN, 0))
            # After a repair the code may take another way, as it may pass optional steps by.
            repaired_at = max(self._history.repairs.values(), default=0)
            self._joins_later = join is not None and join[0] >= repaired_at

    def reach_the_join(self) -> None:
        self._joins_later = None

    def begin_command(self) -> None:
        self.matches, self.is_reissued = [], bool(self._again)

    def rewind(self) -> None:
        """Let the present command be issued again, and get the same keys and no new ones."""
        self._again, self.matches = self.matches, []
        self._absorbed = len(self._history.scopes.get(self.scope, ()))
        for match in self._again:
            step = self._history.steps.get(match.key)
            if step and match.action == WAIT and is_skippable(step):
                self.skippable_waits.appendleft(step)

    @property
    def is_anchored(self) -> bool:
        """Whether history shows that the run has got as far as the present command."""
        steps = (self._history.steps.get(m.key) for m in self.matches if m.action != WAIT)
        return all(step and not step.optional for step in steps)

    def leave_behind(self, left_for: Callable[[], str]) -> None:
        self._left_for = left_for

    @property
    def behind(self) -> bool:
        """Whether the run has been past this point before."""
        return bool(self._unnamed or self._left_for or self._last or self._joins_later)

    @property
    def has_unmatched_steps(self) -> bool:
        """Whether unnamed steps lie ahead. Unlike named ones, code may not leave them out."""
        return bool(self._unnamed or self._left_for or self._joins_later)

    def take(
        self,
        action: str,
        name: str | None,
        arguments: bytes | None = None,
        fits: Callable[[Step], bool] = lambda step: True,
    ) -> tuple[Key, Step | None]:
        """The call's key, and its step if it has one. `fits` says if an optional step is it."""
        earlier = self._again.pop(0) if self._again else None
        optional = None
        if earlier is None and name is None and action in self._optional:
            optional = self._optional_for(action, fits)
        known = earlier or optional
        key = known.key if known else self._next_key(action, name)
        step = self._history.steps.get(key)
        self.latest = Match(
            action, name, arguments, key, step, not (step and (step.settled or step.child))
        )
        self.matches.append(self.latest)
        if optional or (earlier and earlier.step and name is None):
            return key, step  # the two have been compared
        if step is None and not (self._unnamed or self._named or self._stored):
            return key, None  # new ground, with no record left to compare it with
        if name is None and arguments is not None and not (step and step.was_given(arguments)):
            self._check_shift(key, step, fingerprint(arguments))
        elif step and name is not None:
            self._check_name(key, step, action)
        if step:
            (self._unnamed if name is None else self._named).pop(key, None)
            if step is self._last:
                self._last = None
        elif arguments is not None:
            self._check_repeat(key, action, arguments)
            if (
                self._last
                and not self._last.settled
                and not self._unnamed
                and len(self._named) == 1
            ):
                self._last = None  # newer code may have replaced the named call that was stuck
        return key, step

    def catch_up(self, doing: str) -> None:
        """Raise unless history ends here, since the code is `doing` what may only happen there."""
        if self.has_unmatched_steps:
            raise misfit(f"it {doing} where the run had gone on to {self.expected()}.")
        self._last = None

    def expected(self) -> str:
        step = next(iter(self._unnamed.values()), self._last)
        if self._joins_later and not step:
            return "the wait for its branches"
        return self._left_for() if self._left_for and not step else str(step)

    def close(self) -> None:
        if self._unnamed:
            raise misfit(f"it moves on where the run had gone on to {self.expected()}.")

    def skippable_waits_until(self, step: Step | None) -> Iterator[Step]:
        """Give each skippable wait once, in recorded order: code may have dropped or moved it."""
        waits = self.skippable_waits
        while waits and (step is None or waits[0].position <= step.position):
            yield waits.popleft()

    def _optional_for(self, action: str, fits: Callable[[Step], bool]) -> Step | None:
        """Of two records that fit the call, it gets the earlier, as it did the first time."""
        steps, ordinal = self._history.steps, self._ordinals.get(action, 0)
        while (due := steps.get(key_of(self.scope, action, ordinal))) and due.optional:
            ordinal += 1
        self._ordinals[action] = ordinal
        found = next(filter(fits, self._optional[action]), None)
        if found is None or (due and due.position < found.position and fits(due)):
            return None
        self._optional[action].remove(found)
        return found

    def leftovers(self) -> list[Step]:
        """The optional steps that no call has taken yet, in their order."""
        if not self._optional:
            return []
        return sorted(chain(*self._optional.values()), key=lambda step: step.position)

    @property
    def may_be_behind(self) -> bool:
        """Whether it is behind, or a repair has left steps ahead that code may yet come to."""
        return self.behind or not all(step.handling for step in self.leftovers())

    def _next_key(self, action: str, name: str | None) -> Key:
        if name is None:
            ordinal = self._ordinals.get(action, 0)
            self._ordinals[action] = ordinal + 1
            return key_of(self.scope, action, ordinal)
        if name in self._names:
            raise DefinitionError(
                f"The name {name!r} is used for two calls in one run, or one step of a machine. "
                "Make each name unique, in a loop by adding the item's id."
            )
        self._names.add(name)
        return key_of(self.scope, action, name)

    def _check_shift(self, key: Key, step: Step | None, arguments: bytes) -> None:
        """Other arguments are an edit, unless they are those of another call's record."""
        asked, stored = self._asked[key.action], self._stored[key.action]
        if arguments in stored or (step and step.fingerprint in asked):
            raise misfit(
                f"calls of {key.action} were added, removed or reordered, as the arguments of "
                f"{label(key.action, key)} show. Put the change behind sk.version()."
            )
        if step:
            asked.add(arguments)
            stored.add(step.fingerprint)

    def _check_name(self, key: Key, step: Step, action: str) -> None:
        if step.last.action != action:
            raise misfit(f"it calls {label(action, key)} where the run had {step}.")
        if step.last.outcome == StepOutcome.DROPPED and step.child is None:
            raise misfit(f"it reaches {step}, which the run has left behind.")

    def _check_repeat(self, key: Key, action: str, arguments: bytes) -> None:
        """A call that has gained, changed or lost its name must not be taken for a new one."""
        if not key.action:
            unused = chain(self._unnamed.values(), self._named.values())
        else:
            unused = chain(self._named.values() if self.behind else ())
        for old in unused:
            if old.last.action == action and old.was_given(arguments):
                raise misfit(
                    f"{label(action, key)} would repeat {old}, which had the same arguments. "
                    "Keep the call as it was, or put the change behind sk.version()."
                )
