"""This module presents a run's ending as the result of a Celery task."""

from typing import Any

from celery import exceptions, states
from celery.result import assert_will_not_block

from skipper_celery import celery_internals
from skipper_celery.canvas import revoking
from skipper_celery.client.handles import Handle
from skipper_celery.hosts import Host
from skipper_engine.errors import RunCancelled, RunFailed
from skipper_engine.status import FINAL, Status


def error_of(ending: RunFailed | RunCancelled) -> BaseException:
    """Return the error that the task fails with: the run's own, where Celery can take it.

    Celery would take Retry, Ignore and Reject for orders.
    """
    cause = ending.__cause__ if isinstance(ending, RunFailed) else None
    is_plain = isinstance(cause, Exception) and not isinstance(cause, exceptions.TaskPredicate)
    return cause if cause and is_plain else ending


class RunResult(celery_internals.ComputedResult):
    """This result reads the run itself, so it works with no backend, eagerly and in the harness."""

    def __init__(self, *args: Any, host: Host | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The Skipper that stored the run. A copy that was unpickled has none.
        self.host = host

    def get(
        self,
        timeout: float | None = None,
        propagate: bool = True,
        *_: Any,
        disable_sync_subtasks: bool = True,
        **__: Any,
    ) -> Any:
        if disable_sync_subtasks:
            assert_will_not_block()
        try:
            return self._run.result(timeout)
        except TimeoutError as error:
            raise exceptions.TimeoutError(str(error)) from None
        except (RunFailed, RunCancelled) as ending:
            failure = error_of(ending)
        if propagate:
            raise failure
        return failure

    wait = get

    def revoke(self, *_: Any, **__: Any) -> None:
        """Cancel the run, unless it has ended. No message stands for it, so no worker is told."""
        revoking.cancel(self._run)

    @property
    def _run(self) -> Handle[Any]:
        return Handle(None, self.id, host=self.host)

    def task_meta(self) -> dict[str, Any]:
        info = self._run.describe()
        if info.status not in FINAL:
            return {"task_id": self.id, "status": states.PENDING, "result": None}
        return {
            "task_id": self.id,
            "status": states.SUCCESS if info.status == Status.COMPLETED else states.FAILURE,
            "result": self.get(0, propagate=False, disable_sync_subtasks=False),
            "traceback": info.error and info.error.traceback,
        }
