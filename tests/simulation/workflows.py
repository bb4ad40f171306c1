"""The workflows under test. Each call has a label that names it, and what led to it."""

from contextlib import contextmanager, nullcontext
from enum import Enum, auto

import skipper_celery as sk
from tests.simulation.scheduler import this_thread

_PATIENT = sk.Retry(delay=0.5, backoff=1)
# These end the labels of charges that give up, and of those that are undone even if they failed.
HURRIED, BLIND = ".hurried", ".blind"


class Declined(Exception):
    pass


def _world():
    return this_thread().process.world


def _provider():
    return _world().provider


@sk.action(name="simulation.charge", retry=_PATIENT)
def charge(label: str) -> str:
    return _provider().call("charge", label)


@charge.compensate(retry=_PATIENT)
def simulated_refund(payment: str, label: str) -> None:
    _provider().call("refund", payment, undoes=sk.original_key())


@sk.action(name="simulation.charge.hurried", retry=sk.Retry(attempts=2, delay=0.5))
def charge_in_a_hurry(label: str) -> str:
    return _provider().call("charge", label)


@charge_in_a_hurry.compensate(retry=_PATIENT)
def hurried_refund(payment: str, label: str) -> None:
    _provider().call("refund", payment, undoes=sk.original_key())


@sk.action(name="simulation.charge.blind", retry=_PATIENT)
def charge_blindly(label: str) -> str:
    return _provider().call("charge", label)


@charge_blindly.compensate(retry=_PATIENT, even_if_failed=True)
def blind_refund(payment: str | None, label: str) -> None:
    _provider().call("refund", label, undoes=sk.original_key())


@sk.action(name="simulation.notify", retry=_PATIENT, timeout=2)
def notify(label: str) -> str:
    return _provider().call("notify", label)


@sk.action(name="simulation.ship", retry=_PATIENT)
def ship(label: str) -> str:
    return _provider().call("ship", label)


@sk.action(name="simulation.decline", retry=_PATIENT)
def decline(label: str) -> None:
    _provider().call("decline", label)
    raise Declined(label)


class Listening(sk.Workflow):
    tokens: list[int] = sk.state_field([])
    closed: bool = sk.state_field(False)

    @sk.signal
    def add(self, token: int) -> None:
        self.tokens.append(token)
        if is_rejected(token):
            raise sk.Rejected("It is a multiple of seven.")

    @sk.signal
    def close(self) -> None:
        self.closed = True

    @sk.query
    def seen(self) -> list[int]:
        return self.tokens


def is_rejected(token):
    return token % 7 == 0


class Saga(Listening, name="simulation.Saga"):
    flags: list[int] = sk.state_field([])

    def run(self, plan: list, generation: int = 0) -> None:
        for number, (kind, argument) in enumerate(plan):
            if kind == "continue":
                sk.continue_as_new(plan[number + 1 :], generation + 1)
            self._take(kind, argument, f"{sk.run_id()}@{generation}:{number}")

    def _take(self, kind, argument, label):
        match kind:
            case "charge":
                charge(label)
            case "hurried":
                charge_in_a_hurry(label + HURRIED)
            case "blind":
                charge_blindly(label + BLIND)
            case "guarded":
                with reporting(label):
                    charge(label)
            case "notify":
                notify(f"{label} {sk.uuid4().hex[:6]} {self.flags}")
            case "mail":
                notify.delay(f"{label} mail")
            case "ship":
                _ship(label, argument)
            case "bug":
                _world().troubles.in_workflow_code()
            case "decline":
                decline(label)
            case "sleep":
                _world().stopwatch.start(label, argument)
                sk.sleep(argument)
                _world().stopwatch.stop(label)
                notify(f"{label} {self.tokens}")
            case "wait":
                had = len(self.tokens)
                if argument is not None:
                    _world().stopwatch.start(label, argument)
                met = sk.wait_until(lambda: self.closed or len(self.tokens) > had, argument)
                if not met:
                    _world().stopwatch.stop(label)
                notify(f"{label} {met} {self.tokens}")
            case "gather":
                sk.gather([charge.delay(f"{label}.{n}") for n in range(argument)])
            case "first":
                racers = [charge.delay(f"{label}.0"), notify.delay(f"{label}.1")]
                (winner := sk.first(racers)).result()
                notify(f"{label} {racers.index(winner)}")
            case "child":
                workflow, plan, is_tied = argument
                child = SAGAS[workflow].handle(undo_with_parent=is_tied).start(plan)
                _world().clients.note_child(label, child.id, is_tied)
                if any(kind == "wait" for kind, _ in plan):
                    _tell(child)
                child.result()


def _ship(label, how):
    if how == "delayed":
        ship.delay(label).result()
    else:
        with reporting(label) if how == "guarded" else nullcontext():
            ship(label)
    # A run's last action needs no point of no return: a cancel is then too late.
    if how != "last":
        sk.clear_compensations()


@contextmanager
def reporting(label):
    """The handler's call stays in the history when a person repairs the call before it."""
    try:
        yield
    except Exception:
        notify(f"{label} went wrong")
        raise


def _tell(child):
    try:
        child.signal(Listening.add, 1)
    except sk.RunFinished:
        return
    # Nobody else signals a child, so this is its first.
    _world().clients.receipts.add((child.id, 1, 1))


class Batched(Saga, name="simulation.Batched", checkpoint_mode=sk.EVENTUAL):
    pass


class Watched(Saga, name="simulation.Watched"):
    def on_finished(self, status: sk.Status) -> None:
        notify(f"{sk.run_id()} {status}")


class Heedful(Batched, name="simulation.Heedful"):
    @sk.signal(between_actions=True)
    def flag(self, token: int) -> None:
        self.flags.append(token)

    @sk.query
    def flagged(self) -> list[int]:
        return self.flags


SAGAS = (Saga, Batched, Watched, Heedful)


class Stage(Enum):
    OPEN = auto()
    HELD = auto()
    CLOSED = auto()


class TabEvent(sk.Event): ...


class Order(TabEvent):
    token: int


class Leave(TabEvent): ...


class Tab(Listening, sk.StateMachine[Stage, TabEvent, float], name="simulation.Tab"):
    initial = Stage.OPEN
    notes = 0

    def define(self, m: sk.Builder[Stage]) -> None:
        with m.state(Stage.OPEN) as s:
            s.on_entry(lambda: self._note("open"))
        with m.state(Stage.HELD) as s:
            s.after(self.input / 2, lambda: self._note("reminder"), id="reminder")
            s.timeout(self.input, lambda: sk.transition_to(Stage.OPEN))
        with m.state(Stage.CLOSED).terminal() as s:
            s.on_entry(lambda: self._note("closed"))
        m.on(Order, self._order)
        m.on(Leave, lambda event: sk.transition_to(Stage.CLOSED))

    def _order(self, event: Order) -> sk.Transition[Stage]:
        charge(order_label(sk.run_id(), event.token))
        return sk.transition_to(Stage.HELD)

    def _note(self, what):
        self.notes += 1
        notify(f"{sk.run_id()} {self.notes} {what} in {self.current_state.name} {self.tokens}")


class BatchedTab(Tab, name="simulation.BatchedTab", checkpoint_mode=sk.EVENTUAL):
    pass


def order_label(run_id, token):
    return f"{run_id}@0:order {token}"


def place_of(label):
    """The run, its generation, and the number of the step. A machine's order has no number."""
    id, _, rest = label.partition("@")
    generation, _, step = rest.partition(":")
    return id, int(generation), int(step.partition(".")[0]) if step[0].isdigit() else None
