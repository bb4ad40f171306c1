"""This module places the boxes of a directed graph in rows from the top, with few lines crossing.

States take every other row. A line gets a box of its own in each row that it passes, so that it
and its label have room there and run through nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate, combinations, pairwise
from math import inf
from operator import add, sub
from random import Random
from statistics import fmean

_GAP, _ROW_GAP, _MARGIN = 24, 34, 10
_WIDEST_LANE = 30
_TRIES, _SWEEPS = 8, 12


@dataclass(eq=False)
class Box:
    """A box is a rectangle to place: a state, a label, or room for a passing line."""

    width: float = 0
    height: float = 0
    # Kept free to its right.
    aside: float = 0
    # Of its centre.
    x: float = 0
    y: float = 0
    row: int = 0
    row_height: float = 0
    above: list["Box"] = field(default_factory=list, repr=False)
    below: list["Box"] = field(default_factory=list, repr=False)

    def make_room_beside(self, width: float, height: float) -> None:
        self.aside, self.height = width, max(self.height, height)

    def move_to(self, x: float, y: float) -> None:
        self.x, self.y = x, y


@dataclass(eq=False)
class Link:
    """A link is a labelled line from one box to another."""

    source: Box
    target: Box
    label: Box
    # The boxes that it passes, from the top one to the bottom one, whichever way it points.
    route: list[Box] = field(default_factory=list)


def arrange(boxes: list[Box], links: list[Link]) -> tuple[float, float]:
    """Place the boxes and route the links, none of which is a loop. Gives the size of it all."""
    _assign_rows(boxes, links)
    rows: list[list[Box]] = [[] for _ in range(max(box.row for box in boxes) + 1)]
    for box in (*boxes, *(passed for link in links for passed in _route(link))):
        rows[box.row].append(box)
    rows = _untangled(rows)
    _spread(rows)
    _straighten(rows, links)
    return _trim([box for row in rows for box in row]), _stack(rows)


def _assign_rows(boxes: list[Box], links: list[Link]) -> None:
    """Each box goes below those that lead to it. A link that closes a cycle points up."""
    uppers: dict[Box, list[Box]] = {}

    def visit(box: Box, path: list[Box]) -> None:
        uppers[box] = []
        for target in (link.target for link in links if link.source is box):
            if target not in uppers:
                visit(target, [*path, box])
            if target not in path:
                uppers[target].append(box)

    for box in boxes:
        if box not in uppers:
            visit(box, [])
    for box in TopologicalSorter(uppers).static_order():
        box.row = max((upper.row + 2 for upper in uppers[box]), default=0)


def _route(link: Link) -> list[Box]:
    top, bottom = sorted((link.source, link.target), key=lambda box: box.row)
    link.label.row = link.source.row + (1 if link.source is top else -1)
    rows = range(top.row + 1, bottom.row)
    # As wide as the label, within reason, so that the line can go straight on from it.
    width = min(link.label.width, _WIDEST_LANE)
    passed = [link.label if row == link.label.row else Box(width, row=row) for row in rows]
    link.route = [top, *passed, bottom]
    for upper, lower in pairwise(link.route):
        upper.below.append(lower)
        lower.above.append(upper)
    return passed


def _untangled(rows: list[list[Box]]) -> list[list[Box]]:
    """Sorts each row by where its neighbours are, down and then up, and keeps the best order."""
    shuffle, tried = Random(0).shuffle, []  # seeded, so that a machine always looks the same
    for _ in range(_TRIES):
        place = {box: n for row in rows for n, box in enumerate(row)}
        for is_up in (False, True) * 2:
            for row in reversed(rows) if is_up else rows:
                near = {box: (box.below if is_up else box.above) or [box] for box in row}
                row.sort(key=lambda box: fmean([place[other] for other in near[box]]))
                place |= {box: n for n, box in enumerate(row)}
        tried.append((sum(_crossings(row, place) for row in rows), [[*row] for row in rows]))
        for row in rows:
            shuffle(row)
    return min(tried, key=lambda one: one[0])[1]


def _crossings(row: list[Box], place: dict[Box, int]) -> int:
    ends = [end for box in row for end in sorted(place[lower] for lower in box.below)]
    return sum(left > right for left, right in combinations(ends, 2))


def _spread(rows: list[list[Box]]) -> None:
    """Each box moves toward its neighbours, as far as its row has room."""
    for row in [*rows, *reversed(rows)] * _SWEEPS:
        packed = [*accumulate((_apart(*pair) for pair in pairwise(row)), initial=0.0)]
        wanted = [fmean([other.x for other in (*box.above, *box.below) or [box]]) for box in row]
        shifts = _never_falling(map(sub, wanted, packed))
        for box, x in zip(row, map(add, packed, shifts), strict=True):
            box.x = x


def _straighten(rows: list[list[Box]], links: list[Link]) -> None:
    """A long line runs straight down, or as nearly as the boxes beside it allow."""
    left = {b: a for row in rows for a, b in pairwise(row)}
    right = {a: b for b, a in left.items()}
    for link in links * 3:
        passed = link.route[1:-1]
        lows = [left[b].x + _apart(left[b], b) if b in left else -inf for b in passed]
        highs = [right[b].x - _apart(b, right[b]) if b in right else inf for b in passed]
        x = min(max(link.label.x, *lows), *highs)
        for box, low, high in zip(passed, lows, highs, strict=True):
            box.x = min(max(x, low), high)


def _apart(left: Box, right: Box) -> float:
    return left.width / 2 + left.aside + _GAP + right.width / 2


def _trim(boxes: list[Box]) -> float:
    left = min(box.x - box.width / 2 for box in boxes) - _MARGIN
    for box in boxes:
        box.x -= left
    return max(box.x + box.width / 2 + box.aside for box in boxes) + _MARGIN


def _never_falling(values: Iterable[float]) -> list[float]:
    """Return the nearest sequence that never falls: overlapping boxes move to their mean."""
    groups: list[list[float]] = []
    for value in values:
        groups.append([value])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    return [mean for group in groups for mean in [fmean(group)] * len(group)]


def _stack(rows: list[list[Box]]) -> float:
    top: float = _MARGIN
    for row in rows:
        height = max((box.height for box in row), default=0)
        # A row with no labels is only a place to bend, and lies in the gap above it.
        for box in row:
            box.y, box.row_height = top + (height or -_ROW_GAP) / 2, height
        top += height + _ROW_GAP if height else 0
    return top - _ROW_GAP + _MARGIN
