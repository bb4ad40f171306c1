"""Runs that put a marked text into every kind of payload, and a search of the tables for it."""

from contextlib import suppress
from enum import Enum, auto

import sqlalchemy as sa
import zstandard

import skipper_celery as sk

OLD, NEW = "an-old-key-" + "o" * 32, "a-new-key-" + "n" * 32
MARK = "hush"
KINDS = {
    f"{MARK}-{kind}"
    for kind in [
        "input",
        "argument",
        "result",
        "field",
        "signal",
        "reply",
        "error",
        "reason",
        "progress",
        "item",
        "emitted",
        "child",
        "delayed",
        "schedule",
        "debounced",
        "early",
        "event",
        "operator",
        "long",
    ]
}


class Door(Enum):
    SHUT = auto()
    OPEN = auto()


class Knock(sk.Event):
    words: str


def define():
    @sk.action
    def work(text: str) -> str:
        sk.progress("hush-progress")
        sk.emit("hush-item")
        return "hush-result"

    @sk.action
    def echo(text: str) -> str:
        return text

    @sk.workflow
    def failing(text: str) -> None:
        echo(text)
        raise ValueError("hush-error")

    class Keeper(sk.Workflow):
        notes: list[str] = sk.state_field(factory=lambda: ["hush-field"])

        def run(self, text: str) -> list[str]:
            sk.emit("hush-emitted")
            work("hush-argument")
            for number in range(8):
                echo(f"hush-long {number} {'x' * 500}")
            echo.delay("hush-delayed").result()
            with suppress(sk.RunFailed):
                failing.handle().start("hush-child").result()
            sk.wait_until(lambda: "end" in self.notes)
            return self.notes

        @sk.signal
        def note(self, text: str) -> str:
            self.notes.append(text)
            return "hush-reply"

    class Porter(sk.StateMachine[Door, Knock, None]):
        initial = Door.SHUT

        def define(self, m):
            m.state(Door.SHUT).on(Knock, lambda knock: sk.transition_to(Door.OPEN))
            m.state(Door.OPEN).terminal()

    return Keeper, failing, Porter


def fill(h, Keeper, failing, Porter):
    """Leaves the runs "open" and "stopped", and gives the first."""
    run = Keeper.handle("open").start("hush-input")
    run.signal(Keeper.note, "hush-signal")
    stopped = Keeper.handle("stopped", debounce=1).start("hush-input")
    failed = failing.handle("failed").start("hush-input")
    Porter.handle("porter").start(None).send(Knock("hush-event"))
    h.advance(1)
    Keeper.handle("stopped", debounce=1).start("hush-debounced")
    Keeper.handle("open", debounce=1).start("hush-debounced")
    stopped.by("hush-operator").cancel("hush-reason")
    failed.rerun()
    Keeper.handle("coming").early(10**6).signal(Keeper.note, "hush-early")
    failing.handle("yearly").schedule("0 0 1 7 *", "hush-schedule")
    h.drain()
    return run


def readable(h):
    """Gives the marked texts that anyone with the tables could read, whatever tables there are."""
    tables, found = sa.MetaData(), b""
    with h.engine.store.database.engine.connect() as connection:
        tables.reflect(connection)
        for table in tables.sorted_tables:
            for value in (value for row in connection.execute(table.select()) for value in row):
                found += b" ".join(_forms_of(value))
    return {text for text in KINDS if text.encode() in found}


def _forms_of(value):
    data = bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode()
    yield data
    for at in range(len(data)):
        if data.startswith(zstandard.FRAME_HEADER, at):
            with suppress(zstandard.ZstdError):
                yield from _forms_of(zstandard.decompress(data[at:]))
