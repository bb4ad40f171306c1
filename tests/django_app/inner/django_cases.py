"""The harness under `manage.py test`. Tests share one run id, so that any leak fails the next."""

from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.django_app.project.celery import app
from tests.django_app.project.ledger import workflows as ledger
from tests.django_app.project.ledger.models import Entry, labels
from tests.django_app.project.ledger.workflows import Approval


class Story:
    def setUp(self):
        with self.assertRaises(sk.RunNotFound):
            Approval.handle("same").describe()

    def test_a_view_starts_a_run(self):
        with Harness():
            self.client.post("/open/same")
            self.assertIs(Approval.handle("same").result(), True)
        self.assertEqual(labels("same"), ["view", "opened"])

    def test_time_passes_and_the_run_is_undone(self):
        with Harness() as h:
            run = Approval.handle("same").start()
            h.advance(timedelta(days=1))
            self.assertEqual(run.describe().status, sk.Status.FAILED)
        self.assertEqual(labels("same"), ["opened", "undo opened in atomic: True"])


class FullStory(Story):
    def test_a_rollback_takes_the_run_with_it(self):
        with Harness(), suppress(ZeroDivisionError), transaction.atomic():
            run = Approval.handle("same").start()
            with self.assertRaisesMessage(sk.DefinitionError, "Commit first"):
                run.result()
            raise ZeroDivisionError
        self.assertRaises(sk.RunNotFound, run.describe)

    def test_a_failed_transactional_action_leaves_no_write(self):
        with Harness():
            self.assertRaises(sk.RunFailed, ledger.book_and.handle("same").start("raise").result)
        self.assertEqual(labels("same"), [])

    def test_an_actions_database_error_reaches_the_workflow(self):
        with Harness():
            run = ledger.catch_orm_errors.handle("same").start_inline()
            self.assertEqual(run.result(), ["duplicate", "missing"])

    def test_a_refused_query_leaves_the_tests_transaction_usable(self):
        @sk.workflow
        def careless() -> None:
            Entry.objects.all().delete()

        Entry.objects.create(run="same", label="kept")
        with Harness():
            run = careless.handle("same").start_inline()
            self.assertIn("made a database query", run.describe().reason)
        self.assertEqual(labels("same"), ["kept"])

    def test_delayed_and_async_actions(self):
        with Harness():
            ledger.delayed.handle("same").start(False).result()
            ledger.in_async.handle("async").start(False).result()
        self.assertEqual(sorted(labels("same")) + labels("async"), ["a", "b", "async"])

    def test_progress_and_streams(self):
        def talk() -> None:
            sk.emit(sk.last_progress("first"))
            sk.progress("again")
            if sk.attempt() == 1:
                raise sk.RetryableError(after=0)

        async def talk_async() -> None:
            talk()

        atomic = sk.action(talk, name="talk_atomically", transactional=True)
        kinds = [sk.action(talk), sk.action(talk_async), atomic]

        @sk.workflow
        def talks() -> None:
            for kind in kinds:
                sk.spawn(kind).result()

        with Harness():
            said = [item.value for item in talks.handle("same").start().stream()]
        self.assertEqual(said, ["first", "again"] * 2 + ["first", "first"])

    async def test_an_async_view(self):
        with Harness():
            response = await self.async_client.post("/approve/same")
        self.assertEqual(response.json(), {"result": True, "seen": [True]})

    def test_with_no_harness_a_run_is_only_stored(self):
        self.assertEqual(Approval.handle("same").start().describe().status, sk.Status.PENDING)

    def test_eager_mode_runs_it_at_once(self):
        app.conf.task_always_eager = True
        self.addCleanup(app.conf.update, task_always_eager=False)
        run = Approval.handle("same").start()
        self.assertEqual(labels("same"), ["opened"])
        with transaction.atomic():
            run.signal(Approval.decide, True)
        self.assertIs(run.result(30), True)


class InTestCase(FullStory, TestCase):
    pass


class InTransactionTestCase(FullStory, TransactionTestCase):
    pass


class WithSerializedRollback(Story, TransactionTestCase):
    serialized_rollback = True


class WithFewApps(Story, TransactionTestCase):
    available_apps = ("tests.django_app.project.ledger",)


class WithNoDatabase(SimpleTestCase):
    def test_the_harness_is_in_memory(self):
        with Harness():
            self.assertEqual(ledger.echo.handle("same").start(1).result(), 1)
