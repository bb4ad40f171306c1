"""Where an error began, for the log."""

import traceback
from types import TracebackType
from typing import NamedTuple

from skipper_engine import app_code


class ErrorOrigin(NamedTuple):
    """A stored error and its frames, which are only to be had in the turn that saw it raised."""

    stored: bytes | None
    trace: TracebackType | None

    @classmethod
    def of(cls, error: BaseException | None, stored: bytes | None) -> "ErrorOrigin":
        """Keep the app's frames, without the variables that a reporter would send along."""
        entries, entry, trace = [], error.__traceback__ if error is not None else None, None
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        for entry in reversed(entries):
            if app_code.package_of(entry.tb_frame) not in app_code.OURS:
                trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        traceback.clear_frames(trace)
        return cls(stored, trace)
