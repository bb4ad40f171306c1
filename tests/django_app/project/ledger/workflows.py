"""Nothing imports this module at startup, so workers only know it if it is discovered."""

from contextlib import suppress
from enum import Enum

from django.core.cache import caches
from django.db import DatabaseError, IntegrityError, connection, connections, transaction

import skipper_celery as sk
from tests.django_app.project.ledger import hazards
from tests.django_app.project.ledger.models import Account, Entry, Kind, Priority

__all__ = ["hazards"]


def write(label, **more):
    return Entry.objects.create(run=sk.run_id(), label=label, **more).pk


@sk.action(transactional=True)
def book(label: str) -> int:
    return write(label)


@book.compensate
def unbook(entry: int, label: str) -> None:
    write(f"undo {label} in atomic: {connection.in_atomic_block}")


class Approval(sk.Workflow):
    decisions: list[bool] = sk.state_field(factory=list)

    def run(self) -> bool:
        book("opened")
        sk.wait_until(lambda: bool(self.decisions), timeout=86400)
        if self.decisions[:1] != [True]:
            raise ValueError("not approved")
        return True

    @sk.signal
    def decide(self, approved: bool) -> None:
        self.decisions.append(approved)

    @sk.query
    def seen(self) -> list[bool]:
        return self.decisions


class Position(Enum):
    SHUT = 1
    OPEN = 2


class Push(sk.Event): ...


class Door(sk.StateMachine[Position, Push, None]):
    initial = Position.SHUT

    def define(self, m):
        m.state(Position.SHUT).on(Push, lambda event: sk.transition_to(Position.OPEN))
        m.state(Position.OPEN).terminal()


@sk.action
def classify(kind: Kind, priority: Priority) -> tuple[Kind, Priority]:
    return kind, priority


@sk.workflow
def choices(kind: Kind, priority: Priority) -> tuple[Kind, Priority]:
    chosen = classify(kind, priority)
    sk.sleep(0)
    return chosen


@sk.workflow
def echo(value):
    return value


@sk.action
def open_account(name: str) -> None:
    Account.objects.create(name=name)


@sk.action
def balance_of(name: str) -> int:
    return Account.objects.get(name=name).balance


@sk.workflow
def catch_orm_errors() -> list[str]:
    caught = []
    open_account(sk.run_id())
    try:
        open_account(sk.run_id())
    except IntegrityError:
        caught.append("duplicate")
    try:
        balance_of("nobody")
    except Account.DoesNotExist:
        caught.append("missing")
    return caught


@sk.action(transactional=True)
def book_then(what: str) -> object:
    write("booked")
    return AFTERMATHS[what]()


def _raise():
    raise ValueError("it went wrong")


def _start_another():
    echo.handle(f"{sk.run_id()}/other").start("started")


def _swallow_an_error():
    try:
        for _ in range(2):
            Account.objects.create(name="twin")
    except IntegrityError:
        return "swallowed"


def _hide_the_end():
    """As a deadlock does on MySQL, and any error on PostgreSQL, if Django doesn't see it."""
    with suppress(DatabaseError), connection.cursor() as cursor:
        cursor.execute("ROLLBACK" if connection.vendor == "mysql" else "SELECT 1 / 0")


def _execute(sql, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)


def _commit_and_time_out():
    _execute("COMMIT")
    raise TimeoutError


def _read_elsewhere():
    with transaction.atomic("other"):
        _execute("/* update */ WITH n AS (SELECT 'delete' AS word) SELECT * FROM n", "other")
        return Entry.objects.using("other").filter(run=sk.run_id()).count()


AFTERMATHS = {
    "commit": lambda: _execute("COMMIT"),
    "commit and time out": _commit_and_time_out,
    "read elsewhere": _read_elsewhere,
    "write elsewhere": lambda: Entry.objects.using("other").create(run=sk.run_id()).pk,
    "write elsewhere in a WITH": lambda: _execute(
        "WITH n AS (SELECT 0) DELETE FROM ledger_entry WHERE id IN (SELECT * FROM n)", "other"
    ),
    "be durable": lambda: transaction.atomic(durable=True)(_raise)(),
    "query after an error": lambda: (_hide_the_end(), write("late")),
    "meet a trigger": lambda: _execute("DO $$ BEGIN RAISE 'over the limit'; END $$"),
    "hide the end": _hide_the_end,
    "raise": _raise,
    "return a model": lambda: Entry.objects.first(),
    "break a foreign key": lambda: write("orphan", account_id=10**6),
    "raise on commit": lambda: transaction.on_commit(_raise) or "kept",
    "start": _start_another,
    "start and raise": lambda: (_start_another(), _raise()),
    "swallow an error": _swallow_an_error,
}


@sk.workflow(fail_on=DatabaseError)
def book_and(what: str) -> object:
    return book_then(what)


@sk.action(transactional=True)
async def book_async(fail: bool) -> None:
    await Entry.objects.acreate(run=sk.run_id(), label="async")
    await echo.handle(f"{sk.run_id()}/other").aio.start("started")
    if fail:
        _raise()


@sk.workflow
def in_async(fail: bool) -> None:
    book_async(fail)


@sk.action
async def misuse_the_orm() -> None:
    write("never")


@sk.workflow
def misuse() -> None:
    book("first")
    misuse_the_orm()


MISTAKES = {
    "FieldError": lambda: Entry.objects.filter(lable="x"),
    "FieldDoesNotExist": lambda: Entry._meta.get_field("lable"),
    "InvalidCacheBackendError": lambda: caches["unconfigured"],
    "TransactionManagementError": lambda: transaction.set_rollback(True),
    "unmigrated_table": lambda: _execute("SELECT 1 FROM unmigrated_table"),
    "unread_column": lambda: _execute("SELECT unread_column FROM ledger_entry"),
    "unwritten_column": lambda: _execute("INSERT INTO ledger_entry (unwritten_column) VALUES (1)"),
}


@sk.action
def make_mistake(which: str) -> None:
    MISTAKES[which]()


@sk.workflow
def mistaken(which: str) -> None:
    book("first")
    make_mistake(which)


@sk.workflow
def delayed(fail: bool) -> None:
    sk.gather([book.delay("a"), book.delay("b")])
    if fail:
        _raise()
