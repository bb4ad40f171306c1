"""This module turns a machine's diagram into shapes, which `diagram.html` writes as SVG."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import east_asian_width

from skipper_celery.admin import template_filters
from skipper_celery.admin.layout import Box, Link, arrange
from skipper_engine.machine import Diagram, Edge, Remark, diagrams

# Beyond these nobody could follow the lines.
_MOST_STATES, _MOST_ARROWS = 40, 100
# The text is monospaced, so that its width is known without the font.
_NAME_WIDTH, _LABEL_WIDTH, _LINE = 7.9, 6.7, 16
_LOOP, _HEAD = 30, 5
# A longer text is wrapped and never cut, since two names may differ only at their ends.
_LINE_LENGTH = 28


@dataclass(frozen=True)
class State:
    """A state's box in a drawing, with what it says and how it is marked."""

    box: Box
    name: str
    # The lines of its name.
    title: list[str]
    remarks: list[str]
    is_current: bool
    is_terminal: bool
    is_visited: bool
    # It stands for every state, and is none itself.
    is_any: bool


@dataclass(frozen=True)
class Arrow:
    """An arrow stands for the transitions from one state to another."""

    path: str
    label: Box
    # Each cause, and whether the run has taken it.
    lines: list[tuple[str, bool]]
    is_taken: bool
    # Nothing but a reading of the code says that it is possible.
    is_inferred: bool


@dataclass(frozen=True)
class Drawing:
    """A drawing has a machine's states and arrows, each in its place."""

    width: float
    height: float
    start: Box | None
    states: list[State]
    arrows: list[Arrow]


def draw(diagram: Diagram) -> Drawing | None:
    """Lay a diagram out, or return None if there is nothing to draw, or too much."""
    diagram = diagram.compact()
    bundles: dict[tuple[str | None, str], list[Edge]] = defaultdict(list)
    for edge in diagram.parts:
        if isinstance(edge, Edge) and edge.move.target is not None:
            bundles[edge.move.source, edge.move.target].append(edge)
    if not 0 < len(diagram.states) <= _MOST_STATES or len(bundles) > _MOST_ARROWS:
        return None
    states = {name: _state(diagram, name) for name in diagram.states}
    has_start = any(source is None for source, _ in bundles)
    boxes: dict[str | None, Box] = {None: Box(10, 10)} if has_start else {}
    boxes |= {name: state.box for name, state in states.items()}
    links = []
    for (source, target), edges in bundles.items():
        link = Link(boxes[source], boxes[target], _label([text for text, _ in _lines(edges)]))
        if source == target:
            link.source.make_room_beside(_LOOP + link.label.width, link.label.height)
        links.append(link)
    between = [link for link in links if link.source is not link.target]
    width, height = arrange([*boxes.values()], between)
    arrows = [
        Arrow(
            _path(link),
            link.label,
            _lines(edges),
            is_taken=any(edge.taken for edge in edges),
            is_inferred=all(edge.is_inferred and not edge.taken for edge in edges),
        )
        for link, edges in zip(links, bundles.values(), strict=True)
    ]
    return Drawing(width, height, boxes.get(None), [*states.values()], arrows)


def _state(diagram: Diagram, name: str) -> State:
    texts = (part.text for part in diagram.parts if isinstance(part, Remark) and part.state == name)
    title, remarks = _wrapped(name), [line for text in texts for line in _wrapped(text)]
    edges = [part for part in diagram.parts if isinstance(part, Edge)]
    width = max(max(map(_columns, title)) * _NAME_WIDTH + 40, _label(remarks).width + 16, 104)
    return State(
        Box(width, 22 + _LINE * (len(title) + len(remarks))),
        name,
        title,
        remarks,
        is_any=name == diagrams.ANY_STATE,
        is_current=name == diagram.current,
        is_terminal=any(edge.move[:2] == (name, None) for edge in edges),
        is_visited=any(edge.taken and edge.move.target == name for edge in edges),
    )


def _lines(edges: list[Edge]) -> list[tuple[str, bool]]:
    def text(edge: Edge) -> str:
        return edge.label + f" \N{MULTIPLICATION SIGN}{edge.taken:,}" * (edge.taken > 1)

    labelled = (edge for edge in edges if edge.label)
    return [(line, edge.taken > 0) for edge in labelled for line in _wrapped(text(edge))]


def _label(lines: list[str]) -> Box:
    if not lines:
        return Box()
    return Box(max(map(_columns, lines)) * _LABEL_WIDTH + 12, _LINE * len(lines) + 4)


def _path(link: Link) -> str:
    if link.source is link.target:
        return _loop(link.source, link.label)
    top, *passed, bottom = link.route
    # Straight through each row and a little beyond, for the arrow's head; curved between rows.
    x = _port(top, passed[0], top.below)
    spans = [[(x, top.y + top.height / 2), (x, top.y + top.row_height / 2 + _HEAD)]]
    spans += ([(b.x, b.y - b.row_height / 2), (b.x, b.y + b.row_height / 2)] for b in passed)
    x = _port(bottom, passed[-1], bottom.above)
    spans += [[(x, bottom.y - bottom.row_height / 2 - _HEAD), (x, bottom.y - bottom.height / 2)]]
    if link.source is not top:
        spans = [span[::-1] for span in reversed(spans)]
    path = "M{:.1f},{:.1f} L{:.1f},{:.1f}".format(*spans[0][0], *spans[0][1])
    for (_, (x1, y1)), ((x2, y2), (_, y3)) in pairwise(spans):
        middle = (y1 + y2) / 2
        path += f" C{x1:.1f},{middle:.1f} {x2:.1f},{middle:.1f} {x2:.1f},{y2:.1f} V{y3:.1f}"
    return path


def _port(box: Box, toward: Box, neighbours: list[Box]) -> float:
    """Return where a line meets a box. Lines come at even steps, in their neighbours' order."""
    place = sorted(neighbours, key=lambda other: other.x).index(toward)
    return box.x + box.width * ((place + 1) / (len(neighbours) + 1) - 0.5)


def _loop(box: Box, label: Box) -> str:
    right = box.x + box.width / 2
    label.move_to(right + _LOOP + label.width / 2, box.y)
    return f"M{right:.1f},{box.y - 9:.1f} h16 a9,9 0 0 1 0,18 h-16"


def _wrapped(text: str) -> list[str]:
    """Break it after spaces and underscores, or before capitals, as far as that is enough."""
    lines = [""]
    for word in re.split(r"(?<=[ _])|(?<=[a-z])(?=[A-Z])", template_filters.name(text)):
        for part in (word[n : n + _LINE_LENGTH] for n in range(0, len(word), _LINE_LENGTH)):
            lines += [""] * (len(lines[-1] + part.rstrip()) > _LINE_LENGTH)
            lines[-1] += part
    return [line.rstrip() for line in lines]


def _columns(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
