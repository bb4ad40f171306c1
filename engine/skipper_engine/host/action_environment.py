"""What the app's framework adds around actions and handles."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from skipper_engine import event_loop
from skipper_engine.definitions.policies import Again
from skipper_engine.errors import DefinitionError
from skipper_engine.store import conflicts, outages
from skipper_engine.store.action_transaction import ActionTransaction
from skipper_engine.store.app_transactions import Caller

if TYPE_CHECKING:
    from skipper_engine.host.engine import Engine


class _Triage(AbstractContextManager[None]):
    """Tells the errors of an action that say nothing about the business."""

    def __init__(self, is_bug: Callable[[Exception], bool]) -> None:
        self._is_bug = is_bug

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, Exception):
            return
        if outages.is_outage(error):
            raise Again(error) from error
        if self._is_bug(error):  # so it must block the run, and not undo it
            said = conflicts.drivers_own(error)
            words = str(said).partition("\n")[0]  # PostgreSQL goes on to quote the statement
            raise DefinitionError(f"{type(said).__name__}: {words}") from error


class ActionEnvironment:
    """The connections and transactions around actions. This one is for an app with no framework."""

    def around_action(self) -> AbstractContextManager[None]:
        """Surrounds each attempt, in the thread that runs it."""
        return _Triage(self.is_bug)

    def is_bug(self, error: Exception) -> bool:
        """Whether a library's error says the code or the deploy is wrong."""
        return conflicts.is_bug(error)

    @contextmanager
    def transaction(self, engine: "Engine") -> Iterator[Caller]:
        """Open a transactional action's transaction. Leaving it with no error commits."""
        with ActionTransaction.on(engine.store.database, engine.store) as shared:
            yield shared

    def caller(self, engine: "Engine") -> Caller | None:
        """The connection that handles use without being told to."""
        return None

    def join(self, engine: "Engine") -> Caller | None:
        """The transaction for a handle to write in. Unlike `caller`, it may enter a new one."""
        return self.caller(engine)

    def before_turn(self) -> None:
        """Prepare the context that a turn then gets a copy of."""

    def for_another_thread(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """The function, with what it would have seen of the calling thread's state."""
        return fn

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], in_a_transaction: bool) -> Any:
        return event_loop.run_alone(coroutine) if in_a_transaction else event_loop.run(coroutine)
