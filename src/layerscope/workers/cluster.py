"""Workers on a Ray cluster. The only module that knows Ray."""

import importlib.util
import logging
import os
import site
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError, first_line
from layerscope.model.reader import PackedReader, Reader
from layerscope.settings import Spreading
from layerscope.workers.dispatch import Handle, capacity_of
from layerscope.workers.tasks import Capacity, Failure, Job, Task, attempt


@contextmanager
def staying_on_this_machine() -> Iterator[None]:
    """The environment in which a Ray that is imported and started contacts no other host.

    Ray asks the clouds' metadata services where it runs, even with usage statistics off, unless
    the home folder holds a cluster's configuration.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        changes = {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # On every system, this keeps Ray to the loopback address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        before = {name: os.environ[name] for name in changes if name in os.environ}
        os.environ.update(changes)
        try:
            yield
        finally:
            for name in changes:
                del os.environ[name]
            os.environ.update(before)


@contextmanager
def connect(
    reader: Reader, job: Job, spreading: Spreading
) -> Iterator[tuple[int, Callable[[int, Job], Handle]]]:
    """How many workers to start, and how to start one. A caller's own Ray session is kept."""
    if importlib.util.find_spec("ray") is None:
        raise LayerscopeError("--ray needs Ray, an extra. Install it with: pip install ray")
    # Through the object store, so that workers need neither our disk nor the hub.
    packed = reader.packed()
    local = spreading.ray == "local"
    with ExitStack() as stack:
        if local:
            stack.enter_context(staying_on_this_machine())
        import ray

        if not ray.is_initialized():
            quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
            try:
                ray.init(spreading.ray, include_dashboard=False if local else None, **quiet)
            except (OSError, ValueError, RuntimeError) as error:
                cause = first_line(error)
                raise LayerscopeError(f"No Ray cluster at {spreading.ray}: {cause}") from None
            stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        count, resources = share_out(nodes, job.execution.device, spreading.workers)
        packed = ray.put(packed)
        yield count, lambda _, job: Actor(ray, packed, job, resources)


def share_out(
    nodes: list[dict[str, float]], device: str, workers: int | None
) -> tuple[int, dict[str, int]]:
    """A worker for each GPU, else for each node, and what each one reserves."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device.startswith("cuda") or (device == "auto" and gpus):
        if (workers or 1) > gpus:
            raise LayerscopeError(f"The cluster has {gpus} GPUs, and each worker needs its own.")
        return workers or gpus, {"num_cpus": 0, "num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    count = workers or max(1, len(cores))
    if count > sum(cores):
        raise LayerscopeError(f"The cluster has {sum(cores)} CPUs, too few for {count} workers.")
    each = max(size for size in range(1, max(cores) + 1) if sum(c // size for c in cores) >= count)
    return count, {"num_cpus": each}


class _Remote:
    def start(self, packed: PackedReader, job: Job) -> Capacity:
        self.worker = job.start(packed.unpack())
        return self.worker.capacity

    def run(self, task: Task) -> list[Any] | Failure:
        return attempt(self.worker, task)


class Actor:
    """Ray's own restarts are off: the dispatcher counts the attempts."""

    def __init__(self, ray: Any, packed: Any, job: Job, resources: dict[str, int]) -> None:
        self._ray = ray
        self._packed, self._job, self._resources = packed, job, resources
        self._launch()

    def _launch(self) -> None:
        remote = self._ray.remote(max_restarts=0, scheduling_strategy="SPREAD", **self._resources)
        self._actor = remote(_Remote).remote()
        self._ready = self._actor.start.remote(self._packed, self._job).future()

    def submit(self, task: Task) -> Future[Any]:
        return self._actor.run.remote(task).future()

    def ready(self) -> Future[Any]:
        return self._ready

    def restart(self) -> None:
        self._job = self._job.with_execution(precision=capacity_of(self).precision)
        self.close()
        self._launch()

    def close(self) -> None:
        self._ray.kill(self._actor)
