"""Windows with the start and end tokens that training should predict."""

from collections.abc import Iterable
from typing import NamedTuple

from layerscope.data.matching import cuts_word, occurrences
from layerscope.data.records import Example
from layerscope.errors import LayerscopeError
from layerscope.readers.records import Input
from layerscope.readers.span.misses import gold_in
from layerscope.readers.span.windows import Windower, classifier_token, covering_tokens


class Labelled(NamedTuple):
    window: Input
    start: int
    end: int


def labelled_windows(examples: Iterable[Example], windower: Windower) -> list[Labelled]:
    """Labels each window with its passage's first gold answer, or "no answer" if it lacks that.

    Another passage that has the answer's words is left out, since it may well answer too. The
    examples must not include any whose gold answer is absent.
    """
    labelled = []
    for example in examples:
        for window in windower.windows(example):
            spans = gold_in(example, window.passage_index)
            if not spans and _may_answer(example, window.passage_index):
                continue
            tokens = covering_tokens(window, spans[0], example.context) if spans else None
            labelled.append(Labelled(window, *(tokens or [classifier_token(window)] * 2)))
    return labelled


def _may_answer(example: Example, index: int) -> bool:
    """Whether a listed passage has a gold answer's words, and is not marked as the wrong one."""
    if not example.passages or example.passages[index].gold is False:
        return False
    text = example.context[slice(*example.passages[index].span)]
    found = (span for answer in example.gold or () for span in occurrences(answer, text))
    return any(not cuts_word(span, text) for span in found)


def require_gold(source: str, examples: Iterable[Example]) -> None:
    for example in examples:
        if example.gold is None:
            raise LayerscopeError(
                f"{source}, id {example.id!r}: there is no gold answer, and this command needs "
                "one. --answer-column names its column, and --blank-answers unanswerable makes a "
                "blank one unanswerable."
            )
