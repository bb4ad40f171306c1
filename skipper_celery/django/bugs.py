"""Some of Django's errors mean that the code or the deploy is wrong, and not the business."""

from django import db
from django.core import exceptions

from skipper_engine.store import sqlstate

_CLASSES = (
    exceptions.FieldError,
    exceptions.FieldDoesNotExist,
    exceptions.ImproperlyConfigured,
    exceptions.SynchronousOnlyOperation,
    db.NotSupportedError,
)
# PostgreSQL's TransactionManagementError, for a failed query that Django didn't notice.
_QUERY_AFTER_AN_ERROR = "25P02"


def is_djangos(error: Exception) -> bool:
    if isinstance(error, db.InternalError):
        return sqlstate(error.__cause__) == _QUERY_AFTER_AN_ERROR
    if type(error) is RuntimeError:
        return str(error).startswith("A durable atomic block")
    return isinstance(error, _CLASSES)
