"""This module keeps a transactional action from writing where a rollback would not reach."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import connections

from skipper_celery.django import aliases
from skipper_engine.errors import DefinitionError

_QUOTES_AND_COMMENTS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/""", re.DOTALL)
# Reads, and what Django sends to connect and for atomic(). Anything unknown counts as a write.
_HARMLESS = re.compile(
    r"[\s(]*(SELECT|VALUES|TABLE|SHOW|DESCRIBE|SET|PRAGMA"
    r"|BEGIN|START|SAVEPOINT|RELEASE|ROLLBACK|COMMIT)\b"
)
_EITHER = re.compile(r"[\s(]*(WITH|EXPLAIN)\b")
_WRITE = re.compile(r"\b(INSERT|DELETE|MERGE|(?<!FOR )(?<!KEY )UPDATE)\b")


@contextmanager
def read_only() -> Iterator[None]:
    with ExitStack() as stack:
        for wrapper in connections.all():
            if wrapper.alias != aliases.alias():
                stack.enter_context(aliases.intercepting(wrapper, _refuse_a_write))
        yield


def _refuse_a_write(execute: Callable[..., Any], sql: Any, *more: Any) -> Any:
    wrapper = more[-1]["connection"]
    text = sql.as_string(wrapper.connection) if hasattr(sql, "as_string") else sql
    if _writes(text.decode(errors="replace") if isinstance(text, bytes) else text):
        raise DefinitionError(
            f"A transactional action tried to write to the database {wrapper.alias!r}, but its "
            f"transaction is on {aliases.alias()!r}, so a retry would repeat the write. Move it to "
            "an ordinary action that is safe to repeat, or set SKIPPER_DB_ALIAS to that database."
        )
    return execute(sql, *more)


def _writes(sql: str) -> bool:
    bare = " ".join(_QUOTES_AND_COMMENTS.sub(" ", sql).upper().split())
    return bool(_WRITE.search(bare)) if _EITHER.match(bare) else not _HARMLESS.match(bare)
