"""The command line, on the harness."""

import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

import pytest

import skipper_celery as sk
from skipper_celery.operating import bulk
from tests.store.helpers import sql
from tests.store.test_migrations import differences
from tests.support.asserting import DAY, raising, status, undeploy


@dataclass
class Basket:
    sku: str
    total: Decimal


class Door(Enum):
    SHUT = auto()
    OPEN = auto()


class DoorEvent(sk.Event): ...


class Unlock(DoorEvent):
    code: str
    towards: Door = Door.OPEN


class Lock(sk.StateMachine[Door, DoorEvent, None], name="commands.Lock"):
    initial = Door.SHUT

    def define(self, m):
        m.state(Door.SHUT).on(Unlock, lambda event: sk.transition_to(event.towards))
        m.state(Door.OPEN).terminal()


@pytest.fixture
def database_url():
    return "sqlite://"


@pytest.fixture
def order(shop):
    class Order(sk.Workflow):
        note: str | None = sk.state_field(None)

        def run(self, basket: Basket | None = None, ref: str = "") -> tuple:
            payment = shop.charge("a")
            sk.wait_until(lambda: self.note is not None, timeout=DAY)
            return payment, ref

        @sk.signal
        def say(self, note: str, share: Decimal = Decimal(1)) -> Decimal:
            self.note = note[0] and note
            return share

        @sk.query
        def noted(self, times: int) -> str:
            return self.note * times

    return Order


@pytest.fixture
def blocked(shop, order):
    for n in range(3):
        shop.during["charge a"] = raising(TypeError(f"bad card {n}"))
        order.handle(f"r{n}", tags={"shop": "even" if n % 2 == 0 else "odd"}).start_inline()
    return [order.handle(f"r{n}") for n in range(3)]


def test_values_follow_their_annotations(h, run, order):
    basket = '{"sku": "7", "total": 49.90}'
    assert run("start", "Order", basket, "ref=42", "--id", "r", "--tag", "a=b=c") == "r\n"
    started = order.handle("r").describe()
    assert started.input == {"basket": Basket("7", Decimal("49.90")), "ref": "42"}
    assert started.tags == {"a": "b=c"}
    sent = run("signal", "r", "say", "007", "share=0.10", "--wait", "1s", "--json")
    assert sent == {"id": "r", "number": 1, "result": "0.10"}
    assert run("query", "r", "noted", "2") == '"007007"\n'
    assert run("start", "Order", basket, "42", "--id", "r", "--wait", "1", "--json")["result"] == [
        "pay-a",
        "42",
    ]


def test_a_machine(h, run):
    run("start", "commands.Lock", "--id", "door")
    for _ in range(2):
        sent = run(
            "send", "door", "Unlock", "1234", "towards=OPEN", "--once", "k", "--wait", "1", "--json"
        )
    assert sent["result"] == {"outcome": "TRANSITION", "state": "OPEN"}
    assert run("show", "door", "--json")["state"] == "OPEN"
    assert "s_SHUT --> s_OPEN: Unlock (1)" in run("diagram", "--run", "door")
    assert "[*] --> s_SHUT" in run("diagram", "commands.Lock")


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("show nobody", 3, "no run with the id"),
        ("retry nobody --dry-run", 3, "no run with the id"),
        ("start Ordre", 2, "Did you mean 'Order'"),
        ("start Order 5", 2, "basket should be"),
        ('start Order {"sku":"7"}', 2, "total: Field required"),
        ("start Order ref=other --id r", 1, "other input"),
        ("start Order --wait 1s", 4, "still WAITING"),
        ("signal r sey x", 2, "Did you mean 'say'"),
        ("signal r say", 2, "say(note, share)"),
        ("send r Unlock", 2, "not a state machine"),
        ("diagram Order", 2, "not a state machine"),
        ("retry r", 1, "nothing to retry"),
        ("discard r", 1, "not stuck at a signal"),
        ("cancel", 2, "either their ids, or filters"),
        ("cancel r --status WAITING", 2, "either their ids, or filters"),
        ("cancel --yes --search=", 2, "1 to 200"),
        ("resolve --workflow Order", 2, "--action"),
        ("purge --older-than 30", 2, "no unit"),
        ("list --created-after yesterday", 2, "like 2h"),
        ("pause Ordre", 2, "Did you mean 'Order'"),
    ],
)
def test_errors_and_their_exit_codes(run, order, words, code, said):
    order.handle("r").start_inline()
    assert said in run(*words.split(), code=code)
    assert status(order.handle("r")) == "WAITING"


def test_list(run, blocked):
    table = run("list", "--status", "blocked", "--limit", "2")
    assert "TypeError: bad card 2" in table and "r0" not in table and "There are more" in table
    assert [found["id"] for found in run("list", "--tag", "shop=even", "--json")] == ["r2", "r0"]
    assert run("list", "--action", "charge", "--count") == "3\n"
    assert "No run matches" in run("list", "--search", "zzz")


def test_show(h, run, blocked):
    told = run("show", "r0")
    for words in ("BLOCKED", "Call retry()", "action charge", "attempt 1", "Traceback"):
        assert words in told
    assert "skipper_engine" not in told
    run("retry", "r0", "--by", "ann")
    h.drain()
    assert "by ann" in run("show", "r0") and "Traceback" not in run("show", "r0")
    assert "Traceback" in run("show", "r0", "--verbose")
    last = run("show", "r0", "--json", "--last", "1")
    assert (last["fields"], last["history_length"], len(last["history"])) == ({"note": None}, 5, 1)


def test_show_needs_neither_the_code_nor_a_sound_history(h, run, blocked):
    undeploy(blocked[0])
    assert "action charge" in run("show", "r0")
    sql(h.engine.store, "UPDATE skipper_runs SET history = x'0102030405060708'")
    assert "damaged" in run("show", "r0")


def test_users_text_cannot_steer_the_terminal(run, shop, order):
    nasty = "\x1b]0;title\x07\r\x9b2J\u202e"
    shop.during["charge a"] = raising(TypeError(nasty))
    order.handle(nasty, tags={nasty: nasty}).start_inline(ref=nasty + "\ud800")
    printed = [
        run("list"),
        run("show", nasty, "-v"),
        run("retry", "--dry-run", "--search", "title"),
    ]
    printed.append(run("discard", nasty, "other", code=1))
    for text in printed:
        assert "title" in text
        assert "\x1b]" not in text and not set("\x07\r\x9b\u202e") & set(text)


def test_a_bulk_repair_shows_and_asks_first(h, run, blocked):
    assert run("retry", "--tag", "shop=even", "--dry-run", "--json")["runs"] == ["r0", "r2"]
    assert "2  BLOCKED Order" in run("retry", "--tag", "shop=even", input="n\n", code=1)
    run("retry", "--tag", "shop=even", input="", code=1)
    assert [status(one) for one in blocked] == ["BLOCKED"] * 3
    assert "Done: 2." in run("retry", "--tag", "shop=even", input="y\n")
    h.drain()
    assert [status(one) for one in blocked] == ["WAITING", "BLOCKED", "WAITING"]


def test_it_keeps_its_rate_and_spares_runs_that_have_healed(h, run, blocked, monkeypatch):
    pauses = []

    def sleep(seconds):
        pauses.append(round(seconds, -2))
        if len(pauses) == 1:
            blocked[1].retry()

    monkeypatch.setattr(bulk.time, "sleep", sleep)
    tally = run("cancel", "--status", "BLOCKED", "--force", "--rate", "0.001", "--yes", "--json")
    assert (tally["done"], tally["skipped"], pauses) == (["r0", "r2"], ["r1"], [1000, 1000])


def test_one_refusal_does_not_stop_the_rest(h, run, order, blocked):
    tally = run("resolve", "nobody", "r1", "--value", "123", "--json", code=1)
    assert (list(tally["refused"]), tally["done"]) == (["nobody"], ["r1"])
    blocked[1].signal(order.say, "")
    h.drain()
    assert run("discard", "--reason", "IndexError", "--yes", "--json")["done"] == ["r1"]
    blocked[1].signal(order.say, "ok")
    assert blocked[1].result() == ("123", "")


def test_pause_resume_and_purge(h, run, order):
    assert "ann" in run("pause", "Order", "--by", "ann")
    order.handle("r").start_inline()
    assert run("resume", "Order", "--json") == {"released": 1}
    assert run("pause", "--json") == []
    h.advance(3 * DAY)
    assert "Would delete: 1." in run("purge", "--older-than", "1d", "--dry-run")
    run("purge", "--older-than", "1d", input="n\n", code=1)
    assert "Deleted: 1." in run("purge", "--older-than", "1d", "--yes")
    assert run("list", "--json") == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mariadb"])
def test_the_printed_sql_makes_the_tables(request, skipper, run, kind):
    skipper.app.conf.skipper_database_url = request.getfixturevalue(f"{kind}_url")
    script, store = run("migrate", "--sql"), skipper.engine.store
    request.addfinalizer(store.database.close)
    assert store.database.version() is None
    with store.database.engine.connect() as connection:
        for statement in filter(str.strip, script.split(";")):
            connection.exec_driver_sql(statement)
    assert store.database.has_tables() and differences(store) == []
    assert "skipper_tags" not in (upgrade := run("migrate", "--sql", "--since", "0001"))
    assert "skipper_feeds" in upgrade
    assert "CREATE" not in run("migrate", "--sql", "--since", "0005")


@pytest.mark.slow
def test_celery_has_the_command_and_pays_little_for_it(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import celery, skipper_celery as sk\n"
        "app = celery.Celery(broker='memory://')\n"
        "sk.Skipper(app, database_url='sqlite:///shop.db')\n"
    )

    def output_of(*words):
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True)

    assert output_of("-m", "celery", "-A", "shop", "skipper", "list", "--json") == "[]\n"
    loaded = output_of("-c", "import celery.bin.celery, sys; print(*sys.modules)").split()
    assert "skipper_celery.cli" in loaded
    assert not {"sqlalchemy", "pydantic", "skipper_engine"} & set(loaded)
