"""Penn tags for English words."""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from layerscope.data.text.english import is_digits, is_number
from layerscope.data.text.words import is_punctuation, slices, word_spans
from layerscope.errors import LayerscopeError

Tagger = Callable[[list[str]], list[str]]
_SENTENCE_ENDS = frozenset(".!?")
# Without this lock, a second thread could use the lexicon while it is half loaded.
_loading = threading.Lock()


def tag_words(words: Sequence[str], tagger: str = "pattern") -> list[str]:
    """Tags for running text, given to the tagger a sentence at a time."""
    with _loading:
        tag = _TAGGERS[tagger]()
    tags: list[str] = []
    for index, word in enumerate(words):
        if word in _SENTENCE_ENDS or index == len(words) - 1:
            tags += tag(list(words[len(tags) : index + 1]))
    return tags


@lru_cache(maxsize=2**16)
def tag_alone(word: str, tagger: str) -> str:
    return tag_words([word], tagger)[0]


@lru_cache(maxsize=32)
def tag_text(text: str) -> tuple[str, ...]:
    """The default tagger's tag for each word of a text."""
    return tuple(tag_words(slices(text, word_spans(text))))


def numerical(words: Sequence[str], tags: Sequence[str]) -> list[bool]:
    """Says which words are numbers. Without tags the text is not English, and only digits count."""
    if not tags:
        return [is_digits(word) for word in words]
    return [tag == "CD" or is_number(word) for word, tag in zip(words, tags, strict=True)]


@cache
def _pattern() -> Tagger:
    from textblob.en import lexicon, parser

    with warnings.catch_warnings():
        # textblob leaves its lexicon's file open.
        warnings.simplefilter("ignore", ResourceWarning)
        len(lexicon)
    # The tagger's contextual rules stay off, as in textblob: they spoil more tags than they mend.
    return lambda words: [_corrected(word, tag) for word, tag in parser.find_tags(words)]


def _corrected(word: str, tag: str) -> str:
    """The lexicon has "2" and "4" as prepositions, and takes unknown marks for nouns or numbers."""
    if is_digits(word):
        return "CD"
    return "SYM" if is_punctuation(word) and tag[0].isalpha() and tag != "POS" else tag


@cache
def _nltk() -> Tagger:
    from nltk.tag import PerceptronTagger

    try:
        perceptron = PerceptronTagger()
    except LookupError:
        raise LayerscopeError(
            "NLTK's tagger is not installed. Get it with: "
            "python -m nltk.downloader averaged_perceptron_tagger_eng"
        ) from None
    return lambda words: [tag for _, tag in perceptron.tag(words)]


_TAGGERS: dict[str, Callable[[], Tagger]] = {"pattern": _pattern, "nltk": _nltk}
