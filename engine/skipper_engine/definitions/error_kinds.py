"""Tells errors raised on purpose from bugs. Only the former may fail a run, and so undo it."""

import dis
from collections.abc import Callable, Iterable, Iterator

from skipper_engine import app_code, errors

Classes = tuple[type[Exception], ...]
FailOn = type[Exception] | Iterable[type[Exception]] | None

# These errors say that the code is wrong, and nothing about the business. In workflow code, where
# nothing is looked up outside the process, a LookupError says so too.
BUGS = (
    *(NameError, AttributeError, TypeError, ImportError, SyntaxError),
    *(errors.DefinitionError, errors.ConfigurationError, errors.CodecError),
)
OWN_BUGS = (*BUGS, LookupError, errors.LimitExceeded)

# The last three pass on a decision that was made elsewhere: another run fails only on purpose too.
_DECISIONS = (errors.NonRetryableError, errors.RunFailed, errors.RunCancelled, errors.Rejected)
_UNFINISHED_CODE = (AssertionError, NotImplementedError)
_RAISE = dis.opmap["RAISE_VARARGS"]
_DEEPEST = 20


def fail_on_of(given: FailOn) -> Classes:
    classes = tuple(given) if isinstance(given, tuple | list | set | frozenset) else (given,)
    if given is None:
        return ()
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise TypeError(f"fail_on must be an exception class or a tuple of them, not {given!r}.")
    return tuple(cls for cls in classes if isinstance(cls, type))


def members_of(error: BaseException) -> Iterator[BaseException]:
    """Gives the errors in a group, at any depth, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from members_of(member)
    else:
        yield error


def is_named(error: BaseException, classes: Classes, bugs: Classes = BUGS) -> bool:
    """Whether one of the classes covers the error. `Exception` doesn't cover a bug."""
    if isinstance(error, bugs):
        return isinstance(error, tuple(cls for cls in classes if issubclass(cls, bugs)))
    return isinstance(error, classes)


def is_bug(error: BaseException, fail_on: Classes, bugs: Classes) -> bool:
    members = members_of(error)
    return any(isinstance(one, bugs) and not is_named(one, fail_on, bugs) for one in members)


def is_deliberate(
    error: BaseException,
    fail_on: Classes,
    bugs: Classes,
    recorded: Callable[[BaseException], bool | None] = lambda error: None,
) -> bool:
    """Whether it was raised on purpose. `recorded` knows the answer for an action's error."""

    def judge(error: BaseException, depth: int) -> bool:
        if (verdict := recorded(error)) is not None:
            return verdict
        if isinstance(error, BaseExceptionGroup):
            is_named_whole = isinstance(error, fail_on) and not is_bug(error, fail_on, bugs)
            return is_named_whole or all(judge(member, depth) for member in error.exceptions)
        if isinstance(error, _DECISIONS) or is_named(error, fail_on, bugs):
            return True
        if isinstance(error, (*bugs, *_UNFINISHED_CODE)):
            return False
        cause = error.__cause__
        if _came_from_a_raise(error):
            # The app may translate a library's refusal, but `except Exception` catches typos too.
            return cause is None or not is_bug(cause, fail_on, (*BUGS, *_UNFINISHED_CODE))
        return cause is not None and depth < _DEEPEST and judge(cause, depth + 1)

    return judge(error, 0)


def _came_from_a_raise(error: BaseException) -> bool:
    """Whether the app's own `raise` began it. A re-raise only adds outer frames."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None:
        return False
    frame = trace.tb_frame
    if frame.f_globals.get("__name__") == "unittest.mock":
        # A Mock's side_effect stands for the app's own raise, unless its class is a library's.
        module = type(error).__module__
        return module == "builtins" or app_code.owns_module(module)
    return app_code.owns_frame(frame) and frame.f_code.co_code[trace.tb_lasti] == _RAISE
