"""Stores and reads back the arguments and the result of a function."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Optional

from skipper_engine import limits
from skipper_engine.codec import abridging, call_forms, secrets, storable, tags
from skipper_engine.codec.abridging import Abridged
from skipper_engine.codec.blob import pack, unpack
from skipper_engine.codec.bounds import no_range
from skipper_engine.codec.call_forms import Arguments, Form
from skipper_engine.codec.hints import function_hints, signature_of
from skipper_engine.codec.values import ValueCodec, packed, reading
from skipper_engine.codec.wrappers import decorators_of, passes_back, passes_on
from skipper_engine.errors import ArgumentError, CodecError, DefinitionError

# A call that is stored as it was written has its positional arguments here, beside its keywords.
_POSITIONAL = "*args"


class Signature:
    """The codec of one function's calls.

    Arguments are stored by name, so that reordering parameters can't swap two of them. A call that
    doesn't fit them, as a decorator may allow, is stored as it was written.
    """

    def __init__(
        self, name: str, fn: Callable[..., Any], *, method: bool = False, of_an_action: bool = False
    ) -> None:
        """An action's calls are stored with their form, and need no annotations."""
        self.name = name
        self._fn = fn
        self._is_an_actions = of_an_action
        signature = signature_of(fn)
        self.python = signature.replace(parameters=[*signature.parameters.values()][method:])
        kinds = {parameter.kind for parameter in self.python.parameters.values()}
        # The names, if every parameter is an ordinary one. Such calls need no binding.
        is_simple = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._in_order = tuple(self.python.parameters) if is_simple else None

    @cached_property
    def hints(self) -> dict[str, Any]:
        # Read on first use, when the classes that they name have all been defined.
        return function_hints(self._fn)

    @cached_property
    def is_loose(self) -> bool:
        """Whether something may change the arguments before the function gets them."""
        return not all(map(passes_on, self._wrappers()))

    def _wrappers(self) -> list[Any]:
        return list(decorators_of(self._fn))

    @cached_property
    def result_hint(self) -> Any:
        """The annotation, unless something may return another value than the function does."""
        return self.hints.get("return", Any) if all(map(passes_back, self._wrappers())) else Any

    @cached_property
    def is_decorated(self) -> bool:
        """Whether something may see how a call was written."""
        return bool(self._wrappers())

    def hint_of(self, name: str) -> Any:
        """Gives a parameter's annotation, which a default of None widens."""
        hint = self.hints.get(name, Any)
        if self.python.parameters[name].default is None and hint is not Any:
            return Optional[hint]  # noqa: UP045 - not every annotation supports `|`
        return hint

    @cached_property
    def result(self) -> ValueCodec:
        # It comes after the effects, when a refusal would lose it.
        return ValueCodec("result", self.result_hint, [self.hints.get("return")], is_open=True)

    @property
    def objection(self) -> str | None:
        """The reason why a result could not be stored, if the annotation shows one."""
        lasting, secret = self._objections
        return lasting or (secrets.objection(secret) if secret else None)

    @cached_property
    def _objections(self) -> tuple[str | None, type | None]:
        return storable.objection(self.result_hint), secrets.named_in(self.result_hint)

    @cached_property
    def _codecs(self) -> dict[str, ValueCodec]:
        codecs = {}
        for name, parameter in self.python.parameters.items():
            hint: Any = self.hint_of(name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[hint, ...]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, hint]
            codecs[name] = ValueCodec(name, hint, is_open=self._is_an_actions)
        return codecs

    @cached_property
    def _unbound(self) -> ValueCodec:
        return ValueCodec("arguments", Any, self.hints.values(), is_open=self._is_an_actions)

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.is_loose:
            return
        given = self._named(args, kwargs)
        try:
            for name, value in given.items():
                self._codecs[name].check(value)
        except CodecError as error:
            raise self._wrong(error) from None

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        # Only an action's record has a place for the form of the call.
        if not self._is_an_actions and kwargs and self.is_decorated:
            self.check(args, kwargs)
        else:
            try:
                return self._encode_by_name(args, kwargs)
            except ArgumentError:
                if not self.is_loose:
                    raise
        try:
            return self._unbound.encode({_POSITIONAL: args, **kwargs})
        except CodecError as error:
            raise self._wrong(error) from None

    def _encode_by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        given, codecs, trees = self._named(args, kwargs), self._codecs, {}
        try:
            for name, value in given.items():
                trees[name] = codecs[name].tree(value)
            stored = packed(" with ".join(trees), trees)
            for name, value in given.items():
                codecs[name].check(value)
        except CodecError as error:
            raise self._wrong(error) from None
        return stored

    def is_in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether the call gives every parameter, and each by position."""
        return not kwargs and self._in_order is not None and len(args) == len(self._in_order)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self.is_in_order(args, kwargs):
            return dict(zip(self._in_order or (), args))  # noqa: B905 - the lengths are equal
        try:
            return call_forms.bind(self.python, args, kwargs).arguments
        except TypeError as error:
            expected = ", ".join(self.python.parameters)
            raise ArgumentError(f"Wrong arguments for {self.name}({expected}): {error}.") from None

    def _wrong(self, error: CodecError) -> ArgumentError:
        return ArgumentError(f"Wrong arguments for {self.name}: {error}")

    def form(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """Gives the call's `Form`, or None if it is all by position or is stored as written."""
        if self.is_in_order(args, kwargs):
            return None
        try:
            given = self._named(args, kwargs)
        except ArgumentError:
            return None
        left_out = {name: kept for name, kept in self._defaults.items() if name not in given}
        # Those that go to **kwargs are here too, for the order of the keywords.
        others = self.python.parameters.keys() - self._keywords
        return {name: True for name in kwargs if name not in others} | left_out or None

    @cached_property
    def _defaults(self) -> dict[str, bytes | None]:
        defaults: dict[str, bytes | None] = dict.fromkeys(self.python.parameters)
        for name, parameter in self.python.parameters.items():
            if parameter.default is not parameter.empty:
                with suppress(CodecError):
                    defaults[name] = self._codecs[name].checked(parameter.default)
        return defaults

    def _old_defaults(self, form: Form) -> dict[str, Any]:
        """Gives the trees of the defaults that a call was made with, where today's differ."""
        olds = {name: old for name, old in form.items() if isinstance(old, bytes)}
        changed = (
            name for name in self._defaults if olds.get(name) not in (None, self._defaults[name])
        )
        return {name: reading(name, unpack, olds[name]) for name in changed}

    def identity(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], without: Collection[str]
    ) -> bytes:
        """Packs what can be stored of the arguments, without times. It refuses none of them."""
        trees: dict[str, Any] = {}
        try:
            given = self._named(args, kwargs)
        except ArgumentError:  # a decorator may be about to supply what is missing
            given = {str(place): value for place, value in enumerate(args)} | kwargs
        for name, value in given.items():
            if name not in without:
                try:
                    codec = self._codecs.get(name) or ValueCodec(name)
                    trees[name] = codec.tree(_timeless(value))
                except (CodecError, DefinitionError):
                    trees[name] = str(getattr(value, "pk", None))  # a Django model has one
        return pack(trees)

    def differences(self, stored: bytes, form: Form, given: bytes) -> list[str]:
        """Gives the parameters, and keys of **kwargs, in whose values two calls differ.

        A parameter that has been removed, renamed or added with a default makes no difference.
        """
        old, new, parameters = self._trees(stored), self._trees(given), self.python.parameters
        if _POSITIONAL in old or _POSITIONAL in new:
            return self._unbound_differences(old, new)
        old |= {name: tree for name, tree in self._old_defaults(form).items() if name in new}
        gone = [pack(old[name]) for name in old.keys() - parameters.keys()]
        found = []
        for name, parameter in parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                before, now = old.get(name) or {}, new.get(name) or {}
                found += [key for key in before | now if not self._same_key(name, key, before, now)]
            elif name in old or name in form:
                found += [] if self._is_same(name, old, new) else [name]
            elif name in new and parameter.default is parameter.empty:
                found += [] if pack(new[name]) in gone else [name]
        return found

    def abridge(self, stored: bytes) -> Abridged | None:
        """Gives the arguments with previews for the large ones, or None if they have none."""
        if len(stored) <= abridging.LARGE_BYTES or _POSITIONAL in (trees := self._trees(stored)):
            return None
        return abridging.abridge(stored, trees, self._var_keyword)

    def restore(self, abridged: Abridged, given: bytes) -> bytes:
        """Puts the given call's arguments in the place of the previews whose digests they fit."""
        old, new = self._trees(abridged.stored), self._trees(given)
        now = {name: holder[name] for holder, name in abridging.slots(new, self._var_keyword)}
        then = list(abridging.slots(old, self._var_keyword))
        renamed = now.keys() - {name for _, name in then}
        for holder, name in then:
            if digests := abridged.digests.get(name):
                candidates = [name] if name in now else renamed
                fitting = (now[n] for n in candidates if self._has_digests(n, now[n], digests))
                holder[name] = next(fitting, holder[name])
        return pack(old)

    def _has_digests(self, name: str, tree: Any, digests: dict[str, bytes]) -> bool:
        today = abridging.digests_of(tree)
        if any(digests.get(path, digest) != digest for path, digest in today.items()):
            return False
        if not (added := today.keys() - digests.keys()):
            return True
        # A class's new field makes no difference where it has its default.
        less, keywords = abridging.without(tree, added), self._var_keyword or name
        if name in self._keywords or name == keywords:
            return self._is_same(name, {name: less}, {name: tree})
        return self._same_key(keywords, name, {name: less}, {name: tree})

    @cached_property
    def _var_keyword(self) -> str | None:
        parameters = self.python.parameters.values()
        return next((one.name for one in parameters if one.kind is one.VAR_KEYWORD), None)

    def _unbound_differences(self, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
        """Compares calls of which one is stored as written. Positions get names where they can."""
        before, now = self._by_any_name(old), self._by_any_name(new)
        return [
            name
            for name in before | now
            if not (name in before and name in now and self._is_equal(before[name], now[name]))
        ]

    def _by_any_name(self, trees: dict[str, Any]) -> dict[str, Any]:
        if _POSITIONAL not in trees:
            return trees
        kwargs = {name: tree for name, tree in trees.items() if name != _POSITIONAL}
        try:
            bound = call_forms.bind(self.python, trees[_POSITIONAL][1:], kwargs).arguments
        except TypeError:
            return trees
        return {n: [tags.TUPLE, *t] if type(t) is tuple else t for n, t in bound.items()}

    def _is_equal(self, one: Any, other: Any) -> bool:
        with suppress(Exception):  # the old value no longer fits, or its class can't compare
            read = self._unbound.value
            return pack(one) == pack(other) or bool(read(one) == read(other))
        return False

    def _same_key(self, name: str, key: str, before: dict[str, Any], now: dict[str, Any]) -> bool:
        one, other = ({name: {key: kw[key]} if key in kw else {}} for kw in (before, now))
        return self._is_same(name, one, other)

    def _is_same(self, name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
        """Compares by value, since a dict's order or a new field changes the stored bytes."""
        if (name in old) == (name in new) and pack(old.get(name)) == pack(new.get(name)):
            return True
        codec, parameter = self._codecs[name], self.python.parameters[name]
        default = () if parameter.kind is parameter.VAR_POSITIONAL else parameter.default
        try:
            one, other = (codec.value(t[name]) if name in t else default for t in (old, new))
            return bool(one == other) or codec.encode(one) == codec.encode(other)
        except Exception:  # the old value no longer fits, or its class can't compare
            return False

    def decode(self, stored: bytes, form: Form | None = None) -> Arguments:
        """Gives fresh copies of the arguments.

        With its `form`, a parameter whose default has changed since is given the old one. A
        removed parameter can then be told from a renamed one, and is dropped.
        """
        try:
            trees = self._trees(stored)
            if _POSITIONAL in trees:
                return self._as_stored(self._unbound.value(trees))
            return self._bind(trees | self._old_defaults(form) if form else trees, form)
        except CodecError as error:
            raise CodecError(
                f"The stored arguments of {self.name} no longer fit: {error}"
            ) from None

    def for_an_undo(
        self, stored: bytes, form: Form, undo: "Signature", result: Any
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Gives the arguments of the call that undoes a stored one."""
        given = self.decode(stored, form)
        args, kwargs = call_forms.for_an_undo(self.python, given, undo.python, undo.is_decorated)
        return (result, *args), kwargs

    def _as_stored(self, kwargs: dict[str, Any]) -> Arguments:
        named, args = dict(kwargs), tuple(no_range(kwargs.pop(_POSITIONAL)))
        with suppress(TypeError):
            bound = call_forms.bind(self.python, args, kwargs)
            bound.apply_defaults()
            named = bound.arguments
        return Arguments(named, args, kwargs, is_bound=False)

    def _trees(self, stored: bytes) -> dict[str, Any]:
        trees = reading("arguments", lambda: dict(unpack(stored)))
        for name, parameter in self.python.parameters.items() if self._in_order is None else ():
            if parameter.kind is parameter.VAR_KEYWORD and isinstance(trees.get(name), dict):
                # What went to **kwargs may have a parameter of its own by now.
                for key in trees[name].keys() & self._keywords - trees.keys():
                    trees[key] = trees[name].pop(key)
        return trees

    def _bind(self, trees: dict[str, Any], form: Form | None) -> Arguments:
        if not form and tuple(trees) == self._in_order:
            named = {name: codec.value(trees[name]) for name, codec in self._codecs.items()}
            return Arguments(named, tuple(named.values()), {})
        if gone := [name for name in trees if name not in self._codecs]:
            if form is None:
                raise CodecError(f"the parameter {gone[0]!r} was removed or renamed.")
            if added := [name for name in self._codecs if name not in (*trees, *form)]:
                raise CodecError(
                    f"the parameter {gone[0]!r} was removed or renamed, and {added[0]!r} is new. "
                    f"Keep {gone[0]!r} until the runs that used it have ended."
                )
        values: Any = {n: codec.value(trees[n]) for n, codec in self._codecs.items() if n in trees}
        arguments = inspect.BoundArguments(self.python, dict(values))
        if len(values) < len(self._codecs):
            arguments.apply_defaults()
            if new := self._codecs.keys() - arguments.arguments.keys():
                raise CodecError(f"the new parameter {new.pop()!r} has no default.")
        return Arguments(
            arguments.arguments, *call_forms.as_written(self.python, values, form or {})
        )

    @cached_property
    def _keywords(self) -> set[str]:
        return call_forms.keywords_of(self.python)


def _timeless(value: Any, depth: int = 0) -> Any:
    """Blanks what may be a reading of the clock, which differs from one attempt to the next."""
    if type(value) is dict and depth < limits.NESTING:
        return {key: _timeless(item, depth + 1) for key, item in value.items()}
    if type(value) in (list, tuple) and depth < limits.NESTING:
        return [_timeless(item, depth + 1) for item in value]
    return None if isinstance(value, datetime | float) else value
