"""Names stored states and events for people, whether or not today's code has them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from skipper_engine.codec.masking import Fields, Undecoded
from skipper_engine.codec.values import event_for_display
from skipper_engine.errors import CodecError
from skipper_engine.machine.events import Vocabulary


@dataclass(frozen=True)
class ShownEvent:
    """A stored event's name and fields, for people to read."""

    name: str
    fields: Any


class ShownNames:
    """Stands in for a Vocabulary. It gives today's name or else the stored one, and never fails."""

    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self._vocabulary = vocabulary

    def state(self, name: str) -> str:
        with suppress(CodecError):
            if self._vocabulary:
                return self._vocabulary.state(name).name
        return name

    def event_name(self, name: str) -> str:
        with suppress(CodecError):
            if self._vocabulary:
                return self._vocabulary.event(name).__name__
        return name

    def decode(self, name: str, stored: bytes) -> ShownEvent:
        fields: Any = Undecoded(stored)
        with suppress(CodecError):
            fields = event_for_display(self.event_name(name), stored)
            if self._vocabulary:
                event = self._vocabulary.decode(name, stored)
                fields = Fields.of(type(event), vars(event))
        return ShownEvent(self.event_name(name), fields)
