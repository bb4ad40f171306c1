"""What can be done to a run from outside it: start, send, read, repair."""

from skipper_engine.client import (
    agenda_views,
    declaring,
    erasing,
    limit_use,
    machine_history,
    overview,
    pausing,
    rekeying,
    repairs,
    rerunning,
    scheduling,
    starting,
    views,
)
from skipper_engine.client.agenda_views import EarlySignals, ScheduleInfo
from skipper_engine.client.checking import Finding, ReplayReport, check
from skipper_engine.client.earlier_repairs import ambiguity
from skipper_engine.client.erasing import Erasure
from skipper_engine.client.erasure_scope import ErasureChoice
from skipper_engine.client.history_entries import HistoryEntry
from skipper_engine.client.limit_use import LimitInfo
from skipper_engine.client.machine_history import MachineHistory
from skipper_engine.client.machine_snapshot import Snapshot, current_state
from skipper_engine.client.overview import OVERDUE, Group, Overview
from skipper_engine.client.rekeying import RekeyReport
from skipper_engine.client.repairs import NO_STEP, Signer
from skipper_engine.client.rerun_plans import RerunPlan, RerunStep
from skipper_engine.client.run_lists import RunList, RunPage
from skipper_engine.client.streams import Reader, StoredItems, StreamItem
from skipper_engine.client.timeline import FILTERS as TIMELINE_FILTERS
from skipper_engine.client.timeline import Timeline, unused_signals
from skipper_engine.client.views import PendingCancel, RunInfo
from skipper_engine.client.watcher import Interest, Sighting, Watcher, poll_pause
