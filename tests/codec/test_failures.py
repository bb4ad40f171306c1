"""An exception comes back so that the same `except` catches it."""

import builtins
import enum
import gc
import json
import subprocess
import sys
import urllib.error
from dataclasses import dataclass
from decimal import Decimal, DivisionByZero

import celery.exceptions
import psycopg
import pydantic
import pydantic_core
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from skipper_engine.codec import failures
from skipper_engine.codec.layouts import layout_of
from skipper_engine.errors import Cancelled, CodecError
from skipper_engine.limits import MIB
from tests.codec.helpers import VALUES, exact, module


class Code(enum.Enum):
    STOLEN = 1


@dataclass
class Charge:
    amount: Decimal


class Declined(Exception):
    def __init__(self, code, *, charge):
        super().__init__(f"declined: {code}")
        self.code, self.charge = code, charge


class Built(ValueError):
    def __new__(cls, left, right):
        return super().__new__(cls, left + right)


@dataclass(frozen=True)
class Frozen(Exception):
    amount: int


@dataclass(slots=True)
class SlottedData(Exception):
    amount: int | None


class Slotted(Exception):
    __slots__ = ("__hidden", "amount", "unset")

    def __init__(self, amount):
        self.amount = self.__hidden = amount


class Mixed(ValueError, ConnectionError):
    def __init__(self, host):
        self.host = host


class Hostile(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__

    def __getattr__(self, name):
        raise KeyError(name)


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def back(error):
    return failures.decode(failures.encode(error))


def raised(work):
    with pytest.raises(Exception) as caught:
        work()
    return caught.value


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (Declined(Code.STOLEN, charge=Charge(Decimal("1.50"))), "code charge"),
        (Built(1, 2), ""),
        (Frozen(3), "amount"),
        (SlottedData(None), "amount"),
        (Slotted(3), "amount _Slotted__hidden"),
        (Mixed("db"), "host"),
        (OSError(2, "gone", "a", None, "b"), "errno strerror filename filename2"),
        (BlockingIOError(11, "later", 5), "errno characters_written"),
        (TimeoutError("slow"), "errno"),
        (raised(b"\xff".decode), "object start end reason encoding"),
        (raised("\ud800".encode), "object start"),
        (KeyError(("a", 1)), ""),
        (StopIteration(4), "value"),
        (raised(lambda: compile("1 +", "f", "exec")), "lineno filename"),
        (raised(lambda: json.loads("{")), "pos doc lineno"),
        (DivisionByZero("by zero"), ""),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode cmd stdout"),
        (urllib.error.HTTPError("http://shop.example", 402, "Pay", {}, None), "code reason url"),
        (psycopg.errors.UniqueViolation("twice"), "sqlstate"),
        (sa.exc.NoResultFound("none"), "code"),
        (celery.exceptions.SoftTimeLimitExceeded(5), ""),
        (celery.exceptions.MaxRetriesExceededError("enough", task_args=[1]), "task_args"),
        (celery.exceptions.Reject("no", requeue=True), "requeue"),
        (Cancelled("why", timed_out=True), "reason timed_out"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_class_arguments_and_attributes(error, attributes):
    again = back(error)
    assert (type(again), exact(again.args)) == (type(error), exact(error.args))
    assert str(again) == str(error)
    for name in attributes.split():
        assert exact(getattr(again, name)) == exact(getattr(error, name))


def test_every_builtin_exception():
    for cls in vars(builtins).values():
        if isinstance(cls, type) and issubclass(cls, BaseException):
            args = ("several", [ValueError()]) if issubclass(cls, BaseExceptionGroup) else ()
            error = cls.__new__(cls, *args)
            assert type(back(error)) is type(error)


@given(VALUES, VALUES)
@pytest.mark.slow
def test_any_storable_argument_and_attribute(argument, attribute):
    error = ValueError(argument)
    error.detail = attribute
    again = back(error)
    assert exact([again.args, again.detail]) == exact([error.args, attribute])


def test_errors_inside_errors():
    error = sa.exc.IntegrityError("INSERT", {"id": 1}, psycopg.errors.UniqueViolation("twice"))
    error.__cause__ = urllib.error.URLError(ConnectionRefusedError(111, "refused"))
    error.itself = error
    error.add_note("while paying")
    again = back(error)
    assert (type(again), str(again)) == (type(error), str(error))
    assert type(again.orig) is psycopg.errors.UniqueViolation
    assert (again.__cause__.reason.errno, again.__notes__) == (111, ["while paying"])


def test_an_error_that_is_its_own_argument():
    again = back(celery.exceptions.Retry("later", exc=KeyError("k"), when=5))
    assert (type(again), again.when, again.exc.args) == (celery.exceptions.Retry, 5, ("k",))


def test_an_error_from_a_real_database():
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        error = raised(lambda: connection.exec_driver_sql("SELECT nothing_here"))
    again = back(error)
    assert (type(again), str(again)) == (sa.exc.OperationalError, str(error))
    assert again.orig.sqlite_errorname == "SQLITE_ERROR"


@pytest.mark.parametrize("given", [0, "x", b"\xff", -(2**70)])
def test_a_validation_error(given):
    adapter = pydantic.TypeAdapter(dict[str, list[pydantic.PositiveInt]])
    error = raised(lambda: adapter.validate_python({"counts": [1, given]}))
    again = back(error)
    assert (type(again), again.title) == (pydantic.ValidationError, error.title)
    assert again.errors(include_url=False) == error.errors(include_url=False)


def test_compiled_classes_that_need_arguments():
    assert isinstance(back(pydantic_core.PydanticCustomError("kind", "text")), ValueError)
    assert str(back(pydantic_core.PydanticKnownError("missing"))) == "Field required"


def test_a_group_keeps_every_class_of_its_members():
    inner = ExceptionGroup("inner", [Frozen(3)])
    again = back(ExceptionGroup("outer", [*map(ValueError, range(500)), KeyError("k"), inner]))
    assert (type(again), again.message) == (ExceptionGroup, "outer")
    assert again.subgroup(KeyError).exceptions[0].args == ("k",)
    assert again.exceptions[-1].exceptions[0].amount == 3


def test_a_local_class():
    class Reason(enum.Enum):
        LATE = 1

    class Local(Exception):
        pass

    again = back(Local(Reason.LATE))
    assert (type(again), again.args) == (Local, (Reason.LATE,))


GATEWAY = """
import enum
class Why{0}(enum.Enum):
    FUNDS = 1
class Refused{0}(ConnectionError):
    pass
"""


def stored_by_a_module_that_is_gone(suffix, *texts):
    with pytest.MonkeyPatch.context() as patch:
        old = vars(module(patch, "gateway", GATEWAY.format(suffix)))
        stored = [failures.encode(old[f"Refused{suffix}"](t)) for t in texts]
        stored.append(failures.encode(old[f"Refused{suffix}"](old[f"Why{suffix}"].FUNDS)))
    old.clear()
    layout_of.cache_clear()
    gc.collect()
    return stored


def test_a_class_that_has_moved(monkeypatch):
    [stored] = stored_by_a_module_that_is_gone("Moved")
    stand_in = failures.decode(stored)
    new = module(monkeypatch, "payments", GATEWAY.format("Moved"))
    for each in (stored, failures.encode(stand_in)):
        assert type(failures.decode(each)) is new.RefusedMoved
    assert failures.decode(stored).args == (new.WhyMoved.FUNDS,)


def test_a_class_that_is_not_loaded_is_caught_by_its_base(tmp_path, monkeypatch):
    stored = stored_by_a_module_that_is_gone("Absent", "first", "second")
    (tmp_path / "gateway.py").write_text(GATEWAY.format("Absent"))
    monkeypatch.syspath_prepend(tmp_path)
    errors = [*map(failures.decode, stored)]
    assert all(isinstance(error, ConnectionError) for error in errors)
    assert [str(error) for error in errors[:2]] == ["first", "second"]
    assert (type(errors[2]).__name__, errors[2].args) == ("RefusedAbsent", ("FUNDS",))
    assert "gateway" not in sys.modules


def test_what_cannot_be_stored_can_be_shown_and_not_used():
    error = ValueError(range, Unprintable(), 3)
    error.socket, error.status = object(), 402
    again = back(error)
    assert repr(again.args) == "(<class 'range'>, (its __repr__ failed), 3)"
    assert again.status == 402
    with pytest.raises(CodecError, match="uses socket of a stored error"):
        len(again.socket)


def test_a_message_that_needs_what_was_left_out():
    class Remote(Exception):
        def __str__(self):
            return self.response.__name__

    error = Remote()
    error.response = json
    again = back(error)
    assert isinstance(again, Remote) and str(again) == "json"


def test_an_error_whose_own_methods_are_broken():
    stored = failures.encode(Hostile(1))
    again = failures.decode(stored)
    assert isinstance(again, Hostile) and again.args == (1,)
    assert str(failures.summary(stored)) == "Hostile: (its __str__ failed)"


@pytest.mark.slow
def test_a_huge_or_deep_error_stays_small():
    wide = ValueError(*["x" * MIB] * 20)
    vars(wide).update({f"body{n}": bytes(200_000) for n in range(200)}, status=402)
    deep = ValueError()
    for _ in range(2000):
        deep = ExceptionGroup("deeper", [deep])
    for error in (wide, ExceptionGroup("many", [wide] * 3), deep):
        stored = failures.encode(error)
        assert len(stored) < 2 * MIB
        assert isinstance(failures.decode(stored), Exception)
    assert back(wide).status == 402


@given(st.data())
def test_mutated_bytes_give_an_exception_or_a_codec_error(data):
    stored = bytearray(failures.encode(Declined(Code.STOLEN, charge=KeyError(1))))
    stored[data.draw(st.integers(0, len(stored) - 1))] = data.draw(st.integers(0, 255))
    try:
        again = failures.decode(bytes(stored))
    except CodecError:
        return
    assert isinstance(again, BaseException)
