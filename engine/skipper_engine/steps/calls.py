"""Workflow code's calls of actions and of `checkpoint`: answered from history, or made live."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from skipper_engine.codec import failures, storable
from skipper_engine.codec.call_forms import Form
from skipper_engine.codec.hints import function_hints
from skipper_engine.codec.trees import is_atom
from skipper_engine.codec.values import ValueCodec
from skipper_engine.context import InCheckpoint, Mocks
from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.definitions.error_kinds import OWN_BUGS
from skipper_engine.definitions.policies import CheckpointMode, Retry
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.history.records import CHECKPOINT, MIDDLEWARE, Key, StepOutcome
from skipper_engine.history.steps import SUCCEEDED, Step, label
from skipper_engine.steps import joins, matching
from skipper_engine.steps.attempts import Call, settle
from skipper_engine.steps.fields import Attributes, Draft
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block

if TYPE_CHECKING:
    from skipper_engine.execution.execution import Flow

_ONCE = Retry(attempts=1)
_PLAIN = ValueCodec("result")


def call_action(
    flow: "Flow",
    action: Action[..., Any],
    name: str | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    arguments = action.signature.encode(args, kwargs)
    given = matching.Arguments(arguments, action.signature, action.may_change)
    key, step = matching.take(flow, action.name, name, given)
    if step is None and name is not None and flow.is_in_the_past:
        return matching.pass_over(action.name, key, action.signature.hints.get("return", Any))
    if step and step.child:  # older code delayed it
        return result_of(flow, step, action.signature.result)
    if step is None or not step.settled:
        if name is None and flow.replay.behind:
            flow.replay.catch_up(f"calls {label(action.name, key)}")
        if action.undoes:
            made = {step.last.action for step in flow.turn.history.main_steps() if step.undoable}
            action.check_name(filter(None, map(ACTIONS.get, made)))
        atoms = (
            args if action.signature.is_in_order(args, kwargs) and all(map(is_atom, args)) else None
        )
        is_same = step is not None and step.arguments == arguments
        form = step.form if step and is_same else action.signature.form(args, kwargs)
        step = settle(flow, call_of(flow, action, key, arguments, form, atoms))
    return answer(flow, step, action.signature.result.decode)


def call_of(
    flow: "Flow",
    action: Action[..., Any],
    key: Key,
    arguments: bytes,
    form: Form | None,
    atoms: tuple[Any, ...] | None = None,
) -> Call:
    """`atoms` are the arguments themselves, if nothing could change them."""
    action.check_usable()
    engine = flow.turn.engine

    is_weighty = action.undo is not None or action.transactional
    return Call(
        key,
        action.name,
        partial(_prepare, action, engine.mocks, arguments, form or {}, atoms),
        action.signature.result,
        action.retry or engine.policy.retry,
        immediate=is_weighty or _is_immediate(flow, action.checkpoint_mode),
        arguments=arguments,
        timeout=action.time_limit(),
        undoable=action.undo is not None,
        transactional=action.transactional,
        fail_on=action.fail_on + flow.fail_on,
        form=dict(form) if form else None,
    )


def _prepare(
    action: Action[..., Any],
    mocks: Mocks,
    arguments: bytes,
    form: Form,
    atoms: tuple[Any, ...] | None = None,
) -> Callable[[], Any]:
    if atoms is not None:
        return partial(action.function(mocks), *atoms)
    # Copies, because an action that changed its arguments wouldn't do so on replay.
    given = action.signature.decode(arguments, form)
    return partial(action.function(mocks), *given.args, **given.kwargs)


def call_engine(
    flow: "Flow",
    what: str,
    arguments: bytes | None,
    fn: Callable[[], Any],
    codec: ValueCodec | None = None,
    equals: Callable[[bytes], bool] | None = None,
) -> Any:
    """Something that the engine does for workflow code, such as signalling another run."""
    key, step = matching.take(flow, what, None, matching.Arguments(arguments, equals=equals))
    if step is None or not step.settled:
        flow.replay.catch_up(f"reaches {label(what, key)}")
        call = Call(key, what, lambda: fn, codec or _PLAIN, _ONCE, True, arguments)
        call.bugs, call.fail_on, call.is_single = OWN_BUGS, flow.fail_on, True
        step = settle(flow, call)
    return answer(flow, step, (codec or _PLAIN).decode)


def result_of(flow: "Flow", step: Step, codec: ValueCodec) -> Any:
    flow.awaited.add(step)
    cancelled = joins.await_children(flow, [step], lambda: step.settled, every=True)
    return cancelled or answer(flow, step, codec.decode)


def call_checkpoint(flow: "Flow", name: str, fn: Callable[[], Any]) -> Any:
    key, step = flow.replay.take(CHECKPOINT, name)
    also = flow.definition.hints() if flow.definition else ()
    hint = function_hints(fn).get("return", Any)
    if step is None and flow.is_in_the_past:
        return matching.pass_over(CHECKPOINT, key, hint)
    codec = ValueCodec("result", hint, also, is_open=True)
    if step:
        flow.interjections.before(step.position)
    if step is None or not step.settled:
        if objection := storable.objection(hint):
            raise DefinitionError(f"The checkpoint {name!r} is to return {objection}.")
        step = _run_checkpoint(flow, key, fn, codec)
    flow.fields.install(step.last.changes)
    return answer(flow, step, codec.decode)


def call_middleware(flow: "Flow", name: str, fn: Callable[[], Any]) -> Any:
    """Whatever it raises is retried and then blocks: an observer must not fail the run."""
    key, step = flow.replay.take(MIDDLEWARE, name)
    if step is None or not step.settled:
        retry = replace(flow.turn.engine.policy.retry, on=(Exception,), then_block=True)
        attributes = Attributes(flow.instance)
        call = Call(key, MIDDLEWARE, lambda: fn, None, retry, immediate=True, only_watches=True)
        call.changes = partial(attributes.check_unchanged, "Middleware may only watch.")
        step = settle(flow, call)
    return flow.cancelled_at(step) if step.last.outcome == StepOutcome.CANCELLED else None


def _run_checkpoint(flow: "Flow", key: Key, fn: Callable[[], Any], codec: ValueCodec) -> Step:
    """What `fn` changes in the state fields is recorded, as for a signal's handler."""
    flow.interjections.before(None)
    held, draft = flow.fields.values, Draft(flow.fields, None)
    attributes = Attributes(flow.instance, apart_from=flow.fields.codecs)
    for name in flow.fields.codecs:
        draft.touch(name)

    def changes() -> bytes | None:
        attributes.check_unchanged("Return the value, or declare it with sk.state_field().")
        draft.accept({name: held[name] for name in flow.fields.codecs})
        if draft.has_pedigrees:
            flow.turn.require_format()
        return draft.changes

    call = Call(key, CHECKPOINT, lambda: fn, codec, _ONCE, _is_immediate(flow))
    call.changes, call.bugs, call.context = changes, OWN_BUGS, InCheckpoint
    call.fail_on, call.is_single = flow.fail_on, True
    step = settle(flow, call)
    draft.close()
    return step


def _is_immediate(flow: "Flow", own: CheckpointMode | None = None) -> bool:
    # Else a cancel after a crash could undo past a point of no return that was never saved, or
    # a signal could change the arguments of an action that has to be repeated.
    if flow.turn.has_stakes or flow.interjections.matter:
        return True
    workflow = flow.definition.options.checkpoint_mode if flow.definition else None
    return (own or workflow or flow.turn.engine.policy.checkpoint_mode) is CheckpointMode.IMMEDIATE


def answer(flow: "Flow", step: Step, decode: Callable[[bytes], Any]) -> Any:
    """Always from the record, so that the first pass sees only what replay will see."""
    flow.passed(step)
    outcome, stored = step.last.outcome, step.last.value or b""
    try:
        if outcome in SUCCEEDED:
            return decode(stored)
        if outcome == StepOutcome.CANCELLED:
            return flow.cancelled_at(step)
        error = failures.decode(stored)
    except CodecError as problem:
        hint = "The result is kept, and its annotation has to fit it. " * (outcome in SUCCEEDED)
        raise Block(
            f"The recorded outcome of {step} doesn't fit the code: {problem} {hint}"
            f"{FIX_OR_ROLL_BACK}",
            step=step,
        ) from None
    return flow.deliver(error, step)
