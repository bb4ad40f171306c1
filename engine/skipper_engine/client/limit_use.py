"""Shows the limits and their use to operators, and lets them change the numbers."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from skipper_engine.clock import Duration, positive_nanos, to_datetime
from skipper_engine.definitions.limit import count_of
from skipper_engine.definitions.limit_names import known_limits
from skipper_engine.errors import DefinitionError, did_you_mean
from skipper_engine.history.declarations import Override, Rule
from skipper_engine.host.engine import Engine
from skipper_engine.runs import chores
from skipper_engine.store.limit_rules import StoredLimit, Usage

_KEYS_SHOWN = 20


@dataclass(frozen=True)
class KeyUse:
    """The use of a limit for one key.

    Attributes:
        key: The key, as text.
        holding: How many attempts or runs hold a place in the limit for this key.
        waiting: How many wait for one.
    """

    key: str
    holding: int
    waiting: int


@dataclass(frozen=True)
class LimitInfo:
    """A limit's numbers and its present use, from `skipper.limits()`.

    Attributes:
        name: The limit's name.
        concurrency: The concurrency that is in force, if it has one.
        rate: The rate that is in force, if it has one.
        per: The span of time that the rate is for.
        rule: Those numbers in words.
        declared: The numbers that the code declares, in words. An operator may have changed them.
        changed_at: When an operator changed the numbers. It is None while the code's are in force.
        changed_by: Who changed them, if that was given.
        holding: How many attempts or runs hold a place in it, over all keys.
        waiting: How many wait for one, over all keys.
        keys: Up to 20 keys that are in use, those with the most waiters first.
    """

    name: str
    concurrency: int | None
    rate: int | None
    per: timedelta | None
    rule: str
    declared: str
    changed_at: datetime | None
    changed_by: str | None
    holding: int
    waiting: int
    keys: list[KeyUse]


def limits(engine: Engine) -> list[LimitInfo]:
    usage = {use.name: use for use in engine.store.limits.usage()}
    return [_info(engine, one, usage.get(name)) for name, one in sorted(_stored(engine).items())]


def change(
    engine: Engine,
    name: str,
    concurrency: int | None,
    rate: int | None,
    per: Duration | None,
    by: str | None,
) -> None:
    """What is left out stays as it is."""
    if concurrency is None and rate is None and per is None:
        raise ValueError("Give the limit a concurrency, a rate or a per.")
    at_once, in_time = count_of("concurrency", concurrency), count_of("rate", rate)
    window, now = None if per is None else positive_nanos("per", per), engine.clock.now()

    def revise(limit: StoredLimit) -> Override:
        old = limit.override or Override(at=now)
        if window and not (in_time or limit.rule.rate):
            raise ValueError(f"The limit {name!r} has no rate, so per needs one to go with.")
        # A rate is only a number with its window, which a deploy must not change under it.
        has_rate = bool(in_time or window)
        return Override(
            concurrency=at_once or old.concurrency,
            rate=(in_time or limit.rule.rate) if has_rate else old.rate,
            per=(window or limit.rule.per) if has_rate else old.per,
            at=now,
            by=by,
        )

    _check_known(engine, name)
    engine.store.limits.override(name, revise, now)
    chores.serve_buckets(engine)


def reset(engine: Engine, name: str) -> None:
    _check_known(engine, name)
    engine.store.limits.override(name, lambda _: None, engine.clock.now())
    chores.serve_buckets(engine)


def _stored(engine: Engine) -> dict[str, StoredLimit]:
    """A limit that nothing has used yet is stored here, so that it can be seen and changed."""
    stored = engine.store.limits.all()
    if new := {limit.name: limit.rule for limit, _ in known_limits() if limit.name not in stored}:
        engine.store.limits.declare(new, engine.clock.now())
        return engine.store.limits.all()
    return stored


def _check_known(engine: Engine, name: str) -> None:
    if name not in (known := _stored(engine)):
        raise DefinitionError(f"There is no limit {name!r}.{did_you_mean(name, known)}")


def _info(engine: Engine, limit: StoredLimit, use: Usage | None) -> LimitInfo:
    rule, override = limit.rule, limit.override
    busiest = engine.store.limits.busiest(limit.name, _KEYS_SHOWN) if use else []
    return LimitInfo(
        name=limit.name,
        concurrency=rule.concurrency,
        rate=rule.rate,
        per=timedelta(microseconds=rule.per / 1000) if rule.rate else None,
        rule=str(rule) + " for each key" * bool(busiest),
        declared=str(Rule.unpack(limit.declared.version)),
        changed_at=to_datetime(override.at) if override else None,
        changed_by=override.by if override else None,
        holding=use.holding if use else 0,
        waiting=use.waiting if use else 0,
        keys=[KeyUse(one.key or "", one.holding, one.waiting) for one in busiest],
    )
