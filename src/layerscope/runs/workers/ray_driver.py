"""The child process that talks to Ray, and the actors that it starts.

Importing and starting Ray changes a process's signal handlers, limits and environment, and a local
Ray needs an environment of its own. So Ray never runs in the caller's process. This child passes
pickles between its parent (`cluster.py`) and the actors, and never opens them, so it needs no
torch.
"""

import logging
import os
import pickle
import platform
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from layerscope.errors import LayerscopeError, first_line

# Ray restarts an actor whenever it dies. It retries the loading of the model so many times, which
# outlasts the time that it needs to notice a lost node. A batch is not retried by Ray, which would
# hold it for that one actor, but goes back to the executor.
_LOAD_RETRIES = 20


class Actor:
    """One worker on a node of the cluster. Ray restarts it from these arguments."""

    def __init__(self, drivers_version: str, threads: int) -> None:
        self._drivers_version, self._threads = drivers_version, threads

    def load(self, model: bytes, job: bytes) -> bytes:
        from layerscope.runs.workers.processes import load_worker
        from layerscope.runs.workers.tasks import Failure

        if (own := version("layerscope")) != self._drivers_version:
            reason = (
                f"The node {platform.node()} has layerscope {own}, and this machine has "
                f"{self._drivers_version}. Install the same version on every node."
            )
            return pickle.dumps(Failure(reason))
        return pickle.dumps(load_worker(pickle.loads(model), pickle.loads(job), self._threads))

    def run(self, task: bytes) -> bytes:
        from layerscope.runs.workers.processes import run_task

        return pickle.dumps(run_task(pickle.loads(task)))


def main() -> None:
    """Serves the parent until our standard input ends, as it also does if the parent is killed."""
    requests, replies = received(os.fdopen(os.dup(0), "rb")), os.fdopen(os.dup(1), "wb")
    # Neither Ray nor the processes that it starts may use the two pipes.
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    if (first := next(requests, None)) is None:
        return
    address, device, workers, model = first
    with tempfile.TemporaryDirectory() as home, suppress(BrokenPipeError):
        if address == "local":
            os.environ.update(loopback_environment(Path(home)))
        import ray

        try:
            actors = _start_actors(address, device, workers)
            send(replies, len(actors))
            _relay(actors, ray.put(model), requests, replies)
        except LayerscopeError as error:
            send(replies, str(error))
        finally:
            ray.shutdown()


def loopback_environment(home: Path) -> dict[str, str]:
    """With these variables set before Ray is imported, a new Ray contacts no other host."""
    # Even with usage statistics off, Ray asks the clouds' metadata services where it runs, unless
    # the home folder holds a cluster's configuration.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray to the loopback address on every system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def actor_sizes(
    nodes: Sequence[Mapping[str, float]], free_cpus: float, device: str, workers: int | None
) -> tuple[int, str, int]:
    """Returns how many actors to ask for, which resource each needs, and how much of it."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" or (device == "auto" and gpus):
        return workers or gpus or 1, "GPU", 1
    sizes = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    count = workers or len(sizes) or 1
    # Each actor gets an equal share of the free CPUs, or less if the nodes cannot hold such shares.
    shares = range(1, int(free_cpus or sum(sizes)) // count + 1)
    fitting = [cpus for cpus in shares if sum(size // cpus for size in sizes) >= count]
    return count, "CPU", max(fitting, default=1)


def _start_actors(address: str, device: str, workers: int | None) -> list[Any]:
    import ray

    local = address == "local"
    try:
        dashboard = False if local else None
        ray.init(
            address, include_dashboard=dashboard, logging_level=logging.ERROR, log_to_driver=False
        )
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        # Where versions differ, they stand in the message's later lines, so it is given whole.
        cause = " ".join(str(error).split())
        raise LayerscopeError(f"Ray could not connect to {address}: {cause}") from None
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    free_cpus = ray.available_resources().get("CPU", 0)
    count, resource, amount = actor_sizes(nodes, free_cpus, device, workers)
    # A cluster may grow, and this machine cannot.
    if local and count > (total := int(ray.cluster_resources().get(resource, 0))):
        raise LayerscopeError(
            f"Each worker needs a {resource}. The run needs {count}, and this machine has {total}."
        )
    cpus, gpus = (amount, 0) if resource == "CPU" else (0, amount)
    actor = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=-1)(Actor)
    return [actor.remote(version("layerscope"), max(1, cpus)) for _ in range(count)]


def _relay(actors: list[Any], model: Any, requests: Iterator[Any], replies: IO[bytes]) -> None:
    """A reply is an actor's index, with the pickle that it returned or the text of Ray's error."""
    replying = threading.Lock()

    def reply(index: int, future: Future[bytes]) -> None:
        error = future.exception()
        # Ray wraps an error that the actor raised, and keeps the original as `cause`.
        message = first_line(getattr(error, "cause", None) or error) if error else future.result()
        with replying, suppress(BrokenPipeError):
            send(replies, (index, message))

    for index, method, argument in requests:
        if method == "load":
            load = actors[index].load.options(max_task_retries=_LOAD_RETRIES)
            call = load.remote(model, argument)
        else:
            call = actors[index].run.remote(argument)
        call.future().add_done_callback(partial(reply, index))


def send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def received(pipe: IO[bytes]) -> Iterator[Any]:
    """Yields a pipe's messages until its other end is closed, perhaps in the middle of one."""
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
