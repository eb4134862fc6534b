"""What a study's workers do, wherever they live."""

from dataclasses import dataclass
from typing import Any

from layerscope.config.answering import Answering
from layerscope.config.recipe import Recipe
from layerscope.methods.measuring import Measurer
from layerscope.methods.pairing import Tracer
from layerscope.methods.trace import leaks
from layerscope.readers.reader import Reader
from layerscope.runs.workers.tasks import Capacity, Job, Task


@dataclass(frozen=True)
class StudyJob(Job):
    answering: Answering
    recipe: Recipe
    language: str
    seed: int
    batch_questions: int | None

    def start(self, reader: Reader) -> "StudyWorker":
        engine = reader.engine(self.answering, self.execution)
        capacity = Capacity.of(engine, self.batch_questions)
        return StudyWorker(Measurer(engine, self.recipe, self.language, self.seed), capacity)


@dataclass
class StudyWorker:
    measurer: Measurer
    capacity: Capacity

    def __post_init__(self) -> None:
        self._tracer = Tracer(self.measurer.engine)

    def results(self, task: Task) -> list[Any]:
        if task.kind == "leaks":
            return [leaks(self.measurer.engine)]
        if task.kind == "pair":
            return [self._tracer.trace(question) for question in task.questions]
        if task.kind == "predictions":
            return self.measurer.predict(task.questions)
        if task.kind == "states":
            engine = self.measurer.engine
            windows = [engine.windower.windows(q.example)[q.window or 0] for q in task.questions]
            return [engine.hidden_states(window) for window in windows]
        return self.measurer.measure(task.questions, wrong_span=task.kind == "control")
