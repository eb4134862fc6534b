"""How far apart classes of tokens lie in the hidden states. Measured while the states exist."""

import numpy as np

from layerscope.analysis.word_classes import overlapping, query_words
from layerscope.qa.window_words import word_texts
from layerscope.records import TOKEN_CATEGORIES, Array, Example, Span, Window, Words
from layerscope.text.sentences import sentence_around
from layerscope.text.tagging import numerical
from layerscope.text.words import is_punctuation, token_shares


def token_categories(example: Example, window: Window, words: Words, focus: Span) -> Array:
    """Each token's index in TOKEN_CATEGORIES; the first category that fits wins."""
    texts = word_texts(example, words)
    question, passage = texts[: words.in_question], texts[words.in_question :]
    shares = token_shares(window, words.spans, words.in_question)[:, words.in_question :]
    tokens = np.arange(len(window.token_ids))
    in_question, in_passage = np.isin(tokens, window.question), np.isin(tokens, window.passage)
    fits = {
        "answer": in_passage & overlapping(window.offsets, focus),
        "special": ~in_question & ~in_passage,
        "query": in_question | shares[:, query_words(question, passage, bool(words.tags))].any(1),
        "sentence": overlapping(window.offsets, sentence_around(example.context, focus)),
        "background": np.ones_like(in_passage),
    }
    return np.argmax([fits[name] for name in TOKEN_CATEGORIES], axis=0)


def numerical_tokens(example: Example, window: Window, words: Words) -> Array:
    shares = token_shares(window, words.spans, words.in_question)
    return shares @ numerical(word_texts(example, words), words.tags) > 0


def relative_distances(
    states: Array, example: Example, window: Window, words: Words, categories: Array
) -> Array:
    """[layer, DISTANCES]: mean cosine distances over that of all pairs of ordinary tokens.

    A word stands as its first token, since an average of tokens would look closer than it is.
    """
    units = states / np.maximum(np.linalg.norm(states, axis=-1, keepdims=True), 1e-12)
    of = {name: np.flatnonzero(categories == code) for code, name in enumerate(TOKEN_CATEGORIES)}
    texts = word_texts(example, words)
    first_tokens = (token_shares(window, words.spans, words.in_question) > 0).argmax(axis=0)
    by_form: dict[str, list[int]] = {}
    for text, token in zip(texts, first_tokens, strict=True):
        if not is_punctuation(text):
            by_form.setdefault(text.lower(), []).append(token)
    numbers = first_tokens[np.array(numerical(texts, words.tags), bool)]
    distances = [
        _between(units, of["query"], of["answer"]),
        _between(units, of["query"], of["sentence"]),
        _within(units, [np.unique(tokens) for tokens in by_form.values() if len(tokens) > 1]),
        _within(units, [np.unique(numbers)]),
    ]
    ordinary = np.flatnonzero(categories != TOKEN_CATEGORIES.index("special"))
    chance = _within(units, [ordinary])
    return np.stack(distances, axis=1) / np.where(chance > 1e-6, chance, np.nan)[:, None]


def _total(units: Array, tokens: Array) -> Array:
    return units[:, tokens].sum(axis=1, dtype=np.float64)


def _between(units: Array, first: Array, second: Array) -> Array:
    pairs = len(first) * len(second)
    return 1 - (_total(units, first) * _total(units, second)).sum(axis=-1) / (pairs or np.nan)


def _within(units: Array, groups: list[Array]) -> Array:
    """Over all pairs inside each group. The square of a sum of unit vectors adds their cosines."""
    cosines = np.zeros(len(units))
    for group in groups:
        cosines += (_total(units, group) ** 2).sum(axis=-1) - len(group)
    return 1 - cosines / (sum(len(group) * (len(group) - 1) for group in groups) or np.nan)
