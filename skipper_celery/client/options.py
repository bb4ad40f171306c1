"""This module checks the options that a handle starts its run with."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict

from skipper_engine.clock import Duration, instant, nanos, positive_nanos
from skipper_engine.errors import did_you_mean
from skipper_engine.limits import PRIORITY, checked_name
from skipper_engine.runs import StartOptions

NO_OPTIONS = StartOptions()


class CommonOptions(TypedDict, total=False):
    """These options apply to one run or to many."""

    queue: str | None
    countdown: Duration | None
    eta: datetime | None
    timeout: Duration | None
    tags: Mapping[str, str] | None
    # Runs with a higher one go first. The default is 0.
    priority: int | None


class HandleOptions(CommonOptions, total=False):
    """These are the options of `handle`."""

    undo_with_parent: bool
    # What a start does if a run with the id has ended: nothing, or start it afresh.
    if_ended: Literal["keep", "restart"]
    # The run begins once starts have paused for this long, or `max_wait` after the first.
    debounce: Duration | None
    max_wait: Duration | None


def start_options(**given: Any) -> StartOptions:
    if not given:
        return NO_OPTIONS
    for name in given.keys() - (known := HandleOptions.__optional_keys__):
        raise TypeError(f"A run has no option {name}.{did_you_mean(name, known)}")
    given = {name: value for name, value in given.items() if value is not None}
    if len(when := sorted(given.keys() & {"countdown", "eta", "debounce"})) > 1:
        article = "an" if when[1] == "eta" else "a"
        raise ValueError(f"Give a run a {when[0]} or {article} {when[1]}, not both.")
    if "max_wait" in given and "debounce" not in given:
        raise ValueError("max_wait is the longest that a debounce may take, so it needs one.")
    if (if_ended := given.get("if_ended", "keep")) not in ("keep", "restart"):
        raise ValueError(f"if_ended must be 'keep' or 'restart', not {if_ended!r}.")
    if given.get("if_ended") == "keep" and "debounce" in given:
        raise ValueError("A debounced start always restarts an ended run. Leave if_ended out.")
    lengths = given.keys() & {"timeout", "debounce", "max_wait"}
    return StartOptions(
        queue=checked_name("queue", given["queue"]) if "queue" in given else None,
        countdown=nanos("countdown", given.get("countdown", 0)),
        eta=instant("eta", given["eta"]) if "eta" in given else None,
        tags=checked_tags(given.get("tags")),
        undo_with_parent=bool(given.get("undo_with_parent", True)),
        priority=_priority(given["priority"]) if "priority" in given else None,
        restarts=if_ended == "restart",
        **dict[str, Any]({name: positive_nanos(name, given[name]) for name in lengths}),
    )


def checked_tags(tags: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(tags, Mapping | None):
        raise TypeError(f"tags must be a dict, such as {{'order': '42'}}, not {tags!r}.")
    return {
        checked_name("A tag's name", name): checked_name(f"The tag {name!r}", value)
        for name, value in (tags or {}).items()
    }


def _priority(given: object) -> int:
    if isinstance(given, bool) or not isinstance(given, int) or abs(given) > PRIORITY:
        raise ValueError(
            f"priority must be a whole number from -{PRIORITY} to {PRIORITY}, not {given!r}. "
            "Higher goes first, and the default is 0."
        )
    return int(given)
