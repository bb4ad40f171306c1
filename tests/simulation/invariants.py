"""What has to hold after every commit. Each check yields the kind of a failure, and its words."""

from skipper_engine.clock import SECOND
from skipper_engine.history.documents import CancelNotice, SignalBody, SignalOutcome, Start
from skipper_engine.history.records import SPAWN, WAIT, StepOutcome, Wait
from skipper_engine.runs import reading
from skipper_engine.status import FINAL
from skipper_engine.store.rows import DELAYED, LIMITED
from tests.simulation.troubles import TYPO
from tests.simulation.workflows import HURRIED, is_rejected

_LISTENING = ("a condition", "the end of a sleep", "an event")
# Crashes in a row, a bug, a limit on attempts, or the undo of a child that has outrun a cancel.
# An outage or a lost reply alone is no cause.
_CAUSES_OF_A_BLOCK = ("cut short", TYPO, HURRIED, "a cancel came too late for")


def of_a_change(old, run, mail, runs):
    if old and old.status in FINAL and (old.status, old.detail) != (run.status, run.detail):
        yield "final", f"{run.id} had ended as {old.status}, and is now {run.status}."
    if run.status not in FINAL and (why := _why_stranded(run, mail, runs)):
        yield "stranded", f"{run.id} is {run.status}, and {why}."
    if run.status == "BLOCKED":
        why = reading.detail_of(run).reason or ""
        if not any(cause in why for cause in _CAUSES_OF_A_BLOCK):
            yield "blocked", f"{run.id} has sound code, and is blocked. {why}"
    if run.workflow.startswith(DELAYED):
        return
    if mail and old and (old.applied, old.state) != (run.applied, run.state):
        yield from _signals_are_applied_once(run, mail)


def of_an_accepted_cancel(run):
    if not (run.cancel or run.ending or run.status in FINAL):
        yield "cancel", f"{run.id} has accepted a cancel, and has not stored it."


def of_a_next_action(run, mail, inbox):
    """`inbox` is what the run had been sent when the action before this one began."""
    for one in mail:
        if one.name == "flag" and run.applied < one.seq <= inbox and not one.outcome:
            yield "unheeded", f"{run.id} has begun another action without applying {one.label}."


def of_a_wait(run, wait, earlier, mail):
    """A signal that was committed before the deadline beats it, and one sent after it doesn't."""
    if wait.action != WAIT or wait.scope[:1] not in ("", "/") or wait.until in (None, wait.began):
        return
    mail = [one for one in mail if not is_withdrawn(one)]
    before = [record.applied or 0 for record in earlier if isinstance(record, Wait)]
    first, last = max([Start.read(run.start).applied or 0, *before]), wait.applied or 0
    # Among branches, other waits take signals too. `trips` judges those.
    is_alone = not any(record.action == SPAWN for record in earlier)
    if is_alone and any(first < one.seq <= last and one.sent_at > wait.until for one in mail):
        yield "deadline", f"A wait of {run.id} has taken a signal from after its deadline."
    left = next((one for one in mail if one.seq > last), None)
    if (
        wait.outcome == StepOutcome.ELAPSED
        and left
        and left.sent_at <= wait.until
        and not run.cancel
    ):
        yield "deadline", f"A wait of {run.id} has timed out in spite of {left.label}."


def is_listening(run):
    waits = (reading.detail_of(run).waiting_for or "") if run.status == "WAITING" else ""
    return any(what in waits for what in _LISTENING)


def is_withdrawn(mail):
    return bool(mail.outcome) and SignalOutcome.read(mail.outcome).outcome == "withdrawn"


def token_of(run, mail):
    definition, stored = reading.definition_of(run), SignalBody.read(mail.body).arguments
    if mail.is_event:
        return definition.vocabulary.decode(mail.name[1:], stored).token
    return definition.method("signal", mail.name)[1].decode(stored).args[0]


def _why_stranded(run, mail, runs):
    if run.status == "WAITING":
        # A cancel waits for a child that may be past its point of no return, and says so.
        # So it does for a call in doubt, whose repeat waits for its limit.
        may_be_held = run.awaited or run.action == LIMITED
        is_held = may_be_held and "The cancel waits" in (reading.detail_of(run).reason or "")
        # A wait for children that news keeps overtaking parks anyway, and looks again in a second.
        looks_again = run.awaited and _is_due_by(run, run.updated_at + SECOND)
        is_excused = is_held or looks_again
        if run.cancel and not (is_excused or _is_due_by(run, CancelNotice.read(run.cancel).at)):
            return "sleeps through a cancel"
        # A wait takes no signal that came after a cancel, even while that cancel is held up.
        last = CancelNotice.read(run.cancel).seq if run.cancel and is_held else run.inbox
        waiting = (one for one in mail if run.applied < one.seq <= last and not one.outcome)
        unread = next(waiting, None)
        if unread and is_listening(run) and not _is_due_by(run, unread.sent_at):
            return f"sleeps through {unread.label}"
    if run.due_at is not None:
        return None
    if run.leased:
        return "its lease never ends"
    if run.awaited is not None:
        still_open = sum(one.parent == run.uid and one.status not in FINAL for one in runs)
        if not run.reports < run.awaited <= run.reports + still_open:
            return "waits for a report that no child will make"
    elif run.status not in ("WAITING", "BLOCKED") and run.action != LIMITED:
        return "is never due"
    return None


def _is_due_by(run, instant):
    return run.due_at is not None and run.due_at <= instant


def _signals_are_applied_once(run, mail):
    first = Start.read(run.start).applied or 0
    used = [one for one in mail if one.name == "add" and first < one.seq <= run.applied]
    used = [one for one in used if not is_withdrawn(one)]
    expected = [token for one in used if not is_rejected(token := token_of(run, one))]
    found = reading.query(run, reading.definition_of(run), "seen", (), {})
    if found != expected:
        yield "signals", f"{run.id} has used the signals {expected}, and its state has {found}."
