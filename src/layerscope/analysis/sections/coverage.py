"""What the run holds, what it lacks, and how it was counted."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from layerscope.analysis.results.wording import count, listed
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Section
from layerscope.config.analysis import Analysis
from layerscope.runs.manifest import Manifest

_REASONS_SHOWN = 5
_CONTRASTS = {
    "gold": "each wrong answer against the gold one, and each right one against its runner-up",
    "runner-up": "each answer against its runner-up",
}


class SkippedQuestion(NamedTuple):
    id: str
    reason: str


@dataclass(frozen=True)
class Counts:
    planned: int
    attributed: int
    general: int
    added_quantifier: int
    abstained: int
    averaged: int
    passages: int
    controls: int
    answered: int
    skipped: list[SkippedQuestion]
    damaged: list[str]
    # Questions on passages that are written without spaces.
    without_words: int


@dataclass(frozen=True)
class Coverage(Section):
    needs_attributions = False

    counts: Counts
    manifest: Manifest
    analysis: Analysis

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns = sample.attributed
        counts = Counts(
            planned=sample.manifest.planned,
            attributed=len(columns["rank"]),
            general=int(columns["general"].sum()),
            added_quantifier=int((~columns["general"]).sum()),
            abstained=int((columns["abstained"] & columns["general"]).sum()),
            averaged=int(columns.general.sum()),
            passages=columns.clusters.count(columns.general),
            controls=len(sample.controls["rank"]) if sample.controls else 0,
            answered=len(sample.answered["rank"]),
            skipped=[SkippedQuestion(each.id, each.reason) for each in sample.skipped],
            damaged=sample.damaged,
            without_words=int((~columns["has_words"]).sum()),
        )
        return cls(counts, sample.manifest, sample.analysis)

    def entries(self) -> dict[str, Any]:
        return {
            "run": self.manifest.to_json(),
            "analysis": self.analysis,
            "layers": self.manifest.model.blocks + 1,
            "counts": self.counts,
        }

    def cautions(self) -> list[str]:
        counts, notes = self.counts, []
        if (missing := counts.planned - counts.attributed - len(counts.skipped)) > 0:
            notes.append(f"Unfinished: {count(missing, 'question')} to go. Run the study again.")
        if counts.damaged:
            notes.append(f"Damaged and left out: {listed(counts.damaged)}. Run the study again.")
        reasons = Counter(each.reason for each in counts.skipped)
        for reason, times in list(reasons.items())[:_REASONS_SHOWN]:
            notes.append(f"{count(times, 'question')} skipped: {reason}.")
        as_published = self.analysis.preset == "as-published"
        if counts.abstained:
            where = "stay in" if as_published else "are left out of"
            notes.append(
                f"The model abstained on {counts.abstained:,} of {counts.general:,} questions. "
                f"They {where} the averages, and their best spans have a table of their own."
            )
        if self.manifest.versus:
            notes.append(
                f"This run explains {_CONTRASTS[self.manifest.versus]}. Its importance is not the "
                "papers' quantity, so its verdicts on their claims are about contrasts."
            )
        if counts.attributed and not self.manifest.data.english:
            notes.append(
                "The text is not English, so parts of speech, question types and quantifier "
                "questions are left out, query words include stop words, and only digits count as "
                "numbers."
            )
        if counts.without_words:
            notes.append(
                f"The text of {count(counts.without_words, 'question')} is written without spaces, "
                "so its words cannot be told apart. It is shown by character, and left out of the "
                "shares of words, the distances, and claims 2 to 5."
            )
        if as_published:
            notes.append(
                "Counted as the reproducibility study's program did. "
                f"Still different: {'; '.join(self._differences_from_published())}."
            )
        return notes

    def _differences_from_published(self) -> list[str]:
        left = [
            "padding takes no importance",
            "a number such as 1,200 is one word",
            "the lists of stop words, number words and punctuation are ours",
            "an abstention is explained in its best window, not the first",
        ]
        if self.analysis.tagger != "nltk":
            left.append("the tagger is not NLTK's")
        if self.manifest.recipe_name != "report":
            left.append("the recipe is not `report`")
        return left
