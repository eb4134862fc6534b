"""Handing tasks to workers, and trying again when a task fails or its worker dies."""

import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, Protocol

from layerscope.errors import LayerscopeError, first_line
from layerscope.workers.tasks import Capacity, Failure, Task

log = logging.getLogger(__name__)

ATTEMPTS = 3
_START_SECONDS = 900
_FAILURES_IN_A_ROW = 10


class Handle(Protocol):
    """A worker in this process, in another, or on another machine."""

    def ready(self) -> Future[Capacity]:
        """Done once the worker has loaded the model."""

    def submit(self, task: Task) -> Future[Any]:
        """The future raises only if the worker died."""

    def restart(self) -> None: ...

    def close(self) -> None: ...


def capacity_of(handle: Handle) -> Capacity:
    try:
        return handle.ready().result(_START_SECONDS)
    except Exception as error:
        raise _not_started(error) from error


def dispatch(
    handles: Sequence[Handle], tasks: Iterable[Task]
) -> Iterator[tuple[Task, list[Any] | Failure]]:
    """Each question's outcome, exactly once.

    A worker holds one task, so nothing piles up; and none before it is ready, so a worker whose
    machine is gone holds up no question.
    """
    fresh, queue = iter(tasks), deque[Task]()
    idle: list[Handle] = []
    starting = {handle.ready(): handle for handle in handles}
    running: dict[Future[Any], tuple[Handle, Task]] = {}
    failures = 0
    while True:
        queue.extend(itertools.islice(fresh, max(0, len(handles) - len(queue))))
        if not queue and not running:
            return
        while idle and queue:
            handle, task = idle.pop(), queue.popleft()
            running[handle.submit(task)] = handle, task
        done = wait(
            [*starting, *running], None if running else _START_SECONDS, FIRST_COMPLETED
        ).done
        if not done:
            raise _not_started(TimeoutError())
        for future in done:
            error = future.exception()
            if future in starting:
                handle = starting.pop(future)
                if error is None:
                    idle.append(handle)
                elif idle or starting or running:
                    log.warning("%s The others carry on.", _not_started(error))
                else:
                    raise _not_started(error)
                continue
            handle, task = running.pop(future)
            if error is None:
                outcome = future.result()
                idle.append(handle)
            else:
                outcome = Failure(f"its worker died ({first_line(error)})")
                log.warning("A worker died, and is started again.")
                handle.restart()
                starting[handle.ready()] = handle
            if isinstance(outcome, Failure) and (again := _retries(task, outcome)):
                queue.extendleft(again)
                continue
            yield task, outcome
            failures = failures + 1 if isinstance(outcome, Failure) else 0
            if failures == _FAILURES_IN_A_ROW:
                raise LayerscopeError(
                    f"{failures} questions in a row failed, the last because {outcome.reason}. "
                    "Finished work is safe."
                )


def _retries(task: Task, failure: Failure) -> list[Task]:
    """A failed batch is halved until the question at fault stands alone."""
    if failure.fatal:
        raise LayerscopeError(failure.reason)
    if half := len(task.questions) // 2:
        return [Task(task.kind, part) for part in (task.questions[:half], task.questions[half:])]
    return [replace(task, attempts=task.attempts + 1)] if task.attempts + 1 < ATTEMPTS else []


def _not_started(error: BaseException) -> LayerscopeError:
    # Ray wraps what a worker raises.
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, LayerscopeError):
        return LayerscopeError(str(cause))
    return LayerscopeError(
        f"A worker did not start ({first_line(cause)}). Each needs free memory and this version of "
        "layerscope, and a script that starts workers needs `if __name__ == '__main__':`."
    )
