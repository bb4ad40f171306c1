"""Workflows: what the engine knows about a class or a function that a user declared."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from skipper_engine import context
from skipper_engine.clock import Duration, positive_nanos
from skipper_engine.codec.hints import annotations_of, class_hints, signature_of
from skipper_engine.codec.signatures import Signature
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions.cron import Cron, cron_of
from skipper_engine.definitions.error_kinds import Classes, FailOn, fail_on_of
from skipper_engine.definitions.functions import check_plain_function
from skipper_engine.definitions.limit import Limit, Limits, limits_of
from skipper_engine.definitions.members import (
    BETWEEN_ACTIONS,
    LOADER,
    ROLE,
    StateField,
    VersionGate,
)
from skipper_engine.definitions.outline import Outline
from skipper_engine.definitions.policies import CheckpointMode, checkpoint_mode_of
from skipper_engine.definitions.registry import Registry
from skipper_engine.errors import CodecError, DefinitionError, did_you_mean
from skipper_engine.history.documents import Start
from skipper_engine.history.records import FORMAT
from skipper_engine.limits import SCHEDULE_ID_LENGTH, checked_name


@dataclass(frozen=True)
class Options:
    """What a workflow's declaration sets for all its runs."""

    queue: str | None = None
    checkpoint_mode: CheckpointMode | None = None
    timeout: int | None = None
    fail_on: Classes = ()
    limits: tuple[Limit, ...] = ()
    schedule: Cron | None = None

    def override(
        self,
        queue: str | None,
        checkpoint_mode: CheckpointMode | None,
        timeout: Duration | None,
        fail_on: FailOn,
        limits: Limits,
        schedule: Cron | str | None,
    ) -> "Options":
        """A subclass inherits all but the schedule, or one job would run twice."""
        return Options(
            self.queue if queue is None else checked_name("queue", queue),
            checkpoint_mode_of(checkpoint_mode) or self.checkpoint_mode,
            self.timeout if timeout is None else positive_nanos("timeout", timeout),
            self.fail_on if fail_on is None else fail_on_of(fail_on),
            self.limits if limits is None else limits_of(limits),
            None if schedule is None else cron_of(schedule),
        )


class Definition:
    """A workflow: its entry point, state fields, signals, queries and options."""

    takes_events = False

    def __init__(
        self, name: str, options: Options, cls: type, function: Callable[..., Any] | None = None
    ) -> None:
        """A function workflow has an empty class."""
        self.name = name
        self.options = options
        self.cls = cls
        self.source: Any = function or cls
        members = {k: v for base in reversed(cls.__mro__) for k, v in vars(base).items()}
        entry = function or members["run"]
        check_plain_function("A workflow", entry)
        self.function = function
        self.signature = Signature(name, entry, method=function is None)
        self.fields = {k: v for k, v in members.items() if isinstance(v, StateField)}
        self.gates = {k: v for k, v in members.items() if isinstance(v, VersionGate)}
        self.signals = self._methods("signal")
        # The names of the signals that are applied between actions too.
        self.interjecting = [
            name
            for name in self.signals
            if any(getattr(vars(base).get(name), BETWEEN_ACTIONS, False) for base in cls.__mro__)
        ]
        self.queries = self._methods("query")
        self.has_on_finished = "on_finished" in members
        if problems := list(self._problems(members)):
            raise DefinitionError(f"The workflow {name} has faults:\n- " + "\n- ".join(problems))
        for limit in options.limits:
            limit.check_fits(self.signature)

    @cached_property
    def codecs(self) -> dict[str, ValueCodec]:
        hints = class_hints(self.cls)
        return {name: ValueCodec(f"self.{name}", hints.get(name, Any)) for name in self.fields}

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.source)

    def stored_names(self, stored: Mapping[str, bytes]) -> dict[str, str]:
        """Each field's name in a run with these stored fields, which keeps the names it began with.

        Raises if a field seems to have been renamed with no word of that.
        """
        if stored.keys() >= self.fields.keys():
            return {name: name for name in self.fields}
        names = {
            name: next((old for old in (name, *(field.renamed_from or ())) if old in stored), name)
            for name, field in self.fields.items()
        }
        gone = [old for old in stored if old.isidentifier() and old not in names.values()]
        for name, field in self.fields.items():
            if names[name] not in stored and field.renamed_from is None:
                for old in gone:
                    self._refuse_if_renamed(name, old, stored[old])
        return names

    def _refuse_if_renamed(self, name: str, old: str, value: bytes) -> None:
        with suppress(CodecError):  # a value of another type is no earlier value of this field
            self.codecs[name].decode(value)
            if value != self.initial(name):
                raise DefinitionError(
                    f"The state field {name} is new and {old} is gone, so this run would lose "
                    f"what {old} holds. If it was renamed, give its state_field "
                    f"renamed_from={old!r}. If it is another field, give it renamed_from=()."
                )

    def hints(self) -> Iterator[Any]:
        """Annotations whose classes any result in this workflow may use."""
        yield from self.signature.hints.values()
        for codec in self.codecs.values():
            yield from codec.classes.hints

    def initial(self, field: str) -> bytes:
        return self.codecs[field].checked(self.fields[field].factory())

    def new_start(self, input: bytes, at: int, **more: Any) -> Start:
        """What a new run, or a new generation, begins from."""
        fields = {field: self.initial(field) for field in self.fields}
        versions = {gate.change: gate.highest for gate in self.gates.values()}
        return Start(input=input, at=at, fields=fields, versions=versions, format=FORMAT, **more)

    def check_start(self, start: Start) -> None:
        """Raises if no run should be stored with it."""

    def state_name(self, stored: str) -> str:
        """Today's name of a machine's stored state."""
        return stored

    def read_event(self, name: str, stored: bytes) -> tuple[str, dict[str, Any]]:
        """Today's name of a stored event, and its fields."""
        raise CodecError(f"{self.name} takes no events.")

    def read_event_result(self, stored: bytes) -> Any:
        raise CodecError(f"{self.name} takes no events.")

    def method(self, role: str, method: Callable[..., Any] | str) -> tuple[str, Signature]:
        """The signal or query that a caller means."""
        known = self.signals if role == "signal" else self.queries
        name = method if isinstance(method, str) else getattr(method, "__name__", repr(method))
        candidates = (vars(base).get(name) for base in self.cls.__mro__)
        if name not in known or not (isinstance(method, str) or method in candidates):
            raise DefinitionError(
                f"{self.name} has no {role} {getattr(method, '__qualname__', name)!r}."
                f"{did_you_mean(name, known.keys() - {name})} "
                f"Its @sk.{role} methods: {', '.join(known) or 'none'}."
            )
        return name, known[name]

    def constants(self, start: Start, *, checked: bool = True) -> dict[str, Any]:
        """Attributes that are fixed for a run. One that is older than a gate has version 1."""
        versions = {name: start.versions.get(gate.change, 1) for name, gate in self.gates.items()}
        for name, gate in self.gates.items() if checked else ():
            gate.check(versions[name])
        return versions

    @contextmanager
    def isolated(
        self, what: str, run_id: str, constants: dict[str, Any], load: Callable[[str], Any]
    ) -> Iterator[Any]:
        """An instance for a handler or a query. It has state fields, loaded as they are read."""
        instance: Any = object.__new__(self.cls)
        held = vars(instance)
        held.update(constants, **{LOADER: load})
        try:
            with context.entered(context.Restricted(what, run_id, context.current())):
                yield instance
        except AttributeError as error:
            if error.obj is not instance:
                raise
            raise DefinitionError(
                f"{what} read self.{error.name}, but can only see state fields. "
                "Declare it with sk.state_field()."
            ) from error
        del held[LOADER]
        for name in constants:
            del held[name]
        if other := held.keys() - self.fields.keys():
            raise DefinitionError(
                f"{what} set self.{other.pop()}, which is not a state field and would be lost. "
                "Declare it with sk.state_field()."
            )

    def _methods(self, role: str) -> dict[str, Signature]:
        # An override keeps the role of the method that it overrides.
        return {
            name: Signature(f"{self.name}.{name}", getattr(self.cls, name), method=True)
            for base in reversed(self.cls.__mro__)
            for name, member in vars(base).items()
            if inspect.isfunction(member) and getattr(member, ROLE, None) == role
        }

    def _problems(self, members: dict[str, Any]) -> Iterator[str]:
        declared = {
            name: str(hint)
            for base in reversed(self.cls.__mro__)
            for name, hint in annotations_of(base).items()
        }
        inherited = {k for base in self.cls.__mro__ for k, v in vars(base).items() if _is_field(v)}
        for name, member in members.items():
            if name in inherited and not _is_field(member):
                yield f"{name} hides an inherited state field. Write {name} = sk.state_field(...)."
            elif _is_shared(name, member) and "ClassVar" not in declared.get(name, ""):
                yield (
                    f"{name} is a {type(member).__name__} that all runs would share. Write "
                    f"{name} = sk.state_field(factory=...), or mark it as a ClassVar."
                )
            elif name != "on_finished" and name.startswith("on_fin") and not self.has_on_finished:
                yield f"{name} is never called. Did you mean 'on_finished'?"
        if self.options.schedule:
            yield from self._problems_of_a_schedule()
        for name, field in self.fields.items():
            for old in self.fields.keys() & set(field.renamed_from or ()):
                yield f"{name} is renamed from {old}, which is still a state field."
        for name, arguments in (("on_finished", ["self", "status"]), ("__init__", ["self"])):
            if inspect.isfunction(method := members.get(name)):
                check_plain_function(name, method)
                try:
                    signature_of(method).bind(*arguments)
                except TypeError:
                    yield f"{name} must take just ({', '.join(arguments)})."

    def _problems_of_a_schedule(self) -> Iterator[str]:
        if len(self.name) > SCHEDULE_ID_LENGTH:
            yield f"Its name is its schedule's id, and so may have {SCHEDULE_ID_LENGTH} characters."
        try:
            self.signature.python.bind()
        except TypeError as error:
            if not self.takes_events:  # a machine's input may be None
                yield (
                    f"Its schedule starts it with no arguments, and it is {error}. Give that a "
                    "default, or call handle(id).schedule(cron, *args) instead."
                )


def _is_field(member: object) -> bool:
    return isinstance(member, StateField)


def _is_shared(name: str, member: object) -> bool:
    return not (isinstance(member, Hashable) or name.isupper() or name.startswith("__"))


WORKFLOWS: Registry[Definition] = Registry("workflow")
