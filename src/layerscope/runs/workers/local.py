"""Workers on this machine, and the choice between them and a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from layerscope.config.execution import Spreading
from layerscope.readers.devices import share_threads, worker_devices
from layerscope.readers.reader import PackedReader, Reader
from layerscope.runs.workers.members import Handle
from layerscope.runs.workers.pool import Pool
from layerscope.runs.workers.tasks import Capacity, Job, Task, Worker, attempt
from layerscope.runs.workers.threads import Thread, threads_for


@contextmanager
def start_workers(reader: Reader, job: Job, spreading: Spreading) -> Iterator[Pool]:
    with ExitStack() as stack:
        if spreading.ray:
            from layerscope.runs.workers.cluster import connect

            launched = stack.enter_context(connect(reader, job, spreading))
        else:
            launched = _local_workers(reader, job, spreading.workers)
        handles = []
        for handle in launched:
            stack.callback(handle.close)
            handles.append(handle)
        yield Pool(handles)


def _local_workers(reader: Reader, job: Job, workers: int | None) -> Iterator[Handle]:
    devices = worker_devices(job.execution.device, workers)
    if len(devices) == 1:
        worker = job.start(reader)
        # A second task holds a second batch, which a user who set either limit does not expect.
        limited = workers or job.execution.batch_memory
        if limited or (threads := threads_for(worker)) == 1:
            yield InProcess(worker)
        else:
            busy: set[Thread] = set()
            yield from (Thread(worker, threads, busy) for _ in range(threads))
        return
    packed = reader.packed()
    for device in devices:
        yield Subprocess(packed, job.with_execution(device=device), len(devices))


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
        return _finished(attempt(self.worker, task))

    def obstacle(self) -> None:
        """This worker is ready from the start."""

    def restart(self, precision: str) -> None:
        """This worker cannot die unless the whole process does."""

    def close(self) -> None:
        """This worker holds nothing that needs closing."""


class Subprocess:
    def __init__(self, packed: PackedReader, job: Job, siblings: int) -> None:
        self._packed, self._job, self._siblings = packed, job, siblings
        self._launch()

    def _launch(self) -> None:
        # A forked process can hang in torch's thread pools, and cannot use CUDA.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(os.getpid)
        self._ready = self._pool.submit(_start_child, self._packed, self._job, self._siblings)

    def ready(self) -> Future[Capacity]:
        return self._ready

    def submit(self, task: Task) -> Future[Any]:
        try:
            return self._pool.submit(_run_in_child, task)
        except BrokenExecutor as error:
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def obstacle(self) -> None:
        """A local process never waits for room."""

    def restart(self, precision: str) -> None:
        self._job = self._job.with_execution(precision=precision)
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


def _start_child(packed: PackedReader, job: Job, siblings: int) -> Capacity:
    global _child_worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    share_threads(siblings)
    _child_worker = job.start(packed.unpack())
    return _child_worker.capacity


def _run_in_child(task: Task) -> Any:
    assert _child_worker is not None
    return attempt(_child_worker, task)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
