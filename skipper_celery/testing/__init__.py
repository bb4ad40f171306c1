"""This package tests workflows on the real engine, with a fake clock and no broker."""

from skipper_celery.testing.harness import Harness
from skipper_celery.testing.proof import CrashReport, NotCrashSafe
from skipper_celery.testing.reads import NondeterminismWarning

__all__ = ["CrashReport", "Harness", "NondeterminismWarning", "NotCrashSafe"]
