"""A name means one function, and code that would not run is refused."""

import contextvars
import decimal
import enum
import functools
import importlib
import sys

import pytest

import skipper_celery as sk
from tests.support.asserting import assert_blocked, raising, status


class Account:
    def __init__(self):
        self.cents = 0

    def debit(self, cents: int) -> None:
        self.cents -= cents

    def credit(self, _: None, cents: int) -> None:
        self.cents += cents

    def __call__(self, cents: int) -> int:
        self.cents += cents
        return self.cents


def test_the_methods_of_two_objects_need_two_names(h):
    eu, us = Account(), Account()
    debit_eu = sk.action(eu.debit)
    with pytest.raises(sk.DefinitionError, match=r"Two different methods.*name="):
        sk.action(us.debit)
    debit_us = sk.action(us.debit, name="debit_us")
    debit_eu.compensate(eu.credit)
    debit_us.compensate(us.credit)

    @sk.workflow
    def order() -> None:
        debit_eu(5)
        debit_us.delay(7).result()
        sk.sleep(1)
        raise ValueError

    run = order.handle().start()
    h.drain()
    assert (eu.cents, us.cents) == (-5, -7)
    h.advance(1)
    assert (status(run), eu.cents, us.cents) == ("FAILED", 0, 0)


def without_wraps(fn):
    def wrapper(*args):
        return fn(*args)

    return wrapper


def closure_over(fn):
    def notify(user):
        return fn(user)

    return notify


@pytest.mark.parametrize("make", [without_wraps, closure_over, functools.partial])
def test_two_functions_from_one_def_need_two_names(h, make):
    email, delete = (lambda user: f"emailed {user}"), (lambda user: f"deleted {user}")
    email_user = sk.action(make(email))
    with pytest.raises(sk.DefinitionError, match="name="):
        sk.action(make(delete))
    delete_user = sk.action(make(delete), name="delete_user")

    @sk.workflow
    def both() -> list[str]:
        return sk.gather([email_user.delay(1), delete_user.delay(2)])

    assert both.handle().start().result() == ["emailed 1", "deleted 2"]


def test_so_do_two_workflows(h):
    def make(answer):
        @sk.workflow
        def ask() -> int:
            return answer

    make(1)
    with pytest.raises(sk.DefinitionError, match="name="):
        make(2)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name = tmp_path.name

    def write(source):
        (tmp_path / f"{name}.py").write_text("import skipper_celery as sk\n" + source)
        importlib.invalidate_caches()
        return name

    yield write
    sys.modules.pop(name, None)


def test_a_def_that_is_pasted_twice_is_an_error_at_import(write_module):
    name = write_module("@sk.action\ndef pasted_twice(): ...\n" * 2)
    with pytest.raises(sk.DefinitionError, match="name="):
        importlib.import_module(name)


def test_a_module_can_be_reloaded(h, write_module):
    source = (
        "@sk.action\ndef reloaded_action(): return {}\n"
        "@sk.workflow\ndef reloaded_flow(): return reloaded_action.delay().result()\n"
    )
    module = importlib.import_module(write_module(source.format(1)))
    from_before = module.reloaded_flow
    write_module(source.format(22))
    importlib.reload(module)
    assert module.reloaded_flow.handle().start().result() == 22
    assert from_before.handle().start().result() == 22


def test_a_callable_object_and_a_partial_are_actions(h):
    account = Account()
    deposit = sk.action(account)
    fee = sk.action(functools.partial(account.debit, cents=2))

    @sk.workflow
    def pay_in() -> int:
        deposit(10)
        fee()
        return deposit.delay(1).result()

    assert (pay_in.handle().start().result(), deposit.name, fee.name) == (9, "Account", "debit")


def test_a_method_in_a_class_body_is_refused_and_a_static_one_is_not(h):
    with pytest.raises(sk.DefinitionError, match=r"takes self.*sk\.action\(instance\.bill\)"):

        class Billing(sk.Workflow):
            @sk.action
            def bill(self, cents=999): ...

    class Invoice(sk.Workflow):
        @staticmethod
        @sk.action
        def bill(cents: int = 999) -> int:
            return cents

        def run(self) -> int:
            return self.bill(5)

    assert Invoice.handle().start().result() == 5


async def async_no(*_):
    return False


def yields_no(*_):
    yield False


async def async_yields_no(*_):
    yield False


LAZY = [
    async_no,
    yields_no,
    async_yields_no,
    functools.partial(async_no),
    lambda *_: async_no(),
    lambda *_: (False for _ in "a"),
]


@pytest.mark.parametrize("condition", [*LAZY, lambda: filter(None, [0]), lambda: Account().debit])
def test_a_condition_that_would_always_be_true_blocks(h, shop, condition):
    @sk.workflow
    def approval() -> None:
        sk.wait_until(condition)
        shop.step("ship")

    run = approval.handle().start()
    h.drain()
    assert_blocked(run, "condition")
    assert shop.done == []


class Door(enum.Enum):
    SHUT = 1
    OPEN = 2


class Knock(sk.Event): ...


@pytest.mark.parametrize("guard", LAZY)
def test_so_does_such_a_guard(h, guard):
    class Gate(sk.StateMachine[Door, Knock, None]):
        initial = Door.SHUT

        def define(self, m):
            m.state(Door.SHUT).on(Knock, lambda _: sk.transition_to(Door.OPEN), guard=guard)
            m.state(Door.OPEN).terminal()

    if guard in LAZY[:4]:
        with pytest.raises(sk.DefinitionError, match="A guard must be a plain function"):
            Gate.handle().start(None)
        return
    run = Gate.handle().start(None)
    run.send(Knock())
    h.drain()
    assert_blocked(run, "guard")


@pytest.mark.parametrize("predicate", LAZY[:4])
def test_such_a_retry_predicate_is_refused(predicate):
    with pytest.raises(sk.DefinitionError, match="plain def"):
        sk.Retry(on=predicate)


@pytest.mark.parametrize("predicate", LAZY[4:])
def test_or_blocks_where_a_lambda_hides_it(h, predicate):
    ship = sk.action(raising(ValueError()), name="ship", retry=sk.Retry(on=predicate))

    @sk.workflow
    def order() -> None:
        ship()

    assert_blocked(order.handle().start_inline(), "predicate")


def test_an_undo_that_hides_a_generator_does_not_count_as_made(h):
    book = sk.action(lambda: 1, name="book")
    book.compensate(without_wraps(yields_no))

    @sk.workflow
    def order() -> None:
        book()
        raise ValueError

    assert_blocked(order.handle().start_inline(), "gave a generator")


def test_an_async_checkpoint_is_awaited(h):
    @sk.workflow
    def quote() -> object:
        return sk.checkpoint("price", async_no)

    assert quote.handle().start().result() is False


TENANT = contextvars.ContextVar("tenant", default="nobody")


def test_no_context_variable_passes_between_runs(h):
    @sk.action
    def switch(name: str) -> str:
        before = TENANT.get()
        TENANT.set(name)
        return before

    @sk.workflow
    def visit(name: str) -> tuple[str, str, int]:
        seen = switch(name), TENANT.get(), decimal.getcontext().prec
        TENANT.set(name)
        decimal.getcontext().prec = 3
        return seen

    assert visit.handle().start("a").result() == ("nobody", "nobody", 28)
    assert visit.handle().start_inline("b").result() == ("nobody", "nobody", 28)
    assert (TENANT.get(), decimal.getcontext().prec) == ("nobody", 28)


def test_an_action_sees_what_its_workflow_has_set_also_after_a_wait(h):
    @sk.action
    def whose() -> str:
        return TENANT.get()

    @sk.action
    async def whose_async() -> str:
        return TENANT.get()

    @sk.workflow
    def visit(name: str) -> list[str]:
        TENANT.set(name)
        first = whose()
        sk.sleep(1)
        return [first, whose(), whose_async()]

    runs = [visit.handle().start(name) for name in "ab"]
    h.advance(1)
    assert [run.result() for run in runs] == [["a"] * 3, ["b"] * 3]
