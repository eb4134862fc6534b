"""The queue between the server's thread and the one thread that runs the model."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from layerscope.errors import LayerscopeError, first_line
from layerscope.readers.batching import watched_by

log = logging.getLogger(__name__)

MOST_WAITING = 8
LAST_EVENTS = ("done", "error", "cancelled")
# On some systems Ctrl-C does not end a wait, so the wait is short.
_SECONDS_AT_A_TIME = 0.2

Event = dict[str, Any]


class Busy(Exception):
    """Too many requests are waiting."""


class _Cancelled(Exception):
    """Nobody waits for this job any more."""


@dataclass(eq=False)
class QueuedWork:
    page: str | None
    work: Callable[[], Iterator[Event]]
    send: Callable[[Event], None]
    cancelled: threading.Event = field(default_factory=threading.Event)


class Jobs:
    def __init__(self) -> None:
        self._waiting = deque[QueuedWork]()
        self._running: QueuedWork | None = None
        self._changed = threading.Condition()

    def submit(self, job: QueuedWork) -> None:
        with self._changed:
            for older in self._open():
                if job.page is not None and older.page == job.page:
                    self.cancel(older)
            if len(self._waiting) >= MOST_WAITING:
                raise Busy
            if self._open():
                job.send({"event": "waiting"})
            self._waiting.append(job)
            self._changed.notify()

    def cancel(self, job: QueuedWork) -> None:
        with self._changed:
            if job in self._open():
                job.cancelled.set()
                job.send({"event": "cancelled"})
            if job in self._waiting:
                self._waiting.remove(job)

    def work_while(self, alive: Callable[[], bool]) -> None:
        while alive():
            with self._changed:
                self._running = None
                if not self._changed.wait_for(lambda: self._waiting, _SECONDS_AT_A_TIME):
                    continue
                job = self._running = self._waiting.popleft()
            _run(job)

    def _open(self) -> list[QueuedWork]:
        return [
            job for job in (self._running, *self._waiting) if job and not job.cancelled.is_set()
        ]


def _run(job: QueuedWork) -> None:
    stage = None

    def watch(done: int, total: int) -> None:
        if job.cancelled.is_set():
            raise _Cancelled
        # Only these stages know their number of batches, since the others work in rounds.
        if stage in ("reading", "knocking out") and total > 1:
            job.send({"event": "progress", "stage": stage, "done": done, "total": total})

    try:
        with watched_by(watch):
            for event in job.work():
                watch(0, 0)
                stage = event.get("stage")
                job.send(event)
        job.send({"event": "done"})
    except _Cancelled:
        pass
    except LayerscopeError as error:
        job.send({"event": "error", "message": _without_flags(str(error))})
    # Whatever one request provokes, the server must live on.
    except Exception as error:
        log.warning("A request failed: %s: %s", type(error).__name__, first_line(error))
        job.send({"event": "error", "message": f"That failed: {first_line(error)}"})


def _without_flags(message: str) -> str:
    for flag, words in (
        ("--span", "The span"),
        ("--versus", "The rival"),
        ("In words,", "The text"),
    ):
        if message.startswith(flag):
            return words + message.removeprefix(flag)
    return message
