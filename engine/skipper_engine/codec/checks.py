"""Checks that a value is what its annotation says. Nothing is converted."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from skipper_engine.codec.credentials import redact
from skipper_engine.codec.hints import bare, class_hints, is_typed_dict
from skipper_engine.codec.layouts import Layout, generic_origin, hidden_fields, layout_of
from skipper_engine.codec.plain import NOT_PLAIN, plain_of
from skipper_engine.codec.refusal import Refusal

Check = Callable[[Any], None]

# As for a type checker, an int will do for a float.
_WIDER: dict[type, tuple[type, ...]] = {
    float: (float, int),
    complex: (complex, float, int),
    bytes: (bytes, bytearray),
}
_EXACT = frozenset({type(None), bool, int, float, str, bytes, list, tuple, set, frozenset, dict})


def check_for(hint: Any) -> Check:
    hint = bare(hint)
    origin, args = get_origin(hint), get_args(hint)
    if origin is Literal:
        return _literal(args)
    if origin in (Union, UnionType):
        return _union(hint, args)
    if is_typed_dict(origin or hint):
        return _typed_dict(origin or hint)
    cls = origin or hint
    if not _has_instances(cls):
        return lambda value: None
    if args and not layout_of(cls):
        return _container(cls, args)
    return _instance(cls)


def _has_instances(cls: Any) -> bool:
    if not isinstance(cls, type) or cls is Any or getattr(cls, "_is_protocol", False):
        return False
    # Such as pydantic's EmailStr, which only stands for a str that passed a test.
    return bool(layout_of(cls)) or not hasattr(cls, "__get_pydantic_core_schema__")


def _mismatch(expected: Any, value: Any) -> Refusal:
    name = expected.__name__ if isinstance(expected, type) else str(expected)
    return Refusal(f"should be {name.replace('typing.', '')}, not {type(value).__name__}")


def _as_plain(value: Any, accepted: Any, expected: Any) -> Any:
    """Checks a stand-in by its plain value, since that is what will be stored."""
    plain = NOT_PLAIN if type(value) in _EXACT else plain_of(value)
    if plain is NOT_PLAIN or not isinstance(plain, accepted):
        raise _mismatch(expected, value)
    return plain


def _instance(cls: type) -> Check:
    accepted = _WIDER.get(cls) or generic_origin(cls)
    plain = cls.__module__ == "builtins"

    def check(value: Any) -> None:
        if not isinstance(value, accepted):
            _as_plain(value, accepted, cls)
        elif not plain and (layout := layout_of(type(value))):
            _check_fields(layout, value)

    return check


@lru_cache(maxsize=4096)
def _field_checks(layout: Layout) -> dict[str, Check]:
    if getattr(layout.cls, "model_config", {}).get("use_enum_values"):
        return {}  # such a model holds other types than it declares
    return {name: check_for(hint) for name, hint in layout.hints.items()}


def _check_fields(layout: Layout, value: Any) -> None:
    checks, fields = _field_checks(layout), layout.fields(value)
    for name, part in fields.items() if checks else ():
        try:
            checks[name](part)
        except Refusal as refusal:
            # `note: str = None` is common, and means what it says.
            if name not in layout.defaults or part != layout.defaults[name](fields):
                raise refusal.at_field(name, name in hidden_fields(layout.cls)) from None


def _literal(allowed: tuple[Any, ...]) -> Check:
    def check(value: Any) -> None:
        if value not in allowed:
            wanted = f"should be one of {list(allowed)}"
            raise Refusal(f"{wanted}, not {redact(repr(value))[:60]}", wanted)

    return check


def _union(hint: Any, args: tuple[Any, ...]) -> Check:
    # Built on first use, because an alias may refer to itself.
    options = cache(lambda: [check_for(arg) for arg in args])

    def check(value: Any) -> None:
        closest = None
        for option in options():
            try:
                return option(value)
            except Refusal as refusal:
                closest = refusal if refusal.steps else closest
        raise closest or _mismatch(hint, value)

    return check


def _typed_dict(cls: Any) -> Check:
    checks = cache(lambda: {key: check_for(hint) for key, hint in class_hints(cls).items()})

    def check(value: Any) -> None:
        if not isinstance(value, dict):
            value = _as_plain(value, dict, cls)
        _each((key, value[key], part) for key, part in checks().items() if key in value)

    return check


def _container(cls: type, args: tuple[Any, ...]) -> Check:
    parts = cache(lambda: [check_for(arg) for arg in args])
    fixed = cls is tuple and args[-1] is not Ellipsis
    is_record = cls is dict and len(args) == 2 and all(arg in (str, int, float) for arg in args)
    keys, values = ({arg} for arg in args) if is_record else (set(), set())

    def check(value: Any) -> None:
        if (
            is_record
            and type(value) is dict
            and keys.issuperset(map(type, value))
            and values.issuperset(map(type, value.values()))
        ):
            return
        if not isinstance(value, cls):
            value = _as_plain(value, cls, cls)
        if fixed and isinstance(value, tuple):
            if len(value) != len(args):
                raise Refusal(f"should have {len(args)} items, not {len(value)}")
            _each(zip(range(len(args)), value, parts(), strict=True))
        elif isinstance(value, Mapping):
            _items(zip(value, value, strict=True), value, args[0], parts()[0])
            if len(args) == 2:
                _items(value.items(), value.values(), args[1], parts()[1])
        elif isinstance(value, list | tuple | set | frozenset | deque):
            _items(enumerate(value), value, args[0], parts()[0])

    return check


def _items(keyed: Iterable[tuple[Any, Any]], items: Iterable[Any], hint: Any, check: Check) -> None:
    if hint is Any or (hint in (str, int, float) and set(map(type, items)) <= {hint}):
        return
    _each((key, item, check) for key, item in keyed)


def _each(parts: Iterable[tuple[Any, Any, Check]]) -> None:
    for key, item, check in parts:
        try:
            check(item)
        except Refusal as refusal:
            raise refusal.at_item(key) from None
