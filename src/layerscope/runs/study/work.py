"""What a study's workers do, wherever they live."""

from dataclasses import dataclass
from typing import Any

from layerscope.analysis.papers.extras import PapersExtras
from layerscope.config.answering import Answering
from layerscope.config.recipe import Recipe
from layerscope.methods.choosing import Question
from layerscope.methods.measuring import Measurer
from layerscope.methods.pairing import Tracer
from layerscope.readers.reader import Reader
from layerscope.readers.span.reader import SpanReader
from layerscope.runs.records import HiddenStates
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
        measurer = Measurer(engine, self.recipe, self.language, self.seed, PapersExtras())
        return StudyWorker(engine, measurer, capacity)


@dataclass
class StudyWorker:
    """A task's kind is that of the file which its results go to, or "obstacle" for the trace's test."""

    engine: SpanReader
    measurer: Measurer
    capacity: Capacity

    def __post_init__(self) -> None:
        self._tracer = Tracer(self.engine)

    def results(self, task: Task) -> list[Any]:
        if task.kind == "obstacle":
            return [self.engine.obstacle_to_tracing()]
        if task.kind == "pair":
            return [self._tracer.trace(question) for question in task.questions]
        if task.kind == "answers":
            return self.measurer.predict(task.questions)
        if task.kind == "states":
            return [self._hidden_states(question) for question in task.questions]
        return self.measurer.measure(task.questions, wrong_span=task.kind == "control")

    def _hidden_states(self, question: Question) -> HiddenStates:
        window = self.engine.windower.windows(question.example)[question.window or 0]
        return HiddenStates(question.rank, self.engine.backbone.hidden_states(window))
