"""Everything that speaks SQL. The rest of the engine sees rows and operations."""

from skipper_engine.store import migrate, schema
from skipper_engine.store.action_transaction import BROKEN, ActionTransaction
from skipper_engine.store.app_transactions import Callback, Caller, CallerTransaction
from skipper_engine.store.cipher import PLAIN, Cipher
from skipper_engine.store.compiled import BYSTANDERS
from skipper_engine.store.conflicts import is_conflict, sqlstate
from skipper_engine.store.connections import ServerConnections, in_time
from skipper_engine.store.database import RETRY_SECONDS, TRIES, Database, Work
from skipper_engine.store.deleting import erase
from skipper_engine.store.dialects import BEFORE_A_CHECKPOINT, dialect_of, in_memory
from skipper_engine.store.listing import Filter
from skipper_engine.store.outages import (
    as_store_error,
    is_connection_lost,
    is_lock_timeout,
    is_outage,
    is_read_only,
)
from skipper_engine.store.rows import (
    DELAYED,
    EVENT_MARK,
    Delivery,
    Fence,
    InboxMessage,
    Pulse,
    Run,
    WakeUp,
    Write,
)
from skipper_engine.store.store import Store, Tables
from skipper_engine.store.watchdog import Watchdog
