"""This is the `skipper` command. Every `celery` command imports it, so it imports little."""

from importlib import import_module
from typing import Any

import click

# Where `context.meta` keeps the app, or its name.
APP = "skipper.app"

_MODULES = {
    "inspect": ("list", "show", "stream", "unused", "query", "diagram"),
    "send": ("start", "signal", "send"),
    "repair": ("cancel", "retry", "resolve", "discard"),
    "rerun": ("rerun",),
    "protect": ("erase", "erasures", "rekey"),
    "flow": ("limits", "limit", "schedules", "schedule", "early"),
    "manage": ("pause", "resume", "purge", "migrate", "doctor", "admin", "demo"),
    "check": ("check",),
}


class _Commands(click.Group):
    """This group imports a command's module only when the command is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _MODULES.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in _MODULES.items():
            if cmd_name in names:
                members = vars(import_module(f"{__name__}.{module}")).values()
                commands = (member for member in members if isinstance(member, click.Command))
                return next(command for command in commands if command.name == cmd_name)
        return None


@click.group("skipper", cls=_Commands)
@click.option("-A", "--app", envvar="CELERY_APP", help="The Celery app, as for `celery -A`.")
@click.version_option(package_name="skipper-celery")
@click.pass_context
def main(context: click.Context, /, app: str | None, **preloaded: Any) -> None:
    """Find, repair and manage durable workflows."""
    # `celery` and `manage.py` have loaded theirs.
    context.meta[APP] = getattr(context.obj, "app", None) or app
