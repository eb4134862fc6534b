"""A stored run and its explanations, as Python objects. Needs no torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from layerscope.analysis.example_view import example_view
from layerscope.analysis.features import WordView
from layerscope.analysis.sample import language_of_run
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.keywords import AnalysisKeywords, shows_keywords
from layerscope.records import Answer, Array, Measurement
from layerscope.report.build import PAGE_NAME, SUMMARY_NAME, build_report, present_analysis
from layerscope.report.contents import Report, analyse
from layerscope.report.gallery import TopWordsTable
from layerscope.report.page import explanation_page, notebook_frame
from layerscope.report.table_formats import to_frame
from layerscope.results.examples import ExampleView
from layerscope.settings import Analysis
from layerscope.store.files import holds_keys, jsonable, locked, read_json
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import read_manifest

if TYPE_CHECKING:
    import pandas


class Explanation:
    """One question, attributed at every layer. Layer 0 is the embeddings.

    Attributes:
        id, question, context: As in the data.
        answer: The model's best span: `text`, `start`, `end`, `confidence` and `abstained`.
        explained: The passage's text that is explained; the answer's, except under gold-logit or
            in another window. Under the report recipe it is the likeliest start and end.
        window, windows: Which window is explained, counted from 1, and how many there are.
            `answer.window` counts from 0.
        tokens, words: Those of the window, the question's first.
        importance, word_importance: [layer, token] and [layer, word]; each row sums to 1.
        signed: [layer, token]; a row sums to the rise of F, up to the gap.
        gap, nodes: Each layer's completeness gap and number of nodes.
        flagged: The layers whose gap exceeds the tolerance.
        settings: The model, recipe, baseline, precision and all else that made it, by keyword.
    """

    def __init__(self, view: WordView, settings: dict[str, Any]) -> None:
        self._view, measurement = view, view.measurement
        example, attribution = measurement.example, measurement.attribution
        self.id: str = example.id
        self.question: str = example.question
        self.context: str = example.context
        self.answer: Answer = measurement.answer
        self.explained: str = view.explained
        self.window: int = measurement.window.index + 1
        self.windows: int = measurement.window.count
        self.tokens: list[str] = list(measurement.tokens)
        self.words: list[str] = view.texts
        self.importance: Array = view.importance[0]
        self.word_importance: Array = view.importance[1]
        self.signed: Array = attribution.signed
        self.gap: Array = attribution.gap
        self.nodes: Array = attribution.nodes
        self.flagged: list[int] = view.flagged
        self.settings: dict[str, Any] = settings | asdict(view.recipe)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values, as `layerscope explain --json` prints them."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return jsonable(public | {"answer": asdict(self.answer)})

    def to_html(self) -> str:
        """A self-contained page."""
        return explanation_page(view_of(self), self.settings["model"], method_of(self))

    def _repr_html_(self) -> str:
        return notebook_frame(self.to_html())

    def __repr__(self) -> str:
        return f"<Explanation {self.id!r}: {self.explained!r}, {len(self.gap)} layers>"


def view_of(explanation: Explanation) -> ExampleView:
    """What the page and the terminal show of it. Not a method, since it is not public."""
    return example_view(explanation._view)


def method_of(explanation: Explanation) -> str:
    """How it was made, in words."""
    settings, recipe = explanation.settings, explanation._view.recipe
    where = f" on {settings['device']}" if settings["device"] else ""
    return f"recipe {settings['recipe']}: {recipe.in_words}, in {settings['precision']}{where}"


class Run:
    """A run's folder. Iterating gives its explanations in the order of the sample."""

    def __init__(self, path: str | os.PathLike[str], built: Report | None = None) -> None:
        self._built = built
        self.path = Path(path)
        self._folder = RunFolder(self.path)
        self._manifest = read_manifest(self.path)

    def __iter__(self) -> Iterator[Explanation]:
        return self._explanations(self._measurements())

    def __len__(self) -> int:
        return len(self._ranks)

    def __contains__(self, id: str) -> bool:
        return id in self._ranks

    @overload
    def __getitem__(self, key: str | int) -> Explanation: ...
    @overload
    def __getitem__(self, key: slice) -> list[Explanation]: ...
    def __getitem__(self, key: str | int | slice) -> Explanation | list[Explanation]:
        """By id, by position, or a list for a slice of positions."""
        found = self._ranks[key] if isinstance(key, str) else list(self._ranks.values())[key]
        shards = map(self._folder.read_shard, found if isinstance(found, list) else [found])
        chosen = list(self._explanations(s for s in shards if isinstance(s, Measurement)))
        return chosen if isinstance(key, slice) else chosen[0]

    @property
    def manifest(self) -> dict[str, Any]:
        return jsonable(self._manifest.to_json())

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json, which is rebuilt if it is missing or damaged."""
        if not holds_keys(self.path / SUMMARY_NAME, ["analysis"]):
            self._rebuild(present_analysis(self.path))
        return read_json(self.path / SUMMARY_NAME)

    def tables(self) -> dict[str, "pandas.DataFrame"]:
        """Every table under `tables/`, by name."""
        analysis = present_analysis(self.path)
        top_words = TopWordsTable(analysis)
        _, report = analyse(self._folder, read_manifest(self.path), analysis, top_words.visit)
        return {table.name: to_frame(table) for table in [*report.tables(), top_words.table()]}

    @shows_keywords
    def report(self, **options: Unpack[AnalysisKeywords]) -> Path:
        """Rebuild all that is derived, and return the page. Options as in `layerscope report`."""
        self._rebuild(Analysis.pick(options))
        return self.path / PAGE_NAME

    def _repr_html_(self) -> str:
        if not (self.path / PAGE_NAME).exists():
            self._rebuild(present_analysis(self.path))
        return notebook_frame((self.path / PAGE_NAME).read_text(encoding="utf-8"))

    def __repr__(self) -> str:
        return (
            f"<Run {str(self.path)!r}: {self._manifest.model.name} on {self._manifest.data.name}>"
        )

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {each.example.id: each.rank for each in self._measurements()}

    def _measurements(self) -> Iterator[Measurement]:
        def refuse(error: DamagedFileError) -> None:
            raise LayerscopeError(f"{error}. Running the study again redoes only that file.")

        return (shard for shard in self._folder.shards(refuse) if isinstance(shard, Measurement))

    def _explanations(self, measurements: Iterable[Measurement]) -> Iterator[Explanation]:
        manifest, model = self._manifest, self._manifest.model
        settings = {
            "model": model.name,
            "tokenizer": model.tokenizer,
            "revision": model.revision,
            "device": manifest.device,
            "precision": manifest.precision,
            "recipe": manifest.recipe_name,
            **asdict(manifest.answering),
        }
        for each in measurements:
            yield Explanation(
                WordView(each, manifest.recipe, self._analysis, self._language), settings
            )

    @cached_property
    def _analysis(self) -> Analysis:
        return present_analysis(self.path)

    @cached_property
    def _language(self) -> str:
        return language_of_run(self._folder, self._manifest)

    def _rebuild(self, analysis: Analysis) -> None:
        with locked(self.path):
            self._built = build_report(self._folder, read_manifest(self.path), analysis)
        self._analysis = analysis


def report_of(run: Run) -> Report:
    """The report that was just built through this object. Not a method, since it is not public."""
    assert run._built is not None
    return run._built


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run's folder, finished or not."""
    return Run(path)
