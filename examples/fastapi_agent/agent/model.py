"""A scripted stand-in for a language model. It gives the same three replies to any question."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

SECONDS_A_TOKEN = 0.05


@dataclass
class ToolCall:
    name: str
    order: str


@dataclass
class Message:
    role: str  # user, assistant or tool
    text: str
    tool_calls: list[ToolCall] = field(default_factory=list)


def stream(transcript: list[Message]) -> Iterator[str | ToolCall]:
    """Gives the next reply's tokens, and then the tools that it wants called."""
    text, calls = _reply([message.text for message in transcript if message.role == "tool"])
    for word in text.split():
        time.sleep(SECONDS_A_TOKEN)
        yield f"{word} "
    yield from calls


def _reply(findings: list[str]) -> tuple[str, list[ToolCall]]:
    if not findings:
        calls = [ToolCall("find_order", "A-1042"), ToolCall("track_parcel", "A-1042")]
        return "Let me look at the order and at its parcel.", calls
    if len(findings) == 2:
        text = "The parcel is lost, so I would like to refund the order."
        return text, [ToolCall("refund", "A-1042")]
    return (
        f"Here is where things stand. {' '.join(findings)} I am sorry that your lamp never "
        "came, and that you had to write to us to find that out. If you would still like one, "
        "order it again and we will send it with another carrier. Is there anything else?"
    ), []
