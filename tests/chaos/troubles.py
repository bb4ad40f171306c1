"""What goes wrong at the provider and in the app's code. Files tell every worker the same.

Workers import this module, so it must not import pytest.
"""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.support import journal

LOST_REPLY, BUG = "lost reply", "bug"
# The reason of a run that the bug has blocked has to name it.
TYPO = "trackng"


@contextmanager
def outage():
    _marker("outage").touch()
    try:
        yield
    finally:
        _marker("outage").unlink()


def is_provider_down():
    return _marker("outage").exists()


def fix(order):
    """This stands for a deploy. It is for one order, so that later ones still meet the bug."""
    _marker(f"{order}.fixed").touch()


def is_fixed(order):
    return _marker(f"{order}.fixed").exists()


def misread(reply):
    return reply[TYPO]


def _marker(name):
    return Path(os.environ[journal.FOLDER], name)
