"""Every reader of stored bytes, behind one input: a byte that picks the reader, then its data."""

import sqlite3
import struct
import zlib
from contextlib import closing, suppress
from types import SimpleNamespace

from skipper_engine.client import Timeline
from skipper_engine.codec import blob, failures, patch
from skipper_engine.codec.trees import Reader
from skipper_engine.codec.values import ValueCodec, reading
from skipper_engine.errors import CodecError
from skipper_engine.history import documents
from skipper_engine.history.log import History
from skipper_engine.history.records import Attempt, Wait
from skipper_engine.machine import encoding
from skipper_engine.machine.position import Position
from skipper_engine.store import Run
from tests.formats.format1.app import EVERYTHING, Book, Everything
from tests.formats.format1.runs import DATABASE

_EVERYTHING, _BOOK = ValueCodec("value", Everything), ValueCodec("book", Book)
_UNTYPED = ValueCodec("value", also=[Everything])
_NO_OTHER_ROWS = SimpleNamespace(runs=SimpleNamespace(outlines=lambda _: [], repairs=lambda _: []))


def _sealed(payload, method=0):
    """With a right checksum, or hardly any input would get past the envelope."""
    return struct.pack(">BBI", blob.FORMAT, method, zlib.crc32(payload)) + payload


def _history(data):
    log = History(tail=_sealed(data))
    run = Run("r", bytes(16), "w", "q", "WAITING", 0, 0, b"", history=_sealed(data))
    list(Timeline(_NO_OTHER_ROWS, run))
    encoding.read(log.notes)


def _change(data):
    values = {"book": Book(["a", "b"], {"a": 0}, {"a"}, "ab")}
    for name, change in reading("change", patch.by_field, data, values).items():
        reading(name, patch.apply, values, name, change, Reader(_BOOK.classes))


READERS = {
    "envelope": lambda data: blob.unseal(data, "blob"),
    "compressed": lambda data: blob.unseal(_sealed(data, method=1), "blob"),
    "history": _history,
    "start": lambda data: documents.Start.read(_sealed(data)),
    "state": lambda data: Position.saved_in(_sealed(data)),
    "detail": lambda data: documents.Detail.read(_sealed(data)),
    "cancel": lambda data: documents.CancelNotice.read(_sealed(data)),
    "body": lambda data: documents.SignalBody.read(_sealed(data)),
    "outcome": lambda data: documents.SignalOutcome.read(_sealed(data)),
    "typed value": _EVERYTHING.decode,
    "untyped value": _UNTYPED.decode,
    "error": lambda data: (failures.summary(data), failures.decode(data)),
    "change": _change,
}
_NAMES = list(READERS)


def read(data):
    """Anything but a CodecError gets out."""
    if data:
        with suppress(CodecError):
            READERS[_NAMES[data[0] % len(_NAMES)]](data[1:])


def as_input(name, data):
    return bytes([_NAMES.index(name)]) + data


def samples():
    """Sound data for each reader, from the saved format-1 database."""
    yield "typed value", _EVERYTHING.encode(EVERYTHING)
    yield "untyped value", _UNTYPED.encode(EVERYTHING.plain)
    yield "error", failures.encode(ExceptionGroup("both", [OSError(2, "gone"), KeyError("k")]))
    for column, stored in _saved_blobs():
        yield "envelope", stored
        if stored[1]:
            yield "compressed", stored[6:]
        yield column, blob.pack(blob.unseal(stored, column))
        for record in History(tail=stored).records if column == "history" else ():
            if isinstance(record, Attempt | Wait) and b"book" in (record.changes or b""):
                yield "change", record.changes


def _saved_blobs():
    tables = {
        "runs": ("start", "state", "history", "detail", "cancel"),
        "segments": ("history",),
        "inbox": ("body", "outcome"),
    }
    with closing(sqlite3.connect(f"{DATABASE.as_uri()}?immutable=1", uri=True)) as database:
        for table, columns in tables.items():
            for column in columns:
                query = f"SELECT {column} FROM skipper_{table} WHERE {column} NOT NULL LIMIT 20"
                yield from ((column, stored) for (stored,) in database.execute(query))
