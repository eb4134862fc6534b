"""Answers for a data set, and their official scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from layerscope.commands.preflight import answering_for, usable_sample
from layerscope.commands.progress import track
from layerscope.model.engine import Engine
from layerscope.model.loading import load_checkpoint
from layerscope.qa.scoring import changed_by_null_rule, official_scores
from layerscope.reading.dataset import Dataset, Source, read_dataset
from layerscope.records import Answer, Example
from layerscope.settings import Answering, Execution, Reading

Item = TypeVar("Item")
# Seconds of work on a CPU: little to lose, and enough to fill its batches.
CHARACTERS_AT_ONCE = 12_000


def predict(
    data: Source, model: Any, n: int | None, seed: int, options: dict[str, Any]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The answer's text by id, and the scores."""
    reading = Reading.pick(options)
    dataset = read_dataset(data, reading)
    answering = answering_for(dataset, Answering.pick(options))
    engine = Engine(load_checkpoint(model), answering, Execution.pick(options))
    answers, scores = answer_and_score(
        engine, usable_sample(dataset, reading, engine.windower, n, seed)
    )
    return {e.id: answers[e.id].prediction for e in dataset.examples if e.id in answers}, scores


def answer_and_score(engine: Engine, dataset: Dataset) -> tuple[dict[str, Answer], dict[str, Any]]:
    answers = {}
    for batch in tracked_batches("Answering", engine, dataset):
        answers.update({e.id: r[2] for e, r in zip(batch, engine.read(batch), strict=True)})
    scores: dict[str, Any] = official_scores(
        [(e, answers[e.id]) for e in dataset.examples], version_2=dataset.has_unanswerable
    )
    scores["questions"] = len(answers)
    if engine.answering.abstain:
        scores["abstained"] = sum(answer.abstained for answer in answers.values())
        scores["changed_by_null_rule"] = changed_by_null_rule(list(answers.values()))
    return answers, scores


def tracked_batches(stage: str, engine: Engine, dataset: Dataset) -> Iterator[list[Example]]:
    characters = CHARACTERS_AT_ONCE * engine.questions_at_once()
    with track(stage, len(dataset.examples), True) as advance:
        for batch in by_length(dataset.examples, lambda example: example, characters):
            yield batch
            advance(len(batch))


def by_length(
    items: Sequence[Item], example_of: Callable[[Item], Example], characters: int
) -> Iterator[list[Item]]:
    """Groups of about so many characters, each with passages of like length."""
    batch: list[Item] = []
    size = 0
    for item in sorted(items, key=lambda item: -len(example_of(item).context)):
        batch.append(item)
        size += len(example_of(item).context) + len(example_of(item).question)
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
