"""One claim of a run: its lease, its inbox, and every commit that it makes. Start at `turn`."""

from skipper_engine.turn import handover
from skipper_engine.turn.halts import Suspend
from skipper_engine.turn.heartbeat import Heartbeat, wait_for_handovers
from skipper_engine.turn.lease import Lease
from skipper_engine.turn.transitions import LONGEST_STALL
