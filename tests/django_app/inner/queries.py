"""Queries from workflow code, on the real database. Eager mode stands in for a worker."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.db import connection, connections
from django.db.transaction import atomic

import skipper_celery as sk
from tests.django_app.project.celery import app
from tests.django_app.project.ledger.models import Entry, labels
from tests.support.asserting import assert_blocked

QUERIES = {
    "create": lambda id: Entry.objects.create(run=id, label="new"),
    "bulk": lambda id: Entry.objects.bulk_create([Entry(run=id, label="new")]),
    "read": lambda id: list(Entry.objects.all()),
    "delete": lambda id: Entry.objects.filter(run=id).delete(),
    "atomic": lambda id: atomic(Entry.objects.filter(run=id).update)(label="new"),
    "raw": lambda id: connection.cursor().execute("DELETE FROM ledger_entry"),
    "another alias": lambda id: Entry.objects.using("other").create(run=id, label="new"),
}
codes = {}


@sk.workflow
def caller() -> None:
    codes[sk.run_id()]()


@pytest.fixture
def calling(migrated, id):
    app.conf.task_always_eager = True

    def start(code):
        codes[id] = code
        return caller.handle(id).start_inline()

    return start


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_query_blocks_before_it_is_sent(calling, id, query):
    def careless():
        with suppress(BaseException):
            query(id)

    Entry.objects.create(run=id, label="old")
    assert_blocked(calling(careless), f"query at {__file__}:{query.__code__.co_firstlineno},")
    assert labels(id) == ["old"]
    assert connection.get_autocommit()


def test_a_connection_that_opens_under_the_apps_wrapper_keeps_its_guard(calling, id):
    def in_a_new_thread():
        with connection.execute_wrapper(lambda execute, *query: execute(*query)):
            labels(id)
        try:
            assert_blocked(calling(lambda: labels(id)), "made a database query")
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(in_a_new_thread).result()


def test_checkpoints_log_handlers_unchecked_code_and_skipper_may_query(calling, id):
    class ToTheDatabase(logging.Handler):
        def emit(self, record):
            Entry.objects.create(run=id, label=record.getMessage())

    def careful():
        sk.checkpoint("once", lambda: Entry.objects.create(run=id, label="checkpoint").pk)
        logger.warning("logged")
        with sk.unchecked():
            Entry.objects.create(run=id, label="unchecked")

    logger = logging.Logger("audit")
    logger.addHandler(ToTheDatabase())
    assert calling(careful).result(30) is None
    assert labels(id) == ["checkpoint", "logged", "unchecked"]
