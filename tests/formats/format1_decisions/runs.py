"""Open runs of release 0.1, at the points where format 2 decides otherwise.

`python -m tests.formats.format1_decisions.runs` wrote the files beside this one under that release,
so `expected.json` is how it went on. Keep the names and the calls as they are.
"""

from pathlib import Path

import skipper_celery as sk
from tests.formats import saving

FOLDER = Path(__file__).parent
effects = []


def note(what):
    effects.append([sk.run_id(), what, sk.idempotency_key()])


@sk.action
def old_book(item: str) -> str:
    note(f"book {item}")
    if item == "unanswered":
        raise TimeoutError
    return {"flight": "F1", "fee": "F2"}[item]


@old_book.compensate
def old_unbook(booking: str, item: str) -> None:
    note(f"unbook {item}")


@sk.action
def old_pay(person: str) -> None:
    note(f"pay {person}")


@sk.action
def old_pay_all() -> None:
    old_pay("ann")
    if sk.attempt() == 1:
        raise ConnectionError


@sk.workflow
def old_leg() -> None:
    old_book("flight")


class OldRules(sk.Workflow):
    items: list[str] = sk.state_field(factory=list)

    def run(self, case: str) -> int:
        old_book("fee")
        if case == "nested":
            old_pay_all()
        elif case == "alias":
            before = self.items
            sk.wait_until(lambda: self.items)
            sk.sleep(3600)
            return len(before)
        elif case == "child":
            old_leg.handle("leg").start().result()
            sk.sleep(3600)
            raise ValueError
        else:
            try:
                old_book(case)
            finally:
                sk.sleep(3600)
        return 0

    @sk.signal
    def add(self) -> None:
        self.items.append("lamp")


CASES = ("alias", "child", "misspelt", "unanswered", "nested")


def leave_open(h):
    for case in CASES[:-1]:
        OldRules.handle(case).start(case)
    OldRules.handle("alias").signal(OldRules.add)
    h.advance(60)
    OldRules.handle("nested").start_inline("nested")


def finish(h):
    effects.clear()
    h.advance(7200)
    infos = {case: OldRules.handle(case).describe() for case in CASES}
    return {
        "effects": sorted(effects),
        "endings": {case: [info.status.value, info.result] for case, info in infos.items()},
    }


if __name__ == "__main__":
    saving.save(FOLDER, leave_open, finish)
