"""The state fields of a workflow instance, and the changes that are recorded for them."""

from collections.abc import Collection, Mapping
from typing import Any

from skipper_engine import limits
from skipper_engine.codec import blob, patch
from skipper_engine.codec.diff import Patch, diff
from skipper_engine.codec.object_snapshots import ObjectSnapshot, has_parts
from skipper_engine.codec.pedigrees import Ancestry, Grafting, Pedigree
from skipper_engine.codec.tags import Tree
from skipper_engine.codec.trees import Reader
from skipper_engine.codec.values import ValueCodec, packed, reading
from skipper_engine.errors import CodecError, DefinitionError

# Beside the patches of a recorded change, this entry has their pedigrees.
_PEDIGREES = "#pedigrees"


class Fields:
    """The state fields of one instance. `names` has the name under which the run stores each."""

    def __init__(
        self, codecs: Mapping[str, ValueCodec], names: Mapping[str, str], instance: object
    ) -> None:
        self.codecs = codecs
        self.names = names
        self.values = vars(instance)
        self._stored_names = {_PEDIGREES, *names.values()}

    def load(self, stored: Mapping[str, bytes]) -> None:
        for name, codec in self.codecs.items():
            if self.names[name] in stored:
                self.values[name] = codec.decode(stored[self.names[name]])

    def let_go(self) -> None:
        """Empty the instance, which frees whatever only it holds."""
        self.values.clear()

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
        if not changes:
            return
        recorded, values = self.read(changes), self.values
        if len(recorded) > 1:
            # Those with a pedigree come first, while its paths still lead to the old objects.
            recorded = dict(sorted(recorded.items(), key=lambda item: not item[1][1]))
        grafting = None
        for name, (change, pedigree) in recorded.items():
            if pedigree and grafting is None:
                grafting = Grafting({stored: values.get(n) for n, stored in self.names.items()})
            reading(self.codecs[name].label, self._install, name, change, pedigree, grafting)
        if grafting:
            grafting.finish()

    def read(self, changes: bytes | None) -> dict[str, tuple[Patch, Pedigree | None]]:
        return reading("A recorded change", self._by_name, changes) if changes else {}

    def _by_name(self, changes: bytes) -> dict[str, tuple[Patch, Pedigree | None]]:
        patches: Any = patch.by_field(changes, self._stored_names)
        known, found = patches.get(_PEDIGREES, {}), {}
        for name, stored in self.names.items():
            if stored in patches or stored in known:
                found[name] = patches.get(stored), known.get(stored)
        return found

    def _install(
        self, name: str, change: Patch, pedigree: Pedigree | None, grafting: Grafting
    ) -> None:
        values, reader = self.values, Reader(self.codecs[name].classes)
        if pedigree is None:  # as format 1 has it: whoever holds the old value keeps that
            patch.apply(values, name, change, reader)
        elif pedigree:
            new = patch.patched(values[name], change, reader) if change else values[name]
            values[name] = grafting.graft(new, values[name], pedigree)
        else:
            values[name] = patch.apply_in_place(values[name], change, reader)


class Draft:
    """The fields during a live wait or checkpoint, and the one change that stands for it so far.

    Handlers work on the fields themselves. After each, the fields are put back and the change is
    installed just as replay will install it, so that the two can't differ.
    """

    def __init__(self, fields: Fields, so_far: bytes | None) -> None:
        self._fields = fields
        self._snapshots: dict[str, ObjectSnapshot] = {}
        self._before: dict[str, Tree] = {}
        # The fields that a handler has read or set. Others can't have changed by themselves.
        self._touched: dict[str, None] = {}
        self.changes = so_far
        self.has_pedigrees = False
        for name in fields.read(so_far):
            self.touch(name)
        fields.install(so_far)
        for name in self._touched:  # or the next signal would get the blame
            fields.codecs[name].check(fields.values[name])

    def touch(self, name: str) -> Any:
        """The field's value, for a handler that may change it."""
        values, codecs = self._fields.values, self._fields.codecs
        if not self._snapshots:
            # All at once, because two fields may hold one object.
            self._before = {n: codec.tree(values[n]) for n, codec in codecs.items()}
            self._snapshots = {n: ObjectSnapshot(values[n]) for n in codecs}
        self._touched[name] = None
        return values[name]

    def accept(self, values: Mapping[str, Any]) -> None:
        """Take all of a handler's values, or none."""
        for name in values:
            self.touch(name)
        try:
            self.changes = self._change_to(
                {n: self._fields.values[n] for n in self._touched} | dict(values)
            )
        finally:
            self.roll_back()

    def roll_back(self) -> None:
        """Leave only what has been accepted."""
        self.close()
        self._fields.install(self.changes)

    def close(self) -> None:
        """Put the fields back as they were, for the recorded change to be installed on."""
        for name in self._touched:
            self._snapshots[name].restore()
            self._fields.values[name] = self._snapshots[name].value

    def _change_to(self, values: Mapping[str, Any]) -> bytes | None:
        names, made = self._fields.names, dict[str, Any]()
        ancestry = Ancestry({names[name]: self._snapshots[name] for name in values})
        for name, value in values.items():
            codec = self._fields.codecs[name]
            tree = codec.tree(value)
            packed(codec.label, tree)
            codec.check(value)
            if change := diff(self._before[name], tree):
                made[names[name]] = change
            # An equal object may have taken the place of one that a variable holds.
            snapshot = self._snapshots[name]
            if has_parts(type(value)) and not (value is snapshot.value and snapshot.is_intact()):
                pedigree = ancestry.pedigree(names[name], value)
                if change or pedigree:
                    made.setdefault(_PEDIGREES, {})[names[name]] = pedigree
        self.has_pedigrees = _PEDIGREES in made
        return blob.pack(made) if made else None


class Attributes:
    """What an instance holds before code runs that replay won't run again."""

    def __init__(self, instance: object, apart_from: Collection[str] = ()) -> None:
        self._held, self._apart_from = vars(instance), apart_from
        # An attribute may hold a part of a field, whose changes are recorded.
        exempt = {id(instance)}.union(
            *(ObjectSnapshot(self._held[name]).held for name in apart_from)
        )
        self._snapshots = {name: ObjectSnapshot(self._held[name], exempt) for name in self._names()}

    def check_unchanged(self, remedy: str) -> None:
        for name in dict.fromkeys([*self._names(), *self._snapshots]):
            snapshot = self._snapshots.get(name)
            if not (
                snapshot and self._held.get(name, self) is snapshot.value and snapshot.is_intact()
            ):
                raise DefinitionError(
                    f"It set self.{name}, or changed what that holds, which would be lost on "
                    f"replay. {remedy}"
                )

    def _names(self) -> list[str]:
        return [name for name in self._held if name not in self._apart_from]
