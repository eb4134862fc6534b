"""Which questions a study wants, and which of them its folder still lacks."""

import logging
from dataclasses import dataclass, field, replace

from layerscope.config.sampling import Sampling
from layerscope.data.text.english import is_quantifier
from layerscope.errors import LayerscopeError
from layerscope.methods.choosing import Question, Rival
from layerscope.runs.folder import RunFolder, ShardKind, set_aside
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import Measurement
from layerscope.runs.study.selection import Selection

log = logging.getLogger(__name__)

# Fewer could not reach the 20 passages that a verdict needs.
_LEAST_DEFAULT_CONTROLS = 20


@dataclass
class Stored:
    """The ranks that a folder holds, by kind."""

    main: set[int] = field(default_factory=set)
    control: set[int] = field(default_factory=set)
    predictions: set[int] = field(default_factory=set)
    states: set[int] = field(default_factory=set)
    general_reach: int = 0


@dataclass(frozen=True)
class Plan:
    main: list[Question]
    control: list[Question]
    predictions: list[Question]
    states: list[Question]

    def is_empty(self) -> bool:
        return not any(vars(self).values())

    def without(self, stored: Stored) -> "Plan":
        done = vars(stored) | {"predictions": stored.predictions | stored.main}
        return Plan(
            **{
                kind: [question for question in questions if question.rank not in done[kind]]
                for kind, questions in vars(self).items()
            }
        )


def scan(folder: RunFolder) -> Stored:
    """Checks every stored file, and sets damaged ones aside to be redone."""
    stored = Stored()
    kinds: dict[ShardKind, set[int]] = {"main": stored.main, "control": stored.control}
    for kind, ranks in kinds.items():
        for shard in folder.shards(set_aside, kind):
            if isinstance(shard, Measurement) or not shard.retry:
                ranks.add(shard.rank)
            if kind == "main" and isinstance(shard, Measurement) and not shard.supplementary:
                stored.general_reach = shard.rank + 1
    stored.predictions.update(each.rank for each in folder.predictions(set_aside))
    stored.states.update(rank for rank, _ in folder.states(set_aside))
    return stored


def grown(
    wanted: Sampling, earlier: Sampling | None, stored: Stored, selection: Selection
) -> Sampling:
    """The sample that was asked for, but never less than the folder already holds."""
    asked = selection.whole_keys(wanted.n)
    n = min(len(selection.order), selection.whole_keys(max(asked, stored.general_reach)))
    if n > asked:
        log.warning("The run already holds %d questions, and keeps them all.", n)
    controls = wanted.controls
    if controls is None:
        controls = n // 10 if n // 10 >= _LEAST_DEFAULT_CONTROLS else 0
    sampling = replace(wanted, n=n, controls=controls)
    if earlier is None:
        return sampling
    return replace(
        sampling,
        quantifier=max(sampling.quantifier, earlier.quantifier),
        predictions=max(sampling.predictions, earlier.predictions),
    )


def rival_in(manifest: Manifest) -> Rival | None:
    return "mistake" if manifest.versus == "gold" else manifest.versus


def make_plan(selection: Selection, manifest: Manifest, stored: Stored) -> Plan:
    sampling, english, versus = manifest.sampling, manifest.data.english, rival_in(manifest)
    questions = [
        Question(rank, example, rank >= sampling.n, versus=versus)
        for rank, example in enumerate(selection.order)
    ]
    quantifier = [q for q in questions if english and is_quantifier(q.example.question)]
    if len(quantifier) < sampling.quantifier:
        log.warning("%s has only %d quantifier questions.", selection.dataset.name, len(quantifier))

    def union(*groups: list[Question]) -> list[Question]:
        return [questions[rank] for rank in sorted({q.rank for group in groups for q in group})]

    general = questions[: sampling.n]
    kept = [q for q in quantifier if q.rank in stored.main]
    main = union(general, quantifier[: sampling.quantifier], kept)
    by_id = {question.example.id: question for question in main}
    for id in sampling.project_id:
        if id not in by_id:
            raise LayerscopeError(f"--project-id {id!r} is not among the attributed questions.")
    controls = sampling.controls or 0
    answered = union(questions[: sampling.predictions], quantifier[: sampling.predictions])
    return Plan(
        main=main,
        control=union(
            general[:controls], [q for q in quantifier if q.example.id in by_id][:controls]
        ),
        predictions=[question for question in answered if question.example.id not in by_id],
        states=union(general[: sampling.project], [by_id[id] for id in sampling.project_id]),
    )
