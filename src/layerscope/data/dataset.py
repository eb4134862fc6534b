"""Any source of questions to a checked data set."""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data import hub
from layerscope.data.columns import is_header
from layerscope.data.containers import Placed, document_records, file_records
from layerscope.data.faults import Fault, settle_faults
from layerscope.data.layouts import flatten
from layerscope.data.records import Example
from layerscope.data.rows import ReadRow, read_row, row_id
from layerscope.data.text.language import excerpt, language_of
from layerscope.errors import LayerscopeError, RecordError

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Iterable[Any]
BUNDLED_SAMPLE = Path(__file__).with_name("sample.json")
_EXAMPLES_FOR_LANGUAGE = 200


@dataclass
class Dataset:
    name: str
    layout: str = "flat"
    examples: list[Example] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    duorc_cases: Counter[str] = field(default_factory=Counter)
    # Questions in the source, kept or not.
    total: int = 0
    has_unanswerable: bool = False
    # What may be wrong with the data though it was read, in whole sentences for the report.
    doubts: tuple[str, ...] = ()
    # The user's --language, and some of the text by which "auto" and "other" are settled.
    named_language: str = "auto"
    excerpts: list[str] = field(default_factory=list)

    @cached_property
    def language(self) -> str:
        return language_of(self.excerpts, self.named_language)

    @property
    def english(self) -> bool:
        return self.language == "en"

    def fingerprint(self) -> str:
        """Of the content alone: the same for any layout, order or file name."""
        digest = hashlib.sha256()
        for e in sorted(self.examples, key=lambda example: example.id):
            content = [e.id, e.question, e.context, e.gold, e.gold_spans, e.original_answers]
            digest.update(json.dumps(content).encode())
        return digest.hexdigest()


def read_dataset(source: Source | None, reading: Reading) -> Dataset:
    """Read a file, a data set's name on the hub, or records; None is the bundled sample."""
    try:
        name, records = _open(source, reading)
        collector = _Collector(Dataset(name), reading)
        for place, record in records:
            collector.add_record(place, record)
        return collector.finish()
    except MemoryError:
        name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the records"
    # It is raised out here, where what was read so far has been freed.
    raise LayerscopeError(f"{name}: there is not enough memory to read it. Split it into parts.")


def _open(source: Source | None, reading: Reading) -> tuple[str, Iterator[Placed]]:
    if source is None:
        records = file_records(BUNDLED_SAMPLE, Reading())
        return "the bundled sample (model-labelled)", records
    if isinstance(source, str) and source in hub.DATASETS and not Path(source).is_file():
        split = reading.split or "dev"
        paths = hub.download(source, split)
        return f"{source} ({split})", (r for path in paths for r in file_records(path, reading))
    if isinstance(source, (str, os.PathLike)):
        return os.fspath(source), file_records(Path(source), reading)
    return "the records", python_records(source, reading)


def python_records(source: Any, reading: Reading) -> Iterator[Placed]:
    if isinstance(source, Mapping):
        yield from document_records(dict(source), reading)
        return
    if hasattr(source, "iterrows"):
        source = source.to_dict("records")
    elif hasattr(source, "to_pylist"):
        source = source.to_pylist()
    if not isinstance(source, Iterable):
        raise LayerscopeError(f"Data must be a path or records, not {type(source).__name__}.")
    for number, record in enumerate(source, 1):
        if hasattr(record, "_asdict"):
            record = record._asdict()
        elif isinstance(record, tuple) and len(record) == 2 and hasattr(record[1], "to_dict"):
            record = record[1]
        yield f"record {number}", record.to_dict() if hasattr(record, "to_dict") else record


class _Collector:
    def __init__(self, dataset: Dataset, reading: Reading) -> None:
        self.dataset = dataset
        self.reading = reading
        self.by_id: dict[str, Example] = {}
        self.repeats: Counter[str] = Counter()
        # Flat files repeat the passage on every row; one copy is kept.
        self.passages: dict[str, str] = {}
        # Of the questions whose answer is blank, with no flag to say that they are unanswerable.
        self.blank_ids: set[str] = set()
        self.answer_ids: dict[str, str] = {}
        self.inside_words: list[str] = []
        self.recognised = False

    def add_record(self, place: str, record: Any) -> None:
        try:
            if isinstance(record, RecordError):
                raise record
            self.dataset.layout, rows = flatten(record)
        except RecordError as error:
            rows = [error]
        for number, row in enumerate(rows, 1):
            self.dataset.total += 1
            self._add_row(f"{place}, question {number}" if len(rows) > 1 else place, row)

    def _add_row(self, place: str, row: Mapping[str, Any] | RecordError) -> None:
        try:
            if isinstance(row, RecordError):
                raise row
            self.recognised = self.recognised or is_header(row, self.reading)
            id = row_id(row, self.reading)
            if id:
                place = f"{place} (id {id[:60]!r})"
            read = read_row(row, id or str(self.dataset.total), self.reading)
            self._join_or_rename(read)
        except RecordError as error:
            self.dataset.faults.append(Fault(place, str(error)))
            return
        self.dataset.faults += [Fault(place, cause, repaired=True) for cause in read.repairs]
        self.blank_ids.discard(read.example.id)
        if read.blank_answer and not read.example.gold:
            self.blank_ids.add(read.example.id)
        self.answer_ids[read.example.id] = read.answer_id
        if read.inside_word:
            self.inside_words.append(place)
        if read.duorc_case:
            self.dataset.duorc_cases[read.duorc_case] += 1
        if read.duorc_case != "not_found" or self.reading.split != "train":
            example = read.example
            context = self.passages.setdefault(example.context, example.context)
            if context is not example.context:
                example = replace(example, context=context)
            self.by_id[example.id] = example

    def _join_or_rename(self, read: ReadRow) -> None:
        """Annotation tools write a row for each answer, so rows of one question are joined."""
        new, id = read.example, read.example.id
        if (old := self.by_id.get(id)) is None:
            return
        if old == new and read.answer_id == self.answer_ids[id]:
            raise RecordError("it repeats an earlier record")
        if (old.question, old.context) == (new.question, new.context) and not read.duorc_case:
            gold = None if old.gold is new.gold is None else (*(old.gold or ()), *(new.gold or ()))
            spans, meta = old.gold_spans + new.gold_spans, new.meta | old.meta
            read.example = replace(old, gold=gold, gold_spans=spans, meta=meta)
            self.dataset.total -= 1
            return
        if self.reading.faults != "repair":
            raise RecordError("an earlier question has the same id")
        while read.example.id in self.by_id:
            self.repeats[id] += 1
            read.example = replace(read.example, id=f"{id}#{self.repeats[id] + 1}")
        read.repairs.append(f"an earlier question has the same id; now {read.example.id!r}")

    def finish(self) -> Dataset:
        dataset = self.dataset
        if dataset.faults and not self.recognised:
            first = dataset.faults[0]
            raise LayerscopeError(f"{dataset.name}, {first.place}: {first.cause}.")
        settle_faults(dataset.name, dataset.faults, self.reading)
        dataset.examples = list(self.by_id.values())
        if not dataset.examples:
            raise LayerscopeError(f"{dataset.name}: there is no usable question in it.")
        if len(self.blank_ids) == len(dataset.examples):
            dataset.examples = [replace(example, gold=None) for example in dataset.examples]
        elif self.blank_ids and dataset.layout == "flat":
            log.warning(
                "%s: blank answers count as unanswerable (%d).", dataset.name, len(self.blank_ids)
            )
        if self.inside_words:
            log.warning(
                "%s, %s: the answer lies inside a longer word, and the file does not give both its "
                "text and its offset to confirm that place. Questions like this: %d.",
                dataset.name,
                self.inside_words[0],
                len(self.inside_words),
            )
        dataset.has_unanswerable = any(example.gold == () for example in dataset.examples)
        if dataset.duorc_cases:
            dataset.layout = "duorc"
        if lost := dataset.duorc_cases["not_found"]:
            fate = "dropped" if self.reading.split == "train" else "kept as unanswerable"
            log.warning(
                "%s: questions whose answer is not in the plot are %s (%d).",
                dataset.name,
                fate,
                lost,
            )
        step = max(1, len(dataset.examples) // _EXAMPLES_FOR_LANGUAGE)
        spread = [example for _, example in sorted(self.by_id.items())[::step]]
        dataset.excerpts = [excerpt(each.question, each.context) for each in spread]
        dataset.named_language = self.reading.language
        return dataset
