"""Keeps a few stored bytes from standing for more memory than any sound value takes."""

from typing import Any, TypeVar

import msgpack

from skipper_engine import limits
from skipper_engine.codec.refusal import Refusal
from skipper_engine.errors import CodecError

T = TypeVar("T")

# An item takes a byte at least, so the largest value fits, and so does the longest history blob.
MOST_ITEMS = limits.VALUE_BYTES + 65_536

_ARRAYS = frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})
_MAPS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})


def cursor(packed: bytes) -> Any:
    """Gives an unpacker that walks msgpack without building it."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(packed), unicode_errors="surrogatepass")
    unpacker.feed(packed)
    return unpacker


def check_items(packed: bytes) -> None:
    """Counts items from their headers, since one of a byte can take a hundred once it is built."""
    at, items, passed = cursor(packed), 1, 0
    while passed < items and at.tell() < len(packed):
        lead = packed[at.tell()]
        if lead in _ARRAYS:
            items += at.read_array_header()
        elif lead in _MAPS:
            items += 2 * at.read_map_header()
        else:
            at.skip()
        if items > MOST_ITEMS:
            raise CodecError(f"it is over the limit of {MOST_ITEMS:,} items")
        passed += 1


def no_range(value: T) -> T:
    """Refuses a range in a part that is to be iterated: three numbers could mean any length."""
    if type(value) is range:
        raise Refusal("is damaged: it has a range in place of stored items")
    return value
