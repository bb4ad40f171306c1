"""This module sets up pool children that are spawned and not forked, as on macOS.

Such a child gets a bare copy of the app, and imports only the modules that have Celery tasks.
"""

import sys
from collections.abc import Callable
from types import ModuleType

from celery import Celery

from skipper_celery import celery_internals


def include_modules(app: Celery, definitions: set[str]) -> None:
    """Have children import the modules that hold the app, and those named in `definitions`."""
    wanted = list(app.conf.include)
    for name, module in list(sys.modules.items()):
        names = dict(vars(module)) if type(module) is ModuleType else {}
        has_the_app = any(value is app for value in names.values())
        if names.get("__spec__") and name != "__main__" and (has_the_app or name in definitions):
            wanted.append(name)
    app.conf.include = tuple(dict.fromkeys(wanted))


def adopt_the_copy(app: Celery, install: Callable[[Celery], None]) -> None:
    """In a spawned child, give the copy that runs the tasks the Skipper of the imported app."""

    def adopt(copy: Celery) -> None:
        if copy.main == app.main and "skipper" not in vars(copy):
            copy.skipper = app.skipper
            install(copy)

    celery_internals.on_finalize_in_a_spawned_child(adopt)
