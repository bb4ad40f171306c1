"""Stores and reads back one annotated value, such as a result, a state field or an argument."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

from skipper_engine import limits
from skipper_engine.codec import tags
from skipper_engine.codec.blob import pack, unpack
from skipper_engine.codec.checks import check_for
from skipper_engine.codec.classes import Classes, LoadedClasses
from skipper_engine.codec.masking import Undecoded
from skipper_engine.codec.refusal import Refusal
from skipper_engine.codec.tags import Tree
from skipper_engine.codec.trees import PLAIN_TREES, Reader, Writer, is_atom, is_flat_record, too_big
from skipper_engine.errors import CodecError

T = TypeVar("T")


class ValueCodec:
    """The codec of the values that one annotation describes.

    `label` starts the path in errors, and `also` has more annotations to take classes from. If it
    `is_open`, a class that holds data needs no annotation.
    """

    def __init__(
        self, label: str, hint: Any = Any, also: Iterable[Any] = (), *, is_open: bool = False
    ) -> None:
        self.label = label
        self.classes = Classes([hint, *also], is_open=is_open)
        self._check = check_for(hint)

    def encode(self, value: Any) -> bytes:
        """Packs the value unchecked: a result is worth keeping even if its annotation is wrong."""
        return packed(self.label, self.tree(value))

    def decode(self, stored: bytes) -> Any:
        return self.value(reading(self.label, unpack, stored))

    def checked(self, value: Any) -> bytes:
        stored = self.encode(value)
        self.check(value)
        return stored

    def tree(self, value: Any) -> Tree:
        if is_atom(value):
            return value
        if is_flat_record(value):
            return value.copy()
        try:
            return Writer(self.classes).tree(value)
        except Refusal as refusal:
            raise CodecError(f"{refusal.explain(self.label)}.") from None
        except Exception as error:  # from the value's own code, such as a property
            problem = f"{type(error).__name__}: {error}"
            raise CodecError(f"{self.label} can't be stored: {problem}.") from error

    def value(self, tree: Tree) -> Any:
        try:
            value = tree if type(tree) in PLAIN_TREES else Reader(self.classes).value(tree)
            self._check(value)
        except Exception as error:
            _unreadable(self.label, error)
        return value

    def check(self, value: Any) -> None:
        reading(self.label, self._check, value)


class ErrorPartCodec(ValueCodec):
    """The codec of an error's arguments and attributes, which may be of any loaded data class."""

    def __init__(self, hints: Iterable[Any]) -> None:
        super().__init__("error")
        self.classes = LoadedClasses(hints)


def packed(label: str, tree: Tree) -> bytes:
    stored = pack(tree)
    if len(stored) > limits.VALUE_BYTES:
        raise CodecError(f"{too_big().explain(label)}.")
    return stored


def reading(label: str, read: Callable[..., T], *stored: Any) -> T:
    """Calls `read`, and turns whatever the stored data makes it raise into a CodecError."""
    try:
        return read(*stored)
    except Exception as error:
        _unreadable(label, error)


def _unreadable(label: str, error: Exception) -> NoReturn:
    if isinstance(error, Refusal):
        raise CodecError(f"{error.explain(label)}.") from None
    raise CodecError(f"{label} can't be read: {type(error).__name__}: {error}.") from error


def for_display(stored: bytes, decode: Callable[[bytes], Any] | None = None) -> Any:
    """Gives the value if today's code can read it, or else its plain data. It never raises."""
    for read in (decode, lambda data: Reader(None).value(unpack(data))):
        try:
            if read:
                return reading("", read, stored)
        except CodecError:
            continue
    return Undecoded(stored)


def event_for_display(name: str, stored: bytes) -> Any:
    """Gives the fields of a stored event as plain data, for when its class can't read them."""
    return for_display(reading("The event", lambda: pack([tags.OBJECT, name, unpack(stored)[0]])))
