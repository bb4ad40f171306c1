"""What several tests of values use."""

import enum
from typing import Any

import skipper_celery as sk

CHARGE = {"id": "ch_1", "object": "charge", "outcome": {"type": "authorized"}}


def giving(value, hint=Any):
    def give():
        return value

    give.__annotations__["return"] = hint
    return sk.action(give)


class Tier(enum.StrEnum):
    GOLD = "gold"


class Level(enum.IntEnum):
    HIGH = 3


class Sku(str):
    __slots__ = ()
