"""A report's settings, with the files that they name read."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerscope.config.analysis import Analysis
from layerscope.data.labels import labels_name, read_labels
from layerscope.data.text_files import decode, read_bytes
from layerscope.errors import LayerscopeError
from layerscope.runs.records import ReportInputs

MOST_NOTE_CHARACTERS = 100_000


def asked_of_report(options: Mapping[str, Any]) -> tuple[Analysis, ReportInputs]:
    """The settings keep only the files' names, since a report gets passed on."""
    labels, note = options.get("labels"), options.get("note")
    if note is not None and not isinstance(note, (str, os.PathLike)):
        raise LayerscopeError(f"--note must name a text file, not {type(note).__name__}.")
    names = {
        "labels": None if labels is None else labels_name(labels),
        "note": None if note is None else Path(note).name,
    }
    analysis = Analysis.pick({**options, **names})
    return analysis, ReportInputs(
        {} if labels is None else read_labels(labels), "" if note is None else _note(Path(note))
    )


def _note(path: Path) -> str:
    text = decode(read_bytes(path), path, None, "Save it as UTF-8.")
    if len(text) > MOST_NOTE_CHARACTERS:
        raise LayerscopeError(
            f"{path}: it has {len(text):,} characters; the limit is {MOST_NOTE_CHARACTERS:,}."
        )
    return "\n".join(text.splitlines()).strip()
