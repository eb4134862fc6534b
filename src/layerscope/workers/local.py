"""Workers on this machine, and the choice between them and a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from layerscope.model.kernels import share_threads, worker_devices
from layerscope.model.loading import Checkpoint, pack_checkpoint, unpack_checkpoint
from layerscope.settings import Spreading
from layerscope.workers.dispatch import Handle, capacity_of
from layerscope.workers.tasks import Capacity, Task, Worker, WorkerSettings

# Starts worker number so-and-so.
Launcher = Callable[[int, WorkerSettings], Handle]


@contextmanager
def start_workers(
    checkpoint: Checkpoint, settings: WorkerSettings, spreading: Spreading
) -> Iterator[Sequence[Handle]]:
    with ExitStack() as stack:
        if spreading.ray:
            from layerscope.workers.cluster import connect

            count, launch = stack.enter_context(connect(checkpoint, settings, spreading))
        else:
            count, launch = _local_launcher(checkpoint, settings, spreading)
        handles = []
        for number in range(count):
            handles.append(launch(number, settings))
            stack.callback(handles[-1].close)
            if settings.execution.precision == "auto":
                # The first worker's choice holds for all, since precision defines results.
                settings = settings.with_execution(precision=capacity_of(handles[0]).precision)
        yield handles


def _local_launcher(
    checkpoint: Checkpoint, settings: WorkerSettings, spreading: Spreading
) -> tuple[int, Launcher]:
    devices = worker_devices(settings.execution.device, spreading.workers)
    if len(devices) == 1:
        return 1, lambda _, settings: InProcess(Worker(checkpoint, settings))
    files = pack_checkpoint(checkpoint)
    return len(devices), lambda number, settings: Subprocess(
        files, settings.with_execution(device=devices[number]), len(devices)
    )


def _finished(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class InProcess:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def ready(self) -> Future[Capacity]:
        return _finished(self.worker.capacity)

    def submit(self, task: Task) -> Future[Any]:
        return _finished(self.worker.run(task))

    def restart(self) -> None:
        """It cannot die alone."""

    def close(self) -> None:
        """It holds nothing that outlives it."""


class Subprocess:
    def __init__(self, files: dict[str, bytes], settings: WorkerSettings, siblings: int) -> None:
        self._files, self._settings, self._siblings = files, settings, siblings
        self._launch()

    def _launch(self) -> None:
        # A forked process can hang in torch's thread pools, and cannot use CUDA.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid)
        self._ready = self._pool.submit(_start_child, self._files, self._settings, self._siblings)

    def ready(self) -> Future[Capacity]:
        return self._ready

    def submit(self, task: Task) -> Future[Any]:
        try:
            return self._pool.submit(_run_in_child, task)
        except BrokenExecutor as error:
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def restart(self) -> None:
        self._settings = self._settings.with_execution(precision=capacity_of(self).precision)
        self.close()
        self._launch()

    def close(self) -> None:
        # Killed, since it may be minutes into a question and holds nothing of value.
        if self._pid.exception() is None:
            for child in multiprocessing.active_children():
                if child.pid == self._pid.result():
                    child.kill()
        self._pool.shutdown(cancel_futures=True)


_child_worker: Worker | None = None


def _start_child(files: dict[str, bytes], settings: WorkerSettings, siblings: int) -> Capacity:
    global _child_worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    share_threads(siblings)
    _child_worker = Worker(unpack_checkpoint(files), settings)
    return _child_worker.capacity


def _run_in_child(task: Task) -> Any:
    assert _child_worker is not None
    return _child_worker.run(task)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
