"""Every fixed bound that a user can meet. `definitions.limit` has the limits that users set."""

from skipper_engine.errors import LimitExceeded

MIB = 1024 * 1024

NAME_LENGTH = 200
NAMESPACE_LENGTH = 100
# The ids of its runs add a time to it.
SCHEDULE_ID_LENGTH = 170
PRIORITY = 100
QUEUED_TICKS = 10
BACKFILLED_TICKS = 1000
VALUE_BYTES = 4 * MIB
PROGRESS_BYTES = 64 * 1024
STATE_BYTES = 8 * MIB
BLOB_BYTES = 32 * MIB
NESTING = 100
HISTORY_RECORDS = 200_000
HISTORY_BYTES = 128 * MIB
UNAPPLIED_SIGNALS = 100_000
LOST_LEASES = 5


def checked_name(what: str, text: object, most: int = NAME_LENGTH) -> str:
    """An id or a name that every database will store exactly."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}. Pass str(...) of it.")
    if not 0 < len(text) <= most:
        raise LimitExceeded(
            f"{what} must have 1 to {most} characters, and this one has {len(text)}."
            + (" Use a shorter one, such as a hash of it." if text else "")
        )
    try:
        return text.encode().decode()  # also turns a StrEnum member into its plain text
    except UnicodeEncodeError:
        raise ValueError(f"{what} {text!r} has a lone surrogate, which is not Unicode.") from None
