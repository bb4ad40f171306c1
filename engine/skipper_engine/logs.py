"""The engine's logger. Its records name their run, and hold no credentials."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar

from skipper_engine import context
from skipper_engine.codec.credentials import redact
from skipper_engine.codec.redacted_errors import redacted

# The run whose turn it is. Unlike `context`, it is also set between calls of users' code.
turn_of: ContextVar[str | None] = ContextVar("skipper_turn_of", default=None)


def add_run_id(record: logging.LogRecord) -> bool:
    """Give a log record the attribute `run_id`, which is None outside a run.

    It is a logging filter. After `handler.addFilter(sk.add_run_id)`, the handler's format may use
    `%(run_id)s`.
    """
    vars(record).setdefault("run_id", context.current().run_id or turn_of.get())
    return True


def remove_credentials(record: logging.LogRecord) -> bool:
    """A logging filter that redacts a record. One that holds no credential stays as it is."""
    _redact_message(record)
    if record.exc_info and (error := record.exc_info[1]) is not None:
        try:
            copy = redacted(error)
        except RecursionError:  # groups are nested too deep to be copied
            copy = Exception(redact(f"{type(error).__name__}: {error}"))
        record.exc_info = (type(copy), copy, record.exc_info[2])
        # A traceback quotes lines of source, and one of them may spell out a URL.
        with suppress(Exception):
            text = logging.Formatter().formatException(record.exc_info)
            if (clean := redact(text)) != text:
                record.exc_text = clean
    if record.stack_info:
        record.stack_info = redact(record.stack_info)
    return True


def _redact_message(record: logging.LogRecord) -> None:
    # The template is kept where it can be, because reporters group records by it.
    if isinstance(record.args, Mapping):
        if any(_argument(value) is not value for value in (record.args, *record.args.values())):
            with suppress(Exception):
                record.msg, record.args = record.getMessage(), ()
    elif record.args:
        record.args = tuple(map(_argument, record.args))
    with suppress(Exception):  # the handler reports a template that doesn't fit its arguments
        message = record.getMessage()
        if (clean := redact(message)) != message:
            record.msg, record.args = clean, ()


class _Redacted:
    """Stands in for an argument of a record, under both %s and %r."""

    def __init__(self, text: str, representation: str) -> None:
        self._text = text
        self._representation = representation

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._representation


def _argument(value: object) -> object:
    if type(value) is str:
        return value if (clean := redact(value)) == value else clean
    with suppress(Exception):
        # Reporters send the repr of each argument, whatever the template asks for.
        shown = [str(value), repr(value)]
        if (texts := [*map(redact, shown)]) != shown:
            return _Redacted(*texts)
    return value


log = logging.getLogger("skipper")
log.addFilter(add_run_id)
# A logger's filters don't see the records of the loggers below it.
for _name in ("skipper", "skipper.workflow", "skipper.admin"):
    logging.getLogger(_name).addFilter(remove_credentials)
