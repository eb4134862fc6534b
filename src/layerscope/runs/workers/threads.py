"""Workers that are threads of this process, and share one model.

Cores that split one small product spend much time waiting for each other. With a question each
they never do.
"""

from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

import torch

from layerscope.readers.batching import watched_by
from layerscope.runs.workers.tasks import Capacity, Task, Worker, attempt


def threads_for(worker: Worker) -> int:
    # Only with OpenMP can each thread have a number of cores of its own.
    cores = torch.get_num_threads() if torch.backends.openmp.is_available() else 1
    wanted = worker.capacity.tasks_at_once
    # Of three cores, one would stay idle.
    return wanted if cores == wanted or cores >= 2 * wanted else 1


class Thread:
    def __init__(self, worker: Worker, siblings: int, busy: set["Thread"]) -> None:
        """`busy` is shared by all the siblings, and holds those that have a task."""
        self._worker, self._siblings, self._busy = worker, siblings, busy
        self._cores, self._executor = torch.get_num_threads(), ThreadPoolExecutor(1)
        self._closed = False

    def ready(self) -> Future[Capacity]:
        return self._executor.submit(lambda: self._worker.capacity)

    def submit(self, task: Task) -> Future[Any]:
        self._busy.add(self)
        return self._executor.submit(self._run, task)

    def obstacle(self) -> None:
        """This worker is ready from the start."""

    def restart(self, precision: str) -> None:
        """This worker cannot die unless the whole process does."""

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown()
        # Threads that start later take their number of cores from the last one that was set.
        torch.set_num_threads(self._cores)

    def _run(self, task: Task) -> Any:
        try:
            with watched_by(lambda *_: self._carry_on()):
                self._carry_on()
                return attempt(self._worker, task)
        finally:
            self._busy.discard(self)

    def _carry_on(self) -> None:
        """Before each batch it stops if it must, and takes over the cores of idle threads."""
        if self._closed:
            raise CancelledError
        # The number of cores tips bfloat16's rounding, so there it must not hang on the timing.
        exact = self._worker.capacity.precision == "fp32"
        share = self._cores // (len(self._busy) if exact else self._siblings)
        if torch.get_num_threads() != share:
            torch.set_num_threads(share)
