"""The store, through which the rest of the engine reaches the database."""

from collections.abc import Callable
from functools import partial
from typing import Any

from skipper_engine.store.agenda import Agenda
from skipper_engine.store.buckets import Buckets
from skipper_engine.store.children import Children
from skipper_engine.store.cipher import PLAIN, Cipher
from skipper_engine.store.database import Database, Inside, Joined, T
from skipper_engine.store.deleting import Deleting
from skipper_engine.store.erasures import Erasures
from skipper_engine.store.feeds import Feeds
from skipper_engine.store.inboxes import Inboxes
from skipper_engine.store.lanes import Lane
from skipper_engine.store.limit_rules import LimitRules
from skipper_engine.store.listing import Listing
from skipper_engine.store.pauses import Pauses
from skipper_engine.store.queues import Queues
from skipper_engine.store.rekeying import Rekeying
from skipper_engine.store.reruns import Reruns
from skipper_engine.store.runs import Runs
from skipper_engine.store.schedule import Schedule
from skipper_engine.store.shared_commits import SharedCommits


class Tables:
    """The operations that can also run inside a caller's transaction."""

    def __init__(self, database: Database | Joined, namespace: str, cipher: Cipher) -> None:
        place = self._place = database, namespace, cipher
        self.runs = Runs(*place)
        self.inboxes = Inboxes(*place)
        self.agenda = Agenda(*place)

    def atomically(self, work: Callable[["Tables"], T]) -> T:
        """Runs work whose operations are all one transaction. It may be run more than once."""
        database, namespace, cipher = self._place
        return database.transaction(lambda c: work(Tables(Inside(database, c), namespace, cipher)))


class Store(Tables):
    """All operations on one namespace of one database, in groups by their subject."""

    def __init__(self, database: Database, namespace: str, cipher: Cipher = PLAIN) -> None:
        super().__init__(*(place := (database, namespace, cipher)))
        self.database, self.namespace, self.cipher = place
        self.children = Children(*place)
        self.feeds = Feeds(*place)
        self.schedule = Schedule(*place)
        self.listing = Listing(*place)
        self.deleting = Deleting(*place)
        self.erasures = Erasures(*place)
        self.reruns = Reruns(*place)
        self.rekeying = Rekeying(*place)
        self.pauses = Pauses(*place)
        self.queues = Queues(*place)
        self.limits = LimitRules(*place)
        self.buckets = Buckets(*place)

    def share_commits(self, lane: Callable[..., Any] = Lane, first_mark: int | None = None) -> None:
        """From now on, let claims and writes go together. It pays where many threads take turns."""
        self.runs.share(
            partial(SharedCommits, self.database, self.namespace, self.cipher, lane, first_mark)
        )
