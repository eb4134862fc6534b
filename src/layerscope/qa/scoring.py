"""Exact match and F1, as SQuAD defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from layerscope.records import Answer, Example, Prediction

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def _terms(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def score(prediction: str, gold: Sequence[str], *, version_2: bool) -> tuple[float, float]:
    """EM and F1 from 0 to 1, each the best over the gold answers.

    The versions differ on answers that normalise to nothing, such as "." or "the".
    """
    predicted = _terms(prediction)
    accepted = [_terms(answer) for answer in gold]
    if version_2 or not accepted:
        accepted = [terms for terms in accepted if terms] or [[]]
        if not predicted:
            return (float(accepted == [[]]),) * 2
    counts = Counter(predicted)
    f1 = max(
        2 * (counts & Counter(terms)).total() / max(len(predicted) + len(terms), 1)
        for terms in accepted
    )
    return float(predicted in accepted), f1


def official_scores(
    answered: Sequence[tuple[Example | Prediction, Answer]], *, version_2: bool
) -> dict[str, float]:
    """Percentages over the questions that have gold answers, with the splits that apply."""
    groups: dict[str, list[tuple[float, float]]] = {}
    for question, answer in answered:
        if question.gold is not None:
            result = score(answer.prediction, question.gold, version_2=version_2)
            groups.setdefault("", []).append(result)
            if version_2:
                split = "has_answer_" if question.gold else "no_answer_"
                groups.setdefault(split, []).append(result)
        if question.original_answers is not None:
            result = score(answer.prediction, question.original_answers, version_2=True)
            groups.setdefault("original_answers_", []).append(result)
    scores: dict[str, float] = {}
    for prefix, results in sorted(groups.items()):
        scores[f"{prefix}em"] = 100 * fmean(em for em, _ in results)
        scores[f"{prefix}f1"] = 100 * fmean(f1 for _, f1 in results)
        scores[f"{prefix}scored"] = len(results)
    return scores


def changed_by_null_rule(answers: Sequence[Answer]) -> int:
    """Answers that stand under the windows' least null score and fall under their greatest."""
    return sum(answer.null_min <= answer.score < answer.null_max for answer in answers)
