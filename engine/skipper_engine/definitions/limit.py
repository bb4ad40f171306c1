"""Limits: how many attempts or runs may be under way at once, and how many may start in a time."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from itertools import combinations
from typing import Any
from uuid import UUID

from skipper_engine.clock import SECOND, Duration, positive_nanos
from skipper_engine.codec import failures
from skipper_engine.codec.signatures import Signature
from skipper_engine.errors import DefinitionError, did_you_mean
from skipper_engine.history.declarations import Rule
from skipper_engine.limits import NAME_LENGTH, checked_name
from skipper_engine.store.permit_requests import Need

# The name of a parameter, or a function that takes the call's arguments by name.
Choice = str | Callable[..., object]
_LARGEST = 2**31 - 1


class Limit:
    """A cap on concurrency or on a rate, which holds across all workers.

    Pass it in `limits=` to an action, where it counts attempts, or to a workflow, where it counts
    runs. All that name the same limit share it. A run that has to wait holds no worker.

    Args:
        name: Identifies the limit in the database, and to operators.
        concurrency: How many may be under way at once.
        rate: How many may start in any span of length `per`.
        per: That span, in seconds or as a `timedelta`. By default it is one second.
        key: Gives each key, such as a customer, a limit of its own. It is the name of a parameter,
            or a function that takes the call's arguments by name, such as
            `lambda tenant, **_: tenant`. Keys are stored as plain text.
        share: Divides one limit fairly, by having the shares take turns. It is given like `key`.

    Raises:
        DefinitionError: There is neither a `concurrency` nor a `rate`, or a `per` has no `rate`.
    """

    def __init__(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: int | None = None,
        per: Duration | None = None,
        key: Choice | None = None,
        share: Choice | None = None,
    ) -> None:
        self.name = checked_name("A limit's name", name)
        if concurrency is None and rate is None:
            raise DefinitionError(f"The limit {name!r} needs a concurrency=, a rate= or both.")
        if rate is None and per is not None:
            raise DefinitionError(f"The limit {name!r} has a per=, which goes with a rate=.")
        window = SECOND if per is None else positive_nanos("per", per)
        self.rule = Rule(count_of("concurrency", concurrency), count_of("rate", rate), window)
        self._key = None if key is None else _Chooser(f"The key of the limit {name!r}", key)
        self._share = None if share is None else _Chooser(f"The share of the limit {name!r}", share)

    def __repr__(self) -> str:
        how = " for each key" * bool(self._key) + ", shared" * bool(self._share)
        return f"<limit {self.name!r}: {self.rule}{how}>"

    def check_agrees(self, other: "Limit", where: str = "") -> None:
        """Their functions may differ, as the parameters of the definitions that name them do."""
        mine, its = ((one.rule, bool(one._key), bool(one._share)) for one in (self, other))
        if self.name == other.name and mine != its:
            raise DefinitionError(
                f"Two limits have one name: {self!r}, and {other!r}{where}. Use one sk.Limit "
                "object for both, or give each its own name."
            )

    def check_fits(self, signature: Signature) -> None:
        for chooser in filter(None, (self._key, self._share)):
            chooser.check_fits(signature)

    def need(self, arguments: Mapping[str, Any]) -> Need:
        key, share = (one.choose(arguments) if one else None for one in (self._key, self._share))
        return Need(self.name, self.rule, key, share)


Limits = Limit | Iterable[Limit] | None


def count_of(what: str, count: int | None) -> int | None:
    if count is None:
        return None
    is_whole = type(count) is int or (type(count) is float and float(count).is_integer())
    if not (is_whole and 1 <= count <= _LARGEST):
        hint = (
            " Write ten a minute as rate=10, per=60, and one in two seconds as rate=1, per=2."
            * (what == "rate")
        )
        raise ValueError(f"{what} must be a whole number from 1 on, not {count!r}.{hint}")
    return int(count)


def limits_of(given: Limits) -> tuple[Limit, ...]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    listed: list[Any] = [*given] if is_many else [] if given is None else [given]  # type: ignore[misc]
    for one in listed:
        if not isinstance(one, Limit):
            raise DefinitionError(f"limits= takes a list of sk.Limit objects, not {one!r}.")
    for one, other in combinations(listed, 2):
        one.check_agrees(other)
    return tuple(dict.fromkeys(listed))


def needs_of(
    limits: Iterable[Limit], signature: Signature, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> list[Need]:
    """What a call with these arguments needs."""
    arguments = dict(kwargs)
    try:
        bound = signature.python.bind_partial(*args, **kwargs)
    except TypeError:
        pass  # a decorator may take other arguments than the function does
    else:
        bound.apply_defaults()
        arguments |= bound.arguments
    return [limit.need(arguments) for limit in limits]


class _Chooser:
    """A limit's `key` or `share`. It is given only the arguments that it takes."""

    def __init__(self, what: str, choice: Choice) -> None:
        self._what, self._choice = what, choice
        self._names: list[str] | None = [choice] if isinstance(choice, str) else None
        self._required = self._names or []
        if isinstance(choice, str):
            return
        try:
            parameters = list(inspect.signature(choice).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if not (named or takes_any):
            raise DefinitionError(
                f"{what} must be the name of a parameter, or a function that takes arguments by "
                f"name, such as lambda tenant, **_: tenant. It is {choice!r}."
            )
        self._names = None if takes_any else [p.name for p in named]
        self._required = [p.name for p in named if p.default is p.empty]

    def check_fits(self, signature: Signature) -> None:
        known = signature.python.parameters
        if signature.is_loose or any(p.kind is p.VAR_KEYWORD for p in known.values()):
            return
        for name in (name for name in self._required if name not in known):
            raise DefinitionError(
                f"{self._what} takes {name!r}, which is not a parameter of "
                f"{signature.name}({', '.join(known)}).{did_you_mean(name, known)}"
            )

    def choose(self, arguments: Mapping[str, Any]) -> str:
        choice, names = self._choice, self._names or arguments
        try:
            given = {name: arguments[name] for name in names if name in arguments}
            value = given[choice] if isinstance(choice, str) else choice(**given)
        except Exception as error:
            problem = failures.in_words(error)
            raise DefinitionError(f"{self._what} raised {problem}.") from error
        text = self._text(value)
        whole = text.encode(errors="backslashreplace")
        if len(whole) <= NAME_LENGTH:
            return whole.decode()
        return f"{whole[:150].decode(errors='ignore')}~{blake2b(whole, digest_size=16).hexdigest()}"

    def _text(self, value: object) -> str:
        """42 and "42" are one key, as they are one customer."""
        if isinstance(value, Enum):
            return self._text(value.value)
        if isinstance(value, tuple | list):
            return repr(tuple(map(self._text, value)))
        if value is None or isinstance(value, str | int | UUID | date | Decimal):
            return str(value)
        raise DefinitionError(
            f"{self._what} gave a {type(value).__name__}. It must give a str, an int, a UUID, an "
            "enum member or a tuple of them, such as the object's id."
        )
