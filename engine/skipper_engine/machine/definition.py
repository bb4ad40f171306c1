"""What the engine knows about a machine's class."""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property
from hashlib import blake2b
from typing import Any, ClassVar, Generic, TypeVar

from skipper_engine import context
from skipper_engine.codec import blob
from skipper_engine.codec.masking import Fields
from skipper_engine.codec.signatures import Signature
from skipper_engine.definitions.workflow import Definition, Options
from skipper_engine.errors import DefinitionError
from skipper_engine.history.documents import Start
from skipper_engine.machine import results, validation
from skipper_engine.machine.builder import Builder
from skipper_engine.machine.events import Event, Vocabulary
from skipper_engine.machine.generics import type_arguments
from skipper_engine.machine.graph import Graph
from skipper_engine.machine.transitions import InvalidTransitionPolicy

S = TypeVar("S", bound=Enum)
E = TypeVar("E", bound=Event)
I = TypeVar("I")  # noqa: E741


class Machine(Generic[S, E, I]):
    """The part of a machine's class that the engine relies on."""

    initial: S
    invalid_transition_policy = InvalidTransitionPolicy.LOG_AND_IGNORE
    # From a name that runs have stored to today's.
    state_renames: ClassVar[dict[str, str]] = {}
    event_renames: ClassVar[dict[str, str]] = {}

    input: I
    # For handlers and hooks. It changes between the exit hooks and the entry hooks.
    current_state: S

    def define(self, m: Builder[S]) -> None:
        """Describe the machine. It may branch on `self.input` and on class-level versions."""
        raise NotImplementedError


def show_state(machine: Machine[Any, Any, Any], state: Enum) -> None:
    """Tell the user's handlers and hooks which state the machine is in."""
    machine.current_state = state


class _MachineSignature(Signature):
    def __init__(self, name: str, run: Callable[..., Any], vocabulary: Vocabulary) -> None:
        super().__init__(name, run)
        self.result = results.StateCodec(vocabulary)


class MachineDefinition(Definition):
    """A workflow whose class describes states, and whose method is the engine's loop."""

    takes_events = True

    def __init__(self, name: str, options: Options, cls: Any) -> None:
        states, family, self._input_hint = type_arguments(cls, Machine)
        if not all(
            isinstance(kind, type) and issubclass(kind, base)
            for kind, base in ((states, Enum), (family, Event))
        ):
            raise DefinitionError(
                f"{name} must subclass sk.StateMachine[States, Events, Input], where States is an "
                "Enum and Events is a subclass of sk.Event."
            )
        super().__init__(name, options, cls)
        self.vocabulary = Vocabulary(states, family, cls.state_renames, cls.event_renames)
        self.signature = _MachineSignature(name, self._input_signature(), self.vocabulary)

    def describe(self, instance: Any) -> Graph:
        """Call `define`. Raises one error with all that is wrong."""
        graph = Graph()
        with _describing(f"{self.name}.define"):
            instance.define(Builder(graph))
            graph.begin_at(getattr(instance, "initial", None))
        found = list(validation.problems(graph, self.vocabulary))
        if not isinstance(instance.invalid_transition_policy, InvalidTransitionPolicy):
            found.append("invalid_transition_policy must be sk.LOG_AND_IGNORE or sk.THROW.")
        if found := found + self._naming_problems:
            raise DefinitionError(f"The machine {self.name} has faults:\n- " + "\n- ".join(found))
        return graph

    def graph_for(self, start: Start) -> Graph:
        """The machine of one run, with no replay."""
        instance: Any = object.__new__(self.cls)
        vars(instance).update(self.constants(start))
        for name, stored in self.stored_names(start.fields).items():
            if stored in start.fields:
                setattr(instance, name, self.codecs[name].decode(start.fields[stored]))
        with _describing(f"{self.name}.__init__"):
            instance.__init__()
        return self.describe(instance)

    def check_start(self, start: Start) -> None:
        for warning in validation.warnings(self.graph_for(start)):
            warnings.warn(f"{self.name}: {warning}", stacklevel=2)

    def constants(self, start: Start, *, checked: bool = True) -> dict[str, Any]:
        input = self.signature.decode(start.input).arguments["input"]
        return super().constants(start, checked=checked) | {"input": input}

    def state_name(self, stored: str) -> str:
        return self.vocabulary.state(stored).name

    def read_event(self, name: str, stored: bytes) -> tuple[str, dict[str, Any]]:
        event = self.vocabulary.decode(name, stored)
        return type(event).__name__, Fields.of(type(event), vars(event))

    def read_event_result(self, stored: bytes) -> Any:
        return results.read_receipt(stored, self.vocabulary)

    def timing(self, graph: Graph) -> int:
        """Stands for this version of the code: its modules' source, and its fixed durations."""
        durations = [
            [
                node.state.name,
                [[hook.id, hook.delay] for hook in node.afters],
                node.timeout and (callable(node.timeout.delay) or node.timeout.delay),
            ]
            for node in graph.nodes.values()
        ]
        stamp = blob.pack([self.name, self._source, durations])
        return int.from_bytes(blake2b(stamp, digest_size=7).digest())

    @cached_property
    def _source(self) -> bytes:
        digest = blake2b()
        modules = dict.fromkeys(base.__module__ for base in self.cls.__mro__)
        for module in modules:
            if not module.startswith(("skipper_engine.", "skipper_celery.", "typing", "builtins")):
                with suppress(OSError, TypeError, KeyError):  # there may be no source
                    digest.update(inspect.getsource(sys.modules[module]).encode())
        return digest.digest()

    @cached_property
    def _naming_problems(self) -> list[str]:
        return list(self.vocabulary.problems())

    def _input_signature(self) -> Callable[..., Any]:
        def run(input: Any) -> None: ...

        run.__annotations__ = {"input": self._input_hint}
        if self._input_hint in (None, type(None)):
            run.__defaults__ = (None,)
        return run


@contextmanager
def _describing(what: str) -> Iterator[None]:
    """Any error here is a fault of the code, and never a reason to fail a run."""
    try:
        with context.entered(context.Replayed(what, context.current(), knows_the_time=False)):
            yield
    except DefinitionError:
        raise
    except Exception as error:
        raise DefinitionError(f"{what} raised {type(error).__name__}: {error}.") from error
