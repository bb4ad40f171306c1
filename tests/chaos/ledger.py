"""The provider's side: an append-only file of every request, and of what came between them.

The provider acts on the first request with each idempotency key, and ignores the rest. Workers
import this module, so it must not import pytest.
"""

import os
import threading
import time

from tests.support import journal

# The provider answers after it has acted, and a fault in between is the one that matters.
_REPLY_SECONDS = 0.01


def request(order, effect, key, **facts):
    # Each worker leads a session, which its children share.
    sender = {"worker": os.getsid(0), "thread": threading.get_native_id()}
    journal.note("ledger", order=order, effect=effect, key=key, **sender, **facts)
    time.sleep(_REPLY_SECONDS)


def note_refusal(order):
    journal.note("ledger", order=order, refused=True)


def note_fault(fault, worker):
    journal.note("ledger", fault=fault, worker=worker)


def note_return(order, call):
    """What a call has done is durable once it returns, so Skipper can be held to it from here."""
    journal.note("ledger", order=order, returned=call)


def read():
    return journal.read("ledger")


def requests(lines):
    return [line for line in lines if hasattr(line, "effect")]


def returns(lines, call):
    """For each order, when that call first returned."""
    return {
        line.order: line.at for line in reversed(lines) if getattr(line, "returned", None) == call
    }


def honoured(lines):
    """The requests that the provider acted on."""
    first = {}
    for line in requests(lines):
        first.setdefault(line.key, line)
    return list(first.values())
