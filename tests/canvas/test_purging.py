"""The run that replies for a workflow's task holds its arguments, and is purged with it."""

import pytest

import skipper_celery as sk
from skipper_engine.execution.draining import run_due
from skipper_engine.execution.executor import execute


@pytest.mark.parametrize("generations", [1, 2])
def test_a_reply_goes_with_its_run_once_it_is_sent(app, skipper, published, generations):
    @sk.workflow
    def order(left: int) -> None:
        if left > 1:
            sk.continue_as_new(left - 1)

    order.apply_async([generations], task_id="r", link=app.signature("note"))
    for _ in range(generations):
        execute(skipper.engine, "r")
    assert order.handle("r").describe().status == "COMPLETED"
    assert skipper.purge(0, workflow=order) == 0

    run_due(skipper.engine)
    assert published.count("note") == 1
    assert skipper.purge(0, dry_run=True) == skipper.purge(0, workflow=order) == 2
    assert skipper.runs().count() == 0
