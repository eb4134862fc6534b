"""The words that a window holds, with their tags."""

import numpy as np

from layerscope.data.records import Example
from layerscope.data.text.tagging import numerical, tag_text
from layerscope.data.text.words import covered_words, slices, word_spans
from layerscope.readers.records import Input
from layerscope.runs.records import Words


def window_words(example: Example, window: Input, english: bool) -> Words:
    spans, tags = [], []
    for text, tokens in ((example.question, window.question), (example.context, window.passage)):
        covered = covered_words(word_spans(text), window.offsets[tokens])
        spans.append(word_spans(text)[covered])
        if english:
            all_tags = tag_text(text)
            tags += [all_tags[index] for index in covered]
    return Words(np.concatenate(spans), len(spans[0]), tuple(tags))


def word_texts(example: Example, words: Words) -> list[str]:
    question, passage = np.split(words.spans, [words.in_question])
    return slices(example.question, question) + slices(example.context, passage)


def count_numerical(example: Example, words: Words) -> int:
    """Counts the numerical words in the window's part of the passage."""
    return sum(numerical(word_texts(example, words), words.tags)[words.in_question :])
