"""One pass over a stored run, giving the columns that all analyses work from."""

import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from layerscope.analysis.annotations import Annotations
from layerscope.analysis.columns import Columns
from layerscope.analysis.features import (
    Features,
    WordView,
    divergence_features,
    outcome_columns,
    prediction_features,
    trace_features,
    word_features,
)
from layerscope.config.analysis import Analysis
from layerscope.data.text.language import excerpt, language_of
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.readers.span.decoding import prediction_of
from layerscope.readers.span.misses import stored_miss
from layerscope.runs.folder import TWIN_KINDS, OnDamage, RunFolder
from layerscope.runs.manifest import Manifest
from layerscope.runs.pruning import PruningResult
from layerscope.runs.records import (
    Checked,
    Measurement,
    Prediction,
    ReportInputs,
    Skipped,
    Traced,
    TracePlan,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    manifest: Manifest
    analysis: Analysis
    language: str
    attributed: Columns
    # The same questions with a wrong span explained, if the study measured any.
    controls: Columns | None
    answered: Columns
    # The answers to the general sample alone, which may reach beyond the attributed questions.
    general_predictions: list[Prediction]
    skipped: list[Skipped]
    damaged: list[str]
    pruning: list[PruningResult]
    # What the checks measured, each beside its example.
    checked: list[tuple[WordView, Checked]]
    # Every pair that was tried, and the columns of those that have shares.
    pairs: list[Traced | Skipped]
    traced: Columns
    trace_plan: TracePlan | None
    annotations: Annotations
    # By id: all that a question can be grouped by.
    values: Mapping[str, Mapping[str, Any]]
    twinned: "Twinned | None" = None

    def of_ids(self, ids: Collection[str]) -> "Sample":
        """As if the run held only these questions. Pruning belongs to no question, so it goes."""
        attributed, twinned = self.attributed.of_ids(ids), self.twinned
        return replace(
            self,
            manifest=replace(self.manifest, planned=len(attributed)),
            attributed=attributed,
            controls=self.controls and (self.controls.of_ids(ids) or None),
            answered=self.answered.of_ids(ids),
            general_predictions=[each for each in self.general_predictions if each.id in ids],
            skipped=[],
            pruning=[],
            checked=[each for each in self.checked if each[0].measurement.example.id in ids],
            pairs=[
                e for e in self.pairs if (e.id if isinstance(e, Skipped) else e.example.id) in ids
            ],
            traced=self.traced.of_ids(ids),
            twinned=twinned.of_ids(ids) if twinned else None,
        )

    def columns(self, rows: list[Features]) -> Columns:
        seed, clusters = self.manifest.sampling.seed, self.annotations.columns.clusters
        return Columns(rows, self.analysis, seed, clusters)


@dataclass(frozen=True)
class Twinned:
    """The model and its untrained twin on the same questions, and so with the same resamples."""

    model: Sample
    twin: Sample
    # By id: which draw of the twin's weights the question got.
    draws: Mapping[str, int]

    def of_ids(self, ids: Collection[str]) -> "Twinned | None":
        draws = {id: draw for id, draw in self.draws.items() if id in ids}
        return Twinned(self.model.of_ids(ids), self.twin.of_ids(ids), draws) if draws else None


def resolved(analysis: Analysis, manifest: Manifest) -> Analysis:
    """The settings with the defaults that depend on the run filled in."""
    by_words = manifest.recipe.scope == "passage-words"
    return replace(
        analysis,
        top_k=tuple(sorted({2, *analysis.top_k})),
        unit=analysis.unit or ("words" if by_words else "tokens"),
        published=analysis.published or ("duorc" if manifest.data.layout == "duorc" else "squad"),
    )


def language_of_run(folder: RunFolder, manifest: Manifest) -> str:
    """Format 1 says only whether the data is English, so there the stored text is asked."""
    if manifest.data.language or manifest.data.english:
        return manifest.data.language or "en"
    stored = (each for each in folder.shards(lambda _: None) if isinstance(each, Measurement))
    examples = [each.example for each in itertools.islice(stored, 50)]
    return language_of([excerpt(each.question, each.context) for each in examples], "other")


def annotations_of(
    folder: RunFolder, analysis: Analysis, inputs: ReportInputs | None, on_damage: OnDamage
) -> Annotations:
    if inputs is None:
        stored = folder.report_inputs(on_damage)
        labels, note = (
            stored.labels if analysis.labels else {},
            stored.note if analysis.note else "",
        )
        inputs = ReportInputs(labels, note)
    return Annotations.of(folder.columns(on_damage), inputs, analysis)


def view_in_run(
    shard: Measurement,
    manifest: Manifest,
    analysis: Analysis,
    language: str,
    annotations: Annotations,
) -> WordView:
    shard = replace(shard, miss=stored_miss(shard, manifest.answering.longest_answer))
    return WordView(shard, manifest.recipe, analysis, language, annotations)


def read_sample(
    folder: RunFolder,
    manifest: Manifest,
    analysis: Analysis,
    visit: Callable[[WordView], Features],
    inputs: ReportInputs | None = None,
) -> Sample:
    """`visit` sees each example on the way, and may add features to the common ones.

    Without `inputs`, the labels and the note are those of the run's last report.
    """
    analysis, sampling = resolved(analysis, manifest), manifest.sampling
    damaged: list[str] = []
    language = language_of_run(folder, manifest)

    def on_damage(error: DamagedFileError) -> None:
        log.warning("%s and is left out. The command that made it redoes it.", error)
        damaged.append(error.path.name)

    annotations = annotations_of(folder, analysis, inputs, on_damage)
    # A wrong name is refused before the wait.
    annotations.grouping_columns(analysis.by)
    clusters = annotations.columns.clusters
    rows, skipped, values = [], [], {}
    checked: dict[int, list[Checked]] = {}
    for result in folder.checks(on_damage):
        checked.setdefault(result.rank, []).append(result)
    checked_views = []
    twins = {
        each.rank: (draw, each)
        for draw, kind in enumerate(TWIN_KINDS)
        for each in folder.shards(on_damage, kind)
        if isinstance(each, Measurement)
    }
    twinned: list[tuple[int, WordView, WordView]] = []
    predictions = {each.rank: each for each in folder.predictions(on_damage)}
    for shard in with_current_strata(folder.shards(on_damage), sampling.n):
        if isinstance(shard, Skipped):
            skipped.append(shard)
            continue
        view = view_in_run(shard, manifest, analysis, language, annotations)
        values[shard.example.id] = view.columns
        rows.append(word_features(view) | divergence_features(view, sampling.seed) | visit(view))
        predictions[shard.rank] = _prediction(view.measurement)
        checked_views += [(view, result) for result in checked.get(shard.rank, ())]
        if shard.rank in twins:
            draw, twin = twins[shard.rank]
            twinned.append((draw, view, replace(view, measurement=twin)))
    if not rows and manifest.planned:
        why = f" The first was skipped because {skipped[0].reason}." if skipped else ""
        raise LayerscopeError(f"{folder.path} holds no attributed question.{why}")

    general = {row["rank"] for row in rows if row["general"]}
    controls = [
        word_features(WordView(shard, manifest.recipe, analysis))
        | {"general": shard.rank in general}
        for shard in folder.shards(on_damage, "control")
        if isinstance(shard, Measurement)
    ]
    general.update(rank for rank in predictions if rank < sampling.predictions)
    answered = [
        prediction_features(each, manifest.data.has_unanswerable, language)
        | {"general": rank in general}
        for rank, each in sorted(predictions.items())
    ]
    pairs = list(folder.traces(on_damage))
    traced = [trace_features(e) for e in pairs if isinstance(e, Traced) and e.shares is not None]
    for pair in (each for each in pairs if isinstance(each, Traced)):
        own = outcome_columns(pair.example, pair.answer, pair.miss, language)
        values.setdefault(
            pair.example.id, own | annotations.values(pair.example.id, pair.example.title)
        )
    for each in predictions.values():
        own = outcome_columns(each, each.answer, each.miss, language)
        values.setdefault(each.id, own | annotations.values(each.id))
    if inputs:
        annotations.refuse_unknown_labels(analysis.labels or "", values, manifest.data.questions)
    sample = Sample(
        manifest,
        analysis,
        language,
        Columns(rows, analysis, sampling.seed, clusters),
        Columns(controls, analysis, sampling.seed, clusters) if controls else None,
        Columns(answered, analysis, sampling.seed, clusters),
        [predictions[rank] for rank in sorted(general)],
        skipped,
        damaged,
        list(folder.pruning(on_damage)),
        checked_views,
        pairs,
        Columns(traced, analysis, sampling.seed, clusters),
        folder.trace_plan(on_damage),
        annotations,
        values,
    )
    return replace(sample, twinned=_twinned(sample, twinned)) if twinned else sample


def _twinned(sample: Sample, rows: list[tuple[int, WordView, WordView]]) -> Twinned:
    draws, own, twins = zip(*rows, strict=True)
    seed = sample.manifest.sampling.seed
    # A quantifier question counts as general too once the checked questions have grown to reach it.
    reach = max((v.measurement.rank for v in twins if not v.measurement.supplementary), default=-1)

    def of(views: Sequence[WordView]) -> Sample:
        attributed, answered = [], []
        for view in views:
            shard = view.measurement
            general = {"general": shard.rank <= reach}
            attributed.append(word_features(view) | divergence_features(view, seed) | general)
            answered.append(
                prediction_features(_prediction(shard), False, sample.language) | general
            )
        first, second = sample.columns(attributed), sample.columns(answered)
        return replace(sample, attributed=first, answered=second, controls=None)

    ids = [view.measurement.example.id for view in own]
    return Twinned(of(own), of(twins), dict(zip(ids, draws, strict=True)))


def _prediction(shard: Measurement) -> Prediction:
    return prediction_of(shard.example, shard.rank, shard.answer, shard.miss, shard.extras)


def with_current_strata(
    shards: Iterable[Measurement | Skipped], n: int
) -> Iterable[Measurement | Skipped]:
    """An added quantifier question joins the general sample once that has grown to reach it."""
    previous, reached = -1, False
    for shard in shards:
        reached = shard.rank == previous + 1 and (reached or shard.rank == 0)
        previous = shard.rank
        if isinstance(shard, Measurement):
            if not shard.supplementary:
                reached = True
            elif reached and shard.rank < n:
                shard = replace(shard, supplementary=False)
        yield shard
