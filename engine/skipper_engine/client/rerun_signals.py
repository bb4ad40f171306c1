"""Decides which of an ended run's signals and events its rerun gets.

| The signal                                          | In the rerun it is           |
| --------------------------------------------------- | ---------------------------- |
| Was applied in the part that is kept                | Applied already              |
| Was rejected, discarded or withdrawn                | The same                     |
| Came from a step of the family that runs again      | Left out: it is sent anew    |
| Came from a step of the family that is kept         | Applied again                |
| Was applied before the first effect that is redone  | Applied again                |
| Any other, if no effect is redone                   | Applied again                |
| Any other                                           | Left out, unless asked for   |

The last kind may be an answer to that effect, such as the news that a payment has arrived which was
then refunded. This goes by the order of the history, and by nobody's clock. One that is left out
is stored as discarded, so that its `once` key still stops a late copy of it.
"""

from collections.abc import Sequence

from skipper_engine.client.effects import EndedRun
from skipper_engine.client.history_entries import messages_after
from skipper_engine.client.rerun_plans import FamilySignals
from skipper_engine.history.documents import SignalBody, SignalOutcome
from skipper_engine.history.outlines import signal_of
from skipper_engine.history.records import Record
from skipper_engine.store.rows import EVENT_MARK


class _Applied:
    """The signals that a first part of a history has applied."""

    def __init__(self, records: Sequence[Record], before: int) -> None:
        found = [one for one in map(signal_of, records) if one]
        self.last = max([before, *(seq for seq, is_alone in found if not is_alone)])
        self.others = {seq for seq, is_alone in found if is_alone}

    def __contains__(self, seq: int) -> bool:
        return seq <= self.last or seq in self.others


class Inheritance:
    """What the inbox of a rerun begins with."""

    def __init__(
        self, ended: EndedRun, cut: int, first_effect: int | None, family: FamilySignals
    ) -> None:
        """The numbers are places among the records. With no effect, no signal is left out."""
        from_kept, from_dropped = map(ended.numbers_among, family)
        records, before = ended.history.records, ended.start.applied or 0
        kept = _Applied(records[:cut], before)
        safe = None if first_effect is None else _Applied(records[:first_effect], before)
        self.applied = kept.last
        # By number, the outcome that each is to have.
        self.outcomes: dict[int, bytes | None] = {}
        self.resent: list[str] = []
        self.left_out: list[str] = []
        for message in messages_after(ended.store, ended.run, 0):
            seq, outcome, name = message.seq, message.outcome, message.name.removeprefix(EVENT_MARK)
            SignalBody.read(message.body)  # one that no key opens can't be encrypted for the rerun
            is_refused = outcome and SignalOutcome.read(outcome).outcome != "applied"
            if seq <= kept.last or is_refused:
                self.outcomes[seq] = outcome
            elif seq in kept:
                self.outcomes[seq] = outcome or SignalOutcome(outcome="applied").seal()
            elif seq in from_dropped:
                continue
            elif safe is None or seq in safe or seq in from_kept:
                self.outcomes[seq] = None
                self.resent.append(name)
            else:
                self.outcomes[seq] = SignalOutcome(outcome="discarded").seal()
                self.left_out.append(name)
