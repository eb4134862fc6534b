"""What workers are handed, and what they hand back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from layerscope.config.execution import Execution
from layerscope.errors import LayerscopeError, RecordError, first_line
from layerscope.readers.engine import Engine
from layerscope.readers.reader import Reader


@dataclass(frozen=True, eq=False)
class Task:
    # Only the worker knows what a kind means, and what a question is.
    kind: str
    questions: list[Any]
    # The number of the worker, for each attempt that failed.
    failed_on: tuple[int, ...] = ()


@dataclass(frozen=True)
class Failure:
    reason: str
    # The cause lies in the settings or the machine, so no other question would fare better there.
    fatal: bool = False


@dataclass(frozen=True)
class Capacity:
    device: str
    precision: str
    questions_at_once: int
    # From so many threads it may be given tasks at the same time.
    tasks_at_once: int = 1

    @classmethod
    def of(cls, engine: Engine, batch_questions: int | None) -> Self:
        questions = batch_questions or engine.questions_at_once()
        return cls(engine.device, engine.precision, questions, engine.tasks_at_once())


class Worker(Protocol):
    capacity: Capacity

    def results(self, task: Task) -> list[Any]: ...


@dataclass(frozen=True)
class Job(ABC):
    """All that it takes to start a worker beside a model. It is sent to other processes."""

    execution: Execution

    @abstractmethod
    def start(self, reader: Reader) -> Worker: ...

    def with_execution(self, **changes: Any) -> Self:
        return replace(self, execution=replace(self.execution, **changes))


def attempt(worker: Worker, task: Task) -> list[Any] | Failure:
    try:
        return worker.results(task)
    except RecordError as error:
        return Failure(str(error))
    except LayerscopeError as error:
        return Failure(str(error), fatal=True)
    # Whatever one question provokes, it must not end a long run.
    except Exception as error:
        return Failure(f"{type(error).__name__}: {first_line(error)}")
