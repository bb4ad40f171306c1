"""Lines up two versions of a sequence, in linear time. The result is small, but not minimal."""

from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_SLIDE = 64


class Gap(NamedTuple):
    """A stretch that differs: `old[start:stop]` became `new[first:last]`."""

    start: int
    stop: int
    first: int
    last: int


def gaps(old: list[bytes], new: list[bytes]) -> list[Gap]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    # A sliding window comes first, because items that repeat would mislead the search below.
    for dropped in range(1, min(_LONGEST_SLIDE, len(old) - head - tail)):
        kept = len(old) - dropped
        if old[dropped : dropped + 1] == new[:1] and old[dropped:] == new[:kept]:
            return [Gap(0, dropped, 0, 0), Gap(len(old), len(old), kept, len(new))]
    return list(_search(old[: len(old) - tail], new[: len(new) - tail], head))


def _shared(one: list[bytes], other: list[bytes]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _search(old: list[bytes], new: list[bytes], head: int) -> Iterator[Gap]:
    start = first = head
    while start < len(old) or first < len(new):
        stop, last = _next_match(old, new, start, first)
        if (stop, last) != (start, first):
            yield Gap(start, stop, first, last)
        start, first = stop + 1, last + 1


def _next_match(old: list[bytes], new: list[bytes], start: int, first: int) -> tuple[int, int]:
    in_old: dict[bytes, int] = {}
    in_new: dict[bytes, int] = {}
    for ahead in range(max(len(old) - start, len(new) - first)):
        at, to = start + ahead, first + ahead
        if at < len(old) and to < len(new) and old[at] == new[to]:
            return at, to
        if at < len(old):
            if old[at] in in_new:
                return at, in_new[old[at]]
            in_old.setdefault(old[at], at)
        if to < len(new):
            if new[to] in in_old:
                return in_old[new[to]], to
            in_new.setdefault(new[to], to)
    return len(old), len(new)
