"""A run's unapplied signals, read a page at a time.

A sender may withdraw a signal until a write has applied it, even if a turn has already run its
handler. That is safe because no action begins before such a write:

1. A withdrawal locks the run's row, gives the signal an outcome, and adds 1 to `withdrawn`.
2. A write that applies signals only goes through if `withdrawn` is still the inbox's `fence`.
3. If it isn't, the inbox reads which signals were taken back. If the turn has used none of them, it
   writes again. Otherwise it saves what it had before those signals, and starts over.
"""

from collections import deque
from collections.abc import Collection, Iterator
from functools import partial

from skipper_engine.store.rows import InboxMessage
from skipper_engine.turn.lease import Lease

_PAGE = 100


class Inbox:
    """A turn's place among its run's signals, and the outcomes that it has yet to save."""

    def __init__(self, lease: Lease) -> None:
        run = lease.run
        self._lease = lease
        self._engine = lease.engine
        self._run = run
        self._page: deque[InboxMessage] = deque()
        self._read = run.applied
        # The signals that `find` has read and not given out, and how far it has read.
        self._found: deque[InboxMessage] = deque()
        self._searched = 0
        self._used_early: set[int] = set()
        # The signals that it has used since the last write, and those that others have answered.
        self._unsaved: set[int] = set()
        self._taken_back: set[int] = set()
        self._withdrawn_count = run.withdrawn
        # These two go out with the next write.
        self.applied = run.applied
        self.outcomes: dict[int, bytes] = {}

    def peek(self) -> InboxMessage | None:
        """The oldest unapplied signal, among those that the run's counter is known to cover."""
        self._read_withdrawals()
        while self._page or self._turn_page():
            if self._is_unapplied(self._page[0]):
                return self._page[0]
            self.applied = self._page.popleft().seq  # it was discarded, or applied out of turn
        return None

    def find(self, names: Collection[str]) -> InboxMessage | None:
        """The oldest unapplied signal that has one of these names."""
        inbox = self._run.inbox
        self._read_withdrawals()
        while not (self._found and self._is_unapplied(self._found[0])):
            after = max(self._searched, self.applied)
            if self._found:
                self._found.popleft()
            elif after < inbox:
                self._found.extend(page := self._read_page(after, names))
                self._searched = page[-1].seq if len(page) == _PAGE else inbox
            else:
                return None
        return self._found[0]

    def consume_early(self, message: InboxMessage, outcome: bytes) -> None:
        """Use a signal that may have others ahead of it. Its outcome marks it as applied."""
        self._engine.observer.received(message)
        self._used_early.add(message.seq)
        self._unsaved.add(message.seq)
        self.outcomes[message.seq] = outcome
        self.peek()

    def unused(self) -> list[InboxMessage]:
        """All the signals that are stored and not applied."""
        return list(filter(self._is_unapplied, self._all_after(self.applied)))

    def numbered(self, numbers: Collection[int]) -> list[InboxMessage]:
        wanted = set(numbers)
        return [m for m in self._all_after(min(wanted) - 1) if m.seq in wanted] if wanted else []

    def _all_after(self, after: int) -> Iterator[InboxMessage]:
        while page := self._read_page(after):
            yield from page
            after = page[-1].seq

    def consume(self, outcome: bytes | None) -> None:
        message = self._page.popleft()
        self._engine.observer.received(message)
        self.applied = message.seq
        self._unsaved.add(message.seq)
        if outcome is not None:
            self.outcomes[self.applied] = outcome

    def answer(self, seq: int, outcome: bytes) -> None:
        """Give an event that was consumed earlier its outcome."""
        self.outcomes[seq] = outcome

    def note_saved(self) -> None:
        self.outcomes = {}
        self._unsaved.clear()

    @property
    def fence(self) -> int | None:
        """The count that must still hold for the signals that it has used to be saved, if any."""
        return self._withdrawn_count if self._unsaved else None

    def has_used_a_withdrawn_one(self) -> bool:
        self._read_withdrawals()
        return not self._unsaved.isdisjoint(self._taken_back)

    def _read_withdrawals(self) -> None:
        run = self._run
        if self._withdrawn_count != run.withdrawn:
            read = partial(self._engine.store.inboxes.answered, run.uid, run.applied)
            self._taken_back.update(self._lease.patiently(read))
            # After a clash it stays behind, so that no write of this turn can get through.
            if self._unsaved.isdisjoint(self._taken_back):
                self._withdrawn_count = run.withdrawn

    def _is_unapplied(self, message: InboxMessage) -> bool:
        return (
            message.outcome is None
            and message.seq > self.applied
            and message.seq not in self._used_early
            and message.seq not in self._taken_back
        )

    def _read_page(self, after: int, names: Collection[str] | None = None) -> list[InboxMessage]:
        read = partial(self._engine.store.inboxes.read, self._run.uid, after, _PAGE, names)
        return self._lease.patiently(read)

    def _turn_page(self) -> bool:
        if self._read < self._run.inbox:
            self._page.extend(self._read_page(self._read))
            # A cancel takes a number and leaves no row.
            self._read = self._page[-1].seq if self._page else self._run.inbox
        return bool(self._page)
