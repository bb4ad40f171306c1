"""What every contender's process has: its database, the ledger, and the action."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.rig.ledger import Ledger

DATABASE_URL = os.environ["SKIPPER_DATABASE_URL"]
PROFILE = "worker_config.redis_broker"
# In one case each action waits, as for a provider.
WAIT = float(os.environ.get("BENCHMARK_WAIT", 0))
SLOTS = int(os.environ.get("BENCHMARK_SLOTS", 0))
CALLERS = 8
YEAR = 365 * 24 * 3600

ledger = Ledger(os.environ["BENCHMARK_LEDGER"])


def act(slot: int) -> dict[str, int]:
    ledger.mark(slot)
    if WAIT:
        time.sleep(WAIT)
    return {"slot": slot, "cents": 4990}


def total_of(action, first, actions):
    """A run's work. Its result shows that each action's own result reached it."""
    return sum(action(slot)["slot"] for slot in range(first, first + actions))


def from_many_callers(start_each):
    """As from a web server's threads, so that no single caller's round trips set the pace."""

    def start(firsts, actions, mode):
        size = -(-len(firsts) // CALLERS)
        parts = [firsts[at : at + size] for at in range(0, len(firsts), size)]
        with ThreadPoolExecutor(CALLERS) as pool:
            started = list(pool.map(lambda part: start_each(part, actions, mode), parts))
        return None if started[0] is None else [id for ids in started for id in ids]

    return start
