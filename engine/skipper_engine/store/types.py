"""Defines column types that behave alike on every database."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

MYSQL = ("mysql", "mariadb")

Blob = sa.LargeBinary().with_variant(mysql.LONGBLOB(), *MYSQL)
Uid = sa.LargeBinary().with_variant(mysql.BINARY(16), *MYSQL)


def escaped(text: str) -> str:
    """Gives the text as an `Exact` column holds it."""
    return text.replace("\1", "\1\3").replace("\0", "\1\2")


class Exact(sa.TypeDecorator[str]):
    """Text that equals only itself.

    MySQL's collations ignore case or trailing spaces, so there it is stored as bytes.
    PostgreSQL's text can't hold NUL, so that is escaped, on all databases alike.
    """

    impl = sa.Text
    cache_ok = True

    def __init__(self, characters: int = 200) -> None:
        super().__init__()
        self.characters = characters

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        if dialect.name in MYSQL:
            return mysql.VARBINARY(4 * self.characters)
        return sa.Text(collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        return escaped(value).encode() if dialect.name in MYSQL else escaped(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        stored: str = value if isinstance(value, str) else value.decode()
        return stored.replace("\1\2", "\0").replace("\1\3", "\1")
