"""Asking for the permits of an attempt or of a run."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from skipper_engine.clock import SECOND
from skipper_engine.codec.signatures import Signature
from skipper_engine.definitions.limit import Limit, needs_of
from skipper_engine.definitions.limit_names import check_unambiguous
from skipper_engine.definitions.workflow import WORKFLOWS
from skipper_engine.history.documents import Detail
from skipper_engine.store.permit_requests import Holding, Need, PermitRequest
from skipper_engine.store.rows import LIMITED
from skipper_engine.turn.halts import BlockedByLimit
from skipper_engine.turn.transitions import Checkpoint
from skipper_engine.turn.turn import Turn

_MORE_SLACK = SECOND // 20


class InLine(NamedTuple):
    """A run that has to wait for a limit."""

    need: Need
    # When it is to ask again, if nobody wakes it before.
    until: int | None
    is_deadlocked: bool

    def detail(self, reason: str | None = None) -> Detail:
        """Gives the detail to park the run with. In a deadlock it raises, to block the run."""
        if self.is_deadlocked:
            raise BlockedByLimit(self.need)
        return Detail(reason=reason, waiting_for=str(self.need), limit=self.need.name)


def needs(
    limits: tuple[Limit, ...], signature: Signature, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> list[Need]:
    if not limits:
        return []
    check_unambiguous(limits)
    of_runs = {limit.name for one in WORKFLOWS.unless_free() for limit in one.options.limits}
    found = needs_of(limits, signature, args, kwargs)
    return [need._replace(covers_runs=need.name in of_runs) for need in found]


def ask(turn: Turn, kind: Holding, wanted: list[Need]) -> InLine | None:
    """Commit a checkpoint that takes the permits. If it gives None, the caller begins at once."""
    above = turn.holder if kind is Holding.ATTEMPT else turn.start.holder
    request, was_in_line = PermitRequest(kind, wanted, above), turn.run.action == LIMITED
    clock = turn.engine.clock
    turn.require_format()
    while True:
        reports = turn.run.reports
        turn.commit(Checkpoint(request=request))
        answer = turn.permits.answer
        if answer.lacks and turn.run.reports != reports:
            continue  # if the commit's reply was lost, that news may be a later grant
        if answer.lacks:
            if not was_in_line:
                turn.engine.observer.limited(turn.run, answer.lacks.name)
            return InLine(answer.lacks, answer.ask_at, answer.is_deadlocked)
        if answer.not_after is None:
            return None
        if (early := answer.not_before - clock.steady()) > 0:
            clock.sleep(early)
        if clock.steady() <= answer.not_after:
            return None
        # The commit was slow, so the start would fall later than a rate has counted it.
        request = request._replace(slack=2 * request.slack or _MORE_SLACK, unused=answer.counted)
