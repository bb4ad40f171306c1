"""Two long actions run side by side, outlast a SIGKILL, and stop at a cancel."""

import pytest

import skipper_celery as sk
from tests.support import eventually, journal
from tests.workers.exporting import long_report
from tests.workers.runs import SHORT_LEASE

pytestmark = pytest.mark.cluster(
    app="tests.workers.export_app", settings=SHORT_LEASE, concurrency=3
)


@pytest.mark.parametrize(("pool", "database"), [("prefork", "mariadb"), ("gevent", "postgresql")])
def test_progress_and_streams_outlast_a_kill_and_a_cancel_stops_them(cluster, pool, database):
    worker = cluster.start_worker()
    run = long_report.handle().start()
    items = run.stream(timeout=60)
    first = next(items)
    eventually(lambda: (run.describe().progress or 0) > 1)
    worker.kill()
    stored = run.describe().progress

    cluster.start_worker()
    second = next(items)
    assert (second.value, second.call, second.attempt) == ("hello", first.call, first.attempt + 1)
    eventually(lambda: len(journal.read("resumed")) == 2)
    assert [note.page for note in journal.read("resumed")] == [0, stored]

    run.cancel()
    with pytest.raises(sk.RunCancelled):
        run.result(60)
    assert (len(journal.read("hushed")), list(items)) == (1, [])
