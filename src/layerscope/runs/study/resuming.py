"""Joining a study to the run that its folder already holds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layerscope.analysis.importance import normalised, total_variation
from layerscope.config.execution import Execution
from layerscope.config.options import given
from layerscope.data.records import Example
from layerscope.errors import LayerscopeError
from layerscope.methods.choosing import Question
from layerscope.methods.measuring import Measurer
from layerscope.readers.reader import Reader
from layerscope.runs.files import holds_keys, refuse_changes
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import (
    MANIFEST_NAME,
    NEWER_SETTINGS,
    Manifest,
    has_manifest,
    read_manifest,
)
from layerscope.runs.older_runs import as_first_release_ran
from layerscope.runs.records import Measurement
from layerscope.runs.study.plan import Stored, grown, rival_in, scan
from layerscope.runs.study.selection import Selection

log = logging.getLogger(__name__)

# The most by which one question's importances differ when it is measured again, by precision.
_SAME_WITHIN = {"fp32": 1e-4, "bf16": 0.015}


def has_shards(folder: RunFolder) -> bool:
    return any(folder.path.glob("shards/*.main.safetensors"))


def with_recipe_of(manifest: Manifest, other: Manifest) -> Manifest:
    return replace(
        manifest, recipe=other.recipe, recipe_name=other.recipe_name, versus=other.versus
    )


def join_earlier_run(
    folder: RunFolder,
    wanted: Manifest,
    reader: Reader,
    selection: Selection,
    options: Mapping[str, Any],
) -> tuple[Manifest, Stored]:
    """The manifest to go on with, and what is stored. `options` are those that the user gave."""
    if has_manifest(folder.path):
        earlier = read_manifest(folder.path)
    elif has_shards(folder):
        earlier = _recovered(folder, wanted, reader, selection.order, options)
    else:
        return replace(wanted, sampling=grown(wanted.sampling, None, Stored(), selection)), Stored()
    if not earlier.planned and not has_shards(folder):
        # Only pairs were traced so far, and those do not depend on the recipe.
        earlier = with_recipe_of(earlier, wanted)
    if earlier.format_version == 1:
        earlier, wanted = (
            as_first_release_ran(earlier, reader),
            as_first_release_ran(wanted, reader, options),
        )
    # What was left to us to choose stays as it was chosen, whatever we would choose today.
    if options.get("language") in (None, "auto"):
        wanted = replace(wanted, data=replace(wanted.data, english=earlier.data.english))
    elif earlier.format_version > 1 and wanted.data.english == earlier.data.english:
        # Among other languages it only sets the rules of scoring, which are derived.
        earlier = replace(earlier, data=replace(earlier.data, language=wanted.data.language))
    if wanted.precision == "auto":
        wanted = replace(wanted, precision=earlier.precision)
    remedy = "choose a new --out"
    if earlier.format_version == 1 and earlier.data.fingerprint != wanted.data.fingerprint:
        remedy += ". If the file is the same, then release 0.1.0 misplaced an answer in it"
    refuse_changes(folder.path, earlier.defining(), wanted.defining(), remedy=remedy)
    if not holds_keys(folder.path / MANIFEST_NAME, ["format_version"]):
        log.warning("%s was lost, and is recovered.", folder.path / MANIFEST_NAME)
    stored = scan(folder)
    return replace(
        earlier, sampling=grown(wanted.sampling, earlier.sampling, stored, selection)
    ), stored


def _recovered(
    folder: RunFolder,
    wanted: Manifest,
    reader: Reader,
    order: Sequence[Example],
    options: Mapping[str, Any],
) -> Manifest:
    """With no copy of the manifest, the settings given must bring forth the same shards."""
    shards = (each for each in folder.shards(lambda _: None) if isinstance(each, Measurement))
    first, same_questions = None, True
    for each in shards:
        first = first or each
        same_questions &= each.rank < len(order) and order[each.rank] == each.example
    precisions = list(_SAME_WITHIN) if wanted.precision == "auto" else [wanted.precision]
    # Only release 0.1.0 kept no copy, so its rules are tried first, if it had these settings.
    newer = wanted.versus or wanted.order_fingerprint or given(options).keys() & NEWER_SETTINGS
    older = [] if newer else [as_first_release_ran(wanted, reader)]
    for manifest in (*older, wanted):
        for precision in precisions if first and same_questions else ():
            engine = reader.engine(
                manifest.answering, Execution.pick({**options, "precision": precision})
            )
            measurer = Measurer(engine, manifest.recipe, manifest.data.code)
            assert first is not None
            [again] = measurer.measure(
                [Question(first.rank, first.example, versus=rival_in(manifest))]
            )
            if isinstance(again, Measurement) and _alike(first, again, _SAME_WITHIN[precision]):
                return replace(manifest, precision=precision)
    raise LayerscopeError(
        f"{folder.path} has lost its {MANIFEST_NAME}, and this model, data and settings do not "
        "give its shards. Repeat the command that made it, or choose a new --out. "
        "Nothing was changed."
    )


def _alike(stored: Measurement, again: Measurement, within: float) -> bool:
    if not np.array_equal(stored.window.token_ids, again.window.token_ids):
        return False
    old, new = stored.attribution, again.attribution
    return (
        old.norms.shape == new.norms.shape
        and bool(stored.words.tags) == bool(again.words.tags)
        and total_variation(normalised(old.norms), normalised(new.norms)).mean() <= within
    )
