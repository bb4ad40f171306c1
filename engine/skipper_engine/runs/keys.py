"""Keys and random values that are the same on every attempt, and differ everywhere else."""

from hashlib import blake2b
from typing import NamedTuple
from uuid import UUID

from skipper_engine.codec.blob import pack
from skipper_engine.history.documents import Start
from skipper_engine.history.lineage import Lineage
from skipper_engine.history.log import History
from skipper_engine.history.records import Key
from skipper_engine.store.rows import Run


class Generation(NamedTuple):
    """What tells one generation of a run from every other, and so seeds its keys."""

    uid: bytes
    generation: int


def _digest(run: Run | Generation, *parts: object) -> bytes:
    # Providers hold these keys, so this derivation is as fixed as the stored format.
    return blake2b(pack([run.generation, *parts]), digest_size=16, key=run.uid).digest()


def idempotency_key(run: Run | Generation, key: Key) -> str:
    return str(UUID(bytes=_digest(run, "key", *key), version=4))


class Keys:
    """The idempotency keys of one run's calls. In a rerun, some are those of earlier runs."""

    def __init__(self, run: Run, history: History, start: Start | None = None) -> None:
        self.run, self._history = run, history
        self._lineage = Lineage.in_(start or Start.read(run.start))

    @property
    def alias(self) -> str | None:
        return self._lineage.alias if self._lineage else None

    def of(self, key: Key) -> str:
        if self._lineage and (step := self._history.steps.get(key)):
            if step.given_key:
                return step.given_key
            for origin in self._lineage.every_origin:
                if step.position < origin.steps:
                    return idempotency_key(Generation(origin.uid, self.run.generation), key)
        return idempotency_key(self.run, key)


def uuid4(run: Run | Generation, scope: str, ordinal: int) -> UUID:
    return UUID(bytes=_digest(run, "uuid4", scope, ordinal), version=4)


def origin(run: Generation, scope: str, after: Key | None, ordinal: int) -> bytes:
    """What tells an item that workflow code emits after that call from every other."""
    return _digest(run, "emit", scope, after, ordinal)


def child_id(parent_id: str, unique: str) -> str:
    return f"{parent_id[:160]}/{unique.replace('-', '')}"


def random(run: Run | Generation, scope: str, ordinal: int) -> float:
    return (int.from_bytes(_digest(run, "random", scope, ordinal)[:8]) >> 11) / 2**53
