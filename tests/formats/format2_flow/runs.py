"""Runs that hold and wait for limits, a schedule, a debounced start and an early signal.

Its `save()` wrote the files beside this one, once and for all. Keep the names and the calls as
they are.
"""

from datetime import timedelta
from pathlib import Path

import skipper_celery as sk
from skipper_engine.client import limit_use
from tests.formats import saving

FOLDER = Path(__file__).parent
effects = []


@sk.action(limits=[sk.Limit("formats.post", rate=1, per=900, share="town")])
def deliver(town: str, what: str) -> None:
    effects.append([town, what, sk.now().isoformat()])


class Round(sk.Workflow, limits=[sk.Limit("formats.van", concurrency=1, key="town")]):
    notes: list[str] = sk.state_field(factory=list)

    def run(self, town: str, what: str) -> None:
        sk.sleep(0)
        deliver(town, f"{what} {self.notes} for {sk.scheduled_at().isoformat()}")

    @sk.signal
    def note(self, text: str) -> None:
        self.notes.append(text)


def leave_open(h):
    for number, town in enumerate(["Ash", "Ash", "Ash", "Elm"]):
        Round.handle(f"r{number}", priority=number % 2).start(town, f"parcel {number}")
        h.drain()
    limit_use.change(h.engine, "formats.post", None, 1, 600, "ann")
    Round.handle("hourly").schedule(sk.Cron("0 * * * *", "Asia/Kolkata"), "Oak", "letters")
    for what in ("draft", "final"):
        Round.handle("again", debounce=1).start("Yew", what)
        h.advance(2)
    Round.handle("late").early(86400).signal(Round.note, "fragile")


def finish(h):
    effects.clear()
    Round.handle("late", eta=saving.SAVED_AT + timedelta(seconds=100)).start("Fir", "vase")
    h.advance(2 * 3600)
    return {"effects": effects[:]}


def save():
    """Call it after an import. In a script, the classes would be stored as those of `__main__`."""
    saving.save(FOLDER, leave_open, finish)
