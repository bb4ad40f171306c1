"""This module opens connections of Skipper's own to Django's database.

Workers use them, because heartbeats and checkpoints must not depend on what an action does.
"""

from typing import Any

import sqlalchemy as sa
from django import db
from django.db import connections

from skipper_celery.django.aliases import url_of
from skipper_engine.store import Database

# Connection parameters that Skipper would otherwise choose for itself.
_RESPECTED = {"prepare_threshold"}


def own_pool(wrapper: Any) -> Database:
    url = url_of(wrapper)
    if wrapper.vendor == "sqlite":
        parameters = wrapper.get_connection_params()
        del parameters["detect_types"]  # it only suits Django's own cursors
        url = url.set(database=str(parameters.pop("database")))
        return Database.at(url, connect_args=parameters)

    def connect(dialect: Any, _: Any, arguments: Any, defaults: dict[str, Any]) -> Any:
        ours = defaults if wrapper.vendor == "postgresql" else {}
        return _as_django_connects(wrapper, {k: v for k, v in ours.items() if k != "context"})

    options = wrapper.settings_dict["OPTIONS"]
    database = Database.at(url, connect_args={k: options[k] for k in options.keys() & _RESPECTED})
    sa.event.listen(database.engine, "do_connect", connect)
    return database


def _as_django_connects(wrapper: Any, defaults: dict[str, Any]) -> Any:
    """Connect with Django's role, `connection_created` receivers and current password."""
    options = defaults | {k: v for k, v in wrapper.settings_dict["OPTIONS"].items() if k != "pool"}
    twin = type(wrapper)(wrapper.settings_dict | {"OPTIONS": options}, wrapper.alias)
    # Receivers often use `django.db.connection`. The store connects in a thread of its own.
    earlier, connections[wrapper.alias] = connections[wrapper.alias], twin
    try:
        twin.connect()
        twin.commit()
    except BaseException as error:
        twin.close()
        # SQLAlchemy only knows the driver's errors, which Django has wrapped.
        raise (error.__cause__ or error if isinstance(error, db.Error) else error) from None
    finally:
        connections[wrapper.alias] = earlier
    raw, twin.connection = twin.connection, None
    if wrapper.Database.__name__ == "psycopg":
        raw.cursor_factory = wrapper.Database.Cursor  # Django's binds values on the client
    return raw
