"""This module finds the Django database that holds the tables, and its driver in SQLAlchemy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from skipper_engine.errors import ConfigurationError

VENDORS = ("postgresql", "mysql", "sqlite")


def alias() -> str:
    return str(getattr(settings, "SKIPPER_DB_ALIAS", DEFAULT_DB_ALIAS))


def current() -> Any:
    """Return this thread's connection to that database."""
    if alias() not in connections:
        raise ConfigurationError(f"SKIPPER_DB_ALIAS is {alias()!r}, which is not in DATABASES.")
    return connections[alias()]


def database_name() -> object:
    return current().settings_dict["NAME"] if alias() in connections else None


@contextmanager
def intercepting(wrapper: Any, interceptor: Callable[..., Any]) -> Iterator[None]:
    # Not execute_wrapper(), which removes the last one: connecting may have added others.
    wrapper.execute_wrappers.insert(0, interceptor)
    try:
        yield
    finally:
        wrapper.execute_wrappers.remove(interceptor)


def url_of(wrapper: Any) -> sa.URL:
    """Return a URL with a driver and no address. Django's settings say where to connect."""
    if wrapper.vendor not in VENDORS:
        raise ConfigurationError(
            f"Skipper can't use the {wrapper.vendor} database {wrapper.alias!r}. "
            "Set SKIPPER_DB_ALIAS to one on PostgreSQL, MySQL or SQLite."
        )
    driver = wrapper.Database.__name__.partition(".")[0].lower()
    return sa.URL.create("sqlite" if wrapper.vendor == "sqlite" else f"{wrapper.vendor}+{driver}")
