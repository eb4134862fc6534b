"""One pass over a stored run, giving the columns that all analyses work from."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.analysis.bootstrap import Bootstrap
from layerscope.analysis.features import (
    Features,
    WordView,
    divergence_features,
    prediction_features,
    trace_features,
    word_features,
)
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.qa.decoding import prediction_of
from layerscope.records import Array, Checked, Measurement, Prediction, Skipped, Traced, TracePlan
from layerscope.results.estimate import Estimate
from layerscope.settings import Analysis
from layerscope.store.folder import TWIN_KINDS, RunFolder
from layerscope.store.manifest import Manifest
from layerscope.store.pruning import PruningResult
from layerscope.text.language import excerpt, language_of

log = logging.getLogger(__name__)


class Columns:
    """Features with a row for each example, and the bootstrap over their passages."""

    def __init__(self, rows: list[Features], analysis: Analysis, seed: int) -> None:
        self._columns = {name: np.array([row[name] for row in rows]) for name in (rows or [{}])[0]}
        self.bootstrap = Bootstrap(self["passage"], analysis.resamples, seed)
        # Abstentions are reported apart, unless they are to be counted as published.
        self.counted = ~self["abstained"] | (analysis.preset == "as-published")

    def __getitem__(self, name: str) -> Array:
        return self._columns[name] if self._columns else np.zeros(0, bool)

    def within(self, rows: Array) -> "Columns":
        """The same columns and resamples, with only some rows counted."""
        part = copy.copy(self)
        part.counted = self.counted & rows
        part._columns = self._columns and self._columns | {"general": self["general"] & rows}
        return part

    def under(self, prefix: str) -> "Columns":
        """The columns whose names start so, without that start."""
        part = copy.copy(self)
        part._columns = {
            name.removeprefix(prefix): values
            for name, values in self._columns.items()
            if name.startswith(prefix)
        }
        return part

    def average(self, name: str) -> Estimate:
        """A feature's mean over the general sample."""
        return self.bootstrap.estimate(self[name], self.general)

    @property
    def general(self) -> Array:
        """The rows of the general averages."""
        return self.counted & self["general"]

    @property
    def quantifier(self) -> Array:
        return self.counted & self["quantifier"]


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
    twinned: "Twinned | None" = None


@dataclass(frozen=True)
class Twinned:
    """The model and its untrained twin on the same questions, and so with the same resamples."""

    model: Sample
    twin: Sample
    # For each question, which draw of the twin's weights it got.
    draws: Array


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


def read_sample(
    folder: RunFolder,
    manifest: Manifest,
    analysis: Analysis,
    visit: Callable[[WordView], Features],
) -> Sample:
    """`visit` sees each example on the way, and may add features to the common ones."""
    analysis, sampling = resolved(analysis, manifest), manifest.sampling
    damaged: list[str] = []
    language = language_of_run(folder, manifest)

    def on_damage(error: DamagedFileError) -> None:
        log.warning("%s and is left out. The command that made it redoes it.", error)
        damaged.append(error.path.name)

    rows, skipped = [], []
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
    for shard in _with_current_strata(folder.shards(on_damage), sampling.n):
        if isinstance(shard, Skipped):
            skipped.append(shard)
            continue
        view = WordView(shard, manifest.recipe, analysis, language)
        rows.append(word_features(view) | divergence_features(view, sampling.seed) | visit(view))
        predictions[shard.rank] = prediction_of(
            shard.example, shard.rank, shard.answer, shard.numerical_words
        )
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
    sample = Sample(
        manifest,
        analysis,
        language,
        Columns(rows, analysis, sampling.seed),
        Columns(controls, analysis, sampling.seed) if controls else None,
        Columns(answered, analysis, sampling.seed),
        [predictions[rank] for rank in sorted(general)],
        skipped,
        damaged,
        list(folder.pruning(on_damage)),
        checked_views,
        pairs,
        Columns(traced, analysis, sampling.seed),
        folder.trace_plan(on_damage),
    )
    return replace(sample, twinned=_twinned(sample, twinned)) if twinned else sample


def _twinned(sample: Sample, rows: list[tuple[int, WordView, WordView]]) -> Twinned:
    draws, own, twins = zip(*rows, strict=True)
    seed = sample.manifest.sampling.seed
    # A quantifier question counts as general too once the checked questions have grown to reach it.
    reach = max(
        (v.measurement.rank for v in twins if v.measurement.stratum == "general"), default=-1
    )

    def of(views: Sequence[WordView]) -> Sample:
        attributed, answered = [], []
        for view in views:
            shard = view.measurement
            general = {"general": shard.rank <= reach}
            attributed.append(word_features(view) | divergence_features(view, seed) | general)
            given = prediction_of(shard.example, shard.rank, shard.answer, shard.numerical_words)
            answered.append(prediction_features(given, False, sample.language) | general)
        first, second = (Columns(each, sample.analysis, seed) for each in (attributed, answered))
        return replace(sample, attributed=first, answered=second, controls=None)

    return Twinned(of(own), of(twins), np.array(draws))


def _with_current_strata(
    shards: Iterable[Measurement | Skipped], n: int
) -> Iterable[Measurement | Skipped]:
    """An added quantifier question joins the general sample once that has grown to reach it."""
    previous, reached = -1, False
    for shard in shards:
        reached = shard.rank == previous + 1 and (reached or shard.rank == 0)
        previous = shard.rank
        if isinstance(shard, Measurement):
            if shard.stratum == "general":
                reached = True
            elif reached and shard.rank < n:
                shard = replace(shard, stratum="general")
        yield shard
