"""One example as the page, the terminal and the figures show it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from layerscope.analysis.results.charts import Chart
from layerscope.analysis.results.wording import quoted
from layerscope.data.records import Array
from layerscope.readers.records import Candidate, Contrast, LayerAnswer, WindowBest

WordClass = Literal["answer", "rival", "query", "contextual", "other"]


class Word(NamedTuple):
    # The text between the word before and this one.
    before: str
    text: str
    kind: WordClass = "other"


@dataclass(frozen=True)
class Projection:
    """The window's hidden states in two dimensions."""

    tokens: list[str]
    # For each token: its index in TOKEN_CATEGORIES, and whether it is part of a number.
    categories: Array
    numerical: Array
    # By method: [layer, token, 2], from 0 to 1000.
    points: dict[str, Array]


@dataclass(frozen=True)
class PassageView:
    """One of several passages."""

    title: str
    text: str
    # Whether the data marks it as gold, or None if the data does not say.
    gold: bool | None
    # Its best span, or None if the model can read none of its text.
    best: Candidate | None


@dataclass(frozen=True)
class ExampleView:
    id: str
    question: list[Word]
    passage: list[Word]
    # The parts of the window's own passage that lie outside the window.
    text_before: str
    text_after: str
    # This is empty unless there are several passages. The two numbers are indices in it.
    passages: list[PassageView]
    shown_passage: int
    answer_passage: int
    # [word, 2]: each word's characters in the question or in the context, the question's first.
    spans: Array
    # [layer, word], the question's words first.
    importance: Array
    evidence: Array
    # Each special token's name, and its evidence by layer.
    special: list[tuple[str, Array]]
    # For each layer, indices among the passage's words.
    top: list[list[int]]
    answer: str
    explained: str
    confidence: float
    gold: list[str] | None
    outcome: Literal["right", "wrong", "abstained", "unlabelled"]
    question_type: str | None
    quantifier: bool
    # Which window this is, counted from 1, and how many there are in all passages.
    window: int
    windows: int
    gap: Array
    nodes: Array
    flagged: list[int]
    candidates: tuple[Candidate, ...]
    by_layer: tuple[LayerAnswer, ...]
    decided: int | None
    by_window: tuple[WindowBest, ...]
    contrast: Contrast | None
    # For each layer, a sentence on what the baseline gives if that is much of a contrast's lead.
    baseline_notes: list[str]
    # If no window holds both spans of a contrast, this is the rival's half, in its own window.
    rival_part: "ExampleView | None"
    # The columns that it can be filtered by. They are shown to whoever gets the page.
    columns: dict[str, str]
    # Its key under --pair-by.
    key: str | None
    pinned: bool
    # For each of the user's classes, indices among the passage's words.
    classes: dict[str, list[int]]
    projection: Projection | None = None

    @property
    def question_text(self) -> str:
        return "".join(word.before + word.text for word in self.question)

    def passage_name(self, index: int) -> str:
        """One of several passages as people count them, with its title and its gold mark."""
        passage = self.passages[index]
        notes = [quoted(passage.title)] if passage.title else []
        if passage.gold is not None:
            notes.append("marked as gold" if passage.gold else "not marked as gold")
        return f"passage {index + 1}" + (f" ({', '.join(notes)})" if notes else "")

    @property
    def passage_importance(self) -> Array:
        return self.importance[:, len(self.question) :]

    @property
    def sides(self) -> tuple[str, str]:
        """What positive evidence speaks for, and what negative evidence does."""
        if self.contrast is None:
            return f"for {quoted(self.explained)}", "against it"
        rival = self.contrast.rival.text
        return (
            f"for {quoted(self.contrast.span.text)}",
            f"for {quoted(rival) if rival else 'no answer'}",
        )

    @property
    def top_words(self) -> list[list[str]]:
        return [[self.passage[index].text for index in top] for top in self.top]


@dataclass(frozen=True)
class TopWords(Chart):
    example: ExampleView


@dataclass(frozen=True)
class Projections(Chart):
    projection: Projection
    method: str
