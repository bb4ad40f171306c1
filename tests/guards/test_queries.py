"""Workflow code can't query through SQLAlchemy. Django's ORM is in `django_app`."""

import asyncio
from contextlib import suppress

import pytest
import sqlalchemy as sa
from celery import Celery
from sqlalchemy import orm
from sqlalchemy.util import greenlet_spawn

import skipper_celery as sk
from skipper_celery import hosts
from tests.support.asserting import assert_blocked


class Base(orm.DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


COUNT = sa.select(sa.func.count()).select_from(Payment)
INSERT = "INSERT INTO payments VALUES (1)"
QUERIES = {
    "core": lambda c, session: c.execute(sa.insert(Payment).values(id=1)),
    "many": lambda c, session: c.execute(sa.insert(Payment), [{"id": 1}, {"id": 2}]),
    "driver": lambda c, session: c.exec_driver_sql(INSERT),
    "bare": lambda c, session: c.exec_driver_sql(INSERT, None, {"no_parameters": True}),
    "flush": lambda c, session: session.add_all([Payment(), Payment()]) or session.flush(),
    "read": lambda c, session: session.get(Payment, 1),
}


def at(code):
    return f"query at {__file__}:{code.__code__.co_firstlineno},"


@pytest.fixture
def connection():
    """Its database is in memory, and so would be lost with it."""
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with engine.connect() as connection:
        yield connection
    engine.dispose()


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_query_blocks_before_it_is_sent_and_spares_its_connection(calling, connection, query):
    def careless():
        with suppress(BaseException), orm.Session(connection) as session:
            query(connection, session)

    assert_blocked(calling(careless), at(query), "in an action")
    assert connection.scalar(COUNT) == 0


def test_a_condition_blocks_and_spares_its_connection(calling, connection):
    condition = lambda: connection.scalar(COUNT)  # noqa: E731
    assert_blocked(calling(lambda: sk.wait_until(condition)), "A condition", at(condition))
    assert condition() == 0


def test_a_query_in_a_generator_that_skipper_consumes_blocks(calling, connection, shop):
    def shipments():
        for id in connection.scalars(sa.select(Payment.id)):
            yield shop.step.delay(str(id))

    assert_blocked(calling(lambda: sk.gather(shipments())), f"query at {__file__}")


def test_a_query_in_sqlalchemys_asyncio_layer_blocks(calling, connection):
    code = lambda: asyncio.run(greenlet_spawn(connection.exec_driver_sql, INSERT))  # noqa: E731
    assert_blocked(calling(code), at(code))
    assert connection.scalar(COUNT) == 0


def test_on_a_shared_engine_only_the_workflows_own_query_blocks(database_url, monkeypatch, request):
    monkeypatch.setattr(hosts, "newest", None)
    engine = sa.create_engine(database_url)
    request.addfinalizer(engine.dispose)
    Base.metadata.create_all(engine)
    app = Celery(broker="memory://", set_as_current=False, task_always_eager=True)
    sk.Skipper(app, engine=engine).migrate()

    @sa.event.listens_for(engine, "engine_connect")
    def ping(connection):  # the app's code, which Skipper's statements set off
        connection.exec_driver_sql("SELECT 1")
        connection.rollback()

    @sk.action(transactional=True, name=f"book {request.node.name}")
    def book() -> None:
        sk.connection().exec_driver_sql(INSERT)

    @sk.workflow(name=f"booking {request.node.name}")
    def booking() -> None:
        book()
        with engine.begin() as connection:
            connection.execute(sa.delete(Payment))

    assert_blocked(booking.handle().start_inline(), f"query at {__file__}")
    with engine.connect() as connection:
        assert connection.scalar(COUNT) == 1
