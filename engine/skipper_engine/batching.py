"""Cuts a long list into parts that each fit one statement or message."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def batches(many: Sequence[T], size: int = 200) -> Iterator[list[T]]:
    return (list(many[start : start + size]) for start in range(0, len(many), size))
