"""This module closes Django's dead or read-only connections, so that it makes new ones."""

from typing import Any

from django import db

from skipper_celery.django import timeouts
from skipper_engine.store import is_connection_lost, is_read_only


def close_dead_connections() -> bool:
    """Close this thread's dead connections, and return whether there were any.

    Celery only does that around a task, but a run's actions may be minutes apart.
    """
    dead = [wrapper for wrapper in _outside_transactions() if not _is_usable(wrapper)]
    for wrapper in dead:
        wrapper.close()
    return bool(dead)


def recover_from(error: Exception) -> bool:
    """Return whether a lost or read-only connection caused the error, and if so close that."""
    if is_read_only(error):
        for wrapper in _outside_transactions():
            if wrapper.autocommit:  # or else it has a transaction that the app manages by hand
                wrapper.close()
        return True
    # The error counts too, because atomic() has reconnected by the time that it lets one out.
    is_lost = isinstance(error, db.InterfaceError) or is_connection_lost(error)
    return close_dead_connections() or is_lost


def _outside_transactions() -> list[Any]:
    made = db.connections.all(initialized_only=True)
    return [one for one in made if one.connection is not None and not one.in_atomic_block]


def _is_usable(wrapper: Any) -> bool:
    with timeouts.watching(wrapper):
        return bool(wrapper.is_usable())
