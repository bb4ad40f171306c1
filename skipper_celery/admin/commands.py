"""This module makes the site's changes to a run, for both the forms and the JSON API."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from werkzeug.exceptions import BadRequest

from skipper_celery.admin.request import checking_input
from skipper_celery.operating import bulk, parse_arguments, repair_steps
from skipper_celery.operating.bulk import AnyHandle
from skipper_celery.operating.operations import Operations
from skipper_engine.client import RerunPlan, RunInfo
from skipper_engine.errors import CodecError, SkipperError

T = TypeVar("T")


@dataclass(frozen=True)
class Commands:
    """Each method is one change to a run. A form's fields or a JSON body give its arguments."""

    skipper: Operations
    handle: AnyHandle
    run: RunInfo

    def perform(self, command: str, arguments: Mapping[str, Any]) -> Any:
        """Run a command by name, and return its answer."""
        with checking_input():
            return getattr(self, command)(**arguments)

    def signal(
        self,
        name: str,
        args: list[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        once: str | None = None,
    ) -> int:
        _, signature = parse_arguments.workflow_named(self.run.workflow).method("signal", name)
        typed, named = _built(parse_arguments.arguments, signature, args or (), kwargs or {})
        return self._sender(once).signal(name, *typed, **named).number

    def send(self, name: str, fields: dict[str, Any] | None = None, once: str | None = None) -> int:
        definition = parse_arguments.workflow_named(self.run.workflow)
        event = _built(parse_arguments.event, definition, name, (), fields or {})
        return self._sender(once).send(event).number

    def cancel(self, reason: str = "", compensate: bool = True, force: bool = False) -> bool:
        return bulk.cancel(self.handle, reason, compensate, force)

    def retry(self, step: str | None = None) -> None:
        self.handle.retry(step=repair_steps.seen(self.run) if step is None else step)

    def resolve(self, value: Any = None, step: str | None = None) -> None:
        if step is None:
            step = repair_steps.seen(self.run)
            repair_steps.check_obvious(self.skipper, self.run.id, step, '"step": "{}"')
        # The type of another step's action must not hide the news that the run has moved on.
        action = self.run.action if step == self.run.step else None
        result = _built(parse_arguments.value, parse_arguments.result_hint(action), value)
        try:
            self.handle.resolve(result, step=step)
        except CodecError as misfit:
            raise BadRequest(str(misfit)) from misfit

    def discard(self, signal: int) -> None:
        if not (isinstance(signal, int) and 0 < signal < 2**31):
            raise BadRequest("signal must be a signal's number, from 1.")
        self.handle.discard(signal)

    def rerun(
        self,
        from_step: str | int | None = None,
        id: str | None = None,
        resend: bool = False,
        dry_run: bool = False,
    ) -> RerunPlan | dict[str, Any]:
        if dry_run:
            return self.handle.rerun(from_step, id, resend=resend, dry_run=True)
        new = self.handle.rerun(from_step, id, resend=resend)
        return {"id": new.id, "created": new.created}

    def _sender(self, once: str | None) -> AnyHandle:
        return self.handle if once is None else self.handle.once(once)


def _built(build: Callable[..., T], *given: Any) -> T:
    """Build a value with the app's constructors and validators, which may refuse with anything."""
    try:
        return build(*given)
    except SkipperError:
        raise
    except Exception as error:
        raise BadRequest(f"The value was refused. {type(error).__name__}: {error}") from error
