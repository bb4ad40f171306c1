"""This module holds what a test has put in the place of actions and workflows."""

import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self
from unittest.mock import Mock

from skipper_engine import app_code, context
from skipper_engine.codec import Signature
from skipper_engine.definitions import Action, Definition, action_of
from skipper_engine.errors import DefinitionError


class Mocks:
    """These are one harness's mocks, and the assertions that have failed inside them."""

    def __init__(self, strict: bool) -> None:
        self.actions: dict[Action[..., Any], Mock] = {}
        self.workflows: dict[str, Definition] = {}
        self._strict = strict
        # These mocks only watch: the real action runs, and so does its undo.
        self._spied: set[Action[..., Any]] = set()
        # Workflow code may catch an error, so the test's own are kept here as well.
        self._failures: list[AssertionError] = []

    def add(self, target: object, return_value: Any, side_effect: Any) -> Mock:
        if action := action_of(target):
            self._spied.discard(action)
            if action_of(side_effect) is action:
                self._spied.add(action)
                side_effect = partial(_call_for_real, action)
            self.actions[action] = _mock(action.signature, return_value, side_effect)
            return self.actions[action]
        definition = _definition_of(target)
        mock = _mock(definition.signature, return_value, side_effect)
        self.workflows[definition.name] = self._stand_in(definition, mock)
        return mock

    def copy(self) -> Self:
        """Return a copy with the same mocks, whose failures are this one's too."""
        other = type(self)(self._strict)
        other.actions, other.workflows = dict(self.actions), dict(self.workflows)
        other._spied, other._failures = set(self._spied), self._failures
        return other

    def function_for(self, action: Action[..., Any]) -> Callable[..., Any] | None:
        if action in self.actions:
            return partial(self._call, action.name, self.actions[action])
        # What a mock pretended to do must not be undone for real.
        if any(done in self.actions and done not in self._spied for done in action.undoes):
            return lambda *_, **__: None
        is_skippers = str(getattr(action.fn, "__module__", "")).partition(".")[0] in app_code.OURS
        if self._strict and not is_skippers and not self._spied.intersection(action.undoes):
            return partial(self._call, action.name, partial(_refuse, action.name))
        return None

    def raise_failure(self) -> None:
        """Raise a mock's failure. Call it outside any run, where only the test can catch it."""
        if self._failures:
            first, self._failures[:] = self._failures[0], []
            raise first

    def _call(self, name: str, mock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._watching(name):
            value = mock(*args, **kwargs)
        return self._await(name, value) if inspect.iscoroutine(value) else value

    async def _await(self, name: str, coroutine: Coroutine[Any, Any, Any]) -> Any:
        with self._watching(name):
            return await coroutine

    @contextmanager
    def _watching(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (failure := _failure_in(error, name)) is None:
                raise
            self._failures.append(failure)
            # It blocks the run at once, whatever the action's policy and the workflow's handlers.
            raise DefinitionError(f"The mock of {name} has failed the test.") from error

    def _stand_in(self, real: Definition, mock: Mock) -> Definition:
        """Return a workflow that calls the mock. Its code may wait, and is replayed."""

        def run(*args: Any, **kwargs: Any) -> Any:
            is_again = context.current().replaying and callable(mock.side_effect)
            return self._call(real.name, mock.side_effect if is_again else mock, *args, **kwargs)

        return _MockedWorkflow(real, run)


class _MockedWorkflow(Definition):
    """This workflow has the name, types and signals of a real one, and runs other code."""

    def __init__(self, real: Definition, run: Callable[..., Any]) -> None:
        cls = type(real.name, (), {}) if real.takes_events else real.cls
        super().__init__(real.name, real.options, cls, run)
        self.signature, self.has_on_finished = real.signature, False


def _failure_in(error: BaseException, name: str) -> AssertionError | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_failure_in(each, name) for each in error.exceptions)), None)
    if isinstance(error, StopIteration):
        return AssertionError(f"The mock of {name} has used up its side_effect.")
    return error if isinstance(error, AssertionError) else None


def _definition_of(target: object) -> Definition:
    found = getattr(target, "__skipper_definition__", None)
    if not isinstance(found, Definition):
        raise TypeError(f"{target!r} is neither an @sk.action, an undo nor a workflow.")
    return found


def _mock(signature: Signature, return_value: Any, side_effect: Any) -> Mock:
    """Make a Mock whose `assert_called_with` takes an argument by position or by keyword."""

    def spec() -> None: ...

    vars(spec)["__signature__"] = signature.python
    return Mock(
        spec=None if signature.is_loose else spec,
        name=signature.name,
        return_value=return_value,
        side_effect=side_effect,
    )


def _call_for_real(action: Action[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return action.function(context.no_mocks)(*args, **kwargs)


def _refuse(name: str, /, *args: Any, **kwargs: Any) -> None:
    raise AssertionError(
        f"A run called {name}, which has no mock, and the harness is strict. Call "
        f"h.mock({name}, return_value=...), or h.mock({name}, {name}) to run the real one."
    )
