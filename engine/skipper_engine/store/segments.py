"""Stores the older parts of a run's history, each with its outline."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from skipper_engine.errors import CodecError
from skipper_engine.history.log import records_in
from skipper_engine.history.outlines import Outline
from skipper_engine.limits import MIB
from skipper_engine.store.database import Database, Joined
from skipper_engine.store.queries import Queries
from skipper_engine.store.rows import Run
from skipper_engine.store.schema import segments

_PAGE_BYTES = 4 * MIB
# So few segments are read without asking for their sizes first.
_FEW = 4

_HISTORIES = (
    sa.select(segments.c.history)
    .where(
        segments.c.uid == sa.bindparam("uid"),
        segments.c.generation == sa.bindparam("generation"),
        segments.c.number >= sa.bindparam("first"),
        segments.c.number < sa.bindparam("end"),
    )
    .order_by(segments.c.number)
)
_SIZES = _HISTORIES.with_only_columns(sa.func.length(segments.c.history))
_OUTLINES = _HISTORIES.with_only_columns(segments.c.outline)


class Segments(Queries[Database | Joined]):
    """The reads and inserts of segments. `Runs` offers the reads to the rest of the engine."""

    def read(self, run: Run, first: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Reads the history a few megabytes at a time, so that it is never in memory twice."""
        end, size = run.segments if end is None else end, 0
        if end - first > _FEW:
            for number, length in enumerate(self._column(_SIZES, run, first, end), first):
                if size and size + length > _PAGE_BYTES:
                    yield from self._histories(run, first, number)
                    first, size = number, 0
                size += length
        if first < end:
            yield from self._histories(run, first, end)

    def outlines(self, run: Run) -> list[bytes | None]:
        """Gives None for a segment of the first release, which stored no outlines."""
        found = self._column(_OUTLINES, run, 0, run.segments) if run.segments else []
        return [self._cipher.decrypt(run.uid, "outline", outline) for outline in found]

    def add_on(
        self, connection: sa.Connection, run: Run, histories: Sequence[bytes], first: int
    ) -> None:
        # One at a time, so that no packet outgrows MySQL's limit.
        for number, history in enumerate(histories, first):
            key = {"uid": run.uid, "generation": run.generation, "number": number}
            values: dict[str, Any] = {**key, "history": history}
            with suppress(CodecError):  # a reader can do without it
                values["outline"] = Outline.of(records_in(history)).seal()
            segment = self._parcel(run.uid, values)
            connection.execute(segments.insert(), segment.values)
            segment.complete(connection, segments, **key)

    def _histories(self, run: Run, first: int, end: int) -> Iterator[bytes]:
        for stored in self._column(_HISTORIES, run, first, end):
            yield self._cipher.decrypt(run.uid, "history", stored)

    def _column(self, query: sa.Executable, run: Run, first: int, end: int) -> list[Any]:
        key = {"uid": run.uid, "generation": run.generation, "first": first, "end": end}
        found = self._database.statement(lambda c: list(c.scalars(query, key)))
        if (count := first + len(found)) != end:
            raise CodecError(
                f"The stored history can't be read: it has {count} of {run.segments} segments."
            )
        return found
