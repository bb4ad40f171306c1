"""What the library's calls do inside an action: its keys, and the actions that it calls."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import Any, Protocol

from skipper_engine.clock import Clock
from skipper_engine.context import Context, Mocks, entered
from skipper_engine.definitions.action import WRITES_NEED_A_COMMIT, Action
from skipper_engine.definitions.policies import Retry
from skipper_engine.errors import CodecError, DefinitionError
from skipper_engine.store.app_transactions import Caller
from skipper_engine.store.store import Store


class Reporter(Protocol):
    """Takes an attempt's progress and items. `ActionOutput` is the real one."""

    def progress(self, value: Any) -> None: ...

    def last_progress(self, default: Any) -> Any: ...

    def emit(self, value: Any) -> None: ...


@dataclass(eq=False, kw_only=True)
class InAction(Context):
    """One attempt of an action or an undo."""

    what = "An action"
    run_id: str = field()
    clock: Clock = field()
    # Where its run is stored. A handle of another Skipper must not join its transaction.
    store: Store
    mocks: Mocks
    action: str
    attempt: int
    retry: Retry
    key: Callable[[], str]
    original_key: Callable[[], str] | None
    # Whether it has an undo, or is one.
    is_undone: bool
    # In a run that began under format 1, providers already hold its key for the actions it calls.
    lends_its_key: bool
    output: Reporter
    transaction: Caller | None = None
    # These block the run, whatever the action does with them.
    refusals: list[DefinitionError] = field(default_factory=list)
    # The undos that it has called, in the form in which its record has them.
    undos: list[list[Any]] = field(default_factory=list)
    _drawn: dict[bytes, int] = field(default_factory=dict)

    @contextmanager
    def writing_in(self, transaction: Caller) -> Iterator[None]:
        self.transaction = transaction
        try:
            yield
        finally:
            self.transaction = None

    def call(self, action: Action[..., Any], name: str | None, args: Any, kwargs: Any) -> Any:
        """The inner action is an ordinary function, except that it has a key of its own."""
        if action.transactional and self.transaction is None and WRITES_NEED_A_COMMIT.get():
            raise DefinitionError(
                f"{self.action} called the transactional action {action.name}, but has no "
                f"transaction to commit its writes in. Call {action.name} from the workflow, or "
                f"give {self.action} transactional=True."
            )
        if action.undo and not self.is_undone:
            self.refusals.append(
                DefinitionError(
                    f"{self.action} called {action.name}, whose undo would never run from there. "
                    f"Call {action.name} from the workflow, or give {self.action} an undo."
                )
            )
            raise self.refusals[0]
        inner = copy(self)
        if not self.lends_its_key:
            # By what the call is and not by its order, which may differ in the next attempt.
            what = action.identity(args, kwargs) if name is None else name.encode()
            inner.key, inner._drawn = self._draw(b"%b %b" % (action.name.encode(), what)), {}
        made = self._note_undo(action, args, kwargs)
        with entered(inner):
            result = action.ordinary(self.mocks)(*args, **kwargs)
        made[-1] = True
        return result

    def _note_undo(
        self, action: Action[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        """Note a call if it is one of an undo. The last item says whether it has returned."""
        made: list[Any] = [False]
        if action.undoes:
            with suppress(CodecError):  # then it was not given what an action returned
                signature = action.signature
                form = signature.form(args, kwargs) or {}
                made = [action.name, signature.encode(args, kwargs), form, False]
                self.undos.append(made)
        return made

    def new_run_id(self) -> str:
        """The id is the same in each attempt, so that the run starts once."""
        return self._draw(b"#start")()

    @property
    def has_drawn_keys(self) -> bool:
        return bool(self._drawn)

    def _draw(self, what: bytes) -> Callable[[], str]:
        what = blake2b(what).digest()
        self._drawn[what] = self._drawn.get(what, 0) + 1
        return partial(_derived_key, self.key, what + b"%d" % self._drawn[what])


def _derived_key(outer: Callable[[], str], what: bytes) -> str:
    # Providers hold these keys, so this derivation is as fixed as the stored format.
    digest = blake2b(what, digest_size=16, key=outer().encode()).digest()
    return str(uuid.UUID(bytes=digest, version=4))


class InCheckpoint(InAction):
    """The function that workflow code has given to `checkpoint`."""

    what = "A checkpoint's function"

    def call(self, action: Action[..., Any], name: str | None, args: Any, kwargs: Any) -> Any:
        raise DefinitionError(
            f"A checkpoint's function called the action {action.name}, which would get no key, "
            f"retries or undo of its own. Call {action.name}.named(...) from the workflow instead."
        )
