"""The site, its API and the command line mask the fields that are declared with repr=False."""

import json
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from click.testing import CliRunner

import skipper_celery as sk
from skipper_celery.cli import main
from skipper_engine.codec.values import ValueCodec
from tests.machines.parts import S, stays
from tests.support.asserting import undeploy

NUMBER = "4242424242424242"


@dataclass(frozen=True)
class PaymentCard:
    holder: str
    number: str = field(repr=False)


class ModelCard(pydantic.BaseModel):
    holder: str
    number: str = pydantic.Field(repr=False)


@pydantic.dataclasses.dataclass
class CheckedCard:
    holder: str
    number: Annotated[str, pydantic.Field(repr=False)]


@dataclass
class InheritedCard(CheckedCard):
    pass


class CardWallet(pydantic.BaseModel):
    cards: dict[str, list[PaymentCard | ModelCard | CheckedCard]]


class CardEvent(sk.Event): ...


class CardSwiped(CardEvent):
    wallet: CardWallet
    pin: str = field(repr=False)


CARDS = [
    kind(holder="ann", number=NUMBER)
    for kind in (PaymentCard, ModelCard, CheckedCard, InheritedCard)
]
WALLET = CardWallet(cards={"own": CARDS})
MASKED = {"cards": {"own": [{"holder": "ann", "number": "***"}] * 4}}


@pytest.fixture
def cli(skipper):
    def cli(*words):
        result = CliRunner().invoke(main, words, obj=skipper, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return cli


@pytest.fixture
def shown(site, cli):
    """All that the site and the commands show of a run."""

    def shown(id, tabs=("timeline",)):
        responses = [site.get("runs"), site.get("run", id=id)]
        responses += [site.get(f"run/{tab}", id=id) for tab in tabs]
        pages = [site.open("/runs"), *(site.run(id, tab=tab) for tab in tabs)]
        assert {r.status_code for r in responses} | {page.status for page in pages} == {200}
        commands = [cli("list", "--json"), cli("show", id, "-v"), cli("show", id, "--json")]
        return "".join([*(r.text for r in responses), *(page.html for page in pages), *commands])

    return shown


@pytest.fixture
def paying(h):
    @sk.action
    def verify(wallet: CardWallet) -> CardWallet:
        return wallet

    class Paying(sk.Workflow):
        wallet: CardWallet | None = sk.state_field(None)

        def run(self, wallet: CardWallet) -> CardWallet:
            sk.wait_until(lambda: self.wallet is not None)
            return verify.delay(verify(wallet)).result()

        @sk.signal
        def keep(self, wallet: CardWallet) -> CardWallet:
            self.wallet = wallet
            return wallet

        @sk.query
        def kept(self) -> CardWallet | None:
            return self.wallet

    return Paying.handle("r").start(WALLET)


@pytest.mark.parametrize("has_code", [True, False])
def test_every_value_of_a_workflow(h, skipper, site, shown, paying, has_code):
    paying.signal("keep", WALLET)
    h.drain()
    assert (paying.result(), paying.describe().input) == (WALLET, {"wallet": WALLET})
    if not has_code:
        undeploy(paying)

    assert NUMBER not in shown("r")
    told, entries = site.get("run", id="r").json, site.get("run/timeline", id="r").json["entries"]
    assert [told["input"]["wallet"], told["fields"]["wallet"], told["result"]] == [MASKED] * 3
    calls = [entry for entry in entries if entry["name"] in ("keep", "verify") and entry["result"]]
    assert [(e["arguments"], e["result"]) for e in calls] == [({"wallet": MASKED}, MASKED)] * 3
    if not has_code:
        assert skipper.handle("r").describe().result["cards"]["own"][0]["number"] == NUMBER


def test_the_answers_of_commands(cli, paying):
    @sk.workflow
    def issue() -> CardWallet:
        return WALLET

    paying.signal("keep", WALLET).result()
    assert json.loads(cli("start", "issue", "--wait", "5s")) == MASKED
    assert json.loads(cli("query", "r", "kept")) == MASKED


@pytest.mark.parametrize("has_code", [True, False])
def test_the_events_of_a_machine(h, skipper, site, shown, has_code):
    class Till(sk.StateMachine[S, CardEvent, CardWallet]):
        initial = S.A

        def define(self, m):
            m.state(S.A).on(CardSwiped, stays)

    till = Till.handle("r").start(WALLET)
    till.send(CardSwiped(WALLET, NUMBER))
    h.drain()
    assert till.snapshot().event_history[0].event.pin == NUMBER
    if not has_code:
        undeploy(till)

    assert NUMBER not in shown("r", ("timeline", "transitions", "events", "states"))
    (record,) = site.get("run/events", id="r").json["entries"]
    assert record["event"]["fields"] == {"wallet": MASKED, "pin": "***"}
    (event,) = [entry for entry in skipper.handle("r").history() if entry.kind == "event"]
    assert event.arguments["pin"] == NUMBER


def test_fields_that_no_loaded_class_declares_are_masked(h, site, shown):
    @dataclass
    class Gone:
        __stored_name__ = "GoneCard"
        number: str = field(repr=False)

    @dataclass
    class Changed:
        holder: str
        pan: str = field(repr=False)

    @sk.workflow
    def pay(gone: Gone, changed: Changed) -> None: ...

    run = pay.handle("r").start(Gone(NUMBER), Changed("ann", NUMBER))
    undeploy(run)
    del Gone.__stored_name__, Changed.__dataclass_fields__["pan"]

    assert NUMBER not in shown("r")
    masked = {"gone": {"number": "***"}, "changed": {"holder": "ann", "pan": "***"}}
    assert site.get("run", id="r").json["input"] == masked


def test_a_value_that_cannot_be_read_as_plain_data_is_not_shown(h, shown):
    @sk.workflow
    def pay(cards: frozenset[PaymentCard]) -> None: ...

    undeploy(pay.handle("r").start(frozenset(CARDS[:1])))
    assert NUMBER not in shown("r")
    assert "bytes that can" in shown("r")


def holding(hint, hidden):
    @dataclass
    class Holder:
        secret: hint = field(repr=not hidden)

    return Holder


Before, After = Enum("Word", ["OPEN_SESAME"]), Enum("Word", ["OTHER"])


class Link(pydantic.AnyUrl):
    __stored_name__ = type(Path()).__name__


@pytest.mark.parametrize("hidden", [True, False])
@pytest.mark.parametrize(
    ("value", "stored_as", "read_as"),
    [
        ("OPEN_SESAME", str, Literal["other"]),
        ({"OPEN_SESAME": "1"}, dict, dict[str, int]),
        ({"OPEN_SESAME": object()}, dict, dict),
        (Before.OPEN_SESAME, Before, After),
    ],
)
def test_a_refusal_quotes_nothing_from_a_hidden_field(value, stored_as, read_as, hidden):
    old, new = holding(stored_as, hidden), holding(read_as, hidden)
    with pytest.raises(sk.CodecError, match=r"input\.secret") as refused:
        ValueCodec("input", new).decode(ValueCodec("input", old).encode(old(value)))
    assert ("OPEN_SESAME" in str(refused.value)) is not hidden


def test_pydantic_quotes_nothing_from_a_hidden_field():
    old, new = holding(Path, True), holding(Link, True)
    with pytest.raises(sk.CodecError, match="no longer a valid Link") as refused:
        ValueCodec("input", new).decode(ValueCodec("input", old).encode(old(Path(NUMBER))))
    assert NUMBER not in str(refused.value)
