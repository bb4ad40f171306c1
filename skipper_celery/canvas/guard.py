"""This guard stops workflow code from sending a plain task, which every replay would send again."""

from typing import Any

from celery import signals

from skipper_celery.guards import origins
from skipper_celery.worker.messages import PROBE_TASK, WAKE_TASK
from skipper_celery.worker.routes import WORKFLOW_PREFIX
from skipper_engine import context
from skipper_engine.definitions import WORKFLOWS, Definition
from skipper_engine.execution import current_execution


def workflow_of(task: str) -> Definition | None:
    name = task.removeprefix(WORKFLOW_PREFIX)
    return None if name == task else WORKFLOWS.get(name)


def check(task: str) -> None:
    # Where threads inherit their starter's context, the publisher's may be workflow code's.
    if not context.current().is_workflow_code or task in (WAKE_TASK, PROBE_TASK):
        return
    if (here := current_execution()) and (workflow := workflow_of(task)):
        here.refuse(
            f"Workflow code sent the workflow {workflow.name} as a Celery task, which every replay "
            "would send again. Start it as a child, with its handle().start(...)."
        )
    if origin := origins.find():
        context.current().allow_task(f"{task}{origin.where}")


def _before_publish(sender: str, **_: Any) -> None:
    check(sender)


def _before_eager_call(task: Any, **_: Any) -> None:
    check(task.name)


def install() -> None:
    signals.before_task_publish.connect(_before_publish, dispatch_uid="skipper_guard")
    signals.task_prerun.connect(_before_eager_call, dispatch_uid="skipper_guard")
