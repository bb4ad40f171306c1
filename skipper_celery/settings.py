"""This module reads Skipper's settings from its arguments and the app's configuration."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from skipper_celery.frameworks import Framework
from skipper_engine.clock import SECOND, positive_nanos
from skipper_engine.definitions import (
    CheckpointMode,
    Classes,
    Retry,
    checkpoint_mode_of,
    fail_on_of,
    retry_of,
)
from skipper_engine.errors import ConfigurationError, did_you_mean
from skipper_engine.host import Observer, Policy
from skipper_engine.limits import NAMESPACE_LENGTH, checked_name
from skipper_engine.store import PLAIN, Cipher, Database

_PREFIX = "skipper_"
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "database_url": lambda value: value,
    "engine": lambda value: value,
    "lease": lambda value: positive_nanos("It", value),
    "sweep_interval": lambda value: positive_nanos("It", value),
    "horizon": lambda value: positive_nanos("It", value),
    "checkpoint_mode": checkpoint_mode_of,
    "retry": retry_of,
    "fail_on": fail_on_of,
    "queue": lambda value: checked_name("It", value),
    "namespace": lambda value: checked_name("It", value, NAMESPACE_LENGTH),
    "retention": lambda value: positive_nanos("It", value),
    "telemetry": lambda value: _flag(value),
    "encryption_keys": Cipher.of,
}


@dataclass(frozen=True)
class Settings:
    """These are one Skipper's checked settings. Durations are in nanoseconds."""

    database_url: str | None = None
    engine: Any = None
    lease: int = 30 * SECOND
    sweep_interval: int = 2 * SECOND
    horizon: int = 30 * SECOND
    checkpoint_mode: CheckpointMode = CheckpointMode.IMMEDIATE
    retry: Retry = Retry()  # noqa: RUF009 - frozen
    fail_on: Classes = ()
    queue: str = "celery"
    namespace: str = "default"
    retention: int | None = None
    telemetry: bool = False
    encryption_keys: Cipher = PLAIN

    def policy(self) -> Policy:
        return Policy(
            queue=self.queue,
            lease=self.lease,
            checkpoint_mode=self.checkpoint_mode,
            retry=self.retry,
            fail_on=self.fail_on,
        )

    def observer(self) -> Observer:
        if not self.telemetry:
            return Observer()
        try:
            from skipper_celery.telemetry.observer import OpenTelemetry
        except ImportError as error:
            raise ConfigurationError(
                f"telemetry=True needs OpenTelemetry ({error}). Install skipper-celery with its "
                "[telemetry] extra."
            ) from error
        return OpenTelemetry()

    @property
    def has_database(self) -> bool:
        return self.engine is not None or bool(self.database_url)

    def database(self, framework: Framework) -> Database:
        if self.engine is not None:
            return Database.sharing(self.engine)
        database = Database.at(self.database_url) if self.database_url else framework.database()
        if database is None:
            raise ConfigurationError(
                "Skipper has no database. Pass sk.Skipper(app, database_url=...), or set "
                "skipper_database_url in the Celery configuration. With no server, "
                '"sqlite:///skipper.db" will do.'
            )
        return database


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if name not in _CHECKS:
            near = did_you_mean(name, _CHECKS)
            raise ConfigurationError(f"Skipper has no setting {name}.{near}")
        try:
            if value is not None:
                values[name] = _CHECKS[name](value)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"Skipper's setting {name} is wrong. {error}") from None
    return values


def read(conf: Any, frameworks: Mapping[str, Any], arguments: Mapping[str, Any]) -> Settings:
    """Merge the settings. Arguments win over the framework's, and those over Celery's."""
    _refuse_misspellings([*conf, *((_PREFIX + name).upper() for name in frameworks)])
    values = {"queue": conf.task_default_queue}
    for layer in (
        checked({name: conf.get(_PREFIX + name) for name in _CHECKS}),
        checked({name: frameworks.get(name) for name in _CHECKS}),
        arguments,
    ):
        if "database_url" in layer:
            values.pop("engine", None)
        values |= layer
    return Settings(**values)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"It must be True or False, not {value!r}.")
    return value


def _refuse_misspellings(keys: Iterable[object]) -> None:
    known = [_PREFIX + name for name in _CHECKS]
    for key in keys:
        name = str(key).lower().removeprefix("celery_")
        # Only near misses: other libraries and later releases may have settings of their own.
        if name.startswith(_PREFIX) and name not in known:
            near = did_you_mean(name.removeprefix(_PREFIX), _CHECKS, cutoff=0.8)
            if near:
                raise ConfigurationError(f"{key} is not one of Skipper's settings.{near}")
