"""The commands that call something once: an action, a checkpoint's function, or the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from skipper_engine.codec import failures, storable
from skipper_engine.codec.call_forms import Form
from skipper_engine.codec.hints import function_hints
from skipper_engine.codec.trees import is_atom
from skipper_engine.codec.values import ValueCodec
from skipper_engine.context import Mocks
from skipper_engine.definitions.action import ACTIONS, Action
from skipper_engine.definitions.error_kinds import OWN_BUGS
from skipper_engine.definitions.policies import CheckpointMode, Retry
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.history.records import CHECKPOINT, MIDDLEWARE, Key, StepOutcome
from skipper_engine.history.steps import SUCCEEDED, Step, label
from skipper_engine.host.action_context import InCheckpoint
from skipper_engine.steps import children, joins, limited, matching, yields
from skipper_engine.steps.attempts import settle
from skipper_engine.steps.branch import Branch, Parked
from skipper_engine.steps.commands import Answer, Command, Done
from skipper_engine.steps.fields import Attributes, Draft
from skipper_engine.steps.live_call import Call
from skipper_engine.steps.yields import OpenYield
from skipper_engine.store.permit_requests import Need
from skipper_engine.turn.halts import FIX_OR_ROLL_BACK, Block
from skipper_engine.turn.turn import Turn

_ONCE = Retry(attempts=1)
_PLAIN = ValueCodec("result")


class YieldedCall(OpenYield):
    """The wait of a branch for an action that it has called."""

    is_a_call = True


@dataclass(slots=True)
class CallAction(Command):
    """A direct call of an action."""

    action: Action[..., Any]
    name: str | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Encoded once, because a signal may change the objects while the call backs off.
    _arguments: bytes | None = None
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Answer:
        action, name, signature = self.action, self.name, self.action.signature
        arguments = self._arguments = self._arguments or signature.encode(self.args, self.kwargs)
        given = matching.Arguments(arguments, signature, action.may_change)
        key, step = matching.take(branch, action.name, name, given)
        if step is None and name is not None and branch.is_in_the_past:
            matching.pass_over(branch, action.name, key, signature.hints.get("return", Any))
            return Done()
        is_new = step is None or step.last.outcome == StepOutcome.RESET
        if branch.has_company if is_new else branch.program.branches.latest(key):
            return self._beside_others(turn, branch, key, is_new, arguments)
        if step and step.child:  # older code delayed it
            return AwaitResult(step, signature.result).step(turn, branch)
        if step is None or not step.settled:
            if name is None and branch.cursor.behind:
                branch.cursor.catch_up(f"calls {label(action.name, key)}")
            if parked := settle(turn, branch, self._call(turn, branch, key, step, arguments)):
                return parked
            step = turn.history.steps[key]
        return answer(branch, step, signature.result.decode)

    def _beside_others(
        self, turn: Turn, branch: Branch, key: Key, is_new: bool, arguments: bytes
    ) -> Answer:
        """Among branches the action is delayed, so that the others can go on while it runs."""
        if is_new:
            delayed = children.DelayAction(self.action, self.name, self.args, self.kwargs)
            create = partial(delayed.create, turn, branch.program.definition, arguments)
            children.start(turn, branch, self.action.name, key, arguments, create)
        step = turn.history.steps[key]
        branch.program.children.note_awaited([step])
        if step.settled and (recalled := yields.recalled(branch, key)):
            return recalled
        if step.settled and not branch.program.branches.has_yielded(key):
            return answer(branch, step, self.action.signature.result.decode)
        waiting = YieldedCall(key, str(step), lambda: step.settled, [step]).begin(turn, branch)
        children.save_if_many(turn, branch)
        return waiting

    def _call(self, turn: Turn, branch: Branch, key: Key, step: Step | None, stored: bytes) -> Call:
        action, args, kwargs = self.action, self.args, self.kwargs
        if action.undoes:
            action.check_name(filter(None, map(ACTIONS.get, turn.history.undoable_actions)))
        are_atoms = action.signature.is_in_order(args, kwargs) and all(map(is_atom, args))
        form = step.form if step and step.was_given(stored) else action.signature.form(args, kwargs)
        return call_of(turn, branch, action, key, stored, form, args if are_atoms else None)


@dataclass
class CallEngine(Command):
    """Something that the engine does once for workflow code, such as signalling another run."""

    what: str
    arguments: bytes | None
    fn: Callable[[Turn], Any]
    codec: ValueCodec = field(default_factory=lambda: _PLAIN)
    equals: Callable[[bytes], bool] | None = None

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        given = matching.Arguments(self.arguments, equals=self.equals)
        key, step = matching.take(branch, self.what, None, given)
        if step is None or not step.settled:
            branch.cursor.catch_up(f"reaches {label(self.what, key)}")
            call = _single(branch, key, self.what, partial(self.fn, turn), self.codec)
            if parked := settle(turn, branch, replace(call, arguments=self.arguments)):
                return parked
        return answer(branch, turn.history.steps[key], self.codec.decode)


@dataclass
class AwaitResult(Command):
    """Waits for one child, and gives its result or its error."""

    child: Step
    codec: ValueCodec
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Answer:
        child = self.child
        branch.program.children.note_awaited([child])
        ended = joins.AwaitChildren([child], lambda: child.settled, every=True).step(turn, branch)
        if not isinstance(ended, Done) or ended.value is not None:
            return ended
        return answer(branch, child, self.codec.decode)


@dataclass
class ReadResult(Command):
    """Gives the result or the error of a child that has ended."""

    child: Step
    codec: ValueCodec

    def step(self, turn: Turn, branch: Branch) -> Done:
        return answer(branch, self.child, self.codec.decode)


@dataclass
class CallCheckpoint(Command):
    """`checkpoint`. What `fn` changes in the state fields is recorded, as for a signal."""

    name: str
    fn: Callable[[], Any]
    admits_signals = True

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        key, step = branch.cursor.take(CHECKPOINT, self.name)
        definition, hint = branch.program.definition, function_hints(self.fn).get("return", Any)
        if step is None and branch.is_in_the_past:
            matching.pass_over(branch, CHECKPOINT, key, hint)
            return Done()
        codec = ValueCodec("result", hint, definition.hints() if definition else (), is_open=True)
        if step:
            branch.install_interjections(before=step.position)
        if step is None or not step.settled:
            if objection := storable.objection(hint):
                raise DefinitionError(f"The checkpoint {self.name!r} is to return {objection}.")
            if parked := self._run(turn, branch, key, codec):
                return parked
            step = turn.history.steps[key]
        branch.program.fields.install(step.last.changes)
        return answer(branch, step, codec.decode)

    def _run(self, turn: Turn, branch: Branch, key: Key, codec: ValueCodec) -> Parked | None:
        branch.install_interjections()
        fields = branch.program.fields
        draft = Draft(fields, None)
        attributes = Attributes(branch.program.instance, apart_from=fields.codecs)
        for name in fields.codecs:
            draft.touch(name)

        def changes() -> bytes | None:
            attributes.check_unchanged("Return the value, or declare it with sk.state_field().")
            draft.accept({name: fields.values[name] for name in fields.codecs})
            if draft.has_pedigrees:
                turn.require_format()
            return draft.changes

        call = _single(branch, key, CHECKPOINT, self.fn, codec)
        immediate = _is_immediate(turn, branch)
        call = replace(call, immediate=immediate, changes=changes, context=InCheckpoint)
        parked = settle(turn, branch, call)
        draft.close()
        return parked


@dataclass
class CallMiddleware(Command):
    """A machine's middleware. Its errors are retried and then block: it must not fail the run."""

    name: str
    fn: Callable[[], Any]

    def step(self, turn: Turn, branch: Branch) -> Done | Parked:
        key, step = branch.cursor.take(MIDDLEWARE, self.name)
        if step is None or not step.settled:
            retry = replace(turn.engine.policy.retry, on=(Exception,), then_block=True)
            attributes = Attributes(branch.program.instance)
            check = partial(attributes.check_unchanged, "Middleware may only watch.")
            call = Call(
                key,
                MIDDLEWARE,
                lambda: self.fn,
                None,
                retry,
                True,
                only_watches=True,
                changes=check,
            )
            if parked := settle(turn, branch, call):
                return parked
            step = turn.history.steps[key]
        return Done(
            branch.cancelled_at(step) if step.last.outcome == StepOutcome.CANCELLED else None
        )


def call_of(
    turn: Turn,
    branch: Branch,
    action: Action[..., Any],
    key: Key,
    arguments: bytes,
    form: Form | None,
    atoms: tuple[Any, ...] | None = None,
) -> Call:
    """`atoms` are the arguments themselves, if nothing could change them."""
    action.check_usable()
    if abridged := action.abridge(arguments):
        turn.require_format()
    is_weighty = action.undo is not None or action.transactional
    return Call(
        key,
        action.name,
        partial(_prepare, action, turn.engine.mocks, arguments, form or {}, atoms),
        action.signature.result,
        action.retry or turn.engine.policy.retry,
        immediate=is_weighty or _is_immediate(turn, branch, action.checkpoint_mode),
        arguments=arguments,
        abridged=abridged,
        timeout=action.time_limit(),
        undoable=action.undo is not None,
        transactional=action.transactional,
        fail_on=action.fail_on + branch.program.fail_on,
        form=dict(form) if form else None,
        needs=partial(needs_of, action, arguments, form or {}) if action.limits else None,
    )


def needs_of(action: Action[..., Any], arguments: bytes, form: Form) -> list[Need]:
    given = action.signature.decode(arguments, form)
    return limited.needs(action.limits, action.signature, given.args, given.kwargs)


def _single(branch: Branch, key: Key, what: str, fn: Callable[[], Any], codec: ValueCodec) -> Call:
    """A call that is no action, and gets one attempt."""
    fail_on = branch.program.fail_on
    return Call(
        key, what, lambda: fn, codec, _ONCE, True, bugs=OWN_BUGS, fail_on=fail_on, is_single=True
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


def _is_immediate(turn: Turn, branch: Branch, own: CheckpointMode | None = None) -> bool:
    # Else a cancel after a crash could undo past a point of no return that was never saved, or
    # a signal could change the arguments of an action that has to be repeated.
    if turn.has_stakes or branch.has_interjections:
        return True
    definition = branch.program.definition
    workflow = definition.options.checkpoint_mode if definition else None
    return (own or workflow or turn.engine.policy.checkpoint_mode) is CheckpointMode.IMMEDIATE


def answer(branch: Branch, step: Step, decode: Callable[[bytes], Any]) -> Done:
    """Give the outcome from its record, so that the first pass sees only what replay will see."""
    branch.passed(step)
    outcome, stored = step.last.outcome, step.last.value or b""
    try:
        if outcome in SUCCEEDED:
            return Done(decode(stored))
        if outcome == StepOutcome.CANCELLED:
            return Done(branch.cancelled_at(step))
        error = failures.decode(stored)
    except CodecError as problem:
        hint = "The result is kept, and its annotation has to fit it. " * (outcome in SUCCEEDED)
        raise Block(
            f"The recorded outcome of {step} doesn't fit the code: {problem} {hint}"
            f"{FIX_OR_ROLL_BACK}",
            step=step,
        ) from None
    return Done(branch.program.errors.deliver(error, step))
