"""A provider that makes one effect for each idempotency key, and the actions that call it."""

from collections import Counter
from contextlib import suppress

import skipper_celery as sk


class Declined(Exception):
    pass


class Ledger:
    def __init__(self):
        self.reset()

        @sk.action
        def charge(what: str) -> str:
            return self._call(what)

        @charge.compensate
        def refund(payment: str, what: str) -> None:
            with suppress(sk.DefinitionError):  # an undo that code calls has no original key
                assert payment == sk.original_key()
            self._call(f"refund {what}")
            self.undone.add(payment)

        @sk.action(retry=sk.Retry(attempts=1))
        def send(what: str) -> str:
            """It has no undo."""
            return self._call(what)

        self.charge, self.refund, self.send = charge, refund, send

    def reset(self):
        self.effects, self.undone, self.calls = {}, set(), []
        # Calls for these are declined. The others take effect, and their replies are lost.
        self.declined, self.unanswered = set(), set()

    def mend(self):
        self.declined, self.unanswered, self.calls = set(), set(), []

    @property
    def standing(self):
        """How often each effect stands."""
        done = (what for key, what in self.effects.items() if key not in self.undone)
        return dict(Counter(what for what in done if not what.startswith("refund")))

    def _call(self, what):
        key = sk.idempotency_key()
        self.calls.append(what)
        if what in self.declined and key not in self.effects:
            raise Declined(what)
        assert self.effects.setdefault(key, what) == what, "one key was used for two calls"
        assert key not in self.undone, "it was given the result of an effect that was undone"
        if what in self.unanswered:
            raise ConnectionResetError(what)
        return key
