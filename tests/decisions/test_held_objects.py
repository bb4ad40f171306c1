"""Objects that workflow code holds stay the fields, and no checkpoint changes other attributes."""

from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skipper_celery as sk
from skipper_celery.testing import Harness
from tests.machines.parts import Ev, S, Stop
from tests.support.asserting import assert_blocked


@dataclass
class Cart:
    lines: list[dict] = field(default_factory=list)


@pytest.mark.parametrize("size", [1, 200])
def test_what_is_held_from_before_a_wait_is_still_the_field(h, size):
    class Holding(sk.Workflow):
        items: list[str] = sk.state_field(factory=lambda: ["x" * size])
        cart: Cart = sk.state_field(factory=lambda: Cart([{"note": "x" * size}]))
        offer: dict = sk.state_field(factory=lambda: {"note": "x" * size, "price": 1})

        def run(self) -> list:
            items, cart, line, first_offer = self.items, self.cart, self.cart.lines[0], self.offer
            sk.wait_until(lambda: len(items) == 3)
            items.append("mine")
            sk.sleep(1)
            return [self.items[1:], cart is self.cart, line["count"], first_offer["price"]]

        @sk.signal
        def add(self, item: str) -> None:
            self.items.append(item)
            self.cart.lines[0]["count"] = len(self.items)
            self.offer = self.offer | {"price": 2}

    run = Holding.handle().start()
    for item in "ab":
        run.signal(Holding.add, item).result()
    h.advance(1)
    assert run.result() == [["a", "b", "mine"], True, 3, 1]


@pytest.mark.parametrize("kind", [dict.fromkeys, deque, set])
def test_a_loop_over_a_field_is_not_disturbed_by_checkpoints_or_signals(h, kind):
    class Looping(sk.Workflow):
        todo: object = sk.state_field(factory=lambda: kind(range(4)))

        def run(self) -> list[int]:
            self.todo.pop(0) if isinstance(self.todo, dict) else self.todo.remove(0)
            return [sk.sleep(0) or sk.checkpoint(str(n), lambda n=n: n) for n in self.todo]

        @sk.signal
        def look(self) -> int:
            return len(self.todo)

    run = Looping.handle().start()
    run.signal(Looping.look)
    assert run.result() == [1, 2, 3]


EDITS = [
    lambda self, n: self.todo.pop(n % len(self.todo)),
    lambda self, n: self.todo.insert(n % 4, {"id": f"new {len(self.todo)}", "tags": []}),
    lambda self, n: self.todo.insert(n % 4, {"id": "twin", "tags": []}),
    lambda self, n: self.todo.reverse(),
    lambda self, n: self.todo[n % len(self.todo)]["tags"].append(n),
    lambda self, n: self.todo[n % len(self.todo)].update(tags=[n]),
    lambda self, n: setattr(self, "todo", [line for line in self.todo if line["id"] != n]),
    lambda self, n: self.cart.lines.append(self.todo.pop(n % len(self.todo))),
    lambda self, n: setattr(self, "cart", Cart(self.cart.lines)),
    lambda self, n: self.by_key.update({n: self.todo.pop()}),
    lambda self, n: self.by_key.update(first=self.by_key.pop("first")),
    lambda self, n: self.by_key["first"]["tags"].append(n),
]


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from(range(len(EDITS))), st.integers(0, 20)), max_size=3),
        min_size=1,
        max_size=3,
    )
)
@pytest.mark.slow
def test_signals_treat_held_objects_as_plain_python_would(waits):
    def set_up(self):
        self.todo = [{"id": number, "tags": []} for number in range(12)]
        self.cart, self.by_key = Cart(), {"first": self.todo[0], "other": {"tags": []}}
        return [*self.todo, *(line["tags"] for line in self.todo), self.todo, self.cart.lines]

    def mark(self, held, number):
        for at, one in enumerate(held):
            one.update({f"seen {number}": at}) if isinstance(one, dict) else None
        held[13].append(f"mark {number}")
        return repr([self.todo, self.cart, self.by_key, held[-2] is self.todo])

    class Shuffled(sk.Workflow):
        todo: list = sk.state_field(factory=list)
        cart: Cart = sk.state_field(factory=Cart)
        by_key: dict = sk.state_field(factory=dict)

        def run(self) -> list[str]:
            held = set_up(self)
            return [sk.sleep(1) or mark(self, held, number) for number in range(len(waits))]

        @sk.signal
        def edit(self, which: int, n: int) -> None:
            EDITS[which](self, n)

    plain, expected = SimpleNamespace(), []
    held = set_up(plain)
    with Harness() as h:
        run = Shuffled.handle().start_inline()
        for number, edits in enumerate(waits):
            for which, n in edits:
                EDITS[which](plain, n)
                run.signal(Shuffled.edit, which, n).result()
            expected.append(mark(plain, held, number))
            h.advance(1)
        assert run.result() == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda self: self.seen.append(37),
        lambda self: self.cart.lines.append({}),
        lambda self: self.totals["a"].add(1),
        lambda self: delattr(self, "seen"),
    ],
)
def test_a_checkpoint_that_changes_a_plain_attribute_blocks(h, change):
    class Billing(sk.Workflow):
        def run(self) -> None:
            self.seen, self.cart, self.totals = [], Cart(), {"a": set()}
            sk.checkpoint("read", lambda: len(self.seen))
            sk.checkpoint("bill", lambda: change(self))

    assert_blocked(Billing.handle().start_inline(), "'bill'", "would be lost on replay")


@pytest.mark.filterwarnings("ignore:Watched")
def test_so_does_middleware(h):
    class Noting(sk.Middleware):
        def __init__(self, seen):
            self.seen = seen

        def on_initial_state(self, context):
            self.seen.append(context.to_state)

    class Watched(sk.StateMachine[S, Ev, None]):
        initial = S.A

        def __init__(self):
            self.seen = []

        def define(self, m):
            m.middleware(Noting(self.seen))
            m.state(S.A).on(Stop, lambda event: sk.stay())

    assert_blocked(Watched.handle().start_inline(), "self.seen", "would be lost on replay")
