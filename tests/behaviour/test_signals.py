from dataclasses import dataclass
from datetime import timedelta

import pytest

import skipper_celery as sk
from skipper_engine.history.documents import SignalBody
from skipper_engine.history.log import History
from tests.support.asserting import A_WHILE, DAY, assert_blocked, outline, status


@pytest.fixture
def cart(shop, code):
    handled = []

    class Cart(sk.Workflow):
        items: list[str] = sk.state_field(factory=list)
        closed: bool = sk.state_field(False)

        def run(self) -> list[str]:
            shop.step(f"closed {sk.wait_until(lambda: self.closed, timeout=DAY)}")
            return self.items

        @sk.signal
        def add(self, item: str) -> int:
            handled.append(item)
            self.items.append(item)
            if item == "illegal":
                raise sk.Rejected("not for sale")
            if item == "bomb" and not code.new:
                raise ValueError("boom")
            return len(self.items)

        @sk.signal
        def close(self) -> None:
            self.closed = True

        @sk.query
        def contents(self, prefix: str = "") -> list[str]:
            return [item for item in self.items if item.startswith(prefix)]

    Cart.handled = handled
    return Cart


def test_signals_apply_once_in_order_until_the_condition_holds(h, cart):
    run = cart.handle().start()
    assert run.query(cart.contents) == []
    run.signal(cart.add, "a")
    run.signal(cart.add, item="b")
    run.signal(cart.close)
    late = run.signal(cart.add, "c")
    assert run.result() == ["a", "b"]
    assert (cart.handled, late.status) == (["a", "b"], "unused")
    with pytest.raises(sk.RunFinished, match="without using signal 4"):
        late.result()
    assert outline(run) == [
        ("wait", None, "met"),
        ("signal", "add", "applied"),
        ("signal", "add", "applied"),
        ("signal", "close", "applied"),
        ("action", "step", "ok"),
        ("signal", "add", "unused"),
    ]


def test_a_receipt_has_the_value_and_a_query_then_sees_the_change(h, cart):
    run = cart.handle().start()
    assert run.signal(cart.add, "apple").result() == 1
    assert run.signal(cart.add, "bean").result() == 2
    assert run.query(cart.contents, "a") == ["apple"]
    assert cart.handled == ["apple", "bean"]


def test_a_query_neither_replays_nor_writes(h, cart, shop):
    run = cart.handle("r").start_inline()
    run.signal(cart.add, "a")
    before = h.engine.store.runs.get("r")
    assert run.query(cart.contents) == []
    assert h.engine.store.runs.get("r") == before


def test_a_rejected_signal_leaves_the_state_as_it_was(h, cart):
    run = cart.handle().start()
    run.signal(cart.add, "a")
    rejected = run.signal(cart.add, "illegal")
    with pytest.raises(sk.Rejected, match="not for sale"):
        rejected.result()
    assert (rejected.status, run.query(cart.contents)) == ("rejected", ["a"])


@pytest.mark.parametrize("remedy", ["deploy", "discard by receipt", "discard by number"])
def test_a_failing_handler_blocks_and_keeps_the_signal(h, cart, code, remedy):
    run = cart.handle().start()
    run.signal(cart.add, "a")
    bomb = run.signal(cart.add, "bomb")
    run.signal(cart.close)
    h.advance(A_WHILE)
    assert_blocked(run, "Signal 2 (add)", "ValueError: boom", "discard(2)")
    assert (bomb.status, run.query(cart.contents)) == ("pending", ["a"])
    assert cart.handled.count("a") == 1
    if remedy == "deploy":
        code.new = True
        h.advance(A_WHILE)
        assert run.result() == ["a", "bomb"]
    else:
        run.discard(bomb if remedy == "discard by receipt" else run.describe().signal)
        assert (run.result(), bomb.status) == (["a"], "discarded")


def test_an_applied_signal_cannot_be_discarded(h, cart):
    run = cart.handle().start()
    receipt = run.signal(cart.add, "a")
    h.drain()
    with pytest.raises(sk.RunConflict, match="no signal 1"):
        run.discard(receipt)


def test_once_keys_hold_even_after_the_end(h, cart):
    run = cart.handle().start()
    first = run.once("hook-1").signal(cart.add, "a")
    run.once("hook-1").signal(cart.add, "b")
    run.signal(cart.close)
    assert run.result() == ["a"]
    assert run.once("hook-1").signal(cart.add, "a").result() == first.result() == 1
    with pytest.raises(sk.RunFinished, match="COMPLETED"):
        run.once("hook-2").signal(cart.add, "c")


def test_senders_get_clear_errors_and_nothing_is_stored(h, cart):
    class Other(sk.Workflow):
        def run(self) -> None: ...

        @sk.signal
        def add(self, item: str) -> None: ...

    with pytest.raises(sk.RunNotFound, match="no run with the id 'nobody'"):
        cart.handle("nobody").signal(cart.close)
    run = cart.handle().start()
    with pytest.raises(sk.DefinitionError, match=r"no signal 'clsoe'\. Did you mean 'close'"):
        run.signal("clsoe")
    for wrong in (cart.contents, Other.add):
        with pytest.raises(sk.DefinitionError, match="methods: add, close"):
            run.signal(wrong, "a")
    with pytest.raises(TypeError, match="item should be str, not int"):
        run.signal(cart.add, 1)
    with pytest.raises(TypeError, match="too many"):
        run.query(cart.contents, "a", "b")
    assert run.history() == []


@pytest.mark.parametrize(("offset", "wins"), [(-1, True), (0, True), (1, False)])
def test_a_signal_races_the_deadline_by_its_own_time_with_workers_down(h, cart, shop, offset, wins):
    run = cart.handle().start_inline()
    clock = h.engine.clock
    clock.at += 86400 * 10**9 + offset
    receipt = run.signal(cart.close)
    clock.at += 86400 * 10**9
    run.result()
    assert (shop.done, receipt.status) == ([f"closed {wins}"], "applied" if wins else "unused")


@pytest.mark.parametrize("moment", ["parks", "times out"])
def test_a_signal_just_before_the_write_is_not_missed(h, cart, shop, faults, moment):
    run = cart.handle("r").start()
    if moment == "times out":
        h.drain()

    def send(*_):
        body = SignalBody(arguments=b"\x80").seal()
        h.engine.store.inboxes.signal("r", "Cart", "close", body, None, h.engine.clock.at - 1)

    faults.at("before_commit", do=send, once=True)
    h.advance(DAY if moment == "times out" else 0)
    assert (status(run), shop.done) == (sk.Status.COMPLETED, ["closed True"])


@pytest.mark.slow
def test_many_signals_in_one_wait_are_one_record(h, cart):
    run = cart.handle("r").start()
    for number in range(1000):
        run.signal(cart.add, str(number))
        if number % 10 == 0:
            h.drain()
    run.signal(cart.close)
    assert run.result() == cart.handled == [str(number) for number in range(1000)]
    row = h.engine.store.runs.get("r")
    records = History(h.engine.store.runs.segments(row), row.history).records
    assert [type(record).__name__ for record in records] == ["Floor", "Wait", "Attempt"]


def test_workflow_code_and_handlers_share_a_field(h, shop):
    class Tally(sk.Workflow):
        count: int = sk.state_field(0)

        def run(self) -> int:
            for _ in range(3):
                self.count += 1
                sk.sleep(DAY)
            return self.count

        @sk.signal
        def times_ten(self) -> None:
            self.count *= 10

    run = Tally.handle().start()
    for _ in range(3):
        h.drain()
        run.signal(Tally.times_ten)
        h.advance(DAY)
    assert run.result() == 1110


def test_a_later_signal_cannot_flip_a_branch(h, shop):
    class Vote(sk.Workflow):
        yes: bool | None = sk.state_field(None)

        def run(self) -> None:
            sk.wait_until(lambda: self.yes is not None)
            shop.step("yes") if self.yes else shop.notify("no")
            sk.sleep(DAY)
            shop.step(f"finally {self.yes}")

        @sk.signal
        def vote(self, yes: bool) -> None:
            self.yes = yes

    run = Vote.handle().start()
    run.signal(Vote.vote, True).result()
    run.signal(Vote.vote, False).result()
    h.advance(DAY)
    assert shop.done == ["yes", "finally False"]


def test_sleep_zero_applies_all_that_has_arrived(h, shop):
    class Drain(sk.Workflow):
        seen: int = sk.state_field(0)

        def run(self) -> int:
            shop.step("a")
            sk.sleep(0)
            return self.seen

        @sk.signal
        def ping(self) -> None:
            self.seen += 1

    def send():
        h.engine.clock.at += 10**9  # a sender whose clock is ahead
        for _ in range(150):
            run.signal(Drain.ping)
        h.engine.clock.at -= 10**9

    shop.during["a"] = send
    run = Drain.handle().start()
    assert run.result() == 150


@dataclass
class Line:
    sku: str
    count: int


@pytest.mark.slow
def test_a_growing_collection_stores_only_its_growth(h):
    class Ledger(sk.Workflow):
        lines: list[Line] = sk.state_field(factory=list)

        def run(self, wanted: int) -> int:
            while (size := len(self.lines)) < wanted:
                sk.wait_until(lambda: len(self.lines) > size)
            sk.sleep(1)
            return sum(line.count for line in self.lines)

        @sk.signal
        def add(self, line: Line) -> None:
            self.lines = [*self.lines, line]

    def stored_bytes(wanted):
        run = Ledger.handle().start(wanted)
        for number in range(wanted):
            run.signal(Ledger.add, Line(str(sk.uuid4()), number))
        h.advance(1)
        assert run.result() == sum(range(wanted))
        row = h.engine.store.runs.get(run.id)
        return len(row.history) + sum(map(len, h.engine.store.runs.segments(row)))

    assert stored_bytes(200) < 5 * stored_bytes(50)


def test_a_value_held_across_a_wait_is_the_same_live_and_on_replay(h):
    seen = []

    class Alias(sk.Workflow):
        items: list[str] = sk.state_field(factory=lambda: ["x" * 100])

        def run(self) -> None:
            before = self.items
            sk.wait_until(lambda: len(self.items) > 1)
            seen.append((len(before), len(self.items)))
            sk.sleep(1)

        @sk.signal
        def add(self) -> None:
            self.items.append("y")

    Alias.handle().start().signal(Alias.add)
    h.advance(1)
    assert seen == [(2, 2), (2, 2)]


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda self, shop: shop.step("a"), "called the action step"),
        (lambda self, shop: sk.sleep(1), "called sleep"),
        (lambda self, shop: setattr(self, "other", 1), "set self.other"),
        (lambda self, shop: self.other, "read self.other, but can only see state fields"),
    ],
)
def test_handlers_and_queries_only_touch_state_fields(h, shop, misuse, words):
    class Rude(sk.Workflow):
        def run(self) -> None:
            sk.sleep(DAY)

        @sk.signal
        def poke(self) -> None:
            misuse(self, shop)

        @sk.query
        def peek(self) -> None:
            misuse(self, shop)

    run = Rude.handle().start()
    with pytest.raises(sk.DefinitionError, match=words):
        run.query(Rude.peek)
    run.signal(Rude.poke)
    h.drain()
    assert_blocked(run, words)
    assert shop.done == []


def test_a_condition_may_not_call_actions(h, shop):
    @sk.workflow
    def polling() -> None:
        sk.wait_until(lambda: shop.step("a"))

    assert_blocked(polling.handle().start_inline(), "A condition called the action step")
    assert shop.done == []


def test_a_signal_that_the_worker_does_not_know_waits_for_one_that_does(h):
    def deploy(knows):
        class Door(sk.Workflow):
            open: bool = sk.state_field(False)

            def run(self) -> bool:
                return sk.wait_until(lambda: self.open, timeout=timedelta(minutes=1))

            if knows:

                @sk.signal
                def knock(self) -> None:
                    self.open = True

        return Door

    door = deploy(knows=True)
    run = door.handle().start_inline()
    run.signal(door.knock)
    deploy(knows=False)
    h.advance(A_WHILE)
    assert status(run) == sk.Status.WAITING
    assert "'knock', which the last worker to try doesn't know" in run.describe().reason
    deploy(knows=True)
    h.advance(A_WHILE)
    assert run.result() is True


def test_a_signal_does_not_cut_a_countdown_short(h, cart):
    run = cart.handle(countdown=DAY).start()
    run.signal(cart.close)
    h.drain()
    assert status(run) == sk.Status.PENDING
