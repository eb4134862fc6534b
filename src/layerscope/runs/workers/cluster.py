"""Workers on a Ray cluster. The only module that knows Ray."""

import importlib.util
import logging
import os
import platform
import site
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from layerscope.analysis.results.wording import count
from layerscope.config.execution import Spreading
from layerscope.errors import LayerscopeError
from layerscope.readers.reader import PackedReader, Reader
from layerscope.runs.workers.host import Host
from layerscope.runs.workers.members import Handle
from layerscope.runs.workers.placement import Node, Place, share_out
from layerscope.runs.workers.tasks import Job, Task, Worker, attempt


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
def connect(reader: Reader, job: Job, spreading: Spreading) -> Iterator[Iterator[Handle]]:
    """Gives the workers, each started as it is taken. A caller's own Ray session is kept."""
    if importlib.util.find_spec("ray") is None:
        raise LayerscopeError(
            "--ray needs Ray, an extra. Install it with: pip install 'ray[client]'"
        )
    if (device := job.execution.device).startswith("cuda:"):
        raise LayerscopeError(
            f"Ray gives each worker a GPU of its own. Use --device cuda, not {device}."
        )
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
            except (OSError, ValueError, RuntimeError, ImportError) as error:
                # Where versions differ, they stand in the message's later lines.
                cause = " ".join(str(error).split())
                raise LayerscopeError(
                    f"Ray could not connect to {spreading.ray}: {cause}"
                ) from None
            stack.callback(ray.shutdown)
        places = share_out(_nodes(ray), device, spreading.workers)
        resource = places[0].resource
        if local and len(places) > (total := int(ray.cluster_resources().get(resource, 0))):
            raise LayerscopeError(
                f"This machine has {count(total, resource)}, too few for "
                f"{count(len(places), 'worker')}."
            )
        shared = ray.put(packed)
        yield (Actor(ray, shared, job, place) for place in places)


def _nodes(ray: Any) -> list[Node]:
    # It runs in the cluster, since a client behind ray:// cannot ask for this itself.
    def free_by_node() -> Any:
        from ray._private.state import available_resources_per_node

        return available_resources_per_node()

    free = ray.get(ray.remote(num_cpus=0)(free_by_node).remote())
    return [
        Node(each["NodeID"], each["Resources"], free.get(each["NodeID"], each["Resources"]))
        for each in ray.nodes()
        if each["Alive"]
    ]


def _load(packed: PackedReader, job: Job, place: Place, wanted: str) -> Worker:
    if (own := version("layerscope")) != wanted:
        raise LayerscopeError(
            f"The node {platform.node()} has layerscope {own}, and this machine has {wanted}. "
            "Install the same version on every node."
        )
    if place.resource == "CPU":
        torch.set_num_threads(min(place.amount, os.cpu_count() or 1))
    return job.start(packed.unpack())


class Actor:
    """Ray's own restarts are off: the pool counts the attempts."""

    def __init__(self, ray: Any, packed: Any, job: Job, place: Place) -> None:
        self._ray, self._packed, self._job, self._place = ray, packed, job, place
        self._launch()

    def _launch(self) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        resource, amount, node = self._place
        self._actor = self._ray.remote(
            max_restarts=0,
            # Should the node be lost, any other with room will do.
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True)
            if node
            else "SPREAD",
            num_cpus=amount if resource == "CPU" else 0,
            num_gpus=amount if resource == "GPU" else 0,
        )(Host).remote()
        self._arrived = self._actor.arrive.remote().future()
        given = self._packed, self._job, self._place, version("layerscope")
        self._ready = self._actor.start.remote(_load, *given).future()

    def submit(self, task: Task) -> Future[Any]:
        return self._actor.run.remote(attempt, task).future()

    def ready(self) -> Future[Any]:
        return self._ready

    def obstacle(self) -> str | None:
        resource, amount, _ = self._place
        free = int(self._ray.available_resources().get(resource, 0))
        if self._arrived.done() or free >= amount:
            return None
        total = int(self._ray.cluster_resources().get(resource, 0))
        return (
            f"Ray has yet to find room: a worker needs {count(amount, resource)}, and {free} of "
            f"the cluster's {total} are free."
        )

    def restart(self, precision: str) -> None:
        self._job = self._job.with_execution(precision=precision)
        self.close()
        self._launch()

    def close(self) -> None:
        self._ray.kill(self._actor)
