"""Handles inside a transactional action work in its transaction."""

import pytest
from celery import Celery

import skipper_celery as sk
from skipper_celery import hosts
from tests.transactional.books import start


@pytest.fixture(params=["database_url", "flask"])  # a shared engine adds nothing to these
def way(request):
    return request.param


@pytest.fixture
def tally(h):
    class Tally(sk.Workflow):
        counted: list[int] = sk.state_field(factory=list)

        def run(self) -> None:
            sk.wait_until(lambda: False)

        @sk.signal
        def count(self, number: int) -> None:
            self.counted.append(number)

        @sk.query
        def numbers(self) -> list[int]:
            return self.counted

    return Tally


@pytest.mark.parametrize("explicitly", [False, True])
def test_starts_signals_and_cancels_share_the_actions_fate(h, books, tally, explicitly):
    for id in ("counter", "victim 1", "victim 2"):
        tally.handle(id).start()
    h.drain()
    woken = []
    h.engine.waker.takes = lambda due_at: True
    h.engine.waker.wake = lambda runs: woken.extend((run.id, books.rows()) for run in runs)

    def handle(id):
        return tally.handle(id).using(books.handle) if explicitly else tally.handle(id)

    @sk.action(transactional=True)
    def spread() -> None:
        handle(f"new {sk.attempt()}").start()
        handle("counter").signal(tally.count, sk.attempt())
        handle(f"victim {sk.attempt()}").cancel()
        books.write("a")
        if sk.attempt() == 1:
            raise ConnectionError

    start(spread)
    h.advance(10)

    assert tally.handle("counter").query(tally.numbers) == [2]
    statuses = [tally.handle(id).describe().status for id in ("new 2", "victim 1", "victim 2")]
    assert statuses == ["WAITING", "WAITING", "CANCELLED"]
    with pytest.raises(sk.RunNotFound):
        tally.handle("new 1").describe()
    after_the_commit = [(id, ["a"]) for id in ("new 2", "counter", "victim 2")]
    assert [wake for wake in woken if wake[0] != "run"] == after_the_commit


def test_an_action_may_signal_its_own_run(books, tally):
    @sk.action(transactional=True)
    def remind() -> None:
        Reminded.handle(sk.run_id()).signal(Reminded.count, 1)

    class Reminded(tally):
        def run(self) -> list[int]:
            remind()
            sk.sleep(0)
            return self.counted

    assert Reminded.handle().start().result() == [1]


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize("way", ["database_url"])
def test_a_handle_of_another_skipper_writes_to_its_own_database(h, books, tally, tmp_path):
    celery = Celery("other", broker="memory://", set_as_current=False)
    other = sk.Skipper(celery, database_url=f"sqlite:///{tmp_path / 'other.db'}")

    @sk.action(transactional=True)
    def reach_out() -> None:
        with pytest.MonkeyPatch.context() as patch, other.as_current():
            patch.setattr(hosts, "harnesses", [])
            tally.handle("far").start()

    start(reach_out).result()

    assert other.engine.store.runs.get("far")
    assert not h.engine.store.runs.get("far")
    other.engine.store.database.close()
