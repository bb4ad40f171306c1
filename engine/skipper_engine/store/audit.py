"""Records who repaired a run. Each note is written in the transaction of its repair."""

import secrets
from collections.abc import Mapping

import sqlalchemy as sa

from skipper_engine.store.cipher import Cipher
from skipper_engine.store.schema import repairs


def add(connection: sa.Connection, cipher: Cipher, notes: Mapping[bytes, bytes]) -> None:
    """Stores the notes, which are keyed by the uid of the run whose history is to show them."""
    for uid, body in notes.items():
        row = {"uid": uid, "number": secrets.randbits(63), "body": body}
        connection.execute(repairs.insert(), cipher.encrypted(uid, row))


def read(cipher: Cipher, uid: bytes, connection: sa.Connection) -> list[bytes]:
    found = connection.scalars(sa.select(repairs.c.body).filter_by(uid=uid))
    return [cipher.decrypt(uid, "body", body) for body in found]
