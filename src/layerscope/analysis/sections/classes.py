"""How much each class of words matters, and which way: the built-in classes and the user's."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.analysis.block_roles import BlockRole, blocks_that
from layerscope.analysis.features import Features, WordView
from layerscope.analysis.importance import normalised, top_mask
from layerscope.analysis.papers.claim_statistics import Thirds
from layerscope.analysis.results.blocks import Block, Note
from layerscope.analysis.results.charts import Chart, Curves, Series, without_interval
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count, layer_list, listed, quoted
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure, Section, Witness
from layerscope.analysis.word_classes import SEMANTIC

_SHARES = {
    "top_words": "the top words",
    "importance": "the passage's importance",
    "evidence": "the passage's evidence",
}
_IN_WORDS = {
    "answer": "the answer's own words",
    "contextual": "the words near the answer",
    "query": "the words that repeat the question",
}


@dataclass(frozen=True)
class ClassShares:
    # In how many questions' windows the class has a word, and its % of the passages' words.
    questions: int
    words: Estimate
    # Percentages by layer. That of evidence is signed, and is of the sum of all words' sizes.
    top_words: Estimate
    importance: Estimate
    evidence: Estimate


@dataclass(frozen=True)
class Classes(Section):
    title, menu = "How much each class of words matters, and which way", "Classes"

    classes: dict[str, ClassShares]
    thirds: Thirds

    @staticmethod
    def features(view: WordView) -> Features:
        members = np.stack([view.classes[name] for name in _names(view)], axis=1).astype(float)
        if not view.has_words:
            members[:, : len(SEMANTIC)] = np.nan
        evidence, top = view.evidence[0][:, view.first :], view.analysis.top_words
        sizes = np.abs(evidence).sum(axis=1, keepdims=True)
        return {
            "class_words": 100 * members.mean(axis=0),
            "class_top_words": 100 * top_mask(view.passage_importance, top) @ members / top,
            "class_importance": 100 * normalised(view.passage_importance) @ members,
            "class_evidence": 100 * evidence @ members / np.where(sizes > 0, sizes, 1),
        }

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns = sample.attributed
        shares = [columns.average(f"class_{name}") for name in ("words", *_SHARES)]
        present = (columns["class_words"][columns.general] > 0).sum(axis=0).tolist()
        classes = {
            name: ClassShares(present[index], *(each.at(..., index) for each in shares))
            for index, name in enumerate(_names(sample))
        }
        return cls(classes, Thirds.of(sample.manifest.model.blocks))

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        columns = sample.attributed
        return [
            Measure(
                f"{share} on {_in_words(name)}",
                "points",
                columns,
                columns[f"class_{share}"][..., index],
                columns.general,
            )
            for index, name in enumerate(_names(sample))
            for share in ("importance", "evidence")
        ]

    def entries(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def sentences(self) -> list[str]:
        early, late, said = self.thirds.early, self.thirds.late, []
        if late and np.isfinite(self.classes["answer"].words.mean):
            changes = [
                f"{each[early].mean():.0f}% to {each[late].mean():.0f}% for {_IN_WORDS[name]}"
                for name in SEMANTIC
                for each in [self.classes[name].importance.mean]
            ]
            said = [
                f"From early layers to late, the share of importance goes from {listed(changes)}."
            ]
        return said + [_sentence(k, v) for k, v in self.classes.items() if k not in SEMANTIC]

    def witnesses(self, blocks: list[BlockRole]) -> list[Witness]:
        answer, query = (self.classes[name].importance.mean for name in ("answer", "query"))
        if np.isnan(answer).any():
            return []
        says = [f"answer {a:.0f}%, query {q:.0f}%" for a, q in zip(answer, query, strict=True)]
        # The last layer gathers on the answer by construction, so it is left out.
        rises, picking, disagreement = np.diff(answer)[:-1], blocks_that("picks", blocks), None
        if picking and rises.size and (most := int(rises.argmax()) + 1) not in picking:
            disagreement = (
                "Attribution and the trace differ: below the last layer, importance gathers on the "
                f"answer most in block {most}, but the answer is picked in "
                f"{layer_list(picking, 'block')}. Only the trace intervenes."
            )
        return [Witness("importance on words", says[1:], disagreement)]

    def tables(self) -> list[Table]:
        tables, classes = [], self.classes.values()
        for share, whole in _SHARES.items():
            rows: list[list[Any]] = [
                [layer, *(getattr(each, share).at(layer) for each in classes)]
                for layer in range(len(self.classes["answer"].importance.mean))
            ]
            rows.append(["% of the words", *(each.words for each in classes)])
            title = f"Each class's % of {whole}"
            tables.append(Table(f"class_{share}", title, ["layer", *self.classes], rows))
        return tables

    def charts(self) -> list[Chart]:
        charts: list[Chart] = []
        # The built-in classes' top words have a chart in the section before.
        for share in list(_SHARES)[len(self.classes) == len(SEMANTIC) :]:
            series = []
            for index, (name, each) in enumerate(self.classes.items()):
                curve = getattr(each, share)
                series.append(Series(name, index, range(len(curve.mean)), curve))
                if share != "evidence":
                    level = without_interval(np.full_like(curve.mean, each.words.mean))
                    series.append(Series(name, index, range(len(curve.mean)), level, "chance"))
            title = f"Share of {_SHARES[share]}"
            charts.append(Curves(f"class_{share}", title, "%", series))
        return charts

    def page(self) -> list[Block]:
        note = Note(
            "A dotted line is the class's share of the passage's words. Its share of evidence has "
            "a sign: at +100% all of the passage's evidence lies in the class and speaks for the "
            "explained span, and at −100% against it. `report --class` adds classes of your own."
        )
        return [note, *super().page()]


def _names(source: Sample | WordView) -> list[str]:
    return [*SEMANTIC, *(each.name for each in source.annotations.classes)]


def _in_words(name: str) -> str:
    return _IN_WORDS.get(name) or f"the class {quoted(name)}"


def _sentence(name: str, shares: ClassShares) -> str:
    if not shares.questions:
        return f"No word that was attributed belongs to {_in_words(name)}."
    importance, evidence = shares.importance.mean, shares.evidence.mean
    most, strongest = importance.argmax(), np.abs(evidence).argmax()
    return (
        f"The class {quoted(name)} holds {shares.words.mean:.1f}% of the words, in "
        f"{count(shares.questions, 'question')}. Its share of importance is largest at layer "
        f"{most} ({importance[most]:.1f}%), and of evidence at layer {strongest} "
        f"({evidence[strongest]:+.1f}%)."
    )
