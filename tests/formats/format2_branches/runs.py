"""Open runs with branches, streams, progress, a withdrawn signal and abridged arguments.

Its `save()` wrote the files beside this one, once and for all. Keep the names and the calls as
they are.
"""

from dataclasses import dataclass
from pathlib import Path

import skipper_celery as sk
from skipper_engine.history import SignalOutcome
from tests.formats import saving

FOLDER = Path(__file__).parent
effects = []


@dataclass
class Remark:
    text: str
    weights: dict[int, float]


@sk.action
def rent(what: str) -> str:
    effects.append([f"rent {what}", sk.idempotency_key()])
    return what.upper()


@rent.compensate
def give_back(rented: str, what: str) -> None:
    effects.append([f"give back {rented}", sk.original_key()])


@sk.action
def write_up(remarks: list[Remark]) -> int:
    done = sk.last_progress(0)
    sk.emit(f"from {done}")
    sk.progress(done + 1)
    if sk.attempt() == 1 and len(remarks) == 3:
        raise sk.RetryableError(after=3600)
    return done


class Outing(sk.Workflow):
    wishes: list[str] = sk.state_field(factory=list)

    def run(self) -> None:
        remarks = [Remark("word " * 500, {2: 1.0, 1: 0.5})] * 2
        write_up(remarks)
        self.order = []
        legs = [sk.spawn(self.leg, "boat", 20), sk.spawn(self.leg, "bike", 10)]
        sk.spawn(sk.sleep, 7200).cancel()
        sk.emit(write_up([*remarks, Remark("more", {})]))
        sk.gather(legs)
        raise ValueError(self.order)

    def leg(self, what, seconds):
        sk.sleep(seconds)
        self.order.append(sk.spawn(rent, what).result())
        sk.emit(self.order[:])
        sk.wait_until(lambda: what in self.wishes, timeout=7200)
        self.order.append(rent(f"{what} {self.wishes}"))

    @sk.signal
    def wish(self, what: str) -> None:
        self.wishes.append(what)


def leave_open(h):
    run = Outing.handle("outing").start()
    h.advance(60)
    run.signal(Outing.wish, "boat").result()
    run.signal(Outing.wish, "nothing")
    # Through the store, because a receipt would have the harness apply the signal first.
    row, outcome = h.engine.store.runs.get(run.id), SignalOutcome(outcome="withdrawn").seal()
    assert h.engine.store.inboxes.withdraw(run.id, row.uid, row.inbox, outcome, row.updated_at)


def finish(h):
    effects.clear()
    h.advance(3 * 3600)
    run = Outing.handle("outing")
    info = run.describe()
    return {
        "effects": effects[:],
        "stream": [[item.number, item.value, item.call, item.attempt] for item in run.stream()],
        "ending": [info.status.value, info.reason, info.progress, run.fields()],
    }


def save():
    """Call it after an import. In a script, the classes would be stored as those of `__main__`."""
    saving.save(FOLDER, leave_open, finish)
