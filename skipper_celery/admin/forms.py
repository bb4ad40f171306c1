"""This module builds the forms on a run's page, and turns what they send into arguments."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from inspect import BoundArguments, Parameter
from types import NoneType
from typing import Any

from werkzeug.exceptions import BadRequest, Conflict

from skipper_celery.admin import fields
from skipper_celery.admin.fields import Field
from skipper_celery.admin.situation import Situation
from skipper_celery.operating import explanations, parse_arguments, repair_steps
from skipper_engine.codec import Signature, bare
from skipper_engine.definitions import WORKFLOWS
from skipper_engine.status import Status

_GATHERED: dict[object, type] = {Parameter.VAR_POSITIONAL: list, Parameter.VAR_KEYWORD: dict}
_REASON = Field("reason", "Reason", "line", "optional", has_default=True, is_verbatim=True)
_FORCE = Field("force", "Force: don't wait to learn an outcome. Its effect may stay", "checkbox")
_CANCEL = (_REASON, Field("compensate", "Undo its actions", "checkbox", checked=True), _FORCE)
# For a run that is stopping already, only these two can change anything.
GIVE_UP = "give-up"
_GIVE_UP = (Field("waive", "Give up the remaining undos. Their effects stay", "checkbox"), _FORCE)


@dataclass(frozen=True)
class Form:
    """A form collects the arguments of one command."""

    command: str
    # The signal's, or the event's.
    name: str = ""
    fields: tuple[Field, ...] = field(default=(), compare=False)
    signature: Signature | None = field(default=None, compare=False)
    # The step that the run is stuck at, if the command must reach no other.
    step: str | None = field(default=None, compare=False)
    # For an event: the machine's state has no handler for it.
    is_unhandled: bool = field(default=False, compare=False)

    @property
    def gives_up(self) -> bool:
        return (self.command, self.name) == ("cancel", GIVE_UP)

    def is_stale(self, sent: Mapping[str, str]) -> bool:
        """Whether what was sent is for another step, whose fields may be different too."""
        return self.step is not None and sent.get("step") != self.step

    def arguments(self, sent: Mapping[str, str]) -> dict[str, Any]:
        if self.is_stale(sent):
            raise Conflict(
                "The run has moved on since you opened its page, so nothing was changed. Somebody "
                "else may have repaired it, or this form was sent before. Check where it stands."
            )
        typed = [(one, sent.get(one.key, "")) for one in self.fields]
        values = {one.name: one.read(text) for one, text in typed if text or not one.has_default}
        if self.is_unhandled and not sent.get("anyway"):
            raise Conflict(
                f"The machine's present state has no handler for {self.name}, so it was not sent. "
                "To send it all the same, tick the box."
            )
        if self.gives_up:
            return {"compensate": not values["waive"], "force": values["force"]}
        if self.command == "discard":
            return {"signal": parse_arguments.value(int, values["signal"])}
        if self.step is not None:
            return values | {"step": sent["step"]}  # the write checks it again
        if self.signature is None:
            return values
        if not sent.get("once"):
            raise BadRequest("The form is incomplete. Reload its page and try again.")
        # With the values, so that a form that was edited after Back counts as a new one.
        digest = sha256(repr([sent["once"], self.name, [text for _, text in typed]]).encode())
        call = {"name": self.name, "once": f"admin-{digest.hexdigest()[:32]}"}
        if self.command == "send":
            return call | {"fields": values}
        return call | _spread(self.signature, values)


def offered(situation: Situation) -> list[Form]:
    if (run := situation.run).status.is_final:
        return []
    wanted = []
    if run.status in (Status.BLOCKED, Status.RETRYING) or run.action:
        wanted.append(("retry", ""))
    if run.action:
        wanted.append(("resolve", ""))
    if definition := WORKFLOWS.get(run.workflow):
        events = parse_arguments.events_of(definition) if definition.takes_events else {}
        wanted += [("send", name) for name in events]
        wanted += [("signal", name) for name in definition.signals]
    wanted.append(("cancel", GIVE_UP if situation.is_stopping else ""))
    return [named(situation, command, name) for command, name in wanted]


def named(situation: Situation, command: str, name: str) -> Form:
    run, is_unhandled = situation.run, False
    match command:
        case "signal":
            _, signature = parse_arguments.workflow_named(run.workflow).method("signal", name)
        case "send":
            events = parse_arguments.events_of(parse_arguments.workflow_named(run.workflow))
            if name not in events:
                raise BadRequest(f"{run.workflow} has no event {name!r}.")
            signature = parse_arguments.EventSignature(events[name])
            is_unhandled = not situation.handles(events[name])
        case "resolve":
            hint = parse_arguments.result_hint(run.action)
            has_none = bare(hint) is NoneType or situation.is_at_an_undo
            value = () if has_none else (fields.of_hint("value", hint),)
            return Form(command, fields=value, step=repair_steps.seen(run))
        case "retry":
            return Form(command, step=repair_steps.seen(run))
        case "discard":
            return Form(command, fields=(Field("signal", "Signal number", "line"),))
        case "cancel" if explanations.is_overrun(run.workflow):
            return Form(command, fields=(_REASON,))
        case "cancel":
            return Form(command, name, _GIVE_UP if name == GIVE_UP else _CANCEL)
    parameters = signature.python.parameters.values()
    made = (fields.of_parameter(p, signature.hints.get(p.name, Any)) for p in parameters)
    return Form(command, name, tuple(made), signature, is_unhandled=is_unhandled)


def _spread(signature: Signature, values: dict[str, Any]) -> dict[str, Any]:
    """Split values into args and kwargs. A field for `*args` or `**kwargs` holds them as JSON."""
    bound = BoundArguments(signature.python, values)
    for name, parameter in signature.python.parameters.items():
        if (kind := _GATHERED.get(parameter.kind)) and name in values:
            bound.arguments[name] = parse_arguments.value(Any, values[name])
            if not isinstance(bound.arguments[name], kind):
                raise BadRequest(f"{name} must be JSON, like {json.dumps(kind())}.")
    if bound.kwargs.keys() & _unnamed(signature):
        bound.apply_defaults()  # they come after a parameter that was left empty
    return {"args": list(bound.args), "kwargs": bound.kwargs}


def _unnamed(signature: Signature) -> set[str]:
    parameters = signature.python.parameters.values()
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)}
