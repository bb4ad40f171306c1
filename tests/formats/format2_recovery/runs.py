"""Encrypted runs: a rerun that is waiting, a long history with outlines, and an erasure's record.

Its `save()` wrote the files beside this one, once and for all. Keep the names and the calls as
they are.
"""

from pathlib import Path

from celery import Celery
from pydantic import SecretStr

import skipper_celery as sk
from skipper_celery import hosts
from tests.formats import saving

FOLDER = Path(__file__).parent
effects, is_down = [], set()


def skipper():
    app = Celery(broker="memory://", set_as_current=False)
    return sk.Skipper(app, encryption_keys=["the-key-of-a-saved-format-and-of-nothing-else"])


@sk.action(name="formats.book")
def book(room: str) -> str:
    effects.append(["book", room, sk.idempotency_key()])
    return f"booking of {room}"


@book.compensate
def give_up_the_room(booking: str, room: str) -> None:
    effects.append(["unbook", booking, sk.original_key()])


@sk.action(name="formats.unlock", retry=sk.Retry(attempts=1))
def unlock(code: SecretStr, ticket: str) -> None:
    effects.append(["unlock", code.get_secret_value(), ticket, sk.idempotency_key()])
    if is_down:
        raise ConnectionResetError


@sk.action(name="formats.count")
def count(number: int) -> str:
    return f"{number:0100}"


class Stay(sk.Workflow, name="formats.Stay"):
    left: bool = sk.state_field(False)

    def run(self, code: SecretStr, nights: int) -> str:
        for night in range(nights):
            count(night)
        ticket = str(sk.uuid4())
        sk.emit(f"ticket {ticket}")
        unlock(code, ticket)
        booking = book("suite")
        sk.wait_until(lambda: self.left)
        return f"{booking} for {sk.run_id()}"

    @sk.signal
    def leave(self) -> None:
        self.left = True


def leave_open(h):
    is_down.add(True)
    for id, nights in (("lost", 300), ("erased", 0)):
        Stay.handle(id).start(SecretStr("1234"), nights)
    h.drain()
    is_down.clear()
    hosts.newest.erase("erased", by="ann")
    Stay.handle("waiting").start(SecretStr("5678"), 0)
    h.drain()
    Stay.handle("waiting").signal(Stay.leave)
    Stay.handle("lost").rerun()


def finish(h):
    effects.clear()
    h.drain()
    Stay.handle("lost").signal(Stay.leave)
    rerun = Stay.handle(Stay.handle("lost").describe().rerun)
    return {
        "results": [run.result() for run in (rerun, Stay.handle("waiting"))],
        "effects": effects[:],
        "stream": [item.value for item in Stay.handle("waiting").stream()],
        "failures": Stay.handle("lost").timeline().find("failures"),
        "erasures": [[one.by, one.runs] for one in hosts.newest.erasures()],
    }


def save():
    """Call it after an import. In a script, the classes would be stored as those of `__main__`."""
    skipper()
    saving.save(FOLDER, leave_open, finish)
