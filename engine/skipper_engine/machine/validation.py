"""Finds all that can be known to be wrong with a machine before it runs."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum
from itertools import combinations, pairwise
from typing import Any

from skipper_engine.clock import in_words
from skipper_engine.definitions.functions import is_lazy
from skipper_engine.errors import did_you_mean
from skipper_engine.machine.events import Vocabulary
from skipper_engine.machine.generics import type_arguments
from skipper_engine.machine.graph import Graph, Node
from skipper_engine.machine.middleware import CALLBACKS, Middleware


def problems(graph: Graph, vocabulary: Vocabulary) -> Iterator[str]:
    yield from graph.problems
    initial, family = graph.initial, vocabulary.family
    if initial is None:
        yield "It has no initial state. Set `initial` in the class body."
    elif not isinstance(initial, Enum) or initial not in graph.nodes:
        yield f"The initial state {_name(initial)} is not defined. Add m.state(...) for it."
    for node in graph.nodes.values():
        for problem in (*_shape(graph, node, vocabulary), *_timers(node)):
            yield f"{node.state.name}: {problem}"
    yield from _loops(graph)
    for handler in (*graph.handlers, *(h for n in graph.nodes.values() for h in n.handlers)):
        if not (issubclass(handler.event, family) or issubclass(family, handler.event)):
            yield f"{handler.event.__name__} has a handler, but is not a {family.__name__}."
    for middleware in graph.middleware:
        yield from _middleware(middleware, vocabulary)


def warnings(graph: Graph) -> Iterator[str]:
    for node in graph.nodes.values():
        if node.terminal and (node.handlers or node.afters or node.timeout or node.on_exit):
            yield f"{node.state.name} is terminal: its handlers, timers and exit hooks never run."
        elif node.immediate is not None and (node.handlers or node.afters or node.timeout):
            yield f"{node.state.name} is left at once: its handlers and timers never run."
        for earlier, later in combinations(node.handlers, 2):
            if issubclass(later.event, earlier.event):
                yield (
                    f"{node.state.name} never asks its later handler for {later.event.__name__}: "
                    "only the earliest that matches is asked, even if its guard says no."
                )


def _name(state: object) -> str:
    return state.name if isinstance(state, Enum) else repr(state)


def _shape(graph: Graph, node: Node, vocabulary: Vocabulary) -> Iterator[str]:
    if not isinstance(node.state, vocabulary.states):
        yield f"It is not a member of {vocabulary.states.__name__}."
    if node.immediate is None:
        if not (node.terminal or node.handlers or graph.handlers or node.timeout):
            yield (
                "It is a dead end. Give it a handler, a timeout or an immediate transition, "
                "or make it terminal."
            )
    elif node.terminal:
        yield "It is terminal, so it can't have an immediate transition."
    elif node.immediate not in graph.nodes:
        yield f"Its immediate transition leads to {_name(node.immediate)}, which is not defined."


def _timers(node: Node) -> Iterator[str]:
    """Finds the faults of a state's timers, which must be declared in the order that they fire."""
    fixed = node.timeout.delay if node.timeout else None
    if isinstance(fixed, int) and fixed < 0:
        yield f"Its timeout is {in_words(fixed)}, and can't be negative."
    for after in node.afters:
        what = f"The after hook {after.id!r} ({in_words(after.delay)})"
        if after.delay <= 0:
            yield f"{what} must be above zero. Use on_entry for what is due at once."
        if after.below_timeout:
            yield f"{what} must be declared above the timeout."
        if isinstance(fixed, int) and after.delay >= fixed:
            yield f"{what} must be shorter than the timeout ({in_words(fixed)}), or never fires."
    for first, second in pairwise(node.afters):
        pair = f"The after hooks {first.id!r} and {second.id!r}"
        if first.delay == second.delay:
            yield f"{pair} have the same duration. Make them one hook."
        elif first.delay > second.delay:
            yield f"{pair} are out of order. Declare the shorter one first."
    for id, count in Counter(after.id for after in node.afters).items():
        if count > 1:
            yield f"{count} after hooks have the id {id!r}. Give each its own."


def _loops(graph: Graph) -> Iterator[str]:
    seen: set[Enum] = set()
    for start in graph.nodes:
        path: list[Enum] = []
        state: Enum | None = start
        while state is not None and state in graph.nodes and state not in seen:
            seen.add(state)
            path.append(state)
            state = graph.nodes[state].immediate
        if state is not None and state in path:
            loop = " -> ".join(member.name for member in (*path[path.index(state) :], state))
            yield f"Immediate transitions go round for ever: {loop}."


def _middleware(middleware: Any, vocabulary: Vocabulary) -> Iterator[str]:
    name = type(middleware).__name__
    states, family, _ = type_arguments(type(middleware), Middleware)
    for wanted, actual in ((states, vocabulary.states), (family, vocabulary.family)):
        if wanted is not Any and isinstance(wanted, type) and not issubclass(actual, wanted):
            yield f"The middleware {name} is for {wanted.__name__}, not {actual.__name__}."
    for member, value in vars(type(middleware)).items():
        if member in CALLBACKS and is_lazy(value):
            yield f"{name}.{member} must be a plain def."
        elif (
            member not in CALLBACKS
            and member[0] != "_"
            and (near := did_you_mean(member, CALLBACKS, cutoff=0.85))
        ):
            yield f"{name}.{member} is never called.{near}"
