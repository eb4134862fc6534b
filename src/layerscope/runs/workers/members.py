"""A worker as its pool knows it: how to reach it, what it is doing, and how it has fared."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from layerscope.errors import LayerscopeError, first_line
from layerscope.runs.workers.tasks import Capacity, Task

START_SECONDS = 900
# A retry waits so long for a worker that is starting, and then makes do with the others.
_EXPECTED_SECONDS = 120
_SUSPECT_AFTER = 3


class Handle(Protocol):
    """A worker in this process, in another, or on another machine."""

    def ready(self) -> Future[Capacity]:
        """Done once the worker has loaded the model."""

    def obstacle(self) -> str | None:
        """What keeps it from even beginning to load, if anything."""

    def submit(self, task: Task) -> Future[Any]:
        """The future raises only if the worker died."""

    def restart(self, precision: str) -> None: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Member:
    number: int
    handle: Handle
    # Its start, or its task. It is None while the worker is idle.
    awaited: Future[Any] | None = None
    task: Task | None = None
    since: float = field(default_factory=time.monotonic)
    has_succeeded: bool = False
    # Failures since its last success, less those that turned out to be a question's fault.
    failures: int = 0
    last_reason: str = ""

    @property
    def is_starting(self) -> bool:
        return self.awaited is not None and self.task is None

    @property
    def is_expected(self) -> bool:
        return not self.is_starting or time.monotonic() - self.since < _EXPECTED_SECONDS

    @property
    def is_overdue(self) -> bool:
        return self.is_starting and time.monotonic() - self.since > START_SECONDS

    @property
    def is_suspect(self) -> bool:
        return self.failures >= _SUSPECT_AFTER

    def restart(self, precision: str) -> None:
        self.handle.restart(precision)
        self.awaited, self.since = self.handle.ready(), time.monotonic()


def why_not_started(error: BaseException) -> str:
    # Ray wraps what a worker raises.
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, LayerscopeError):
        return str(cause)
    return (
        f"A worker did not start ({first_line(cause)}). Each needs free memory and this version of "
        "layerscope, and a script that starts workers needs `if __name__ == '__main__':`."
    )
