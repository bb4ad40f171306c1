"""These system checks report wrong Skipper settings in `manage.py check`."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from django.conf import settings
from django.core import checks

from skipper_celery import hosts
from skipper_celery.django import aliases
from skipper_celery.settings import Settings
from skipper_engine.errors import ConfigurationError, did_you_mean


def check_settings(**_: Any) -> list[Any]:
    return [*_misplaced_settings(), *_problems()]


def _misplaced_settings() -> Iterator[Any]:
    known = [field.name.upper() for field in fields(Settings)]
    for setting in dir(settings):
        name = setting.removeprefix("SKIPPER_")
        if name in (setting, "DB_ALIAS"):
            continue
        # Only near misses: the project may have settings of its own with this prefix.
        if name in known or did_you_mean(name, [*known, "DB_ALIAS"], cutoff=0.8):
            yield checks.Error(
                f"The setting {setting} is not read.",
                hint="SKIPPER_DB_ALIAS names an alias. Skipper's other settings are Celery's, "
                f"as in CELERY_SKIPPER_{name if name in known else 'LEASE'}.",
                id="skipper.E003",
            )


def _problems() -> Iterator[Any]:
    if (skipper := hosts.likeliest()) is None:
        yield checks.Error(
            "No Skipper has been created.",
            hint="Call sk.Skipper(app) in the project's celery.py, and import that module in the "
            "project's __init__.py.",
            id="skipper.E001",
        )
        return
    try:
        chosen = skipper.settings
    except ConfigurationError as error:
        yield checks.Error(str(error), id="skipper.E002")
        return
    if chosen.has_database:
        yield checks.Warning(
            "Skipper has a database of its own, so runs don't start and stop with atomic(), and "
            "transactional actions are refused.",
            hint="Remove database_url to use Django's database.",
            id="skipper.W001",
        )
    else:
        yield from _problems_of_the_database()


def _problems_of_the_database() -> Iterator[Any]:
    try:
        wrapper = aliases.current()
        aliases.url_of(wrapper)
    except ConfigurationError as error:
        yield checks.Error(str(error), id="skipper.E004")
        return
    mode = wrapper.settings_dict["OPTIONS"].get("transaction_mode") or "DEFERRED"
    if wrapper.vendor == "sqlite" and mode.upper() == "DEFERRED":
        yield checks.Warning(
            "A SQLite transaction that reads and then writes fails at once with 'database is "
            "locked' if a worker wrote in between.",
            hint=f'Add "transaction_mode": "IMMEDIATE" to the OPTIONS of {wrapper.alias!r}.',
            id="skipper.W002",
        )
