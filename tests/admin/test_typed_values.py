"""Dates, times and amounts as people type them, on the site and on the command line."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Literal

import pydantic
import pytest
from click.testing import CliRunner

import skipper_celery as sk
from skipper_celery.cli import main, parameters
from skipper_celery.operating.parse_arguments import Text, value

FEBRUARY = datetime(2027, 2, 1, tzinfo=UTC)
BERLIN = timezone(timedelta(hours=1))


@dataclass
class Invoice:
    due: datetime
    lines: list[Decimal]


class Visit(pydantic.BaseModel):
    on: date | None


class Renamed(pydantic.BaseModel):
    at: datetime = pydantic.Field(validation_alias="when")


def test_what_can_be_read_for_certain_is():
    for hint, typed, meant in [
        (datetime, "20270201", FEBRUARY),
        (datetime, "2027-02-01", FEBRUARY),
        (datetime, " 2027/2/1 9:30 ", FEBRUARY.replace(hour=9, minute=30)),
        (datetime, "2027-02-01T00:00:00 UTC", FEBRUARY),
        (datetime, "2027-02-01T01:00:00.000+01:00", datetime(2027, 2, 1, 1, tzinfo=BERLIN)),
        (datetime | None, "null", None),
        (pydantic.NaiveDatetime, "20270201", datetime(2027, 2, 1)),
        (date, "20270201", date(2027, 2, 1)),
        (time, "9:00", time(9)),
        (timedelta, "90m", timedelta(minutes=90)),
        (timedelta, "1:30:00", timedelta(minutes=90)),
        (timedelta, "PT1H30M", timedelta(minutes=90)),
        (Decimal, "49,90", Decimal("49.90")),
        (Decimal, "-0.10", Decimal("-0.10")),
        (float, "1,5", 1.5),
        (int, " 1_000", 1000),
        (str | date, "20270201", "20270201"),
        (
            Invoice,
            '{"due": "20270201", "lines": ["1,5", 2.10]}',
            Invoice(FEBRUARY, [1.5, Decimal("2.10")]),
        ),
        (datetime | Literal["now"], "20270201", FEBRUARY),
        (datetime | Literal["now"], "now", "now"),
        (dict[datetime, int], '{"20270201": 1}', {FEBRUARY: 1}),
        (Renamed, '{"when": "20270201"}', Renamed(when=FEBRUARY)),
        (Renamed | Invoice, '{"due": "20270201", "lines": []}', Invoice(FEBRUARY, [])),
        (Visit, '{"on": "20270201"}', Visit(on=date(2027, 2, 1))),
    ]:
        assert (typed, value(hint, Text(typed))) == (typed, meant)
    assert str(value(Decimal, Text("49,90"))) == "49.90"


def test_anything_else_is_told_the_form():
    for hint, texts, words in [
        (
            datetime,
            ["31/01/2027", "01.02.2027", "1701011200000", "1700000000", "9:00"],
            "2030-01-31",
        ),
        (datetime, ["2027-02-30", "2027-02-01 9:00 pm", "2027-02-01 09:00 CET", "2027"], "in UTC"),
        (date, ["0", "1/2/27", "2027-02-01 23:00-05:00"], "the year first"),
        (time, ["900", "9", "9pm", "25:00"], "09:00"),
        (timedelta, ["90", "1:30", "soon"], "with its unit"),
        (Decimal, ["1,000", "1.234,50", "1 000", "$5", "NaN"], "1049.90"),
        (float, ["1e999"], "1049.90"),
        (Invoice, ['{"due": "2027-02-01"'], "not valid JSON"),
        (int, ["1.000", "1,000", "1e3"], "whole number"),
        (Invoice, ['{"due": 1700000000, "lines": []}'], "due: '1700000000' can't be read"),
        (list[date], ['["2027-02-01", "2/1/27"]'], "1: '2/1/27'"),
    ]:
        for text in texts:
            with pytest.raises(sk.ArgumentError, match=words):
                pytest.fail(f"{text!r} was read as {value(hint, Text(text))!r}")


def test_the_padding_of_base64_names_no_parameter():
    words = ["dG9rZW4=", "dG9rZQ==", "note=", "token=dG9rZQ=="]
    assert parameters.call(words) == (words[:2], {"note": "", "token": "dG9rZQ=="})


def test_the_site_its_api_and_the_commands_read_alike(h, site, skipper):
    class Reminder(sk.Workflow):
        times: list[datetime] = sk.state_field(factory=list)

        def run(self) -> None:
            sk.wait_until(lambda: False)

        @sk.signal
        def at(self, when: datetime) -> None:
            self.times.append(when)

    run = Reminder.handle("r").start()
    for text, is_read in [("20270201", True), ("31/01/2027", False)]:
        answers = [
            site.submit(site.run("r"), "name=at", when=text).text,
            site.post("run/signal", {"name": "at", "args": [text]}, id="r").text,
            CliRunner().invoke(main, ["signal", "r", "at", text], obj=skipper).output,
        ]
        assert [f"when: '{text}' can't be read" in one for one in answers] == [not is_read] * 3
    h.drain()
    assert run.fields()["times"] == [FEBRUARY] * 3
