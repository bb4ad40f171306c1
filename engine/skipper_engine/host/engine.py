"""What the engine is given by whoever hosts it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from skipper_engine.clock import SECOND, Clock
from skipper_engine.context import Mocks, no_mocks
from skipper_engine.definitions.error_kinds import Classes
from skipper_engine.definitions.policies import CheckpointMode, Retry
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.execution.cache import Resting
from skipper_engine.host.action_environment import ActionEnvironment
from skipper_engine.host.observer import Observer
from skipper_engine.store.rows import WakeUp
from skipper_engine.store.store import Store

if TYPE_CHECKING:
    from skipper_engine.turn.heartbeat import Heartbeat


class Waker:
    """Carries hints that a run is due. It may lose them all, as this one does."""

    @property
    def runs_here(self) -> bool:
        """Whether a caller that waits does the workers' job itself."""
        return True

    def queue_for(self, workflow: str) -> str | None:
        """The queue that the host's own routing gives the workflow, if it has a say."""
        return None

    def takes(self, due_at: int) -> bool:
        """Whether a hint for that instant would be sent now, and not left to the sweeper."""
        return False

    def wake(self, runs: Sequence[WakeUp]) -> None:
        """Called after the commit. It never raises, and never takes long."""


class Interrupts:
    """Tells the host's time limits and shutdowns from the errors of users' code."""

    @contextmanager
    def watching(self, inline: bool) -> Iterator[None]:
        """Surrounds each turn."""
        yield

    def caused(self, error: BaseException) -> bool:
        return False

    def struck(self) -> bool:
        """The host may have raised something in workflow code, which may have caught it."""
        return False

    def pressing(self) -> bool:
        """The host wants its thread back at the next clean point."""
        return False


@dataclass(frozen=True)
class Policy:
    queue: str = "celery"
    lease: int = 30 * SECOND
    # How long a run keeps its worker before others get a turn.
    time_slice: int = 10 * SECOND
    checkpoint_mode: CheckpointMode = CheckpointMode.IMMEDIATE
    retry: Retry = field(default_factory=Retry)
    fail_on: Classes = ()

    @property
    def grace(self) -> int:
        """What an owner that missed its heartbeats gets, once somebody has noticed."""
        return min(self.lease // 2, 4 * SECOND)


@dataclass
class Engine:
    store: Store
    policy: Policy = field(default_factory=Policy)
    waker: Waker = field(default_factory=Waker)
    clock: Clock = field(default_factory=Clock)
    interrupts: Interrupts = field(default_factory=Interrupts)
    environment: ActionEnvironment = field(default_factory=ActionEnvironment)
    observer: Observer = field(default_factory=Observer)
    heartbeat: "Heartbeat | None" = None
    resting: Resting | None = None
    mocks: Mocks = no_mocks
    # By name, the workflows that a test has put in the place of others.
    stand_ins: dict[str, Definition] = field(default_factory=dict)

    def workflow(self, name: str) -> Definition | None:
        return self.stand_ins.get(name) or WORKFLOWS.get(name)
