"""A lane makes one database call for all the requests that came during its previous one."""

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

from skipper_engine.errors import StoreError, StoreUnavailable
from skipper_engine.logs import log

Request = TypeVar("Request")
Answer = TypeVar("Answer")

_MOST = 100
# A request that the lane has not taken by then is withdrawn, so that a connection that has gone
# silent holds up only those that were on it.
PATIENCE_SECONDS = 0.25


class Lane(Generic[Request, Answer]):
    """It has a thread of its own, which no task's time limit can strike in the middle of a call."""

    def __init__(self, name: str, call: Callable[[list[Request]], Sequence[Answer | None]]) -> None:
        """`call` gives an answer for each request, or None where it has not dealt with one."""
        self._call = call
        self._waiting: queue.SimpleQueue[tuple[Request, Future[Answer | None]]]
        self._waiting = queue.SimpleQueue()
        self._pid = os.getpid()
        self._start(name)

    def ask(self, request: Request) -> Answer | None:
        """Gives None if the caller is to make a call of its own. The request may have been made."""
        if os.getpid() != self._pid:  # a task has forked, and its child has no such thread
            return None
        answer: Future[Answer | None] = Future()
        self._waiting.put((request, answer))
        try:
            if not self._wait(answer, PATIENCE_SECONDS) and answer.cancel():
                return None
            self._wait(answer, None)
        except BaseException:
            answer.cancel()
            raise
        return answer.result()

    def pause(self, seconds: float) -> None:
        """Lets `call` wait. Requests that come meanwhile are withdrawn, and go alone."""
        time.sleep(seconds)

    def _start(self, name: str) -> None:
        def serve() -> None:
            while True:
                self._serve_once()

        threading.Thread(target=serve, name=name, daemon=True).start()

    def _wait(self, answer: Future[Answer | None], seconds: float | None) -> bool:
        with suppress(TimeoutError):
            answer.exception(seconds)
        return answer.done()

    def _serve_once(self) -> None:
        batch = [self._waiting.get()]
        while len(batch) < _MOST and not self._waiting.empty():
            batch.append(self._waiting.get())
        if not (batch := [one for one in batch if one[1].set_running_or_notify_cancel()]):
            return
        answers: Sequence[Answer | None] = [None] * len(batch)
        outage = None
        try:
            answers = self._call([request for request, _ in batch])
        except StoreUnavailable as error:
            outage = error  # a call of its own would only wait as long again
        except StoreError:
            pass  # one row may be the cause, and its own call will show which
        except Exception:
            log.exception("A shared commit failed, so each of its runs is written by itself.")
        finally:
            for (_, future), answer in zip(batch, answers, strict=True):
                if outage:
                    future.set_exception(type(outage)(*outage.args))
                else:
                    future.set_result(answer)
