"""A new worker re-times the parked machines of its queues, in the background."""

import threading
from collections.abc import Collection

from skipper_engine.definitions import WORKFLOWS
from skipper_engine.errors import StoreError
from skipper_engine.host import Engine
from skipper_engine.logs import log
from skipper_engine.machine import retime

# The later passes are for what old workers parked while the deploy was still going on.
_PAUSES_SECONDS = (0, 60, 540, 3000)
_REST_SECONDS = 0.2
_RETRY_SECONDS = 10


def start(engine: Engine, queues: Collection[str], stopping: threading.Event) -> None:
    if any(definition.takes_events for definition in WORKFLOWS):
        arguments = (engine, queues, stopping)
        threading.Thread(target=_run, args=arguments, name="skipper-retimer", daemon=True).start()


def _run(engine: Engine, queues: Collection[str], stopping: threading.Event) -> None:
    pauses = list(_PAUSES_SECONDS)
    while pauses and not stopping.wait(pauses.pop(0)):
        try:
            _one_pass(engine, queues, stopping)
        except StoreError as error:
            log.warning("Parked machines were not re-timed, and will be soon. %s", error)
            pauses.insert(0, _RETRY_SECONDS)
        except Exception:
            log.exception("Parked machines were not re-timed.")


def _one_pass(engine: Engine, queues: Collection[str], stopping: threading.Event) -> None:
    batches = retime(engine, queues)
    while True:
        with engine.store.database.holding_off_forks():
            done = next(batches, None)
        if done is None or stopping.wait(_REST_SECONDS * done):
            return
