"""Defines events, and the names under which they and the states are stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, dataclass_transform

from skipper_engine.codec import blob, tags
from skipper_engine.codec.classes import descendants, stored_name
from skipper_engine.codec.values import ValueCodec, packed, reading
from skipper_engine.errors import ArgumentError, CodecError, DefinitionError
from skipper_engine.limits import NAME_LENGTH, checked_name

_ALIAS = "__skipper_alias__"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Event:
    """The base class of the events that are sent to state machines.

    Subclass it once for a machine's family of events, and subclass that for each event. Every
    subclass is a frozen dataclass, with no decorator. An event is stored under the name of its
    class, so after a rename keep the old one: `class Settled(InvoiceEvent, alias="Paid")`.
    """

    def __init_subclass__(cls, *, alias: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        name = cls.__name__ if alias is None else alias
        setattr(cls, _ALIAS, checked_name("An event's name", name, NAME_LENGTH - 1))
        dataclass(frozen=True)(cls)


def alias_of(event: type) -> str:
    return str(getattr(event, _ALIAS, event.__name__))


class UnknownName(CodecError):
    """A stored state or event that today's code doesn't have."""


class Vocabulary:
    """Translates between stored names and one machine's states and event classes of today."""

    def __init__(
        self,
        states: type[Enum],
        family: type[Event],
        state_renames: Mapping[str, str],
        event_renames: Mapping[str, str],
    ) -> None:
        self.states = states
        self.family = family
        self._state_renames = state_renames
        self._event_renames = event_renames
        self._events: dict[str, type[Event]] = {}
        self._codecs: dict[type, ValueCodec] = {}

    def state(self, name: str) -> Enum:
        state = self.states.__members__.get(_renamed(name, self._state_renames))
        if state is None:
            raise UnknownName(
                f"The run has been in the state {name}, which {self.states.__name__} doesn't have. "
                f"Keep the state, or if it was renamed add state_renames = {{{name!r}: 'NEW'}}."
            )
        return state

    def event(self, name: str) -> type[Event]:
        if name not in self._events:
            wanted, events = _renamed(name, self._event_renames), self.events()
            found = [e for e in events if alias_of(e) == wanted]
            found = found or [e for e in events if e.__name__ == wanted]
            if len(found) != 1:
                raise UnknownName(
                    f"The run has the event {name}, which {len(found) or 'none'} of the "
                    f"{self.family.__name__} classes answer to. Keep the class, or if it was "
                    f"renamed give it alias={name!r}."
                )
            self._events[name] = found[0]
        return self._events[name]

    def means(self, name: str, event: type[Event]) -> bool:
        return _renamed(name, self._event_renames) in (alias_of(event), event.__name__)

    def encode(self, event: object) -> tuple[str, bytes]:
        """Gives the event's stored name and its packed fields."""
        if not isinstance(event, self.family):
            hint = f" Pass an instance: {event.__name__}(...)." if isinstance(event, type) else ""
            raise ArgumentError(f"{event!r} is not a {self.family.__name__}.{hint}")
        name = alias_of(type(event))
        if self.event(name).__qualname__ != type(event).__qualname__:
            raise DefinitionError(f"{event!r} would be read back as {self.event(name).__name__}.")
        codec = self._codec(type(event))
        try:
            parts = codec.tree(event)[2:]
            codec.check(event)
            return name, packed(codec.label, parts)
        except CodecError as error:
            raise ArgumentError(f"The event can't be sent: {error}") from None

    def decode(self, name: str, stored: bytes) -> Event:
        cls = self.event(name)
        parts = reading(cls.__name__, lambda: [*blob.unpack(stored)])
        event: Event = self._codec(cls).value([tags.OBJECT, stored_name(cls), *parts])
        return event

    def problems(self) -> Iterator[str]:
        by_alias = defaultdict(list)
        for event in self.events():
            by_alias[alias_of(event)].append(f"{event.__module__}.{event.__qualname__}")
        for alias, events in by_alias.items():
            if len(events) > 1:
                yield f"The events {' and '.join(events)} share the alias {alias!r}."
        known = {name for event in self.events() for name in (alias_of(event), event.__name__)}
        for what, renames, names in (
            ("state_renames", self._state_renames, self.states.__members__.keys()),
            ("event_renames", self._event_renames, known),
        ):
            for old in renames:
                if (new := _renamed(old, renames)) not in names:
                    yield f"{what} leads from {old!r} to {new!r}, which doesn't exist."
        for old in self._state_renames:
            if old in self.states.__members__ and self.states[old].name == old:
                yield f"state_renames renames {old!r}, which is still a state."

    def events(self) -> list[type[Event]]:
        # A class that was defined again, as on a reload, lingers until it is collected.
        newest = {(c.__module__, c.__qualname__): c for c in descendants(self.family)}
        return [*([self.family] if self.family is not Event else []), *newest.values()]

    def _codec(self, cls: type) -> ValueCodec:
        if cls not in self._codecs:
            self._codecs[cls] = ValueCodec(cls.__name__, cls)
        return self._codecs[cls]


def _renamed(name: str, renames: Mapping[str, str]) -> str:
    for _ in renames:  # follows a chain, and ends even on a loop
        name = renames.get(name, name)
    return name
