"""The driver answers the commands of workflow code, and parks the run when one has to wait."""

import operator
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import replace
from typing import Any, cast

from skipper_engine.clock import FOREVER, SECOND
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.execution.cache import CacheEntry
from skipper_engine.execution.execution import Execution, Request
from skipper_engine.host.hooks import DriverHooks
from skipper_engine.steps import children, interjections
from skipper_engine.steps.branch import Parked, Yielded
from skipper_engine.steps.commands import Command, Done
from skipper_engine.turn.halts import (
    Block,
    HistoryEnded,
    Interrupted,
    Released,
    ReplayAgain,
    misuse,
)
from skipper_engine.turn.transitions import Park
from skipper_engine.turn.turn import Turn

_OVERTAKEN_PARKS = 3
# In place of an answer: the command is to be issued again once the scheduler says so.
_YIELDED = object()


class Driver:
    """Drives code for one turn. Once it has parked the run, it raises Released."""

    def __init__(
        self, turn: Turn, entry: CacheEntry | None = None, hooks: DriverHooks | None = None
    ) -> None:
        """`entry` is the run's place in the cache, where parked code may stay."""
        self.turn = turn
        self._entry = entry
        self._hooks = hooks or turn.engine.hooks
        # How many parks in a row were overtaken by news, and how far the inbox was applied then.
        self._overtaken = (0, 0)

    def run(self, execution: Execution) -> None:
        """Run the code to its end, from its start or from where it was parked."""
        turn = self.turn
        execution.variables.borrow()
        execution.variables.context.run(self._run, execution, copy_context())
        if execution.error is not None and turn.engine.interrupts.caused(execution.error):
            raise execution.error
        if turn.engine.interrupts.struck():
            raise Interrupted

    def finish(self, step: Callable[[], Parked | None]) -> None:
        """Repeat a step that no workflow code waits for, such as the undos, until it is done."""
        while parked := step():
            self._park(parked)

    def _run(self, main: Execution, callers: Context) -> None:
        # Every switch is made from this one frame, so tracers such as coverage see balanced calls.
        turn, has_ended, is_warm = self.turn, False, main.request is not None
        running: Execution | None = main
        if self._hooks:
            self._hooks.code_began(main)
        try:
            main.attach()
            if is_warm:
                self._take_up(main, callers)
                running = None if main.has_scheduler else main
            while True:
                running = running or self._next(main, callers)
                code = running
                answer = None
                if request := code.request:
                    enter = operator.call if code is main else code.variables.context.run
                    if is_warm:
                        enter(code.variables.renew)
                    answer = enter(self._answer, code, request)
                if answer is _YIELDED:
                    running = None
                elif code.resume(answer) is None:
                    if code is main:
                        break
                    if code.error:  # a branch gives its future any error but an exit
                        raise code.error
                    running = None
            self._take_note(main, is_handling=False)
            has_ended = True
        except BaseException as halt:
            if isinstance(halt, Released) and self._entry and self._entry.keep(turn, main):
                if main.has_scheduler:
                    main.scheduler.end_turn(running.branch if running else None)
                main.stay_parked()
                raise
            code = running or main
            if isinstance(halt, Block):
                code.branch.save_fields_if_possible(turn)  # before a `finally` can change them
            main.unwind()
            if isinstance(halt, Block) and code.error and halt.detail.error is None:
                turn.note_error(code.error, None)  # the line at which the code was stopped
            raise
        finally:
            if self._hooks:
                self._hooks.code_stopped(main, turn.run, main.branch.scope, turn.history, has_ended)

    def _take_up(self, main: Execution, callers: Context) -> None:
        """Go on with code that an earlier turn has left parked."""
        for other in main.spawned.values():
            callers.run(other.variables.borrow)
            other.attach()
            other.branch.absorb()
        main.branch.absorb()
        main.program.resume(self.turn)

    def _next(self, main: Execution, callers: Context) -> Execution:
        """The code that is to run now that a branch has yielded or ended."""
        try:
            while isinstance(branch := main.scheduler.next(self.turn), Parked):
                self._park(branch)
        except HistoryEnded:
            if self._hooks:
                self._hooks.history_ended(main, None)
            raise
        code = main.spawned.get(branch, main)
        if code.request is None:
            callers.run(code.variables.borrow)
            code.attach()
        return code

    def _answer(self, execution: Execution, request: Request) -> Any:
        """Issue the command in the code's context, and while handling the error that it handles.

        An action then sees both, as it would if it ran on the code's own stack.
        """
        if request.context is not None or request.in_its_thread:
            plain = replace(request, context=None, in_its_thread=None)
            entered = copy_context() if request.context is None else request.context
            return entered.run(
                request.in_its_thread or operator.call, self._answer, execution, plain
            )
        if (error := request.handling) is None:
            return self._issue(execution, request.command, False)
        trace, earlier = error.__traceback__, error.__context__
        try:
            raise error
        except BaseException:
            object.__setattr__(error.with_traceback(trace), "__context__", earlier)
            return self._issue(execution, request.command, True)

    def _issue(self, execution: Execution, command: Command, is_handling: bool) -> Any:
        turn, branch, program = self.turn, execution.branch, execution.program
        if execution.stray_use or program.children.dropped or program.errors.provisional:
            self._take_note(execution, is_handling)
        if program.branches.ended and program.branches.uncollected():
            execution.main.scheduler.fail_if_abandoned(turn, branch)
        if turn.engine.interrupts.struck():
            raise Interrupted
        try:
            while True:
                branch.begin_command(is_handling)
                try:
                    result = command.step(turn, branch)
                except HistoryEnded:
                    if not (self._hooks and self._hooks.history_ended(execution, command)):
                        raise
                    branch.rewind()
                    continue
                finally:
                    if self._hooks:
                        self._report_matches(execution)
                if type(result) is Done:
                    break
                branch.rewind()
                if isinstance(result, Yielded):
                    execution.note_yield(result)
                    return _YIELDED
                self._park(cast(Parked, result))
            execution.check_assignments()
            if branch.has_interjections and command.admits_signals:
                interjections.after_a_call(turn, branch)
        except (CodecError, DefinitionError) as error:
            raise misuse(error) from None
        return result.value

    def _take_note(self, execution: Execution, is_handling: bool) -> None:
        """Act on what the code has done since its last command."""
        program, replayed_for = execution.program, self.turn.lease.replayed_for
        if execution.stray_use:
            raise execution.stray_use
        if program.children.dropped:
            children.mark_unwatched(self.turn, program)
        # Once for each class, because code may make a new one of that name in every replay.
        if program.errors.provisional and (
            new := program.errors.new_classes(is_handling) - replayed_for
        ):
            replayed_for.update(new)
            raise ReplayAgain

    def _park(self, parked: Parked) -> None:
        """Commit the park and raise Released. If news came first, return for the step to see it."""
        turn, transition = self.turn, parked.transition
        if isinstance(transition, Park):
            count, applied = self._overtaken
            count = count if applied == turn.inbox.applied else 0
            self._overtaken = count + 1, turn.inbox.applied
            if count >= _OVERTAKEN_PARKS:
                # A stream of signals that this wait doesn't apply would keep it from ever parking.
                # So it parks in spite of news, and looks again within a second.
                soon = min(transition.until or FOREVER, turn.now() + SECOND)
                transition = replace(transition, until=soon, if_no_news=False)
        if turn.commit(transition):
            raise Released

    def _report_matches(self, execution: Execution) -> None:
        assert self._hooks
        cursor = execution.branch.cursor
        for match in () if cursor.is_reissued else cursor.matches:
            self._hooks.step_matched(
                execution, (match.action, match.name, match.arguments), match.key, match.is_live
            )
