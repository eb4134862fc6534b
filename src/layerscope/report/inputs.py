"""A report's settings, with the files that they name read, and with what earlier ones leave."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.analysis.annotations import Annotations
from layerscope.config.analysis import Analysis
from layerscope.data.labels import labels_name, read_labels
from layerscope.data.text_files import decode, read_bytes
from layerscope.errors import LayerscopeError
from layerscope.runs.files import file_digest
from layerscope.runs.records import ReportInputs, ReportSettings, RunColumns

MOST_NOTE_CHARACTERS = 100_000
# What the user says of a run stays from one report to the next. How it is counted does not.
_KEPT = ("labels", "note", "classes", "by", "title", "pin")


def asked_of_report(given: Mapping[str, Any]) -> ReportSettings:
    """The settings keep only the files' names, since a report gets passed on."""
    labels, note, encoding = (given.get(name) for name in ("labels", "note", "encoding"))
    if note is not None and not isinstance(note, (str, os.PathLike)):
        raise LayerscopeError(f"--note must name a text file, not {type(note).__name__}.")
    inputs = ReportInputs(
        labels={} if labels is None else read_labels(labels, encoding),
        note="" if note is None else _note(Path(note), encoding),
        digests={name: d for name in ("labels", "note") if (d := file_digest(given.get(name)))},
    )
    names = {
        "labels": None if labels is None else labels_name(labels),
        "note": Path(note).name if note and inputs.note else None,
    }
    return ReportSettings(Analysis.pick({**given, **names}), inputs)


def with_kept_settings(
    asked: ReportSettings, named: Collection[str], earlier: ReportSettings, columns: RunColumns
) -> ReportSettings:
    """The `asked` settings, with the `earlier` labels, note and so on, unless those are `named`."""
    kept = {name: getattr(earlier.analysis, name) for name in _KEPT if name not in named}
    sources = {
        name: earlier.inputs if name in kept else asked.inputs for name in ("labels", "note")
    }
    digests = {name: each.digests[name] for name, each in sources.items() if name in each.digests}
    inputs = ReportInputs(sources["labels"].labels, sources["note"].note, digests)
    _refuse_orphans(Analysis.pick(kept), inputs, columns)
    return ReportSettings(replace(asked.analysis, **kept), inputs)


def _refuse_orphans(kept: Analysis, inputs: ReportInputs, columns: RunColumns) -> None:
    """Stop if a kept group or class needs a column that is no longer there."""
    try:
        Annotations.of(columns, inputs, kept).grouping_columns(kept.by)
    except LayerscopeError as error:
        raise LayerscopeError(
            f"{error} An earlier report asked for it, from labels or columns that have since been "
            "replaced or lost. Bring them back, give that flag anew, or use `report --reset`."
        ) from None


def _note(path: Path, encoding: str | None) -> str:
    text = decode(read_bytes(path), path, encoding)
    if len(text) > MOST_NOTE_CHARACTERS:
        raise LayerscopeError(
            f"{path}: it has {len(text):,} characters; the limit is {MOST_NOTE_CHARACTERS:,}."
        )
    return "\n".join(text.splitlines()).strip()
