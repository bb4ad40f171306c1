"""This module maps errors to HTTP statuses, and reads around the damaged parts of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from werkzeug.exceptions import BadRequest, Conflict, HTTPException, NotFound, UnprocessableEntity

from skipper_engine import errors

T = TypeVar("T")

_STATUSES: dict[type[Exception], type[HTTPException]] = {
    errors.RunNotFound: NotFound,
    errors.RunConflict: Conflict,
    errors.RunFinished: Conflict,
    errors.DefinitionError: BadRequest,
    errors.ArgumentError: BadRequest,
    errors.LimitExceeded: BadRequest,
    errors.CodecError: UnprocessableEntity,
}
REFUSALS: tuple[type[Exception], ...] = (HTTPException, *_STATUSES)


def as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    return next(http(str(error)) for kind, http in _STATUSES.items() if isinstance(error, kind))


@dataclass(frozen=True)
class Unreadable:
    """This stands in for a damaged part of a run, so that the rest can be shown."""

    unreadable: str


def readable(read: Callable[[], T]) -> T | Unreadable:
    try:
        return read()
    except errors.CodecError as error:
        return Unreadable(str(error))
