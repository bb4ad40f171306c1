"""Lists, the overview and purges, on every database."""

from datetime import timedelta

import pytest

import skipper_celery as sk
from tests.store.helpers import sql
from tests.support.asserting import DAY, raising


@pytest.fixture
def order(shop):
    class Order(sk.Workflow):
        paid: bool = sk.state_field(False)

        def run(self, wait: bool = False) -> None:
            shop.charge("a")
            sk.wait_until(lambda: self.paid or not wait)

        @sk.signal
        def pay(self, note: str = "") -> None:
            self.paid = True

    return Order


def ids(runs):
    return [run.id for run in runs]


def test_filters(h, skipper, shop, order):
    began = h.now
    order.handle("order-41", tags={"customer": "ann", "shop": "x"}).start_inline()
    h.advance(1)
    order.handle("order-42", tags={"customer": "bob", "shop": "x"}, queue="q").start_inline(True)
    h.advance(1)
    shop.during["charge a"] = raising(TypeError("no gateway"))
    order.handle("100%_ORDER\0").start_inline()
    sk.workflow(name="other")(lambda: None).handle("zz").start()

    def found(**filters):
        runs = skipper.runs(**filters)
        assert runs.count() == len(ids(runs))
        assert [id for id in ("order-42", "zz") if id in runs] == sorted(
            {"order-42", "zz"} & {*runs.ids()}
        )
        return ids(runs)

    assert found() == ["zz", "100%_ORDER\0", "order-42", "order-41"]
    assert found(workflow=order, status=["waiting", sk.Status.COMPLETED]) == [
        "order-42",
        "order-41",
    ]
    assert found(action=shop.charge) == found(reason="no gateway") == ["100%_ORDER\0"]
    assert found(tags={"shop": "x", "customer": "ann"}) == found(search="ann") == ["order-41"]
    assert found(search="42") == found(queue="q") == ["order-42"]
    assert found(search="%") == found(search="ORDER") == found(search="\0") == ["100%_ORDER\0"]
    assert found(created_before=began + timedelta(seconds=1)) == ["order-41"]
    assert found(created_after=h.now, workflow="other") == ["zz"]
    assert found(status=[]) == found(search="an") == found(parent="nobody") == []


def test_pages_miss_nothing_and_repeat_nothing(h, skipper, order):
    for n in range(23):
        handle = order.handle(f"r{n:02}")
        handle.start_inline(n % 3 == 0) if n % 2 else handle.start()
        h.engine.clock.at += n % 5 == 0
    seen, page = [], skipper.runs().page(5)
    while page.next:
        seen += ids(page.runs)
        h.drain()  # which changes their statuses
        page = skipper.runs().page(5, after=page.next)
    assert seen + ids(page.runs) == [f"r{n:02}" for n in reversed(range(23))]


@pytest.mark.parametrize("database_url", ["sqlite://"])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s.runs(status="BLOKED"), "The statuses are"),
        (lambda s: s.runs(workflw="x"), "Did you mean 'workflow'"),
        (lambda s: s.runs(search=""), "1 to 200"),
        (lambda s: s.runs(reason=""), "every run"),
        (lambda s: s.runs().page(after="nonsense"), "earlier page"),
        (lambda s: s.runs().page(0), "1 to 1000"),
        (lambda s: s.purge(-1), "negative"),
    ],
)
def test_bad_input(h, skipper, call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call(skipper)


def test_the_overview(h, skipper, shop, order):
    for n, error in enumerate([TypeError("card 1"), TypeError("card 2"), NameError("x")]):
        shop.during["charge a"] = raising(error)
        order.handle(f"bad{n}").start_inline()
    order.handle("late").start()
    assert skipper.overview().oldest_overdue is None
    h.engine.clock.at += 60 * 10**9
    skipper.pause(order, by="ann")

    seen = skipper.overview()
    assert seen.counts == {"Order": {"BLOCKED": 3, "PENDING": 1}}
    assert (seen.oldest_overdue.id, seen.at - seen.overdue_since) == ("late", timedelta(minutes=1))
    assert [(pause.workflow, pause.by) for pause in seen.paused] == [("Order", "ann")]
    assert [(b.action, b.cause.split()[0], b.count) for b in seen.blocked] == [
        ("charge", "TypeError", 2),
        ("charge", "NameError", 1),
    ]
    worst = seen.blocked[0]
    group = skipper.runs(workflow=worst.workflow, action=worst.action, reason=worst.cause)
    assert ids(group) == ["bad1", "bad0"]


def test_purge_takes_all_of_an_old_run_and_nothing_else(h, skipper, shop, order):
    h.mock(shop.charge, lambda name: "x" * 5000)
    for id in ("old", "recent", "open"):
        order.handle(id, tags={"a": "b"}).start_inline(True)
    order.handle("old").by("ann").cancel()
    h.advance(2 * DAY)
    order.handle("recent").signal(order.pay)
    h.drain()

    assert skipper.purge(DAY, dry_run=True) == 1
    assert skipper.purge(DAY, status="COMPLETED") == skipper.purge(3 * DAY) == 0
    assert skipper.purge(DAY) == 1
    assert ids(skipper.runs()) == ["recent", "open"]
    order.handle("open").cancel()
    h.drain()
    assert (skipper.purge(0, limit=1), skipper.purge(0)) == (1, 1)
    for table in ("runs", "segments", "inbox", "tags", "repairs"):
        assert sql(h.engine.store, f"SELECT * FROM skipper_{table}") == []


def test_purge_spares_what_an_open_parent_needs(h, skipper, shop, order):
    @sk.workflow
    def parent(generation: int) -> None:
        child = order.handle(f"child{generation}").start()
        child.result()
        sk.sleep(2 * DAY)
        if generation == 0:
            sk.continue_as_new(1)

    run = parent.handle("p").start(0)
    h.advance(DAY)
    assert skipper.purge(0) == 0
    h.advance(2 * DAY)
    assert skipper.purge(0) == 1
    assert ids(skipper.runs(parent="p")) == ["child1"]
    h.advance(2 * DAY)
    assert (run.describe().status, skipper.purge(0)) == ("COMPLETED", 2)


def test_a_repair_says_who_made_it(h, shop, order):
    shop.during["charge a"] = raising(TypeError())
    run = order.handle("r").start_inline(True)
    h.advance(1)
    shop.during["charge a"] = raising(TypeError())
    for repair in (run.by("ann").retry, lambda: run.by("bob").resolve("by hand")):
        repair()
        h.engine.clock.at += 1000
        h.advance(1)
    run.by("cy").discard(run.by("dee").signal(order.pay))
    h.advance(1)
    run.by("eve").cancel("no")
    h.drain()
    assert [(e.kind, e.name, e.by) for e in run.history() if e.by] == [
        ("repair", "retry", "ann"),
        ("repair", "resolve", "bob"),
        ("signal", "pay", "dee"),
        ("repair", "discard", "cy"),
        ("repair", "cancel", "eve"),
    ]
    assert run.timeline()[1:3] == run.history()[1:3]
    assert run.fields() == {"paid": False}
