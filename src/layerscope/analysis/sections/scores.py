"""How well the model answers the sample."""

from dataclasses import dataclass
from typing import Any, Self

from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.wording import count, with_interval
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import ATTRIBUTIONS, Measure, Section
from layerscope.analysis.statistics import PERCENT, RATE
from layerscope.data.scoring import (
    changed_by_null_rule,
    is_adversarial_twin,
    official_scores,
    rule_name,
)


@dataclass(frozen=True)
class AnswerScores(Section):
    needs = (ATTRIBUTIONS,)

    # By the names that `predict` prints. Empty if the data has no gold answers.
    official: dict[str, float]
    intervals: dict[str, Estimate]
    changed_by_null_rule: int | None
    rule: str
    has_twins: bool

    @classmethod
    def of(cls, sample: Sample) -> Self:
        predictions, answered = sample.general_predictions, sample.answered
        version_2, language = sample.manifest.data.has_unanswerable, sample.language
        official = official_scores(
            [(each, each.answer) for each in predictions], version_2=version_2, language=language
        )
        intervals: dict[str, Estimate] = {
            name: answered.clusters.estimate(answered[name], answered["general"], RATE)
            for name in ("em", "f1")
            if name in official
        }
        changed = changed_by_null_rule([each.answer for each in predictions])
        return cls(
            official,
            intervals,
            changed if sample.manifest.answering.abstain else None,
            rule_name(language, version_2),
            any(is_adversarial_twin(each.id) for each in predictions),
        )

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        columns = sample.answered
        return [
            Measure("F1", "points", columns, columns["f1"], columns["general"], RATE),
            Measure(
                "confidence",
                "points",
                columns,
                100 * columns["confidence"],
                columns.general,
                PERCENT,
            ),
        ]

    def entries(self) -> dict[str, Any]:
        scores: dict[str, Any] = dict(self.official)
        if self.intervals:
            scores |= {"intervals": self.intervals, "rule": self.rule}
        if self.changed_by_null_rule is not None:
            scores["changed_by_null_rule"] = self.changed_by_null_rule
        return {"scores": scores}

    def sentences(self) -> list[str]:
        if not self.intervals:
            return ["The sampled questions have no gold answers, so the model is not scored."]
        f1, em = (with_interval(self.intervals[name], 1) for name in ("f1", "em"))
        questions = count(int(self.official["scored"]), "question")
        text = f"The model scores F1 {f1} and exact match {em} on {questions}"
        text += f", by the rules of {self.rule}."
        if (original := self.official.get("original_answers_f1")) is not None:
            text += f" Against the answers as written, F1 is {original:.1f}."
        return [text]

    def cautions(self) -> list[str]:
        notes = []
        if self.changed_by_null_rule:
            notes.append(
                "Taking the greatest no-answer score over windows, as the reproducibility study "
                f"did, in place of the least changes {count(self.changed_by_null_rule, 'answer')}."
            )
        if self.has_twins and self.intervals:
            notes.append(
                "These scores average originals and their adversarial twins alike. `predict` on "
                "the whole file gives the official ones, which take each question's worst twin."
            )
        return notes
