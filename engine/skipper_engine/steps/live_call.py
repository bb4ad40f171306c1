"""A live call, as the attempt loop is given it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skipper_engine.codec.abridging import Abridged
from skipper_engine.codec.values import ValueCodec
from skipper_engine.definitions.error_kinds import BUGS, Classes
from skipper_engine.definitions.policies import Retry
from skipper_engine.history.records import Key
from skipper_engine.host.action_context import InAction
from skipper_engine.runs.keys import Keys
from skipper_engine.store.permit_requests import Need


@dataclass(slots=True)
class Call:
    """What to run, how to retry it, and what its record is to say."""

    key: Key
    action: str
    # Gives the function for one attempt. Its own errors are not the action's.
    prepare: Callable[[], Callable[[], Any]]
    result: ValueCodec | None
    retry: Retry
    immediate: bool
    arguments: bytes | None = None
    abridged: Abridged | None = None
    timeout: int | None = None
    undoable: bool = False
    undoes: Key | None = None
    transactional: bool = False
    # The run ends with it, and that write is its checkpoint.
    is_last: bool = False
    # Adding it must not change how a run ends, so only a person can cancel there, if it fails.
    only_watches: bool = False
    changes: Callable[[], bytes | None] = lambda: None
    bugs: Classes = BUGS
    fail_on: Classes = ()
    form: dict[str, bytes | bool | None] | None = None
    # The run and the key that it has its idempotency key from, if those aren't its own.
    acts_for: tuple[Keys, Key] | None = None
    # It is only made to learn an outcome, so nothing but a definite one will do.
    needs_an_answer: bool = False
    # Whether its one attempt is the engine's choice, and not a limit of the user's.
    is_single: bool = False
    context: type[InAction] = InAction
    # For an action with limits: gives what each attempt needs of them.
    needs: Callable[[], list[Need]] | None = None
