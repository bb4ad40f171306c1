"""The verdict. Of Skipper's own records, it takes only statuses and blocked runs' reasons."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos import ledger
from tests.chaos.orders import KINDS
from tests.chaos.troubles import TYPO

LOST = "effects lost"
DOUBLED = "effects doubled"
BOTH = "shipped orders refunded"
KEPT = "charges kept in silence"
WRITE_LOST = "transactional writes missing"
WRITE_DOUBLED = "transactional writes doubled"
REPEATED = "recorded actions repeated"
STRANDED = "runs stranded"
WRONG_ENDING = "runs with the wrong ending"
IGNORED = "cancels ignored"
RULES = (
    *(LOST, DOUBLED, BOTH, KEPT, WRITE_LOST, WRITE_DOUBLED),
    *(REPEATED, STRANDED, WRONG_ENDING, IGNORED),
)

# No code follows an undo, so the last one is known to be recorded only once the run has ended.
_STEPS = ("charge", "book", "ship", "unbook", "refund", "run")


class Evidence(NamedTuple):
    orders: list
    lines: list  # The ledger.
    books: list  # (order, entry) for each committed row.
    statuses: dict
    reasons: dict  # Of the blocked runs.


class Breach(NamedTuple):
    rule: str
    order: str
    detail: str


def breaches(evidence):
    effects, rows = defaultdict(list), defaultdict(Counter)
    for line in ledger.honoured(evidence.lines):
        effects[line.order].append(line)
    for order, entry in evidence.books:
        rows[order][entry] += 1
    found, cancels = list(_repeats(evidence.lines)), ledger.returns(evidence.lines, "cancel")
    bookings = ledger.returns(evidence.lines, "book")
    for order in evidence.orders:
        status = evidence.statuses.get(order.id)
        says_why = status == "BLOCKED" and _says_why(order, evidence.reasons.get(order.id) or "")
        faults = list(_audit(order, status, says_why, effects[order.id], rows[order.id], bookings))
        if order.id in cancels:
            faults += _cancel(cancels[order.id], status, effects[order.id])
        found += [Breach(rule, order.id, f"{detail} ({order.kind})") for rule, detail in faults]
    return found


def _says_why(order, reason):
    """Only a bug that nobody has fixed may leave a run blocked. Its action has to be named too."""
    is_neglected = KINDS[order.kind].is_neglected
    return is_neglected and TYPO in reason and f"chaos.{order.trouble[0]}" in reason


def _audit(order, status, says_why, effects, rows, bookings):
    done = Counter(line.effect for line in effects)
    yield from ((DOUBLED, f"{n} keys for its {name}") for name, n in done.items() if n > 1)
    yield from ((WRITE_DOUBLED, f"{n} {name} rows") for name, n in rows.items() if n > 1)
    if done["ship"] and done["refund"]:
        yield BOTH, "shipped and refunded"
    if says_why:
        return
    if done["charge"] and not (done["ship"] or done["refund"]):
        yield KEPT, "charged, and neither shipped nor refunded, and no blocked run says why"
    if status not in ("COMPLETED", "FAILED", "CANCELLED", "TIMED_OUT"):
        yield STRANDED, status or "no such run"
        return
    if status not in KINDS[order.kind].endings:
        yield WRONG_ENDING, status
    yield from _money(status, effects, done)
    # Only a cancel can come before the booking, or after an attempt that an outage rolled back.
    went_on = order.id in bookings or done.keys() & {"ship", "unbook"}
    booked = status != "CANCELLED" or went_on or rows.total()
    if booked and not rows["book"]:
        yield WRITE_LOST, "no book row"
    if booked and done["refund"] and not rows["unbook"]:
        yield WRITE_LOST, "no unbook row"
    if rows["unbook"] and not done["refund"]:
        yield LOST, "unbooked, and not refunded"


def _money(status, effects, done):
    if not done["charge"] and (done or status != "CANCELLED"):
        yield LOST, "no charge"
    if status == "COMPLETED" and not done["ship"]:
        yield LOST, "completed, and not shipped"
    charges = {line.key for line in effects if line.effect == "charge"}
    if any(line.effect == "refund" and line.receipt not in charges for line in effects):
        yield LOST, "the refund is of another charge"


def _cancel(accepted_at, status, effects):
    """Only once the timer is due can a cancel find the shipment under way, and be too late."""
    timers = [line.due for line in effects if line.effect == "ship" and line.due]
    if status == "COMPLETED" and not timers:
        yield IGNORED, "completed after its cancel was accepted"
    # All processes here share one clock.
    if any(accepted_at < due for due in timers):
        yield IGNORED, "cancelled before its timer was due, and shipped"


def _repeats(lines):
    """A step is recorded once its call has returned, or a later step has begun."""
    recorded, thawed = Counter(), {}  # For each order, how many of the steps are behind it.
    for line in lines:
        if getattr(line, "fault", None) == "thaw":
            thawed[line.worker] = set()
        if getattr(line, "returned", None) in _STEPS:
            recorded[line.order] = max(recorded[line.order], _STEPS.index(line.returned) + 1)
        if not hasattr(line, "effect"):
            continue
        # A thread that froze inside an action sends that one request when it thaws.
        excused = line.worker in thawed and line.thread not in thawed[line.worker]
        if excused:
            thawed[line.worker].add(line.thread)
        step = _STEPS.index(line.effect)
        if step < recorded[line.order] and not excused:
            yield Breach(REPEATED, line.order, f"{line.effect} after it was recorded")
        recorded[line.order] = max(recorded[line.order], step)
