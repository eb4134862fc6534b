"""Which span of a question is explained, against which rival, and in which window."""

from dataclasses import replace

import numpy as np

from layerscope.analysis.word_classes import overlapping
from layerscope.config.recipe import Recipe
from layerscope.data.records import Example, Span
from layerscope.data.sampling import stable_hash
from layerscope.data.scoring import score
from layerscope.errors import LayerscopeError
from layerscope.readers.protocol import Choice, NothingToExplain, Question
from layerscope.readers.records import Contrast, span_of
from layerscope.readers.span.answer import SpanAnswer
from layerscope.readers.span.candidates import Placed, ScoredWindows
from layerscope.readers.span.misses import ERRORS, gold_is_absent
from layerscope.readers.span.objective import SpanTarget
from layerscope.readers.span.windows import classifier_token, covering_tokens
from layerscope.readers.words import window_words


def choose(
    question: Question, scored: ScoredWindows, answer: SpanAnswer, recipe: Recipe, language: str
) -> Choice:
    for name, span in (("span", question.span), ("rival", question.versus)):
        if isinstance(span, Span) and _crosses_passages(question.example, span):
            raise NothingToExplain(f"the {name} reaches from one passage into another")
    places, focus = _places(question, scored, answer, recipe)
    if question.versus is not None:
        rivals = _rival_places(question, scored, answer, places[0], language)
        return _contrast(scored, places, rivals)
    index, first, last = places[0]
    if recipe.positions == "argmax":
        first, last = scored.logits[index].argmax(axis=0).tolist()
    return Choice(SpanTarget(scored.windows[index], first, last), focus)


def wrong_span(choice: Choice, example: Example, seed: int) -> Choice:
    """A random span that touches no right answer, as long as the answer if there is room."""
    assert isinstance(choice.target, SpanTarget)
    window = choice.target.input
    words = window_words(example, window, english=False)
    spans = words.spans[words.in_question :]
    rng = np.random.default_rng(stable_hash(seed, example.id))
    right = [choice.focus, *example.gold_spans]
    right += [span_of(choice.contrast.rival)] if choice.contrast else []
    for length in range(max(1, overlapping(spans, choice.focus).sum()), 0, -1):
        for first in rng.permutation(len(spans) - length + 1):
            span = Span(int(spans[first, 0]), int(spans[first + length - 1, 1]))
            clear = not any(map(span.overlaps, right))
            if clear and (tokens := covering_tokens(window, span, example.context)):
                return Choice(replace(choice.target, start=tokens[0], end=tokens[1]), span)
    raise NothingToExplain("the window has no room for a wrong span")


def _crosses_passages(example: Example, span: Span) -> bool:
    return sum(span.overlaps(each.span) for each in example.passages) > 1


def _places(
    question: Question, scored: ScoredWindows, answer: SpanAnswer, recipe: Recipe
) -> tuple[list[Placed], Span]:
    """Returns the span's place in each allowed window, the preferred first, and its characters."""
    shown = question.window
    if shown is not None and not 0 <= shown < len(scored.windows):
        raise LayerscopeError(
            f"--show-window must be from 1 to {len(scored.windows)}, not {shown + 1}."
        )
    allowed = range(len(scored.windows)) if shown is None else [shown]
    nowhere = "no window holds" if shown is None else f"window {shown + 1} does not hold"
    if question.span is not None:
        places = [each for each in scored.placements(question.span) if each.window in allowed]
        if not places:
            raise NothingToExplain(f"{nowhere} the whole span")
        return places, span_of(scored.candidate(places[0]))
    if recipe.positions == "gold":
        if gold_is_absent(question.example):
            raise NothingToExplain(ERRORS["absent"])
        if not question.example.gold_spans:
            raise NothingToExplain("it has no gold answer")
        gold = question.example.gold_spans[0]
        if not (places := [each for each in scored.placements(gold) if each.window in allowed]):
            raise NothingToExplain(f"{nowhere} the whole gold answer")
        return sorted(places, key=lambda p: (p.window != answer.window, p.window)), gold
    if (best := scored.best if shown is None else scored.bests.get(shown)) is None:
        raise NothingToExplain("the window holds only blanks")
    places = [each for each in _everywhere(scored, best) if each.window in allowed]
    return places, span_of(scored.candidate(best))


def _everywhere(scored: ScoredWindows, placed: Placed) -> list[Placed]:
    others = scored.placements(span_of(scored.candidate(placed)))
    return [placed, *(each for each in others if each.window != placed.window)]


def _rival_places(
    question: Question, scored: ScoredWindows, answer: SpanAnswer, own: Placed, language: str
) -> list[Placed]:
    versus, example = question.versus, question.example
    if isinstance(versus, Span):
        if not (places := scored.placements(versus)):
            raise NothingToExplain("no window holds the whole rival")
        return places
    if versus == "mistake" and not example.gold and not answer.abstained:
        classifier = classifier_token(scored.windows[own.window])
        return [Placed(own.window, classifier, classifier)]
    if versus == "mistake" and example.gold:
        exact, _ = score(answer.text, example.gold, version_2=False, language=language)
        gold = [each for span in example.gold_spans for each in scored.placements(span)]
        # A gold answer inside one of the answer's tokens is the same span to the model.
        if not exact and own not in gold:
            if gold_is_absent(example):
                raise NothingToExplain(ERRORS["absent"])
            if not gold:
                raise NothingToExplain("no window holds the whole gold answer")
            return sorted(gold, key=scored.score, reverse=True)
    if len(scored.ranked) < 2:
        raise NothingToExplain("the answer fills the passage, so it has no runner-up")
    return _everywhere(scored, scored.ranked[1])


def _contrast(scored: ScoredWindows, places: list[Placed], rivals: list[Placed]) -> Choice:
    together = ((own, rival) for own in places for rival in rivals if own.window == rival.window)
    own, rival = next(together, (places[0], rivals[0]))
    span, other = scored.candidate(own), scored.candidate(rival)
    if span_of(span) == span_of(other):
        raise NothingToExplain(
            f"the span and its rival are the same, {span.text[:60]!r} at {span.start}:{span.end}"
        )
    tokens = (rival.first, rival.last) if own.window == rival.window else None
    target = SpanTarget(scored.windows[own.window], own.first, own.last, tokens)
    contrast, apart = Contrast(span, other, tokens), None
    if tokens is None:
        rival_target = SpanTarget(scored.windows[rival.window], rival.first, rival.last)
        apart = Choice(rival_target, span_of(other), contrast)
    return Choice(target, span_of(span), contrast, apart)
