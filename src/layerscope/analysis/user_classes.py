"""Classes of words that the user defines, by a pattern or by a column."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from layerscope.analysis.word_classes import SEMANTIC
from layerscope.data.cells import written_collection
from layerscope.data.matching import forgiving_matches
from layerscope.data.records import Array, Example, Span
from layerscope.data.text import patterns
from layerscope.data.user_columns import find_column, value_text
from layerscope.errors import LayerscopeError

# These are taken by the built-in classes, or by the other columns of the frames.
_TAKEN = (
    *SEMANTIC,
    *"id layer window passage word token start end part tag position importance evidence".split(),
)
_WRITTEN_SPAN = re.compile(r"\s*(\d{1,9}):(\d{1,9})\s*")


@dataclass(frozen=True)
class UserClass:
    name: str
    pattern: regex.Pattern | None = None
    column: str | None = None

    def members(
        self, example: Example, values: Mapping[str, Any], words: Sequence[str], spans: Array
    ) -> Array:
        """Which of the passage's words belong to the class."""
        if self.pattern is None:
            marked = list(self._marked(values.get(self.column or ""), example))
            whole = np.zeros(len(words), bool)
        else:
            pattern, limit = self.pattern, patterns.SECONDS
            with patterns.in_time(pattern):
                found = pattern.finditer(example.context, timeout=limit)
                marked = [Span(*each.span()) for each in found if each[0]]
                whole = np.array([bool(pattern.fullmatch(w, timeout=limit)) for w in words], bool)
        starts, ends = np.array(marked, int).reshape(-1, 2).T
        return ((spans[:, :1] < ends) & (spans[:, 1:] > starts)).any(axis=1) | whole

    def _marked(self, value: Any, example: Example) -> Iterator[Span]:
        passage, value = example.context, written_collection(value)
        match value:
            case [int() | float() as start, int() | float() as end] | {"start": start, "end": end}:
                yield self._span(start, end, example)
            case [int(start), int(end), str()] | {"start_offset": start, "end_offset": end}:
                yield self._span(start, end, example)
            case {"text": text}:
                yield from self._marked(text, example)
            case list():
                for item in value:
                    yield from self._marked(item, example)
            case _ if text := value_text(value):
                if found := list(forgiving_matches(text, passage)):
                    yield from found
                elif written := _WRITTEN_SPAN.fullmatch(text):
                    yield self._span(int(written[1]), int(written[2]), example)
                elif len(parts := re.split(r"[;,|\n]", text)) > 1:
                    yield from self._marked(parts, example)

    def _span(self, start: Any, end: Any, example: Example) -> Span:
        numbers = all(isinstance(each, (int, float)) for each in (start, end))
        if not numbers or not 0 <= start <= end <= len(example.context):
            raise LayerscopeError(
                f"--class {self.name}: in column {self.column!r} of id {example.id!r}, {start!r} "
                f"to {end!r} is no span of the passage's {len(example.context):,} characters."
            )
        return Span(int(start), int(end))


def user_classes(asked: Sequence[str], columns: Collection[str]) -> list[UserClass]:
    """From the values of --class."""
    classes: dict[str, UserClass] = {}
    for text in asked:
        name, _, rule = text.partition("=")
        if not (name := name.strip()) or not rule:
            raise LayerscopeError(f"--class takes NAME=REGEX or NAME=@COLUMN, not {text[:80]!r}.")
        if (name := f"user_{name}" if name in _TAKEN else name) in classes:
            raise LayerscopeError(f"--class names {name!r} twice.")
        if rule.startswith("@"):
            classes[name] = UserClass(
                name, column=find_column(rule[1:], columns, f"--class {name}")
            )
        else:
            classes[name] = UserClass(name, patterns.compiled(rule, f"--class {name}"))
    return list(classes.values())
