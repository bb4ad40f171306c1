"""Copies live exceptions without their credentials, for logs and traces."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from skipper_engine.codec import failures
from skipper_engine.codec.credentials import redact
from skipper_engine.codec.revival import paths_of, stand_in


def redacted(error: BaseException) -> BaseException:
    """Gives the error itself, if neither it nor any error that it leads to shows a credential.

    Otherwise it gives a copy with the same classes, tracebacks and chain. The original is never
    changed, because the app may still be handling it.
    """
    chain = _chain(error)
    if all(map(_is_fit_to_report, chain)):
        return error
    copies: dict[int, BaseException] = {}
    for original in chain:
        _copy(original, copies)
    for original in chain:
        for link in ("__cause__", "__context__", "__suppress_context__", "__traceback__"):
            value = getattr(original, link)
            # This gets past the __setattr__ of a frozen class.
            object.__setattr__(copies[id(original)], link, copies.get(id(value), value))
    return copies[id(error)]


def _chain(error: BaseException) -> list[BaseException]:
    chain, seen = [error], {id(error)}
    for each in chain:
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for linked in (each.__cause__, each.__context__, *members):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                chain.append(linked)
    return chain


def _is_fit_to_report(error: BaseException) -> bool:
    try:
        getattr(error, "no_such_attribute", None)
    except Exception:  # urllib's HTTPError does so once it is revived, and would break a handler
        return False
    # Reporters also read attributes, such as `message` and the notes.
    texts = (_shown(str, error), _shown(repr, error), _shown(repr, vars(error)))
    return all(redact(text) == text for text in texts)


def _shown(show: Callable[[Any], str], value: Any) -> str:
    with suppress(Exception):
        return show(value)
    return ""


def _copy(error: BaseException, copies: dict[int, BaseException]) -> BaseException:
    if id(error) in copies:
        return copies[id(error)]
    message = redact(_shown(str, error))
    copy = failures.decode(failures.encode(error))
    notes = vars(copy).get("__notes__")
    if isinstance(error, BaseExceptionGroup):
        members = [_copy(member, copies) for member in error.exceptions]
        copy = _plain_copy(error, message, (redact(error.message), members))
    elif _shown(str, copy) != message or not _is_fit_to_report(copy):
        # Its class may put the message together from parts, none of which looks secret alone.
        copy = _plain_copy(error, message, (message,))
    if notes:
        vars(copy)["__notes__"] = notes
    copies[id(error)] = copy
    return copy


def _plain_copy(error: BaseException, message: str, args: tuple[Any, ...]) -> BaseException:
    return stand_in(paths_of(type(error)), message, args, __getattr__=object.__getattribute__)
