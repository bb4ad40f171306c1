"""This module tells the user what their form has done, once, on the page that follows it.

A message travels in a cookie and not in the address, so a reload or Back doesn't show it again.
"""

from werkzeug import Response
from werkzeug.utils import redirect

from skipper_celery.admin.request import Visit

_COOKIE = "skipper_done"
_DONE = {
    "signal": "The signal is stored. The timeline will show what comes of it.",
    "send": "The event is stored. The timeline will show what comes of it.",
    "cancel": "The cancel is stored. This page will show what comes of it.",
    "retry": "The run was made due, to be tried again.",
    "resolve": "The result is recorded, and the run goes on from there.",
    "discard": "The signal was discarded.",
    "rerun": "This is the new run.",
    "pause": "You paused the workflow.",
    "resume": "You resumed the workflow.",
    "limit-set": "You changed the limit. Those who held it already go on.",
    "limit-reset": "You gave the limit the numbers of the code again.",
    "schedule-pause": "You paused the schedule. A run that was open goes on.",
    "schedule-resume": "You resumed the schedule.",
    "schedule-trigger": "A tick for now was queued.",
    "schedule-backfill": "The ticks that had no run were queued.",
}
_NOT_NEEDED = {
    "retry-nothing": "The run had already moved on, so it needed no retry.",
    "cancel-nothing": "The run was already stopping in that way, so the cancel changed nothing.",
    "rerun-nothing": "The run had already been rerun. This is that rerun.",
    "schedule-nothing": "No tick of that time lacks a run, so nothing was queued.",
}


def after(visit: Visit, what: str, url: str) -> Response:
    """Send the browser on to `url`, which is to say what has happened."""
    response = redirect(url, 303)
    secure = visit.request.is_secure
    response.set_cookie(
        _COOKIE, what, 60, path=visit.root, secure=secure, httponly=True, samesite="Lax"
    )
    return response


def pending(visit: Visit) -> tuple[str, str] | None:
    """Return the tone and the words of the message for this page, if it has one."""
    what = "" if visit.is_following else visit.request.cookies.get(_COOKIE, "")
    if what in _DONE:
        return "good", _DONE[what]
    return ("plain", _NOT_NEEDED[what]) if what in _NOT_NEEDED else None


def forget(visit: Visit, response: Response) -> None:
    response.delete_cookie(_COOKIE, path=visit.root)
