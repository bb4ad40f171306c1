"""Writes blobs that don't fit in one MySQL statement.

Drivers send bytes as hex, so MariaDB's default packet of 16 MiB carries less than two values
of the largest size. The rest of a row's blobs is appended in pieces, in the same transaction.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from skipper_engine.errors import StoreError
from skipper_engine.limits import MIB

_PIECE = 5 * MIB


class Parcel(NamedTuple):
    """A row's values for the first statement, and the blobs that are left empty in it."""

    values: dict[str, Any]
    held_back: dict[str, bytes]

    def complete(self, connection: sa.Connection, table: sa.Table, **key: Any) -> None:
        for name, blob in self.held_back.items():
            # Past this size CONCAT gives NULL, and outside strict mode only warns.
            if len(blob) > connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one():
                raise StoreError(
                    f"A run's {name} takes {len(blob):,} bytes, which is more than the database "
                    "accepts. Set its max_allowed_packet to 64M."
                )
            column = table.c[name]
            for start in range(0, len(blob), _PIECE):
                longer = sa.func.concat(column, sa.literal(blob[start:][:_PIECE], column.type))
                connection.execute(table.update().filter_by(**key).values({name: longer}))


def parcel(values: dict[str, Any], small_packets: bool) -> Parcel:
    if not small_packets:
        return Parcel(values, {})
    held_back, room = {}, _PIECE
    for name, value in values.items():
        if isinstance(value, bytes) and len(value) > MIB // 16:
            if len(value) > room:
                held_back[name] = value
            else:
                room -= len(value)
    return Parcel(values | dict.fromkeys(held_back, b""), held_back)
