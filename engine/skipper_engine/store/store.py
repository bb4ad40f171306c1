"""The store, through which the rest of the engine reaches the database."""

from collections.abc import Callable

from skipper_engine.store.agenda import Agenda
from skipper_engine.store.buckets import Buckets
from skipper_engine.store.children import Children
from skipper_engine.store.database import Database, Inside, Joined, T
from skipper_engine.store.deleting import Deleting
from skipper_engine.store.feeds import Feeds
from skipper_engine.store.inboxes import Inboxes
from skipper_engine.store.limit_rules import LimitRules
from skipper_engine.store.listing import Listing
from skipper_engine.store.pauses import Pauses
from skipper_engine.store.queues import Queues
from skipper_engine.store.runs import Runs
from skipper_engine.store.schedule import Schedule


class Tables:
    """The operations that can also run inside a caller's transaction."""

    def __init__(self, database: Database | Joined, namespace: str) -> None:
        self.runs = Runs(database, namespace)
        self.inboxes = Inboxes(database, namespace)
        self.agenda = Agenda(database, namespace)
        self._place = database, namespace

    def atomically(self, work: Callable[["Tables"], T]) -> T:
        """Runs work whose operations are all one transaction. It may be run more than once."""
        database, namespace = self._place
        return database.transaction(lambda c: work(Tables(Inside(database, c), namespace)))


class Store(Tables):
    """All operations on one namespace of one database, in groups by their subject."""

    def __init__(self, database: Database, namespace: str) -> None:
        super().__init__(database, namespace)
        self.database = database
        self.namespace = namespace
        self.children = Children(database, namespace)
        self.feeds = Feeds(database, namespace)
        self.schedule = Schedule(database, namespace)
        self.listing = Listing(database, namespace)
        self.deleting = Deleting(database, namespace)
        self.pauses = Pauses(database, namespace)
        self.queues = Queues(database, namespace)
        self.limits = LimitRules(database, namespace)
        self.buckets = Buckets(database, namespace)
