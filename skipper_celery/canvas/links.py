"""This module tells whether two starts of one run have the same links, chain and chord."""

from collections.abc import Mapping
from typing import Any

from kombu.utils import json

FOLLOWERS = ("callbacks", "errbacks", "chain", "chord")
# Other options, such as ids, `reply_to`, stamps and an `eta`, differ each time a call is repeated.
_OPTIONS = ("queue", "exchange", "routing_key", "priority", "countdown")
_NESTING = ("chain", "group", "chord")


def fingerprint(request: Mapping[str, Any]) -> object:
    """Return a value that is equal for requests with the same followers, or None if none."""
    found = [
        _unordered(request.get("callbacks")),
        _unordered(request.get("errbacks")),
        _ordered(request.get("chain")),
        _ordered(request.get("chord")),
    ]
    return found if any(found) else None


def _ordered(links: Any) -> list[str]:
    return [*map(_fingerprint_of, [links] if isinstance(links, Mapping) else links or ())]


def _unordered(links: Any) -> list[str]:
    return sorted(_ordered(links))


def _fingerprint_of(link: Mapping[str, Any]) -> str:
    kwargs, options = dict(link.get("kwargs") or {}), link.get("options") or {}
    if link.get("subtask_type") in _NESTING:
        kwargs |= {part: _ordered(kwargs.get(part)) for part in ("tasks", "header", "body")}
    call = [link.get("task"), link.get("args") or [], kwargs, bool(link.get("immutable"))]
    links = [_unordered(options.get(name)) for name in ("link", "link_error", "chord")]
    return str(json.dumps([call, links, [*map(options.get, _OPTIONS)]], sort_keys=True))
