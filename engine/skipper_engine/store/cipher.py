"""Encrypts the blobs that go into the database, and decrypts those that come out.

An encrypted blob is the mark, the id of its key, a nonce, and the plain blob under AES-256-GCM.
Each run has a key of its own, derived from the app's key and the run's uid. So a blob opens only
in its own run, and no key comes near the number of random nonces that is safe.

A blob that no key opens is passed on as it is, and whoever reads it gets `KeyMissing`. So it holds
up only what needs it, and is not changed if it is written back.
"""

import os
import re
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, Self, TypeVar, cast

from skipper_engine.codec import blob
from skipper_engine.errors import ConfigurationError

B = TypeVar("B", bytes, bytes | None)

# The names of the columns that hold payloads, in whichever table.
PAYLOADS = frozenset(
    ("start", "state", "history", "outline", "detail", "cancel", "body", "outcome", "progress")
)
_SHORTEST_KEY = 32
_NONCE_END = blob.HEAD_BYTES + 12
_MAKE_ONE = "Make one with: python -c 'import secrets; print(secrets.token_urlsafe(32))'"


class Decrypted(bytes):
    """A blob that remembers how it is stored, for a write that compares the column with it."""

    stored: bytes

    @classmethod
    def of(cls, plain: bytes, stored: bytes) -> Self:
        made = cls(plain)
        made.stored = stored
        return made


class Unencrypted(bytes):
    """A blob with no payload in it, which processes with other keys have to be able to read."""


class Cipher:
    """The app's keys. The first encrypts, and any decrypts. With none, blobs stay as they are."""

    def __init__(self, keys: Sequence[bytes] = ()) -> None:
        self._keys = {_head_of(key): blake2b(key, person=b"skipper key").digest() for key in keys}
        # What every blob begins with that is encrypted with the first key.
        self.head = next(iter(self._keys), b"")
        if keys:
            self._aead, self._refusal = _library()

    @classmethod
    def of(cls, given: object) -> Self:
        """Read the setting. No error quotes it."""
        if not isinstance(given, list | tuple):
            raise TypeError("It must be a list of keys, the newest first, even if there is one.")
        if not given:
            raise ValueError(f"It has no key, and would store plain text. {_MAKE_ONE}")
        return cls([_checked(key, number) for number, key in enumerate(given, 1)])

    def __bool__(self) -> bool:
        return bool(self.head)

    def opens(self, head: bytes | None) -> bool:
        """Whether a blob that begins so is plain, or under one of these keys."""
        return not (head and blob.is_encrypted(head)) or head in self._keys

    def encrypt(self, owner: bytes, column: str, plain: B) -> B:
        """`owner` is the uid of the run, or else what identifies the row."""
        if not (self.head and plain) or type(plain) is Unencrypted or blob.is_encrypted(plain):
            return plain
        nonce = os.urandom(_NONCE_END - blob.HEAD_BYTES)
        sealed: bytes = self._for(self.head, owner).encrypt(nonce, plain, column.encode())
        return self.head + nonce + sealed

    def decrypt(self, owner: bytes, column: str, stored: B) -> B:
        if not (self.head and stored) or (head := stored[: blob.HEAD_BYTES]) not in self._keys:
            return stored
        nonce, sealed = stored[blob.HEAD_BYTES : _NONCE_END], memoryview(stored)[_NONCE_END:]
        try:
            plain = self._for(head, owner).decrypt(nonce, sealed, column.encode())
        except (self._refusal, ValueError):  # the second is for a nonce that is cut short
            return stored
        return cast(B, Decrypted.of(plain, stored) if column == "cancel" else plain)

    def encrypted(self, owner: bytes, row: dict[str, Any]) -> dict[str, Any]:
        """Gives the values of a row, with its payloads encrypted."""
        if not self.head:
            return row
        return row | {n: self.encrypt(owner, n, row[n]) for n in PAYLOADS.intersection(row)}

    def decrypted(self, owner: bytes, row: Mapping[str, Any]) -> dict[str, Any]:
        """Gives only the payloads of a row, decrypted."""
        return {n: self.decrypt(owner, n, row[n]) for n in PAYLOADS.intersection(row)}

    def _for(self, head: bytes, owner: bytes) -> Any:
        return self._aead(blake2b(owner, digest_size=32, key=self._keys[head]).digest())


PLAIN = Cipher()


def as_stored(read: bytes | None) -> bytes | None:
    return read.stored if isinstance(read, Decrypted) else read


def _head_of(key: bytes) -> bytes:
    size = blob.HEAD_BYTES - len(blob.ENCRYPTED)
    return blob.ENCRYPTED + blake2b(key, digest_size=size, person=b"skipper key id").digest()


def _checked(given: Any, number: int) -> bytes:
    key = given.get_secret_value() if hasattr(given, "get_secret_value") else given
    if not isinstance(key, str | bytes):
        raise TypeError(f"Key {number} is {type(key).__name__}, and must be str or bytes.")
    key = key.encode() if isinstance(key, str) else key
    if is_text := key.isascii():
        key = key.strip()  # a key that is read from a file ends in a newline
    if len(key) < _SHORTEST_KEY:
        raise ValueError(f"Key {number} has fewer than {_SHORTEST_KEY} characters. {_MAKE_ONE}")
    if is_text and re.search(rb"[\s,]", key):
        raise ValueError(
            f"Key {number} has a comma or a space, so it may be several keys. Give each as an item "
            f"of the list. {_MAKE_ONE}"
        )
    return key


def _library() -> tuple[Any, type[Exception]]:
    try:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError as error:
        raise ConfigurationError(
            f"encryption_keys needs cryptography ({error}). Install skipper-celery with its "
            "[encryption] extra."
        ) from error
    return AESGCM, InvalidTag
