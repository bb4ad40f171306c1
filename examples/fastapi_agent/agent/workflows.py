"""The agent: ask the model, run the tools that it wants, and ask again."""

import time
from datetime import timedelta

import skipper_celery as sk
from agent import model
from agent.model import Message, ToolCall


@sk.action
def ask_model(transcript: list[Message]) -> Message:
    reply = Message("assistant", "")
    for part in model.stream(transcript):
        if isinstance(part, ToolCall):
            reply.tool_calls.append(part)
        else:
            reply.text += part
            sk.emit({"kind": "token", "text": part})
    return reply


@sk.action
def find_order(order: str) -> str:
    time.sleep(1)
    return f"Order {order} is a lamp for 49 euros."


@sk.action
def track_parcel(order: str) -> str:
    time.sleep(1)
    return "The carrier has lost the parcel."


@sk.action
def refund(order: str) -> str:
    # A real provider would be given this key, and would so pay only once.
    return f"The refund {sk.idempotency_key()[:8]} is on its way."


TOOLS = {"find_order": find_order, "track_parcel": track_parcel, "refund": refund}


class Agent(sk.Workflow):
    is_asking: bool = sk.state_field(False)
    approved: bool = sk.state_field(False)

    def run(self, question: str) -> str:
        sk.emit({"kind": "question", "text": question})
        transcript = [Message("user", question)]
        while True:
            reply = ask_model(transcript)
            if not reply.tool_calls:
                return reply.text
            findings = sk.gather([sk.spawn(self.use_tool, call) for call in reply.tool_calls])
            transcript += [reply, *(Message("tool", text) for text in findings)]

    def use_tool(self, call: ToolCall) -> str:
        if call.name == "refund" and not self.ask_a_person(f"Refund order {call.order}?"):
            return "The refund was not approved."
        finding = TOOLS[call.name](call.order)
        sk.emit({"kind": "tool", "text": f"{call.name}: {finding}"})
        return finding

    def ask_a_person(self, question: str) -> bool:
        self.is_asking, self.approved = True, False
        sk.emit({"kind": "approval", "text": question})
        sk.wait_until(lambda: not self.is_asking, timeout=timedelta(days=1))
        self.is_asking = False
        sk.emit({"kind": "decision", "text": "Approved" if self.approved else "Not approved"})
        return self.approved

    @sk.signal
    def decide(self, approved: bool) -> None:
        if not self.is_asking:
            raise sk.Rejected("The agent is not waiting for a decision.")
        self.is_asking, self.approved = False, approved
