"""Wraps every stored blob in an envelope: version, compression, checksum, then a msgpack map."""

import struct
import zlib
from contextlib import suppress
from typing import Any

import msgpack
import zstandard

from skipper_engine import limits
from skipper_engine.codec.bounds import MOST_ITEMS, check_items
from skipper_engine.errors import CodecError, KeyMissing

FORMAT = 1
OLDEST_FORMAT = 1

_HEADER = struct.Struct(">BBI")
_PLAIN, _ZSTD = 0, 1
# An encrypted blob has this mark and the id of its key in place of the header.
ENCRYPTED, HEAD_BYTES = bytes([FORMAT, 2]), _HEADER.size
_TOO_SHORT_TO_SHRINK = 64
_FRAME_HEADER_END = _HEADER.size + 18


def pack(data: Any) -> bytes:
    packed: bytes = msgpack.packb(data, unicode_errors="surrogatepass", buf_size=512)
    return packed


def unpack(packed: bytes) -> Any:
    try:
        if len(packed) > MOST_ITEMS:
            check_items(packed)
        return msgpack.unpackb(packed, unicode_errors="surrogatepass")
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise CodecError(f"it is damaged ({type(error).__name__}: {error})") from None


def seal(body: dict[str, Any]) -> bytes:
    return seal_packed(pack(body))


def seal_packed(payload: bytes) -> bytes:
    method = _PLAIN
    if len(payload) > limits.BLOB_BYTES:
        raise CodecError(f"it is over the limit of {limits.BLOB_BYTES // limits.MIB} MiB a blob")
    if len(payload) > MOST_ITEMS:
        check_items(payload)
    if len(payload) > _TOO_SHORT_TO_SHRINK:
        compressed = zstandard.compress(payload)
        if len(compressed) < len(payload):
            payload, method = compressed, _ZSTD
    return _HEADER.pack(FORMAT, method, zlib.crc32(payload)) + payload


def unseal(blob: bytes, what: str) -> dict[str, Any]:
    """Read a blob of any format from the oldest on: newer ones only add to this one."""
    if is_encrypted(blob):
        raise KeyMissing(
            f"The stored {what} can't be read: it is encrypted, and none of this process's "
            "encryption_keys opens it. Add the key that it was written with, whose id is "
            f"{blob[2:HEAD_BYTES].hex()}. If that key is there, the row is damaged."
        )
    try:
        return _body(blob)
    except CodecError as error:
        raise CodecError(f"The stored {what} can't be read: {error}.") from None


def is_encrypted(blob: bytes) -> bool:
    return blob.startswith(ENCRYPTED)


def size(blob: bytes) -> int:
    """Gives how many bytes the blob holds, without expanding it."""
    with suppress(zstandard.ZstdError):
        if blob[1:2] == bytes([_ZSTD]):
            return max(zstandard.frame_content_size(blob[_HEADER.size : _FRAME_HEADER_END]), 0)
    return len(blob)


def field(body: dict[str, Any], name: str, kind: Any, what: str) -> Any:
    value = body.get(name)
    if not isinstance(value, kind):
        raise CodecError(f"The stored {what} can't be read: its {name!r} is damaged.")
    return value


def _body(blob: bytes) -> dict[str, Any]:
    if len(blob) < _HEADER.size:
        raise CodecError("it is damaged (cut short)")
    version, method, checksum = _HEADER.unpack_from(blob)
    payload = blob[_HEADER.size :]
    if version < OLDEST_FORMAT:
        raise CodecError(f"it has format {version}, and the oldest known is {OLDEST_FORMAT}")
    if zlib.crc32(payload) != checksum:
        raise CodecError("it is damaged (wrong checksum)")
    if method not in (_PLAIN, _ZSTD):
        raise CodecError(f"it is damaged (unknown compression {method})")
    body = unpack(_expand(payload) if method == _ZSTD else payload)
    if not isinstance(body, dict):
        raise CodecError("it is damaged (not a map)")
    return body


def _expand(payload: bytes) -> bytes:
    try:
        # The decompressor allocates the size that the frame declares, and never writes past it.
        if not 0 <= zstandard.frame_content_size(payload) <= limits.BLOB_BYTES:
            raise CodecError(
                f"it may expand past the limit of {limits.BLOB_BYTES // limits.MIB} MiB"
            )
        return zstandard.decompress(payload)
    except zstandard.ZstdError as error:
        raise CodecError(f"it is damaged ({error})") from None
