"""This module gathers the public names, which `skipper_celery` gives out on first use."""

from skipper_celery.canvas import guard
from skipper_celery.client.handles import Handle
from skipper_celery.client.machine_handles import MachineHandle
from skipper_celery.client.receipts import Receipt
from skipper_celery.definitions.actions import action
from skipper_celery.definitions.machines import StateMachine
from skipper_celery.definitions.workflows import Workflow, workflow
from skipper_celery.guards import patches, queries
from skipper_celery.guards.exemptions import unchecked
from skipper_celery.skipper import Skipper
from skipper_engine.client import (
    HistoryEntry,
    Overview,
    PendingCancel,
    ReplayReport,
    RunInfo,
    RunList,
    RunPage,
    Snapshot,
    StreamItem,
)
from skipper_engine.codec import Failure
from skipper_engine.definitions import (
    Action,
    CheckpointMode,
    Future,
    Retry,
    converter,
    query,
    signal,
    state_field,
)
from skipper_engine.errors import (
    ArgumentError,
    Cancelled,
    CodecError,
    ConfigurationError,
    DefinitionError,
    LimitExceeded,
    NonRetryableError,
    Rejected,
    RetryableError,
    RunBlocked,
    RunCancelled,
    RunConflict,
    RunFailed,
    RunFinished,
    RunNotFound,
    SkipperError,
    StoreError,
)
from skipper_engine.execution import as_completed, first, gather, spawn
from skipper_engine.logs import add_run_id
from skipper_engine.machine import (
    Builder,
    Event,
    EventResult,
    InvalidTransitionPolicy,
    Middleware,
    Outcome,
    StateBuilder,
    Transition,
    TransitionContext,
    Trigger,
    ignore,
    stay,
    transition_to,
)
from skipper_engine.primitives import (
    attempt,
    checkpoint,
    clear_compensations,
    connection,
    continue_as_new,
    emit,
    idempotency_key,
    last_progress,
    logger,
    now,
    original_key,
    progress,
    random,
    run_id,
    sleep,
    sleep_until,
    unused_signals,
    uuid4,
    version,
    wait_until,
)
from skipper_engine.status import Status

IMMEDIATE = CheckpointMode.IMMEDIATE
EVENTUAL = CheckpointMode.EVENTUAL
LOG_AND_IGNORE = InvalidTransitionPolicy.LOG_AND_IGNORE
THROW = InvalidTransitionPolicy.THROW

guard.install()
patches.install()
queries.install()

__all__ = [
    "EVENTUAL",
    "IMMEDIATE",
    "LOG_AND_IGNORE",
    "THROW",
    "Action",
    "ArgumentError",
    "Builder",
    "Cancelled",
    "CheckpointMode",
    "CodecError",
    "ConfigurationError",
    "DefinitionError",
    "Event",
    "EventResult",
    "Failure",
    "Future",
    "Handle",
    "HistoryEntry",
    "LimitExceeded",
    "MachineHandle",
    "Middleware",
    "NonRetryableError",
    "Outcome",
    "Overview",
    "PendingCancel",
    "Receipt",
    "Rejected",
    "ReplayReport",
    "Retry",
    "RetryableError",
    "RunBlocked",
    "RunCancelled",
    "RunConflict",
    "RunFailed",
    "RunFinished",
    "RunInfo",
    "RunList",
    "RunNotFound",
    "RunPage",
    "Skipper",
    "SkipperError",
    "Snapshot",
    "StateBuilder",
    "StateMachine",
    "Status",
    "StoreError",
    "StreamItem",
    "Transition",
    "TransitionContext",
    "Trigger",
    "Workflow",
    "action",
    "add_run_id",
    "as_completed",
    "attempt",
    "checkpoint",
    "clear_compensations",
    "connection",
    "continue_as_new",
    "converter",
    "emit",
    "first",
    "gather",
    "idempotency_key",
    "ignore",
    "last_progress",
    "logger",
    "now",
    "original_key",
    "progress",
    "query",
    "random",
    "run_id",
    "signal",
    "sleep",
    "sleep_until",
    "spawn",
    "state_field",
    "stay",
    "transition_to",
    "unchecked",
    "unused_signals",
    "uuid4",
    "version",
    "wait_until",
    "workflow",
]
