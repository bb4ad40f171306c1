"""Stores a machine's result and its answers to events, with states by name to allow renames."""

from enum import Enum
from typing import Any

from skipper_engine.codec import blob
from skipper_engine.codec.values import ValueCodec, reading
from skipper_engine.history.documents import SignalOutcome
from skipper_engine.machine.encoding import OUTCOMES, outcome_of
from skipper_engine.machine.events import Vocabulary
from skipper_engine.machine.transitions import EventResult, Outcome


class StateCodec(ValueCodec):
    """The codec of a machine's result, which is its terminal state."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__("result")
        self._vocabulary = vocabulary

    def encode(self, value: Any) -> bytes:
        return blob.pack(value.name)

    def decode(self, stored: bytes) -> Enum:
        return self._vocabulary.state(str(super().decode(stored)))


def receipt(outcome: Outcome, state: Enum) -> bytes:
    value = blob.pack([OUTCOMES.index(outcome), state.name])
    return SignalOutcome(outcome="applied", value=value).seal()


def read_receipt(stored: bytes, vocabulary: Vocabulary) -> EventResult[Any]:
    outcome, state = reading("The receipt", lambda: [*blob.unpack(stored), None, None][:2])
    return EventResult(outcome_of(outcome), vocabulary.state(str(state)))
