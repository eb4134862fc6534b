"""The papers' seven claims, each with a statistic that is positive when the claim holds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from layerscope.analysis.columns import Columns
from layerscope.analysis.papers.geometry import DISTANCES
from layerscope.analysis.papers.jensen_shannon import variant_names
from layerscope.analysis.sample import Sample
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.data.records import Array


@dataclass(frozen=True)
class Thirds:
    """The layers in the first, middle and last third of the blocks."""

    early: range
    middle: range
    late: range

    @classmethod
    def of(cls, blocks: int) -> "Thirds":
        size = max(1, round(blocks / 3))
        late = range(max(size, blocks - size) + 1, blocks + 1)
        return cls(range(1, size + 1), range(size + 1, late.start), late)

    def without_last_layer(self) -> "Thirds":
        return Thirds(self.early, self.middle, self.late[:-1] or self.middle[-1:])


def over(values: Array, layers: range) -> Array:
    """[example, layer, ...] averaged over some layers; NaN if the model has none such."""
    return values[:, layers].mean(axis=1) if layers else np.full_like(values[:, 0], np.nan)


def gain(values: Array, thirds: Thirds) -> Array:
    return over(values, thirds.late) - over(values, thirds.early)


def _focus_moves(columns: Columns, thirds: Thirds) -> Array:
    signs = np.sign(gain(columns["semantic_mass"], thirds))
    answer, query = signs[:, SEMANTIC.index("answer")], signs[:, SEMANTIC.index("query")]
    return 100 * answer * (answer == -query)


def _share_gain(name: str, sign: int) -> Callable[[Columns, Thirds], Array]:
    return lambda columns, thirds: sign * gain(columns["semantic"], thirds)[:, SEMANTIC.index(name)]


def distance_of(columns: Columns, name: str) -> Array:
    return columns["distances"][..., DISTANCES.index(name)]


def _against_middle(columns: Columns, thirds: Thirds, layers: range) -> Array:
    distance = distance_of(columns, "query_answer")
    return over(distance, layers) - over(distance, thirds.middle)


# The claims whose statistic is a mean of one number an example.
PER_EXAMPLE: dict[str, Callable[[Columns, Thirds], Array]] = {
    "2a": _share_gain("answer", 1),
    "2b": _share_gain("contextual", 1),
    "2c": _share_gain("query", -1),
    "3": _focus_moves,
    "4a": lambda columns, thirds: 1 - over(distance_of(columns, "repeats"), thirds.early),
    "4b": lambda columns, thirds: _against_middle(columns, thirds, thirds.early),
    "4c": lambda columns, thirds: _against_middle(columns, thirds, thirds.late),
    "6": lambda columns, thirds: gain(columns["numbers_authors"], thirds),
}
# What is claimed, the statistic, and its unit.
CLAIMS = {
    "1": (
        "Layers diverge more in their top tokens than in the rest",
        "top-2 retained minus top-2 removed divergence, over pairs of layers",
        "bits",
    ),
    "2a": ("Answer words gain importance", "late minus early share of the top words", "points"),
    "2b": ("Contextual words gain importance", "late minus early share of the top words", "points"),
    "2c": ("Query words lose importance", "early minus late share of the top words", "points"),
    "3": (
        "In single examples, the focus moves from query to answer",
        "share of examples with that pattern minus the share with its opposite",
        "points",
    ),
    "4a": (
        "Early layers keep like words together",
        "1 minus the early relative distance among repeats of a word",
        "",
    ),
    "4b": (
        "Query and answer first draw together",
        "their relative distance, early minus middle",
        "",
    ),
    "4c": ("Query and answer then part", "their relative distance, late minus middle", ""),
    "5": (
        "Numerical words stay close in all layers",
        "1 minus their relative distance, in the layer where that distance is largest",
        "",
    ),
    "6": (
        "On quantifier questions, numbers other than the answer gain importance",
        "late minus early share of the passage's numbers that are top words",
        "points",
    ),
    "7": (
        "Confidence is higher on quantifier questions with several numbers",
        "their mean confidence minus that of questions that ask for no quantity",
        "",
    ),
}
# Each claim for someone who has not read the papers.
MEANINGS = {
    "1": "Layers differ mainly in which two tokens matter most, and little in the rest.",
    "2a": "Late layers rely more than early ones on the words of the answer itself.",
    "2b": "Late layers rely more than early ones on the words around the answer.",
    "2c": "Late layers rely less than early ones on the words that repeat the question.",
    "3": "Within one example, importance leaves the words that repeat the question as it gathers "
    "on the answer.",
    "4a": "In early layers, two uses of one word have nearly the same hidden state.",
    "4b": "The states of the question's words and of the answer come closer in the middle layers.",
    "4c": "In the late layers they move apart again.",
    "5": "The numbers of a passage keep like states, from the first layer to the last.",
    "6": "Asked how many or how much, late layers look at all the numbers, not only the answer.",
    "7": "The model is surer of a number among several than of its other answers.",
}


def top_minus_rest(sample: Sample, name: str = "divergence") -> Array:
    """Claim 1's statistic for each example, over the pairs of layers where it is defined."""
    variants, maps = variant_names(sample.analysis.top_k), sample.attributed[name]
    pairs = maps[:, variants.index("top2_retained")] - maps[:, variants.index("top2_removed")]
    defined = np.isfinite(pairs).sum(axis=1)
    return np.nansum(pairs, axis=1) / np.where(defined, defined, np.nan)


def confidence_groups(answered: Columns) -> dict[str, Array]:
    return {
        "quantifier": answered["quantifier"],
        "several_numbers": answered["quantifier"] & (answered["numerical_words"] > 1),
        "other": ~answered["quantifier"],
    }
