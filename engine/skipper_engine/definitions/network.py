"""Recognises network trouble by the shape of an error, so that no client has to be imported."""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from skipper_engine import app_code
from skipper_engine.clock import SECOND
from skipper_engine.history.records import Doubt

# With 429 and 503 the server says that it did nothing. With the others it may have begun.
_STATUSES = {
    408: Doubt.CONNECTION,
    429: Doubt.NONE,
    502: Doubt.LOST_REPLY,
    503: Doubt.NONE,
    504: Doubt.LOST_REPLY,
}
_GRPC_CODES = {
    "DEADLINE_EXCEEDED": Doubt.LOST_REPLY,
    "RESOURCE_EXHAUSTED": Doubt.NONE,
    "UNAVAILABLE": Doubt.CONNECTION,
}
# Clients name their classes much alike. The first pattern that any base class matches decides.
_NAMES = {
    re.compile(
        r"Connect(ion)?Timeout|Pool(Timeout|Error)|ServerSelectionTimeout"
    ): Doubt.CONNECTION,
    re.compile(
        r"Timeout|TimedOut|Disconnected|Connection(Reset|Aborted|Closed|Lost)|BrokenPipe"
        r"|IncompleteRead|ChunkedEncoding|ClientPayloadError|RemoteProtocolError|SSLEOFError"
    ): Doubt.LOST_REPLY,
    re.compile(
        r"Connect(ion|or)?(Error|Failure|Failed)|NetworkError|ProxyError|^(gai|h)error$"
        r"|NameResolution|NoBrokersAvailable"
    ): Doubt.CONNECTION,
}
_ERRNOS = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
# These are the codes of MySQL's clients for a server that can't be reached or has gone away.
_MYSQL_CODES = (2002, 2003, 2005, 2006, 2013)
_UNREACHABLE = re.compile(r"connect|resolve|translate host", re.IGNORECASE)
_CUT_OFF = re.compile(r"lost|closed|terminat|gone away", re.IGNORECASE)
_LONGEST_PAUSE = 24 * 3600 * SECOND
_DEEPEST = 20


class Trouble(NamedTuple):
    """A fault of the network or an outage of a server, which time may cure."""

    doubt: Doubt
    # This is the text of a Retry-After header.
    retry_after: str | None = None

    def pause(self, now: int) -> int:
        """Gives how long the server has asked to be left alone."""
        asked = (self.retry_after or "").strip()
        if re.fullmatch(r"\d{1,12}(\.\d+)?", asked):
            return min(int(float(asked) * SECOND), _LONGEST_PAUSE)
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(asked):
                return max(0, min(mktime_tz(date) * SECOND - now, _LONGEST_PAUSE))
        return 0


def trouble_of(error: BaseException, *, in_passing: bool = False) -> Trouble | None:
    """Gives the trouble that the error is or wraps. A group has some if all its members have.

    With `in_passing`, trouble also counts if the app's code raised the error while handling it.
    """
    found: list[Trouble] = []
    for link in _chain(error, in_passing):
        if isinstance(link, BaseExceptionGroup):
            members = [trouble_of(member, in_passing=in_passing) for member in link.exceptions]
            found += filter(None, members) if in_passing or all(members) else []
            break
        if (status := _status_of(link)) is not None:
            # A server has answered, so the name of the class says no more. A wrapper may have
            # made its status up, so what it holds still counts.
            found += [Trouble(_STATUSES[status], _retry_after(link))] if status in _STATUSES else []
        elif (doubt := _doubt_of(link)) is not None:
            found.append(Trouble(doubt))
    asked = next((trouble.retry_after for trouble in found if trouble.retry_after), None)
    return Trouble(max(trouble.doubt for trouble in found), asked) if found else None


def status_behind(error: BaseException) -> int | None:
    """Gives the HTTP status of the error, or of one that it wraps or was raised in handling."""
    return next(filter(None, map(_status_of, _chain(error, in_passing=True))), None)


def _chain(error: BaseException, in_passing: bool) -> Iterator[BaseException]:
    link: BaseException | None = error
    for _ in range(_DEEPEST):
        if link is not None:
            yield link
            link = _wrapped_by(link, in_passing)


def _wrapped_by(error: BaseException, in_passing: bool) -> BaseException | None:
    if error.__cause__ is not None:
        return error.__cause__
    if argument := next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        return argument
    # Libraries often wrap with no `from`. In the app's `except`, another error is another matter.
    context = None if error.__suppress_context__ and not in_passing else error.__context__
    caught_at = None if context is None else context.__traceback__
    is_the_apps = caught_at is not None and app_code.owns_frame(caught_at.tb_frame)
    return None if is_the_apps and not in_passing else context


def _doubt_of(error: BaseException) -> Doubt | None:
    # The app's own class names say nothing: an ApprovalTimeout is no network trouble.
    names = [c.__name__ for c in type(error).__mro__ if not app_code.owns_module(c.__module__)]
    for pattern, doubt in _NAMES.items():
        if any(map(pattern.search, names)):
            return doubt
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return Doubt.CONNECTION
    if "OperationalError" in names and _is_unreachable(error):
        return Doubt.LOST_REPLY if _CUT_OFF.search(str(error)) else Doubt.CONNECTION
    if "RpcError" in names and callable(code := _part(error, "code")):
        return _GRPC_CODES.get(_part(code(), "name"))
    # A mail server's 4xx replies mean "not now".
    return Doubt.NONE if _part(error, "smtp_code") in range(400, 500) else None


def _is_unreachable(error: BaseException) -> bool:
    """Whether a database driver's OperationalError is about its connection."""
    first = error.args[0] if error.args else None
    if state := _part(error, "sqlstate") or _part(error, "pgcode"):
        return str(state).startswith(("08", "57P"))
    return first in _MYSQL_CODES or (isinstance(first, str) and bool(_UNREACHABLE.search(first)))


def _status_of(error: BaseException) -> int | None:
    response = _response_of(error)
    found = [
        _part(holder, name) for name in ("status_code", "status") for holder in (error, response)
    ]
    found += [_part(error, "http_status"), _part(response, "HTTPStatusCode")]
    if not app_code.owns_module(type(error).__module__) and found.count(None) == len(found):
        found.append(_part(error, "code"))
    return next((int(n) for n in found if isinstance(n, int) and 400 <= n < 600), None)


def _retry_after(error: BaseException) -> str | None:
    response = _response_of(error)
    holders = (_part(error, "headers"), _part(response, "headers"), _part(response, "HTTPHeaders"))
    for headers in (*holders, response):
        with suppress(Exception):  # it may be no mapping, or a part of a stored error that is lost
            for name, value in headers.items():
                if str(name).lower() == "retry-after":
                    return str(value)
    return None


def _response_of(error: BaseException) -> Any:
    # With no `or`, because a response of requests is false when its status is an error.
    named = (_part(error, name) for name in ("response", "resp"))
    response = next((one for one in named if one is not None), None)
    metadata = _part(response, "ResponseMetadata")  # botocore's
    return response if metadata is None else metadata


def _part(holder: Any, name: str) -> Any:
    try:
        return holder.get(name) if type(holder) is dict else getattr(holder, name, None)
    except Exception:  # a property may raise anything
        return None
