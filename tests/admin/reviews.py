"""A machine of fifteen states, whose long names differ only at their ends."""

from enum import Enum
from functools import partial

import skipper_celery as sk

Review = Enum(
    "Review",
    [f"AWAITING_THE_UNDERWRITERS_MANUAL_REVIEW_OF_PART_{n}" for n in range(1, 14)]
    + ["APPROVED", "WITHDRAWN"],
)


class ReviewEvent(sk.Event): ...


class Advance(ReviewEvent):
    to: int


class TheApplicantHasSentAllOutstandingDocuments(ReviewEvent): ...


class Withdraw(ReviewEvent): ...


def go(state, event):
    return sk.transition_to(state)


def review_machine():
    states = list(Review)

    class Application(sk.StateMachine[Review, ReviewEvent, None]):
        initial = states[0]

        def define(self, m):
            for number, state in enumerate(states[:13]):
                with m.state(state) as s:
                    onward = partial(go, states[number + 1])
                    s.on(TheApplicantHasSentAllOutstandingDocuments, onward, guard=bool)
                    if number % 4 == 0:
                        s.on(Advance, lambda event: sk.transition_to(states[event.to]))
            m.on(Withdraw, lambda _: sk.transition_to(Review.WITHDRAWN))
            m.state(Review.APPROVED).terminal()
            m.state(Review.WITHDRAWN).terminal()

    return Application
