"""Tells the app's own code from Python's, a library's and Skipper's."""

import os
import sys
import sysconfig
from functools import cache
from types import FrameType

OURS = ("skipper_engine", "skipper_celery")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = {"site-packages", "dist-packages"}

# These packages declare workflows or actions, so they are the app's wherever they are installed.
_declaring: set[str] = set()


def note_declaration() -> None:
    """Count the package that is declaring a workflow or an action as part of the app."""
    frame: FrameType | None = sys._getframe()
    while frame and package_of(frame) in (*OURS, "typing", "abc"):
        frame = frame.f_back
    if frame and (package := package_of(frame)) and package not in sys.stdlib_module_names:
        _declaring.add(package)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def owns_frame(frame: FrameType) -> bool:
    return _owns(package_of(frame), frame.f_code.co_filename)


def owns_module(name: str | None) -> bool:
    """Whether the module of this name, such as a class's `__module__`, is the app's."""
    path = getattr(sys.modules.get(name or ""), "__file__", None)
    return _owns(str(name).partition(".")[0], path or "<unknown>")


def _owns(package: str, path: str) -> bool:
    return package in _declaring or (package not in OURS and _is_outside_libraries(path))


@cache
def _is_outside_libraries(path: str) -> bool:
    is_installed = not _INSTALLED.isdisjoint(path.split(os.sep))
    return not (is_installed or path.startswith(("<", _STANDARD_LIBRARY)))
