"""The state fields of a workflow instance, and the changes that are recorded for them."""

from collections.abc import Collection, Mapping
from typing import Any

from skipper_engine import limits
from skipper_engine.codec import blob, patch
from skipper_engine.codec.diff import diff
from skipper_engine.codec.imprints import Imprint, Kept, in_both
from skipper_engine.codec.tags import Tree
from skipper_engine.codec.trees import Reader
from skipper_engine.codec.values import ValueCodec, packed, reading
from skipper_engine.errors import CodecError, DefinitionError

# Beside the patches of a recorded change, this entry has the fields that were changed in place.
_KEPT = "#kept"


class Fields:
    """The state fields of one instance. `names` has the name under which the run stores each."""

    def __init__(
        self, codecs: Mapping[str, ValueCodec], names: Mapping[str, str], instance: object
    ) -> None:
        self.codecs = codecs
        self.names = names
        self.values = vars(instance)

    def load(self, stored: Mapping[str, bytes]) -> None:
        for name, codec in self.codecs.items():
            if self.names[name] in stored:
                self.values[name] = codec.decode(stored[self.names[name]])

    def stored(self) -> dict[str, bytes]:
        stored = {self.names[n]: codec.checked(self.values[n]) for n, codec in self.codecs.items()}
        if sum(map(len, stored.values())) > limits.STATE_BYTES:
            raise CodecError(
                f"The state is over its limit of {limits.STATE_BYTES // limits.MIB} MiB in all. "
                "Keep large values elsewhere, and their keys here."
            )
        return stored

    def install(self, changes: bytes | None) -> None:
        """The one way in which a signal's work reaches workflow code, live and on replay."""
        for name, (change, kept) in self.read(changes).items() if changes else ():
            codec = self.codecs[name]
            reader = Reader(codec.classes)
            reading(codec.label, patch.apply, self.values, name, change, reader, kept)

    def read(self, changes: bytes | None) -> dict[str, tuple[Any, Kept]]:
        def by_name(stored: bytes) -> dict[str, tuple[Any, Kept]]:
            patches: Any = patch.by_field(stored, {_KEPT, *self.names.values()})
            kept = patches.get(_KEPT, {})
            return {n: (patches[s], kept.get(s)) for n, s in self.names.items() if s in patches}

        return reading("A recorded change", by_name, changes) if changes else {}


class Draft:
    """The fields during a live wait or checkpoint. Handlers get copies of those that they touch.

    What it has accepted is installed on the fields just as replay will install it, so that a
    condition sees it through any variable that holds a field.
    """

    def __init__(self, fields: Fields, so_far: bytes | None) -> None:
        self._fields = fields
        self._originals: dict[str, tuple[Any, Imprint]] = {}
        self._before: dict[str, Tree] = {}
        self._accepted: dict[str, Tree] = {}
        self._kept: dict[str, Kept] = {}
        self._copies: dict[str, Imprint] = {}
        self.changes = so_far
        resumed = fields.read(so_far)
        for name in resumed:
            self._touch(name)
        fields.install(so_far)
        for name, (_, kept) in resumed.items():
            self._accepted[name] = fields.codecs[name].tree(fields.values[name])
            self._kept[name] = kept

    def copy(self, name: str) -> Any:
        """A value for one handler. It shares nothing, so a handler that fails leaves no trace."""
        self._touch(name)
        value = self._fields.codecs[name].value(self._accepted[name])
        self._copies[name] = Imprint(value)
        return value

    def accept(self, values: Mapping[str, Any]) -> None:
        """Take all of a handler's values, or none."""
        trees = {}
        for name, value in values.items():
            codec = self._fields.codecs[name]
            self._touch(name)
            trees[name] = codec.tree(value)
            packed(codec.label, trees[name])
            codec.check(value)
        self._accepted |= trees
        for name, value in values.items():
            given = self._copies.pop(name, None)
            self._kept[name] = in_both(self._kept[name], given.kept_in(value) if given else None)
        self.changes = self._as_recorded()
        self._put_back()
        self._fields.install(self.changes)

    def check_originals(self) -> None:
        for name, (value, imprint) in self._originals.items():
            if not imprint.is_intact(value):
                raise DefinitionError(
                    f"It changed self.{name} through another variable, which would be lost on "
                    f"replay. Change it as self.{name}."
                )

    def close(self) -> None:
        """Put the originals back, for the recorded change to be installed on."""
        self._put_back()
        self._originals.clear()

    def _as_recorded(self) -> bytes | None:
        made: dict[str, Any] = {}
        for name, tree in self._accepted.items():
            if change := diff(self._before[name], tree):
                made[self._fields.names[name]] = change
                if self._kept[name] is not None:
                    made.setdefault(_KEPT, {})[self._fields.names[name]] = self._kept[name]
        return blob.pack(made) if made else None

    def _put_back(self) -> None:
        for name, (value, imprint) in self._originals.items():
            imprint.restore()
            self._fields.values[name] = value

    def _touch(self, name: str) -> None:
        if name not in self._originals:
            value = self._fields.values[name]
            self._before[name] = self._accepted[name] = self._fields.codecs[name].tree(value)
            self._originals[name], self._kept[name] = (value, Imprint(value)), {}


class Attributes:
    """What an instance holds before code runs that replay won't run again."""

    def __init__(self, instance: object, apart_from: Collection[str] = ()) -> None:
        self._held, self._apart_from, seen = vars(instance), apart_from, {id(instance)}
        self._imprints = {name: Imprint(self._held[name], seen) for name in self._names()}

    def check_unchanged(self, remedy: str) -> None:
        for name in dict.fromkeys([*self._names(), *self._imprints]):
            is_in_both = name in self._held and name in self._imprints
            if not (is_in_both and self._imprints[name].is_intact(self._held[name])):
                raise DefinitionError(
                    f"It set self.{name}, or changed what that holds, which would be lost on "
                    f"replay. {remedy}"
                )

    def _names(self) -> list[str]:
        return [name for name in self._held if name not in self._apart_from]
