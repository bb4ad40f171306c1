"""A signal gets to the run's row ahead of every write that its worker makes."""

import pytest

import skipper_celery as sk
from skipper_engine.errors import StoreUnavailable
from skipper_engine.runs.cancelling import cancel
from tests.support.asserting import raising


class Noisy(sk.Workflow):
    @sk.signal
    def poke(self) -> None: ...


@pytest.fixture
def storm(h, faults):
    """Starts a run in a storm. `storm.before[n]` is called ahead of its nth write."""
    runs, tried, before = h.engine.store.runs, [], {}

    def overtake(run, write):
        tried.append(run.id)
        assert len(tried) < 50
        before.get(len(tried), lambda: None)()
        h.engine.store.inboxes.signal(
            run.id, run.workflow, "poke", body(), None, h.engine.clock.now()
        )

    def body():
        return h.engine.store.inboxes.read(runs.get("run").uid, 0, 1)[0].body

    def begin(workflow, *arguments):
        run = workflow.handle("run").start(*arguments)
        run.signal(Noisy.poke)
        faults.at("before_commit", do=overtake)
        return run

    begin.before = before
    return begin


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_continues_as_new_and_ends(h, shop, storm, fails):
    class Generations(Noisy):
        def run(self, left: int) -> None:
            if left:
                sk.continue_as_new(left - 1)
            shop.charge("card")
            if fails:
                raise sk.NonRetryableError

    run = storm(Generations, 3)
    h.drain()

    assert run.describe().status == (sk.Status.FAILED if fails else sk.Status.COMPLETED)
    assert shop.done == ["charge card", *["refund pay-card"] * fails]


def test_a_cancel_among_the_signals_is_not_passed_over(h, storm):
    class Brief(Noisy):
        def run(self) -> None: ...

    run = storm(Brief)
    storm.before[2] = lambda: cancel(h.engine.store, "run", None, 0, "", True, False)
    h.drain()

    assert run.describe().status == sk.Status.CANCELLED


@pytest.mark.parametrize(
    ("error", "status"), [(ConnectionRefusedError, "RETRYING"), (NameError, "BLOCKED")]
)
def test_a_run_that_backs_off_or_blocks_gives_its_worker_back(h, storm, error, status):
    @sk.action(retry=sk.Retry(delay=600))
    def failing() -> None:
        raise error

    class Failing(Noisy):
        def run(self) -> None:
            failing()

    run = storm(Failing)
    h.drain()

    assert run.describe().status == status


def test_an_ending_that_a_cancel_overtook_is_not_saved_after_an_outage(h, shop, faults):
    @sk.workflow
    def doomed() -> None:
        shop.charge("card")
        raise sk.NonRetryableError

    def overtake(*_):
        cancel(h.engine.store, "run", None, 0, "", False, False)

    def first_ends_cancelled(run, write):
        return write.columns.get("status") == sk.Status.CANCELLED and not run.stalls

    faults.at("before_commit", when=lambda _, write: write.columns.get("ending"), do=overtake)
    faults.at(
        "before_commit",
        when=first_ends_cancelled,
        do=raising(StoreUnavailable("The disk is full.")),
    )
    run = doomed.handle("run").start()
    h.advance(100)

    assert (run.describe().status, shop.done) == (sk.Status.CANCELLED, ["charge card"])
