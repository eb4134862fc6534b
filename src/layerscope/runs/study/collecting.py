"""Running a study's outstanding tasks, and storing each result as it arrives."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from layerscope.api.predict import CHARACTERS_AT_ONCE, by_length
from layerscope.methods.choosing import Question
from layerscope.progress import track
from layerscope.runs.folder import RunFolder, ShardKind
from layerscope.runs.records import Measurement, Skipped
from layerscope.runs.study.plan import Plan
from layerscope.runs.workers.pool import ATTEMPTS, Pool
from layerscope.runs.workers.tasks import Failure, Task

log = logging.getLogger(__name__)

_STAGES: dict[str, str] = {
    "main": "Attributing",
    "control": "Explaining wrong spans",
    "predictions": "Answering",
    "states": "Keeping hidden states",
}
# Lengths are sorted within so many batches: little padding, and a stopped run is nearly a prefix.
_BATCHES_SORTED_TOGETHER = 8


def collect(
    folder: RunFolder,
    workers: Pool,
    plan: Plan,
    todo: Plan,
    unfit: dict[str, str],
) -> None:
    """`unfit` gives, by id, why a question cannot be cut into windows."""
    for question in todo.main:
        if (id := question.example.id) in unfit:
            folder.write_shard(Skipped(question.rank, id, unfit[id]))
    at_once = workers.capacity.questions_at_once
    for kind, stage in _STAGES.items():
        questions = [q for q in getattr(todo, kind) if q.example.id not in unfit]
        if kind == "states" or (kind == "control" and not any(q.versus for q in questions)):
            questions = list(_in_measured_window(folder, questions))
        total = len(getattr(plan, kind))
        with track(stage, total, total - len(questions)) as advance:
            for task, outcome in workers.dispatch(_tasks(kind, questions, at_once)):
                _store(folder, task, outcome)
                advance(len(task.questions))


def _in_measured_window(folder: RunFolder, questions: list[Question]) -> Iterator[Question]:
    for question in questions:
        shard = folder.read_shard(question.rank)
        if isinstance(shard, Measurement):
            yield replace(question, window=shard.window.index)


def _tasks(kind: str, questions: list[Question], at_once: int) -> Iterator[Task]:
    if kind == "predictions":
        for batch in by_length(questions, lambda q: q.example, CHARACTERS_AT_ONCE * at_once):
            yield Task(kind, batch)
        return
    pool_size = 1 if at_once == 1 else at_once * _BATCHES_SORTED_TOGETHER
    for start in range(0, len(questions), pool_size):
        pool = sorted(questions[start : start + pool_size], key=lambda q: len(q.example.context))
        for first in range(0, len(pool), at_once):
            yield Task(kind, pool[first : first + at_once])


def _store(folder: RunFolder, task: Task, outcome: list[Any] | Failure) -> None:
    shard_kind: ShardKind = "control" if task.kind == "control" else "main"
    if isinstance(outcome, Failure):
        [question] = task.questions
        id = question.example.id
        log.warning("Skipped id %r after %d attempts: %s.", id, ATTEMPTS, outcome.reason)
        if task.kind in ("main", "control"):
            folder.write_shard(Skipped(question.rank, id, outcome.reason, retry=True), shard_kind)
    elif task.kind == "predictions":
        folder.write_predictions(outcome)
    elif task.kind == "states":
        for question, states in zip(task.questions, outcome, strict=True):
            folder.write_states(question.rank, states)
    else:
        for result in outcome:
            folder.write_shard(result, shard_kind)
