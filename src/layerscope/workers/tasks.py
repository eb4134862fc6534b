"""The units of a study's work, and the worker that does them wherever it lives."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from layerscope.errors import LayerscopeError, RecordError, first_line
from layerscope.methods.measuring import Measurer, Question
from layerscope.model.engine import Engine
from layerscope.model.loading import Checkpoint
from layerscope.settings import Answering, Execution, Recipe

TaskKind = Literal["main", "control", "predictions", "states"]


@dataclass(frozen=True)
class WorkerSettings:
    answering: Answering
    recipe: Recipe
    execution: Execution
    english: bool
    seed: int
    batch_questions: int | None

    def with_execution(self, **changes: Any) -> "WorkerSettings":
        return replace(self, execution=replace(self.execution, **changes))


@dataclass(frozen=True)
class Task:
    kind: TaskKind
    questions: list[Question]
    attempts: int = 0


@dataclass(frozen=True)
class Failure:
    reason: str
    # The cause lies in the settings or the machine, so no other question would fare better.
    fatal: bool = False


@dataclass(frozen=True)
class Capacity:
    precision: str
    questions_at_once: int


class Worker:
    def __init__(self, checkpoint: Checkpoint, settings: WorkerSettings) -> None:
        self.engine = engine = Engine(checkpoint, settings.answering, settings.execution)
        self.measurer = Measurer(engine, settings.recipe, settings.english, settings.seed)
        at_once = settings.batch_questions or engine.questions_at_once()
        self.capacity = Capacity(engine.precision, at_once)

    def run(self, task: Task) -> list[Any] | Failure:
        try:
            return self._results(task)
        except RecordError as error:
            return Failure(str(error))
        except LayerscopeError as error:
            return Failure(str(error), fatal=True)
        # Whatever one question provokes, it must not end a long run.
        except Exception as error:
            return Failure(f"{type(error).__name__}: {first_line(error)}")

    def _results(self, task: Task) -> list[Any]:
        if task.kind == "predictions":
            return self.measurer.predict(task.questions)
        if task.kind == "states":
            windows = [
                self.engine.windower.windows(q.example)[q.window or 0] for q in task.questions
            ]
            return [self.engine.hidden_states(window) for window in windows]
        return self.measurer.measure(task.questions, wrong_span=task.kind == "control")
