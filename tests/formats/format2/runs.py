"""Open runs that use what format 2 has added.

Its `save()` wrote the files beside this one, once and for all. Keep the
names and the calls as they are.
"""

import functools
from collections import defaultdict
from enum import Enum
from fractions import Fraction
from pathlib import Path

import attrs
import pydantic
import requests

import skipper_celery as sk
from tests.formats import saving

FOLDER = Path(__file__).parent
effects = []
# By run: what its action is to meet.
faults = {}


def note(what):
    effects.append([sk.run_id(), what, sk.idempotency_key()])


@sk.action(retry=sk.Retry(attempts=2, delay=60))
def reserve_seat(item: str, remark: str = "") -> str:
    note(f"reserve {item}")
    if item != "fee":
        faults.get(sk.run_id(), lambda: None)()
    return item.upper()


@reserve_seat.compensate
def release_seat(seat: str, item: str, remark: str = "") -> None:
    note(f"release {seat} under {sk.original_key()}")


@sk.action
def tell_guest(text: str) -> None:
    note(f"tell {text}")


@sk.action
def tell_all_guests() -> None:
    tell_guest("ann")
    tell_guest("bob")
    if sk.attempt() == 1:
        raise sk.RetryableError(after=3600)


@sk.workflow
def seating() -> None:
    reserve_seat("of the child")


class Party(sk.Workflow):
    guests: list[str] = sk.state_field(factory=list)

    def run(self, case: str) -> list[str]:
        guests = self.guests
        reserve_seat("fee")
        if case == "nested":
            tell_all_guests()
        elif case in ("child", "sparing"):
            seating.handle(f"{case} seat").start().result()
            if case == "sparing":
                tell_all_guests.delay()
                reserve_seat("lost")
            sk.sleep(3600)
            raise ValueError
        elif case == "delayed":
            reserve_seat.delay(case).result()
        else:
            try:
                reserve_seat(case)
            except KeyError:
                tell_guest("sorry")
                raise
        sk.sleep(3600)
        return guests

    @sk.signal
    def invite(self, guest: str) -> None:
        self.guests.append(guest)

    @sk.signal(between_actions=True)
    def squeeze_in(self, guest: str) -> None:
        self.guests.append(guest)


class Door(Enum):
    OPEN = 1
    SHUT = 2


class Knock(sk.Event):
    pass


class Doorway(sk.StateMachine[Door, Knock, None]):
    initial = Door.OPEN

    def define(self, m):
        with m.state(Door.OPEN) as s:
            s.on_entry(lambda: sk.sleep(30))
            s.timeout(3600, lambda: tell_guest(str(sk.now())) or sk.transition_to(Door.SHUT))
        m.state(Door.SHUT).terminal()


class Coins:
    def __init__(self, cents):
        self.cents = cents


sk.converter(Coins, lambda coins: coins.cents, Coins)


@attrs.frozen
class Menu:
    courses: int


def for_a_host(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn("ann", *args, **kwargs))


@sk.action
@for_a_host
def cater(host: str, guests: int, *, wine: bool = False):
    return Coins(guests), Menu(3), Fraction(1, 3), pydantic.SecretStr(host), wine


@sk.action
def lay_tables(rows: int = 1, kind: type = int) -> defaultdict[str, list[type]]:
    return defaultdict(list, {str(rows): [kind]})


def _refusal():
    class Refused(requests.HTTPError): ...

    return Refused


Refused, OtherRefused = _refusal(), _refusal()


@sk.action
def order_cake() -> None:
    response = requests.Response()
    vars(response).update(status_code=402, _content=b'{"why": "unpaid"}')
    raise Refused(response=response)


@sk.workflow
def catering() -> str:
    coins, menu, share, host, wine = cater(4, wine=True)
    seen = [coins.cents, menu, share, host.get_secret_value(), wine, lay_tables(kind=Menu)["1"]]
    try:
        order_cake()
    except OtherRefused:
        seen.append("the wrong class")
    except Refused as error:
        seen += [error.response.status_code, error.response.json()]
    sk.sleep(3600)
    return repr(seen)


CASES = ("signals", "nested", "child", "unexpected", "repaired", "delayed", "doubt", "sparing")


def time_out():
    raise TimeoutError


def leave_open(h):
    faults.update(dict.fromkeys(("unexpected", "repaired", "delayed"), lambda: {}["seat"]))
    faults.update(doubt=time_out, sparing=time_out)
    for case in CASES:
        Party.handle(case).start(case)
    Doorway.handle("door").start()
    catering.handle("catering").start()
    Party.handle("signals").signal(Party.invite, "ann")
    Party.handle("signals").signal(Party.squeeze_in, "bob")
    h.drain()
    Party.handle("repaired").resolve("BY HAND")
    Party.handle("doubt").cancel()
    h.advance(120)
    faults.clear()


def finish(h):
    effects.clear()
    for case in ("unexpected", "delayed", "doubt", "sparing"):
        Party.handle(case).retry()
    h.advance(3 * 3600)
    infos = {case: Party.handle(case).describe() for case in CASES}
    return {
        "effects": sorted(effects),
        "values": catering.handle("catering").result(),
        "endings": {case: [info.status.value, info.result] for case, info in infos.items()},
    }


def save():
    """Call it after an import. In a script, the classes would be stored as those of `__main__`."""
    saving.save(FOLDER, leave_open, finish)
