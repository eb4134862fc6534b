"""What the workers of `check` do, wherever they live."""

import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from layerscope.checks.section import check_named
from layerscope.checks.trial import ModelTrial
from layerscope.checks.twin import twin_of
from layerscope.errors import OutOfMemoryError
from layerscope.methods.measuring import Measurer
from layerscope.readers.allocator import reusing_freed_memory
from layerscope.readers.reader import Reader
from layerscope.runs.folder import TWIN_KINDS
from layerscope.runs.manifest import FORMAT_VERSION, Manifest
from layerscope.runs.records import Checked, Measurement
from layerscope.runs.workers.tasks import Capacity, Job, Task


class Asked(NamedTuple):
    """A check of one question, with what the run holds of that."""

    check: str
    measured: Measurement
    wrong_span: Measurement | None


@dataclass(frozen=True)
class CheckJob(Job):
    manifest: Manifest
    batch_questions: int | None

    def start(self, reader: Reader) -> "CheckWorker":
        return CheckWorker(self, reader)


class CheckWorker:
    """A task holds checks of one question, unless its kind is a draw of the twin."""

    def __init__(self, job: CheckJob, reader: Reader) -> None:
        self._job, self._reader = job, reader
        self._engine = reader.engine(job.manifest.answering, job.execution)
        self.capacity = Capacity.of(self._engine, job.batch_questions)
        # The draws come one after another, and each is as large as the model.
        self._twins: dict[str, Measurer] = {}
        self._drawing = threading.Lock()

    def results(self, task: Task) -> list[Any]:
        try:
            if task.kind in TWIN_KINDS:
                return self._twin(task.kind).measure(task.questions)
            return self._checks(task.questions)
        except OutOfMemoryError:
            raise OutOfMemoryError("Free some memory, or change --device.") from None

    def _checks(self, asked: list[Asked]) -> list[Checked]:
        recipe, seed = self._job.manifest.recipe, self._job.manifest.sampling.seed
        _, measured, wrong_span = asked[0]
        checks = {each.check: check_named(each.check) for each in asked}
        baselines = self._reader.baselines(recipe)
        trial = ModelTrial(self._engine, measured, recipe, seed, baselines, wrong_span)
        trial.share_first_nodes({each.integrand for each in checks.values() if each.integrand})
        return [
            Checked(measured.rank, name, each.measure(trial), FORMAT_VERSION)
            for name, each in checks.items()
        ]

    def _twin(self, kind: str) -> Measurer:
        with self._drawing, reusing_freed_memory():
            if kind not in self._twins:
                self._twins.clear()
                self._twins[kind] = self._twin_afresh(kind)
            return self._twins[kind]

    def _twin_afresh(self, kind: str) -> Measurer:
        """By the run's recipe, but the twin always answers, and explains its own answer."""
        manifest = self._job.manifest
        recipe, answering = manifest.recipe, replace(manifest.answering, abstain=False)
        if recipe.positions == "gold":
            recipe = replace(recipe, positions="answer")
        twin = twin_of(self._reader, manifest.sampling.seed, kind)
        return Measurer(twin.engine(answering, self._job.execution), recipe, manifest.data.code)
