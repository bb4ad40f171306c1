"""Running one journal entry: a handler and the transition that it asks for, or an after hook."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from skipper_engine.definitions.functions import check_done, truth_of
from skipper_engine.errors import NonRetryableError
from skipper_engine.execution import spawning
from skipper_engine.history.records import MAIN
from skipper_engine.logs import log
from skipper_engine.machine.encoding import Entry, Phase, scope_of
from skipper_engine.machine.events import Event
from skipper_engine.machine.graph import ANY_STATE, Handler, Hook, Node
from skipper_engine.machine.middleware import Middleware, TransitionContext
from skipper_engine.machine.transitions import (
    InvalidTransitionPolicy,
    Outcome,
    Transition,
    Trigger,
)
from skipper_engine.steps import calls, waits
from skipper_engine.steps.branch import Branch
from skipper_engine.steps.commands import Command, Done
from skipper_engine.turn.halts import misfit
from skipper_engine.turn.turn import Turn

if TYPE_CHECKING:
    from skipper_engine.machine.loop import Loop


class EntryRunner:
    """Runs one entry. The same code does that for the first time, on resuming and on replay."""

    def __init__(self, loop: "Loop", entry: Entry, event: Event | None) -> None:
        self._loop = loop
        self._here = loop.here
        self._phase_now = Phase.HANDLER
        self._entry = entry
        self._event = event
        self._from = loop.node
        self.is_live = not entry.done
        self._to: Node | None = None

    def run(self) -> None:
        entry, source = self._entry, self._from
        self._phase(Phase.HANDLER, [self._decide])
        if entry.outcome and entry.outcome.enters:
            first = "before_transition" if source else "on_initial_state"
            self._phase(Phase.BEFORE, self._middleware(Phase.BEFORE, first))
            self._phase(Phase.EXIT, source.on_exit if source else ())
            target = self._to or self._state
            self._loop.enter(target, entry.at)
            self._phase(Phase.ENTRY, target.on_entry)
            last = ["after_transition"] * bool(source) + ["on_terminal_state"] * target.terminal
            self._phase(Phase.AFTER, self._middleware(Phase.AFTER, *last))
        else:
            invalid = ["on_invalid_transition"] * (entry.outcome is Outcome.NO_HANDLER)
            self._phase(Phase.BEFORE, self._middleware(Phase.BEFORE, *invalid))
            for phase in (Phase.EXIT, Phase.ENTRY, Phase.AFTER):
                self._phase(phase, ())

    def complain(self) -> None:
        """Apply the policy for an event with no handler. Only live, so a change spares the past."""
        if self.is_live and self._entry.outcome is Outcome.NO_HANDLER:
            machine = self._loop.definition
            problem = f"{machine.name} has no handler for {self._cause} in {self._state.state.name}"
            if (
                self._here.program.instance.invalid_transition_policy
                == InvalidTransitionPolicy.THROW
            ):
                raise NonRetryableError(f"{problem}.")
            log.warning("Run %r ignores an event: %s.", self._here.run_id, problem)

    def catch_up(self) -> None:
        """Other workers may have gone on with the entry while the code was parked in it."""
        self.is_live = not self._entry.done
        if len(self._entry.spans) > self._phase_now:
            self._here.branch.leave_scope_behind(self._whereabouts, is_over=not self.is_live)

    def _phase(self, phase: Phase, hooks: Sequence[Hook]) -> None:
        """Each phase has its own scope, so an edit to one can't shift the calls of another."""
        entry, branch, self._phase_now = self._entry, self._here.branch, phase
        scope, is_past = scope_of(entry.number, phase), len(entry.spans) > phase
        # Middleware that has been called is not replayed, and so may come and go.
        if hooks or (scope in branch.history.scopes and phase in (Phase.EXIT, Phase.ENTRY)):
            branch.enter_scope(scope, self._whereabouts if is_past else None, not self.is_live)
            spawning.joined(self._here, self._call, hooks)
            self._here.ask(_CloseScope())
        entry.end_phase(phase, self._here.clock.now(), was_empty=not hooks)

    def _call(self, hooks: Sequence[Hook]) -> None:
        for hook in hooks:
            if (returned := hook()) is not None:
                self._check_hook(hook, "hook", returned)

    def _decide(self) -> None:
        entry = self._entry
        if entry.trigger is Trigger.AFTER:
            hook = next((a.fn for a in self._state.afters if a.id == entry.name), None)
            if hook is None:
                self._here.ask(_PassOverScope())  # it was removed after it fired
            else:
                self._check_hook(hook, "after hook", hook())
            return
        decision = self._ask()
        if decision.outcome.enters:
            stays = decision.outcome is Outcome.STAY
            self._to = self._state if stays else self._node_for(decision.target)
        target = self._to.state if self._to else None
        if entry.outcome is None:
            entry.decide(decision.outcome, None if target is None else target.name)
        elif (entry.outcome, self._recorded_target) != (decision.outcome, target):
            self._changed(decision.outcome, target)

    def _ask(self) -> Transition[Any]:
        trigger = self._entry.trigger
        if trigger is Trigger.INITIAL:
            return Transition(Outcome.TRANSITION, self._loop.graph.initial)
        if trigger is Trigger.AUTOMATIC:
            if self._state.immediate is None:
                self._misfit(f"{self._state.state.name} has lost its immediate transition")
            return Transition(Outcome.TRANSITION, self._state.immediate)
        if trigger is Trigger.TIMEOUT:
            if self._state.timeout is None:
                self._misfit(f"{self._state.state.name} has lost the timeout that fired")
            return self._returned_by(self._state.timeout.fn)
        return self._handle_event()

    def _handle_event(self) -> Transition[Any]:
        entry = self._entry
        handler = None if entry.outcome is Outcome.NO_HANDLER else self._handler()
        if handler is None:
            return Transition(Outcome.NO_HANDLER)
        entry.give_to(handler.id)
        if handler.guard and not self._admits(handler.guard):
            if entry.admitted:
                self._misfit(f"the guard that said yes to {self._cause} now says no")
            return Transition(Outcome.GUARD_REJECTED)
        if entry.outcome is Outcome.GUARD_REJECTED:
            self._misfit(f"the guard that said no to {self._cause} now says yes")
        entry.admit()
        return self._returned_by(handler.fn, self._event)

    def _admits(self, guard: Callable[..., object]) -> bool:
        answer = guard(self._event)
        return answer if type(answer) is bool else truth_of(f"The guard {_name(guard)}", answer)

    def _handler(self) -> Handler | None:
        """An event stays with the handler that began on it, whatever has been added since."""
        assert self._event is not None
        matching, had = self._loop.graph.handlers_for(self._state, self._event), self._entry.handler
        if had is None:
            return next(matching, None)
        name, vocabulary = had.removeprefix(ANY_STATE), self._loop.definition.vocabulary
        for handler in matching:
            if handler.for_any_state == (name != had) and vocabulary.means(name, handler.event):
                return handler
        self._misfit(f"{self._state.state.name} has lost its handler for {self._cause}")

    def _returned_by(self, handler: Callable[..., object], *event: Any) -> Transition[Any]:
        decision = handler(*event)
        if not isinstance(decision, Transition):
            self._here.refuse(
                f"{_name(handler)}, the handler of {self._cause} in {self._state.state.name}, "
                f"returned {decision!r}. It must return sk.transition_to(...), sk.stay() or "
                "sk.ignore()."
            )
        return decision

    def _node_for(self, state: object) -> Node:
        node = self._loop.graph.nodes.get(state) if isinstance(state, Enum) else None
        if node is None:
            self._here.refuse(
                f"{self._cause} leads to {state!r}, which define() doesn't have. "
                "Add m.state(...) for it."
            )
        return node

    def _middleware(self, phase: Phase, *callbacks: str) -> list[Hook]:
        if len(self._entry.spans) > phase:
            return []
        context: TransitionContext[Any, Any, Any] = TransitionContext(
            self._here.run_id,
            self._loop.definition.name,
            self._here.program.instance.input,
            self._from.state if self._from else None,
            self._to.state if self._to else None,
            self._entry.trigger if self._event is None else self._event,
        )
        hooks: list[Hook] = []
        for callback in callbacks:
            seen: Counter[str] = Counter()
            for middleware in self._loop.graph.middleware:
                if getattr(type(middleware), callback) is not getattr(Middleware, callback):
                    name = f"{type(middleware).__name__}.{callback}"
                    seen[name] += 1
                    name += f" {seen[name]}" if seen[name] > 1 else ""
                    fn = partial(getattr(middleware, callback), context)
                    hooks.append(partial(self._here.ask, calls.CallMiddleware(name, fn)))
        return hooks

    @property
    def _state(self) -> Node:
        assert self._from is not None  # only the first entry has none
        return self._from

    @property
    def _recorded_target(self) -> Enum | None:
        name = self._entry.target
        return None if name is None else self._loop.definition.vocabulary.state(name)

    @property
    def _cause(self) -> str:
        if self._event is not None:
            return type(self._event).__name__
        if self._entry.trigger is Trigger.AFTER:
            return f"the after hook {self._entry.name!r}"
        trigger = self._entry.trigger.lower()
        return "the timeout" if trigger == "timeout" else f"the {trigger} transition"

    def _whereabouts(self) -> str:
        where = f" in {self._from.state.name}" if self._from else ""
        return f"what followed {self._cause}{where}"

    def _changed(self, outcome: Outcome, target: Enum | None) -> NoReturn:
        was, now = (
            f"{o} to {t.name}" if t is not None and o is Outcome.TRANSITION else str(o)
            for o, t in ((self._entry.outcome, self._recorded_target), (outcome, target))
        )
        self._misfit(f"{self._cause} had the outcome {was}, and now has {now}")

    def _misfit(self, problem: str) -> NoReturn:
        self._here.block(misfit(f"{problem} (journal entry {self._entry.number})."))

    def _check_hook(self, hook: Hook, kind: str, returned: object) -> None:
        check_done(f"The {kind} {_name(hook)}", returned)
        if isinstance(returned, Transition):
            self._here.refuse(
                f"The {kind} {_name(hook)} returned a transition, but only a handler or a timeout "
                "can move the machine. Use s.timeout() or s.immediately_transition_to()."
            )


class _CloseScope(Command):
    def step(self, turn: Turn, branch: Branch) -> Done:
        branch.cursor.close()
        waits.install_skipped(turn, branch, None)
        return Done()


class _PassOverScope(Command):
    """A hook's code is gone, but what signals and checkpoints did to the fields there stays."""

    def step(self, turn: Turn, branch: Branch) -> Done:
        for step in turn.history.scopes.get(branch.cursor.scope, ()):
            branch.program.fields.install(step.last.changes)
        branch.enter_scope(MAIN, None)
        return Done()


def _name(fn: Any) -> str:
    code = getattr(fn, "__code__", None)
    line = f" (line {code.co_firstlineno})" if code else ""
    return f"{getattr(fn, '__qualname__', repr(fn))}{line}"
