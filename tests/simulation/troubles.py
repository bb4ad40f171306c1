"""What goes wrong at the provider, on the way to it, and in the app's own code."""

from contextlib import contextmanager

import skipper_celery as sk
from skipper_engine.clock import SECOND
from tests.simulation.scheduler import BEGINNING

# The error of every bug has this word, and so must the reason of a run that one has blocked.
TYPO = "trackng"


class StatusError(Exception):
    """It has the shape of an HTTP client's error."""

    def __init__(self, label, status_code):
        super().__init__(label, status_code)
        self.status_code = status_code


class Troubles:
    """Each error of the network names its call, so a judge can tell why a run has given up."""

    def __init__(self, world):
        self._world, self._random = world, world.random
        self._down_until = 0
        self._fixed_at = BEGINNING + world.random.randrange(10 * SECOND)

    def before_the_effect(self, label):
        world, strike = self._world, self._world.faults.strike
        if strike("outages of the provider"):
            self._down_until = world.scheduler.now + self._random.randrange(3 * SECOND)
        if world.scheduler.now < self._down_until:
            raise self._random.choice((ConnectionRefusedError(label), StatusError(label, 503)))
        if strike("failed attempts"):
            # To its caller, a request that never arrives looks like a reply that never does.
            raise self._random.choice((sk.RetryableError(label), TimeoutError(label)))
        if strike("bugs before an effect"):
            self._slip()

    def after_the_effect(self, kind, label):
        strike = self._world.faults.strike
        # Nothing takes a shipment back, so it gets more than its share.
        if kind == "ship" and strike("cancels during a shipment"):
            self._world.clients.cancel_now(sk.run_id())
        if strike("lost replies of the provider"):
            self._tempt_a_cancel()
            errors = (TimeoutError(label), ConnectionResetError(label), StatusError(label, 504))
            raise self._random.choice(errors)
        if strike("bugs after a shipment" if kind == "ship" else "bugs after an effect"):
            self._tempt_a_cancel()
            self._slip()

    @contextmanager
    def as_if_fixed(self):
        fixed_at, self._fixed_at = self._fixed_at, 0
        try:
            yield
        finally:
            self._fixed_at = fixed_at

    def in_workflow_code(self):
        """Until the fix is deployed, every replay meets the bug."""
        if self._world.scheduler.now < self._fixed_at:
            self._world.count("bugs in workflow code")
            self._slip()

    def _slip(self):
        """Python raises each of these, or an `assert` does. Nobody does so on purpose."""
        match self._random.randrange(4):
            case 0:
                {}[TYPO]
            case 1:
                int(TYPO)
            case 2:
                getattr(self, TYPO)
        assert not TYPO, TYPO

    def _tempt_a_cancel(self):
        """It lands during the attempt, or in the backoff or the block that follows."""
        if self._random.random() < 0.3:
            delay = self._random.choice((0, self._random.randrange(SECOND // 2)))
            self._world.clients.cancel_now(sk.run_id(), delay)
