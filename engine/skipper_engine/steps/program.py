"""A program is a workflow's code as one run has it: a function, a class or a machine."""

from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from skipper_engine.codec import revival
from skipper_engine.definitions import error_kinds
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.history.documents import State
from skipper_engine.history.records import Initial
from skipper_engine.history.steps import Step
from skipper_engine.steps.branches import Branches
from skipper_engine.steps.draws import Draws
from skipper_engine.steps.fields import Fields
from skipper_engine.turn.turn import Turn


class Program:
    """The instance, its fields, and what the code knows of its children, branches and errors.

    Undos and delayed actions run with no workflow code, and so have no definition.
    """

    def __init__(self, turn: Turn, definition: Definition | None) -> None:
        self.definition = definition
        self.policy = turn.engine.policy
        self.code = definition.outline.digest if definition else None
        # With no definition, the `fail_on` of the workflow that made the call still counts.
        workflow = definition or WORKFLOWS.get(turn.start.caller or turn.run.workflow)
        self.fail_on = self.policy.fail_on + (workflow.options.fail_on if workflow else ())
        self.instance: Any = object.__new__(definition.cls) if definition else SimpleNamespace()
        self.fields = Fields({}, {}, self.instance)
        self.children = KnownChildren()
        self.branches = Branches(turn.history)
        self.draws = Draws(turn.run, turn.lineage)
        self.errors = DeliveredErrors()

    def load_fields(self, turn: Turn, definition: Definition) -> None:
        """Give the instance its constants, and its state fields as the run began with them."""
        vars(self.instance).update(definition.constants(turn.start))
        stored = turn.history.initials | turn.start.fields
        if turn.run.state and not stored.keys() >= definition.fields.keys():
            saved = State.read(turn.run.state).fields
            stored = {name: saved.get(name, value) for name, value in stored.items()}
        names = definition.stored_names(stored)
        for name in definition.fields:
            if names[name] not in stored:
                turn.record(Initial(name, definition.initial(name)))
        self.fields = Fields(definition.codecs, names, self.instance)
        self.fields.load(turn.history.initials | turn.start.fields)

    def follow(self, main: "Program") -> None:
        """Take over the instance and the children of the method, for `on_finished`."""
        self.instance = main.instance
        self.children.inherit(main.children)

    def run(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The workflow's method. This runs as workflow code."""
        assert self.definition
        return (self.definition.function or self.instance.run)(*args, **kwargs)

    def resume(self, turn: Turn) -> None:
        """A later turn takes up the parked code. History may have grown meanwhile."""

    def before_going_live(self, turn: Turn) -> None:
        """Record whatever has to come before the next effect."""

    def own_fields(self) -> dict[str, bytes] | None:
        """What it saves among the state fields. None if nothing may be saved just now."""
        return {}


class KnownChildren:
    """The children that the code has started so far, and what it has done with their futures."""

    def __init__(self) -> None:
        # The child workflows, by id.
        self.workflows: dict[str, Step] = {}
        # The ids of runs that it started and that were there already, and so aren't its children.
        self.joined: set[str] = set()
        # The delayed actions and children whose outcome the code has asked for.
        self.awaited: set[Step] = set()
        # The delayed actions whose futures the code has let go of since its last command.
        self.dropped: list[Step] = []

    def inherit(self, earlier: "KnownChildren") -> None:
        self.workflows = earlier.workflows

    def note_started(self, id: str, step: Step) -> None:
        if step.child:
            self.workflows[step.child] = step
        else:
            self.joined.add(id)

    def note_awaited(self, steps: Iterable[Step]) -> None:
        self.awaited.update(steps)

    def note_dropped(self, step: Step) -> None:
        self.dropped.append(step)

    def take_unwatched(self) -> Iterator[Step]:
        """Give each delayed action once whose future was dropped with nobody having asked it."""
        while self.dropped:
            if (step := self.dropped.pop()) not in self.awaited:
                yield step


class DeliveredErrors:
    """The stored errors that the code was given, which are told from its own by their identity."""

    def __init__(self) -> None:
        self.all: list[tuple[BaseException, Step]] = []
        # Those whose classes this process may yet make, while the code may be handling them.
        self.provisional: list[BaseException] = []

    def deliver(self, error: BaseException, step: Step) -> BaseException:
        self.all.append((error, step))
        if revival.may_have_newcomers(error):
            self.provisional.append(error)
        return error

    def source_of(self, error: BaseException) -> Step | None:
        """The call that raised it. `except*` takes a group apart, so its members count too."""
        for raised, step in reversed(self.all):
            if raised is error or any(member is error for member in error_kinds.members_of(raised)):
                return step
        return None

    def new_classes(self, is_handling: bool) -> set[tuple[str, str]]:
        """The paths of classes that an `except` may have missed, having been made too late."""
        made = (cls for error in self.provisional for cls in revival.newcomers(error))
        found = {revival.paths_of(cls)[0] for cls in made}
        self.provisional = self.provisional if is_handling else []
        return found
