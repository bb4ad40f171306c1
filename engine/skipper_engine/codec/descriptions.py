"""Describes an object that an error holds and the codec refuses. `replicas` rebuilds it.

It keeps what people read in an `except`, and never reads from the network or a database. Of a
request it leaves out the headers and the body, and of a client everything.
"""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from skipper_engine.codec import credential_names
from skipper_engine.codec.advice import is_a_row
from skipper_engine.codec.credentials import redact, redact_data
from skipper_engine.codec.paths import path_of
from skipper_engine.codec.plain import NOT_PLAIN, plain_of
from skipper_engine.codec.redacted_trees import redact_tree

BODY_BYTES = 64 * 1024
_OF_A_RESPONSE = (
    *("status_code", "status", "code", "reason", "reason_phrase", "url", "headers", "encoding"),
    *("ok", "is_success", "is_error", "is_client_error", "is_server_error", "is_redirect"),
    "request",
)
_OF_A_REQUEST = ("method", "url", "real_url")
_A_CLIENT = re.compile("(?i)(client|session|connection|conn|config|settings|renderer)$")
_TEXT_LENGTH = 2000
_MOST_NAMES = 500

# It gives the stored form of a part, from its value and its name.
Keep = Callable[[Any, str], Any]


def describe(value: Any, name: str, package: str, keep: Keep | None) -> dict[str, Any]:
    """Keeps the useful parts, or with no `keep` only the class. `package` is the error's."""
    cls = type(value)
    described: dict[str, Any] = {"class": path_of(cls), "attributes": {}}
    if not (hasattr(cls, "__bool__") or hasattr(cls, "__len__")):
        described["truth"] = True
    if keep and not is_a_row(cls) and not isinstance(value, type):
        is_the_errors_own = cls.__module__.partition(".")[0] == package and name[:1] != "_"
        is_the_errors_own &= not (_A_CLIENT.search(name) or _A_CLIENT.search(cls.__name__))
        with suppress(Exception):  # any of its members may raise, and the rest is then lost
            _fill(described, value, name, is_the_errors_own, keep)
    names = {*dir(cls), *_held(value)} - described["attributes"].keys()
    described["lost"] = sorted(n for n in names if type(n) is str and n[:2] != "__")
    is_open_ended = hasattr(cls, "__getattr__") and "has_keys_as_attributes" not in described
    if is_open_ended or len(described["lost"]) > _MOST_NAMES:
        described |= {"has_any": True, "lost": []}
    return described


def lost(value: Any) -> list[Any]:
    """Gives the stored part for a value of which nothing is kept."""
    described = {"class": path_of(type(value)), "attributes": {}, "lost": [], "has_any": True}
    return ["object", described]


def buffer_body(error: BaseException) -> None:
    """Reads the body of urllib's error, which is the response itself, into memory."""
    held = vars(error)
    held["fp"] = held["file"] = io.BytesIO(held["fp"].read(BODY_BYTES))


def has_unread_body(error: BaseException) -> bool:
    return type(vars(error).get("fp")).__name__ == "HTTPResponse"


def safe_body(body: bytes) -> bytes:
    # It is redacted before it is cut, since a cut could part a credential from what marks it.
    return redact_data(body[: 2 * BODY_BYTES].decode("latin-1")).encode("latin-1")[:BODY_BYTES]


def _fill(described: dict[str, Any], value: Any, name: str, is_own: bool, keep: Keep) -> None:
    wanted: Any = ()
    if _are_headers(value, name):
        described["plain"] = ["headers", _safe_headers(value)]
    elif name.endswith("url"):
        _keep_plain(described, str(value), name, keep)
    elif _is_a_response(value, name):
        wanted = _OF_A_RESPONSE
        described |= {"truth": bool(value), "str": redact(str(value))[:_TEXT_LENGTH]}
        _fill_body(described, value)
    elif all(hasattr(type(value), n) or n in _held(value) for n in _OF_A_REQUEST[:2]):
        wanted = _OF_A_REQUEST
    elif is_own:
        public = (n for n in _held(value) if n[:1] != "_")
        wanted = [n for n in public if not credential_names.is_secret_parameter(n)]
        has_a_text = any("__str__" in vars(base) for base in type(value).__mro__[:-1])
        if has_a_text and len(wanted) == len(_held(value)):
            described["str"] = redact(str(value))[:_TEXT_LENGTH]
    if wanted is not _OF_A_REQUEST and "plain" not in described:
        _fill_plain(described, value, name, keep)
    for attribute in wanted:
        with suppress(Exception):
            described["attributes"][attribute] = keep(getattr(value, attribute), attribute)


def _fill_plain(described: dict[str, Any], value: Any, name: str, keep: Keep) -> None:
    if (plain := plain_of(value)) is NOT_PLAIN or type(plain) is type(value):
        return
    if type(plain) is dict and hasattr(type(value), "__getattr__"):
        plain = {key: value[key] for key in plain}  # which still have attributes of their own
        described["has_keys_as_attributes"] = True
    _keep_plain(described, plain, name, keep)


def _keep_plain(described: dict[str, Any], plain: Any, name: str, keep: Keep) -> None:
    kept = keep(plain, name)
    if not (isinstance(kept, list) and kept[0] == "object"):  # as it is if there is no room
        described["plain"] = kept
    else:
        described.pop("has_keys_as_attributes", None)


def _fill_body(described: dict[str, Any], response: Any) -> None:
    """Keeps a response's body if it has been read already, from where the clients put it."""
    held = _held(response)
    if isinstance(body := held.get("_content", held.get("_body")), bytes):
        encoding = getattr(response, "encoding", None)
        described |= {"body": safe_body(body), "is_cut": len(body) > BODY_BYTES}
        described["encoding"] = encoding if isinstance(encoding, str) else None


def _are_headers(value: Any, name: str) -> bool:
    return name.lower().endswith(("headers", "hdrs")) and hasattr(type(value), "items")


def _safe_headers(value: Any) -> dict[str, str]:
    joined: dict[str, str] = {}
    for name, text in value.items():
        joined[str(name)] = f"{joined[name]}, {text}" if name in joined else str(text)
    return dict(redact_tree(joined, "headers"))


def _is_a_response(value: Any, name: str) -> bool:
    held = _held(value)
    has_a_status = any(isinstance(held.get(key), int) for key in ("status_code", "status"))
    has_headers = "headers" in held or hasattr(type(value), "headers")
    return has_a_status and (has_headers or name == "response" or isinstance(value, Mapping))


def _held(value: Any) -> dict[str, Any]:
    slots = (n for cls in type(value).__mro__ for n in vars(cls).get("__slots__", ()))
    with suppress(Exception):
        held = dict(getattr(value, "__dict__", {})) if not isinstance(value, type) else {}
        return held | {n: getattr(value, n) for n in slots if n[:2] != "__" and hasattr(value, n)}
    return {}
