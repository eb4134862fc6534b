"""Words, cut from the text itself so that every tokenizer gives the same ones."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import regex

from layerscope.data.records import Array
from layerscope.readers.records import Input

# These scripts are written without spaces, so each of their characters counts as one word.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
WORD_CHARACTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"
_WORD = regex.compile(
    # Arabic joins "and", "in" and the like to the number that follows.
    r"[وبلفك]ـ*(?=\d)"
    # A number in an unspaced script's own digits is one word.
    rf"|[\d&&{UNSPACED}](?:[.,]?[\d&&{UNSPACED}])*"
    rf"|(?:(?={WORD_CHARACTER})\X|(?<=\d)[.,٫٬](?=\d)|\u00ad)+"
    r"|(?![\s\p{Cf}\p{Cc}])\X",
    regex.V1,
)
_UNSPACED = regex.compile(UNSPACED)
_PUNCTUATION = regex.compile(r"[\p{P}\p{Sm}\p{Sc}\p{Sk}]+")


@lru_cache(maxsize=32)
def word_spans(text: str) -> Array:
    """Returns where each word starts and ends, as [word, 2]."""
    return np.array([word.span() for word in _WORD.finditer(text)], np.int32).reshape(-1, 2)


def slices(text: str, spans: Array) -> list[str]:
    return [text[start:end] for start, end in spans.tolist()]


@lru_cache(maxsize=2**14)
def is_punctuation(word: str) -> bool:
    return bool(_PUNCTUATION.fullmatch(word))


def lacks_word_spaces(words: Sequence[str]) -> bool:
    """Whether most of these "words" are single characters of a script without spaces."""
    letters = [word for word in words if not is_punctuation(word)]
    return 2 * sum(bool(_UNSPACED.match(word)) for word in letters) > len(letters)


def covered_words(spans: Array, offsets: Array) -> Array:
    """The indices of the words that some token overlaps."""
    filled = offsets[offsets[:, 1] > offsets[:, 0]]
    if not len(filled):
        return np.empty(0, int)
    near = np.flatnonzero((spans[:, 1] > filled[:, 0].min()) & (spans[:, 0] < filled[:, 1].max()))
    return near[_overlap(filled, spans[near]).any(axis=0)]


def token_shares(window: Input, spans: Array, in_question: int) -> Array:
    """Returns the part of each token's importance that goes to each word, as [token, word].

    A token that straddles words, such as `").`, is shared by the characters each one covers.
    """
    shares = np.zeros((len(window.offsets), len(spans)), np.float32)
    for tokens, words in (
        (window.question, slice(0, in_question)),
        (window.passage, slice(in_question, None)),
    ):
        rows = slice(tokens.start, tokens.stop)
        shares[rows, words] = _overlap(window.offsets[rows], spans[words])
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)


def _overlap(offsets: Array, spans: Array) -> Array:
    ends = np.minimum(offsets[:, 1, None], spans[:, 1])
    return np.maximum(ends - np.maximum(offsets[:, 0, None], spans[:, 0]), 0)
