"""The engine: a store, a policy, and all that the hosting program plugs in."""

from dataclasses import dataclass, field

from skipper_engine.clock import SECOND, Clock
from skipper_engine.context import Mocks, no_mocks
from skipper_engine.definitions.error_kinds import Classes
from skipper_engine.definitions.policies import CheckpointMode, Retry
from skipper_engine.definitions.workflow import WORKFLOWS, Definition
from skipper_engine.host.action_environment import ActionEnvironment
from skipper_engine.host.hooks import DriverHooks, FaultPoints
from skipper_engine.host.observer import Observer
from skipper_engine.host.ports import Interrupts, LeaseKeeper, Waker
from skipper_engine.store.permit_requests import Timing
from skipper_engine.store.store import Store


@dataclass(frozen=True)
class Policy:
    """The settings that apply to every run."""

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
    """All that executing a run needs from outside. The defaults do nothing."""

    store: Store
    policy: Policy = field(default_factory=Policy)
    waker: Waker = field(default_factory=Waker)
    clock: Clock = field(default_factory=Clock)
    interrupts: Interrupts = field(default_factory=Interrupts)
    environment: ActionEnvironment = field(default_factory=ActionEnvironment)
    observer: Observer = field(default_factory=Observer)
    heartbeat: LeaseKeeper | None = None
    hooks: DriverHooks | None = None
    faults: FaultPoints = field(default_factory=FaultPoints)
    mocks: Mocks = no_mocks
    # By name, the workflows that a test has put in the place of others.
    stand_ins: dict[str, Definition] = field(default_factory=dict)

    @property
    def timing(self) -> Timing:
        return Timing(self.clock, self.waker.lead, self.waker.takes)

    def workflow(self, name: str) -> Definition | None:
        return self.stand_ins.get(name) or WORKFLOWS.get(name)
