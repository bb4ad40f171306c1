"""The work as a Celery chain: a task for each action, and nothing stored. It ignores `mode`."""

from celery import Celery, chain

from benchmarks.apps.common import PROFILE, act, from_many_callers

app = Celery()
app.config_from_object(PROFILE)


@app.task(ignore_result=True)
def link(previous, slot):
    # With no result backend to ask, a wrong result has to show as an action that never ran.
    if previous is None or previous["slot"] == slot - 1:
        return act(slot)


def start_each(firsts, actions, mode):
    for first in firsts:
        rest = (link.s(slot) for slot in range(first + 1, first + actions))
        chain(link.s(None, first), *rest).delay()


start_from_many = from_many_callers(start_each)
start_in_bulk = start_each  # A group of chains would also be published one by one.


def is_idle():
    return True  # Nothing follows a chain's last action.
