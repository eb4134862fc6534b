"""What Ray starts for a worker.

Until it answers, its worker is taken to be waiting for room. So it must not import torch, which
takes seconds, and is handed the functions that need it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.runs.workers.tasks import Capacity, Task, Worker


class Host:
    def arrive(self) -> None:
        """The answer shows that Ray has found this worker a place."""

    def start(self, load: Callable[..., "Worker"], *given: Any) -> "Capacity":
        self._worker = load(*given)
        return self._worker.capacity

    def run(self, attempt: Callable[["Worker", "Task"], Any], task: "Task") -> Any:
        return attempt(self._worker, task)
