"""The seeded order of a study's questions, under --where and --pair-by."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from layerscope.config.sampling import Sampling
from layerscope.data.dataset import Dataset
from layerscope.data.records import Example
from layerscope.data.sampling import passage_key, shuffled, stable_hash
from layerscope.data.text import patterns
from layerscope.data.text.edits import added_spans
from layerscope.data.text.english import question_type
from layerscope.data.user_columns import find_column, named_few, typed_cell, value_text
from layerscope.errors import LayerscopeError
from layerscope.runs.records import RunColumns

_BUILT_IN_COLUMNS: dict[str, Callable[[Example], Any]] = {
    "id": lambda example: example.id,
    "question": lambda example: example.question,
    "context": lambda example: example.context,
    "title": lambda example: example.title,
    "question_type": lambda example: question_type(example.question),
}
_KNOWN_ONLY_LATER = ("correct", "error", "f1")
_COLUMNS_OF_PAIRS = ("variant", "added")


@dataclass
class Selection:
    dataset: Dataset
    sampling: Sampling
    order: list[Example] = field(init=False)
    # These map a question's id to its key, and to that key's unchanged question if it has one.
    keys: dict[str, str] = field(default_factory=dict)
    originals: dict[str, Example] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.sampling.pair_by is not None:
            self._pair(self.sampling.pair_by)
        self.order = shuffled(self._filtered(), self.sampling.seed)
        if self.keys:
            self.order.sort(key=self._place)

    @property
    def fingerprint(self) -> str | None:
        if not self.sampling.where and self.sampling.pair_by is None:
            return None
        return f"{stable_hash(*((each.id, self.keys.get(each.id)) for each in self.order)):016x}"

    @property
    def left_out(self) -> list[Example]:
        chosen = {each.id for each in self.order}
        return shuffled(
            (e for e in self.dataset.examples if e.id not in chosen), self.sampling.seed
        )

    def whole_keys(self, n: int) -> int:
        """Rounds `n` up, so that the questions which share a key are all in or all out."""
        keys = [self.keys.get(each.id) for each in self.order]
        while n < len(keys) and keys[n] is not None and keys[n] == keys[n - 1]:
            n += 1
        return n

    def columns(self, ranks: Collection[int]) -> RunColumns:
        """Returns what a run keeps of the data's columns, for the questions with these ranks."""
        examples = [each for rank, each in enumerate(self.order) if rank in ranks]
        hashes = np.array([stable_hash(each.id) for each in self.dataset.examples], np.uint64)
        keys = {each.id: self.keys[each.id] for each in examples if each.id in self.keys}
        values = {each.id: self._values(each) for each in examples}
        return RunColumns(values, keys, _clusters(examples, keys) if keys else {}, np.sort(hashes))

    def _values(self, example: Example) -> dict[str, Any]:
        clashing = _COLUMNS_OF_PAIRS if self.originals else ()
        values = {f"user_{k}" if k in clashing else k: v for k, v in example.meta.items()}
        if original := self.originals.get(example.id):
            added = [list(span) for span in added_spans(original.context, example.context)]
            values |= {"variant": self._variant(example), "added": added}
        return values

    def _variant(self, example: Example) -> str | None:
        if example.id not in self.originals:
            return None
        return "original" if self.originals[example.id] is example else "changed"

    def _place(self, example: Example) -> tuple[int, bool]:
        key = self.keys.get(example.id, example.id)
        return stable_hash(self.sampling.seed, key), self._variant(example) != "original"

    def _column(self, name: str, flag: str) -> Callable[[Example], str | None]:
        ours = _BUILT_IN_COLUMNS | ({"variant": self._variant} if self.originals else {})
        theirs = {
            f"user_{each}" if each in ours else each: each
            for example in self.dataset.examples
            for each in example.meta
        }
        if name in _KNOWN_ONLY_LATER and name not in theirs:
            raise LayerscopeError(
                f"{flag} chooses questions before they are answered, so it cannot use {name!r}. "
                "`report --by` can."
            )
        found = find_column(name, [*theirs, *ours], flag)
        if found in ours:
            return lambda example: value_text(ours[found](example))
        return lambda example: value_text(example.meta.get(theirs[found]))

    def _filtered(self) -> list[Example]:
        wanted: dict[str, set[str | None]] = {}
        for condition in self.sampling.where:
            name, equals, value = condition.partition("=")
            if not equals:
                raise LayerscopeError(f"--where takes COLUMN=VALUE, not {condition!r}.")
            forms = {value_text(value), value_text(typed_cell(value)) or value_text(value)}
            wanted.setdefault(name.strip(), set()).update(forms)
        examples = self.dataset.examples
        for name, values in wanted.items():
            column = self._column(name, "--where")
            if not (kept := [each for each in examples if column(each) in values]):
                present = sorted({text for each in examples if (text := column(each))})
                raise LayerscopeError(
                    f"--where leaves no question of {self.dataset.name}. "
                    f"The values of {name!r} are {named_few(present) or 'all blank'}."
                )
            examples = kept
        return examples

    def _pair(self, asked: str) -> None:
        whole_name = any(asked in each.meta for each in self.dataset.examples)
        name, _, text = (asked, "", "") if whole_name else asked.partition(":")
        column = self._column(name, "--pair-by")
        pattern = patterns.compiled(text or "(?s).+", "--pair-by")
        members: dict[str, list[Example]] = {}
        for example in self.dataset.examples:
            with patterns.in_time(pattern):
                found = pattern.search(column(example) or "", timeout=patterns.SECONDS)
            if found and (key := found[1] if pattern.groups else found[0]):
                self.keys[example.id] = key
                members.setdefault(key, []).append(example)
        if all(len(each) == 1 for each in members.values()):
            raise LayerscopeError(
                f"--pair-by {asked!r} gives no two questions of {self.dataset.name} the same key. "
                f"The first question has {(column(self.dataset.examples[0]) or '')[:60]!r} there."
            )
        for key, examples in members.items() if text else ():
            if len(same := [each for each in examples if column(each) == key]) == 1:
                self.originals |= {each.id: same[0] for each in examples}


def _clusters(examples: Sequence[Example], keys: dict[str, str]) -> dict[str, str]:
    """Groups the questions that a key or a passage links, and names each group by a passage."""
    first: dict[tuple[str, str], int] = {}
    links = [
        (index, first.setdefault(link, index))
        for index, each in enumerate(examples)
        for link in [("passage", each.context), ("key", keys.get(each.id, ""))]
        if link[1]
    ]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(examples),) * 2)
    names: dict[int, str] = {}
    _, clusters = connected_components(graph, directed=False)
    return {
        each.id: names.setdefault(cluster, passage_key(each.context))
        for each, cluster in zip(examples, clusters, strict=True)
    }
