"""All commands share this way of finding the app, and of turning errors into exit codes."""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any

import click
from celery.app.utils import find_app

from skipper_celery.cli import APP
from skipper_celery.cli.output import printable
from skipper_celery.client.sender import committing_alone
from skipper_celery.operating.notation import this_user
from skipper_celery.skipper import Skipper
from skipper_engine import errors

Function = Callable[..., Any]


class Exit(IntEnum):
    """These are the exit codes of a command that didn't succeed."""

    REFUSED = 1
    CANNOT_RUN = 2
    NOT_FOUND = 3
    TIMED_OUT = 4


# The first that fits.
_CODES: dict[Any, Exit] = {
    errors.RunNotFound: Exit.NOT_FOUND,
    (errors.StoreError, errors.ConfigurationError, errors.DefinitionError): Exit.CANNOT_RUN,
    (ValueError, TypeError): Exit.CANNOT_RUN,
    errors.SkipperError: Exit.REFUSED,
    TimeoutError: Exit.TIMED_OUT,
}


class Failure(click.ClickException):
    """A failure ends a command with a message and an exit code."""

    def __init__(self, message: str, code: Exit = Exit.CANNOT_RUN) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))
        vars(self)["exit_code"] = code


def code_of(error: BaseException) -> Exit | None:
    return next((code for kinds, code in _CODES.items() if isinstance(error, kinds)), None)


def command(name: str) -> Callable[[Function], click.Command]:
    """Declare a command whose function takes the app's Skipper first."""

    def declare(function: Function) -> click.Command:
        @wraps(function)
        def run(**given: Any) -> None:
            try:
                skipper = _skipper(click.get_current_context().meta.get(APP))
                with committing_alone():
                    function(skipper, **given)
            except Exception as error:
                if (code := code_of(error)) is None:
                    raise
                raise Failure(str(error), code) from error

        return click.command(name)(run)

    return declare


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
by = click.option(
    "--by",
    metavar="WHO",
    default=this_user,
    help="Who to record as having done it. By default, user@host.",
)


def _skipper(given: Any) -> Skipper:
    if given is None:
        raise Failure("Name the Celery app, as in: skipper -A shop list")
    try:
        app = find_app(given) if isinstance(given, str) else given
        app.loader.import_default_modules()  # what a worker would import
    except (Exception, SystemExit) as error:
        problem = f"{type(error).__name__}: {error}"
        raise Failure(f"The app {given!r} can't be loaded. {problem}") from error
    skipper: Skipper | None = getattr(app, "skipper", None)
    if skipper is None:
        raise Failure(f"The app {given!r} has no Skipper. Call sk.Skipper(app) beside it.")
    return skipper
