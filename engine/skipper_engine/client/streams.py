"""Reading a run's stream."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from skipper_engine.client.watcher import Interest, Sighting, look
from skipper_engine.codec.values import for_display
from skipper_engine.errors import RunNotFound
from skipper_engine.history.documents import FeedValue
from skipper_engine.status import FINAL
from skipper_engine.store.inboxes import not_found
from skipper_engine.store.rows import Item, Pulse
from skipper_engine.store.store import Store
from skipper_engine.turn.output import ITEM

_PAGE = 100


@dataclass(frozen=True)
class StreamItem:
    """One value that a run has given to `emit`, as `handle.stream()` yields it.

    Attributes:
        number: Its place in the stream, from 1 and with no gaps. `stream(after=number)` goes on
            from there.
        value: The value that was emitted.
        call: A name for the call of the action that emitted it. It is None for workflow code.
        attempt: A number that rises with each attempt of that call, or None for workflow code. An
            item with a higher one replaces all that the same call has emitted before.
    """

    number: int
    value: Any
    call: str | None
    attempt: int | None


class Reader:
    """One reader's place in a stream. Its caller does the waiting."""

    def __init__(self, id: str, workflow: str | None, after: int | str | None) -> None:
        self.id, self._workflow, self._after = id, workflow, _number(after)
        self._pulse: Pulse | None = None
        self._heard_at = time.monotonic()

    @property
    def is_behind(self) -> bool:
        return self._pulse is None or self._after < self._pulse.length

    @property
    def is_over(self) -> bool:
        return not self.is_behind and self._pulse is not None and self._pulse.status in FINAL

    def interest(self) -> Interest:
        after, uid = self._after, self._pulse and self._pulse.uid

        def is_news(pulse: Pulse) -> bool:
            return pulse.length > after or pulse.status in FINAL or pulse.uid != uid

        return Interest(self.id, is_news, after, self._heard_at)

    def read(self, store: Store) -> list[StreamItem]:
        """The next items, from a query of its own."""
        return [
            item for seen in look(store, [self.interest()]).values() for item in self.take(seen)
        ]

    def take(self, seen: Sighting) -> list[StreamItem]:
        pulse = seen.pulse
        if pulse is None or (self._pulse or pulse).uid != pulse.uid:  # it may have been purged
            raise not_found(self.id, None, None)
        if self._workflow not in (None, pulse.workflow):
            raise not_found(self.id, self._workflow, pulse.workflow)
        self._pulse, self._after = pulse, seen.items[-1].number if seen.items else self._after
        self._heard_at = time.monotonic() if seen.items else self._heard_at
        return [*map(decoded, seen.items)]


def decoded(item: Item) -> StreamItem:
    """Reads a stored item. A value whose class this process lacks comes as plain data."""
    value = for_display(FeedValue.read(item.body).value, ITEM.decode)
    return StreamItem(
        item.number, value, item.caller[:6].hex() if item.caller else None, item.attempt
    )


def _number(after: object) -> int:
    """Reads `after`. A browser's `Last-Event-ID` is text, and is missing on the first request."""
    text = "" if after is None else str(after).strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ValueError(f"after must be the number of an item, or 0 for all, not {after!r}.")
    return int(text or 0)


class StoredItems(Sequence[StreamItem]):
    """A run's stream so far, for paging. It reads only the page that is asked for."""

    def __init__(self, store: Store, id: str) -> None:
        pulse = store.feeds.pulses([id]).get(id)
        self._store, self._uid = store, pulse.uid if pulse else b""
        self._numbers = range(1, pulse.length + 1 if pulse else 1)
        self._page: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number - 1] for number in self._numbers[index]]
        if (number := self._numbers[index]) not in self._page:
            found = self._store.feeds.items({self._uid: range(number, number + _PAGE)})
            self._page = {item.number: item for item in found[self._uid]}
        if number not in self._page:  # the run has been purged meanwhile
            raise RunNotFound(f"Item {number} of the stream has been deleted.")
        return decoded(self._page[number])
