"""Real libraries' subclasses and stand-ins of builtins come back as plain values."""

from collections import ChainMap, UserDict, defaultdict
from datetime import UTC, date, datetime, timedelta
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pendulum
import pytest
import pytz
import stripe

import skipper_celery as sk
from tests.codec.helpers import exact
from tests.ordinary.parts import CHARGE, Level, Sku, Tier, giving

BERLIN = ZoneInfo("Europe/Berlin")
# This hour comes twice in Berlin.
TWICE = datetime(2030, 10, 27, 2, 30)


@pytest.mark.parametrize(
    ("value", "hint", "wanted"),
    [
        (Tier.GOLD, str, "gold"),
        (Level.HIGH, int, 3),
        ({Tier.GOLD: [Level.HIGH]}, dict[str, list[int]], {"gold": [3]}),
        (Sku("a"), Any, "a"),
        (defaultdict(list, a=[1]), dict[str, list[int]], {"a": [1]}),
        (defaultdict(lambda: 5, a=1), Any, {"a": 1}),
        (MappingProxyType({"a": 1}), Any, {"a": 1}),
        (ChainMap({"a": 1}), Any, {"a": 1}),
        (UserDict(a=1), Any, {"a": 1}),
        ({"b": 1, "a": 2}.keys(), Any, ["b", "a"]),
        (np.int64(3), int, 3),
        (np.float32(0.5), float, 0.5),
        (np.float64(0.1), Any, 0.1),
        (np.bool_(True), bool, True),
        (np.str_("a"), str, "a"),
        (np.datetime64("2030-01-02"), date, date(2030, 1, 2)),
        (pendulum.date(2030, 1, 2), date, date(2030, 1, 2)),
        (pendulum.duration(days=9, seconds=5), timedelta, timedelta(days=9, seconds=5)),
        *(
            (moment, datetime, TWICE.replace(tzinfo=BERLIN, fold=fold))
            for fold in (0, 1)
            for moment in (
                pytz.timezone("Europe/Berlin").localize(TWICE, is_dst=not fold),
                TWICE.replace(tzinfo=dateutil.tz.gettz("Europe/Berlin"), fold=fold),
                pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Berlin", fold=fold),
            )
        ),
    ],
    ids=lambda part: type(part).__name__,
)
def test_what_no_annotation_names_comes_back_plain(seen_twice, value, hint, wanted):
    assert exact(seen_twice(giving(value, hint))) == exact([wanted, wanted])


@pytest.mark.parametrize(
    "zone", [pytz.utc, pytz.FixedOffset(90), dateutil.tz.tzutc(), dateutil.tz.tzlocal()], ids=repr
)
def test_any_other_zone_keeps_its_offset(seen_twice, zone):
    moment = datetime(2030, 1, 1, tzinfo=UTC).astimezone(zone)
    assert [back.isoformat() for back in seen_twice(giving(moment))] == [moment.isoformat()] * 2


DJANGO = """
    import django
    from django.conf import settings
    settings.configure(INSTALLED_APPS=["django.contrib.contenttypes"])
    django.setup()
    from django.contrib.contenttypes.models import ContentType
    from django.db import models
    from django.http import QueryDict
    from django.template import Context, Engine
    from django.utils.functional import SimpleLazyObject
    from django.utils.translation import gettext_lazy
    import skipper_celery as sk
    from skipper_celery.testing import Harness

    class Size(models.TextChoices):
        SMALL = "s"

    @sk.action
    def render() -> list[str]:
        page = Engine().from_string("Hi {{ name }}").render(Context({"name": "<b>"}))
        return [page, gettext_lazy("Yes"), Size.SMALL, SimpleLazyObject(lambda: "late")]

    @sk.action
    def form():
        return QueryDict("a=1")

    @sk.action
    def row():
        return ContentType(pk=1)

    @sk.workflow
    def mail() -> None:
        print([(type(text).__name__, text) for text in render()], form())
        row()

    with Harness():
        print(mail.handle().start_inline().describe().reason)
"""


@pytest.mark.slow
def test_djangos_strings_come_back_plain_and_its_rows_are_refused(python):
    values, reason = python(DJANGO).splitlines()
    texts = [("str", text) for text in ("Hi &lt;b&gt;", "Yes", "s", "late")]
    assert values == f"{texts} {{'a': '1'}}"
    assert "pass its primary key" in reason


def test_a_stripe_object_that_nothing_names_comes_back_as_a_dict(seen_twice):
    charge = stripe.Charge.construct_from(CHARGE, "sk_test_none")
    assert exact(seen_twice(giving(charge))) == exact([CHARGE, CHARGE])


def test_a_state_field_may_be_a_defaultdict(h):
    class Tally(sk.Workflow):
        votes: defaultdict[str, list[int]] = sk.state_field(factory=lambda: defaultdict(list))

        def run(self) -> dict[str, list[int]]:
            self.votes["a"].append(0)
            sk.sleep(1)
            self.votes["c"].append(2)
            return self.votes

        @sk.signal
        def vote(self, name: str) -> None:
            self.votes[name].append(1)

    run = Tally.handle().start()
    run.signal(Tally.vote, "b")
    h.advance(1)
    assert run.result() == {"a": [0], "b": [1], "c": [2]}
