"""Executing a run: its code, the driver that answers it, and its ending. Start at `executor`."""

from skipper_engine.execution.cache import Cache
from skipper_engine.execution.draining import armed, run_due
from skipper_engine.execution.execution import Execution, current_execution, execution_for
from skipper_engine.execution.executor import claim, execute, execute_leased
from skipper_engine.execution.futures import ChildFuture
from skipper_engine.execution.gathering import as_completed, first, gather
from skipper_engine.execution.spawning import spawn
