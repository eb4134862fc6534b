"""What a study would take, from a small one that is run in a temporary folder."""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from layerscope.config.analysis import Analysis
from layerscope.config.execution import Execution, Spreading
from layerscope.config.recipe import FLOW_NODES
from layerscope.data.records import Example
from layerscope.errors import RecordError
from layerscope.methods.pairing import Partnered
from layerscope.progress import announce, showing_progress
from layerscope.readers.reader import Reader
from layerscope.report.build import build_report
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest
from layerscope.runs.study.collecting import collect
from layerscope.runs.study.opening import working
from layerscope.runs.study.plan import Plan
from layerscope.runs.study.tracing import Tracing
from layerscope.runs.workers.pool import Pool

# For each worker's batch, so many questions of each stage are timed.
_TIMED = {"main": 4, "control": 1, "predictions": 8, "pairs": 3}
# Only the ratio between reading all windows and working on one rests on this.
_USUAL_NODES = 11
# From the scaling benchmark: what the report holds for each question, and the time that it takes.
_REPORT_BYTES_A_QUESTION = 35_000
_REPORT_SECONDS_A_LAYER = 0.001


@dataclass(frozen=True)
class Forecast:
    """What the rest of a study would take, on this machine and with these settings.

    Attributes:
        questions, pairs: How many are still to be attributed, and to be traced.
        seconds: The time in all, from the call to the report.
        stages: Those seconds, by stage.
        memory: This process's peak, in bytes, or None where the system does not say. Each further
            worker takes about as much again.
        disk: The bytes that would be written.
    """

    questions: int
    pairs: int
    seconds: float
    stages: dict[str, float]
    memory: int | None
    disk: int


@dataclass(frozen=True)
class Work:
    todo: Plan
    pairs: list[Partnered]
    # How many questions the report would hold, and why some cannot be cut into windows.
    reported: int
    unfit: dict[str, str]


def forecast(
    work: Work,
    manifest: Manifest,
    reader: Reader,
    execution: Execution,
    spreading: Spreading,
    analysis: Analysis,
    started: float,
) -> Forecast:
    todo, stages, disk = work.todo, {}, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch))
        with working(folder, manifest, reader, execution, spreading) as workers:
            announce("Timing a few questions")
            trial = _Trial(folder, workers, _Costs(reader, manifest), work.unfit)
            trial.warm_up(todo)
            stages["start-up"] = time.perf_counter() - started
            for stage, kind, items in (
                ("attributing", "main", todo.main),
                ("explaining wrong spans", "control", todo.control),
                ("answering", "predictions", todo.predictions),
                ("tracing", "pairs", work.pairs),
            ):
                if items:
                    stages[stage], written = trial.scaled(kind, items)
                    disk += written
            disk += trial.keep_states(len(todo.states))
        seconds, written = _report(folder, manifest, analysis, work.reported)
    stages["the report"], peak = seconds, _peak_bytes()
    memory = peak and peak + _REPORT_BYTES_A_QUESTION * work.reported
    total = sum(stages.values())
    return Forecast(len(todo.main), len(work.pairs), total, stages, memory, int(disk + written))


@dataclass(frozen=True)
class _Costs:
    reader: Reader
    manifest: Manifest

    def __call__(self, kind: str, example: Example) -> tuple[float, int]:
        """The work, in tokens that pass through the whole model; and the tokens of one window."""
        try:
            windows = self.reader.windower(self.manifest.answering).windows(example)
        except RecordError:
            return 0, 0
        lengths, layers = [len(each.token_ids) for each in windows], self.reader.blocks + 1
        usual = 2 * FLOW_NODES if self.manifest.recipe.is_flow else _USUAL_NODES * layers
        passes = {"predictions": 0, "pairs": 4 * layers}.get(kind, usual)
        return sum(lengths) * (1 + (kind == "pairs")) + passes * lengths[0], lengths[0]


@dataclass
class _Trial:
    folder: RunFolder
    workers: Pool
    costs: _Costs
    unfit: dict[str, str]

    def __post_init__(self) -> None:
        self._at_once = len(self.workers) * self.workers.capacity.questions_at_once
        self._attributed: list[Any] = []

    def warm_up(self, todo: Plan) -> None:
        """The first gradient also lays the weights out, which no later one does."""
        for question in todo.main[:1]:
            words = " ".join(question.example.context.split()[:8])
            short = replace(question, example=Example("warm-up", "What?", words), versus=None)
            self._run("main", [short] * len(self.workers))
            self._attributed.clear()
            for path in self.folder.path.glob("shards/*"):
                path.unlink()

    def scaled(self, kind: str, items: Sequence[Any]) -> tuple[float, float]:
        """The seconds and the bytes of a stage, from a few of its items of every length."""
        costs = [self.costs(kind, each.example) for each in items]
        usable = sorted((i for i, (cost, _) in enumerate(costs) if cost), key=lambda i: costs[i])
        count = min(len(usable), _TIMED[kind] * self._at_once)
        if not (chosen := [usable[(2 * i + 1) * len(usable) // (2 * count)] for i in range(count)]):
            return 0, 0
        timed = sorted((items[i] for i in chosen), key=lambda each: each.rank)
        if kind == "control":
            self._run("main", [each for each in timed if each not in self._attributed])
        before = _size(self.folder.path)
        seconds = _timed(lambda: self._run(kind, timed))
        work, tokens = (
            sum(each[part] for each in costs) / sum(costs[i][part] for i in chosen)
            for part in (0, 1)
        )
        return seconds * work, (_size(self.folder.path) - before) * tokens

    def keep_states(self, count: int) -> float:
        before, kept = _size(self.folder.path), self._attributed[:count]
        self._run("states", kept)
        return (_size(self.folder.path) - before) * count / max(1, len(kept))

    def _run(self, kind: str, items: list[Any]) -> None:
        with showing_progress(False):
            if kind == "pairs":
                Tracing(self.folder, items, len(items)).run(self.workers)
                return
            plan = replace(Plan([], [], [], []), **{kind: items})
            collect(self.folder, self.workers, plan, plan, self.unfit)
        if kind == "main":
            self._attributed += items


def _report(
    folder: RunFolder, manifest: Manifest, analysis: Analysis, questions: int
) -> tuple[float, float]:
    """Its figures cost the same for any sample, and its analyses and examples grow with that."""
    held = len(list(folder.path.glob("shards/*.main.*")))
    seconds = _REPORT_SECONDS_A_LAYER * (manifest.model.blocks + 1) * (questions - held)
    if not held:
        return seconds, 0
    plain, before = replace(analysis, by=(), labels=None, classes=(), pin=()), _size(folder.path)
    shards = sum(path.stat().st_size for path in folder.path.glob("shards/*.main.*"))
    fixed = _timed(lambda: build_report(folder, manifest, plain))
    # An example takes about as much room in the page as in its shard.
    shown = max(0, min(questions, analysis.explorer_examples) - held)
    return fixed + seconds, _size(folder.path) - before + shards / held * shown


def _timed(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _peak_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
