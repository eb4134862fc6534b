"""Adding to a run of release 0.1.0 without mixing its results with corrected ones."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from layerscope.analysis.token_categories import token_categories
from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import positions_after_padding
from layerscope.readers.reader import Reader
from layerscope.readers.span.segments import segment_ids_of_first_release
from layerscope.readers.span.window_words import window_words
from layerscope.readers.span.windows import Windower, covering_tokens
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import Measurement

log = logging.getLogger(__name__)


def as_first_release_ran(
    manifest: Manifest, reader: Reader, options: Mapping[str, Any] = {}
) -> Manifest:
    """With what 0.1.0 did in place of each newer setting that is not among the user's `options`."""
    answering = manifest.answering
    if options.get("segment_ids") is None:
        answering = replace(answering, segment_ids=segment_ids_of_first_release(reader.checkpoint))
    return replace(manifest, answering=answering, format_version=1)


def misplaced_pads(reader: Reader) -> bool:
    """Whether 0.1.0 gave this model's pad tokens running positions, which the model does not."""
    return positions_after_padding(reader.checkpoint.model) is not None


def refuse_mixing(folder: RunFolder, manifest: Manifest, reader: Reader) -> None:
    """Stop if what an older run holds would be measured otherwise today."""
    if manifest.format_version > 1:
        return
    refusal = (
        f"{folder.path} was made by release 0.1.0, which {{}}. That has been corrected, so nothing "
        "can be added to this run, though it still opens. Study again into a new folder."
    )
    if manifest.recipe.baseline == "pad" and misplaced_pads(reader):
        raise LayerscopeError(refusal.replace("{}", "gave this model's pads wrong positions"))
    windower = reader.windower(manifest.answering)
    main, controls = (folder.shards(lambda _: None, kind) for kind in ("main", "control"))
    by_characters = manifest.recipe.positions == "gold"
    shards = itertools.chain(((s, by_characters) for s in main), ((s, True) for s in controls))
    for shard, named_by_characters in shards:
        if isinstance(shard, Measurement) and (
            fault := _fault(shard, windower, named_by_characters)
        ):
            raise LayerscopeError(refusal.replace("{}", f"{fault} in id {shard.example.id!r}"))
    if manifest.recipe.rule == "adaptive":
        log.warning(
            "%s goes on with the integration rule of release 0.1.0, which is slower, and less "
            "exact on very short passages. A new run has today's.",
            folder.path,
        )
    usual = reader.settled(replace(manifest.answering, segment_ids=None))
    if usual.segment_ids and not manifest.answering.segment_ids:
        log.warning(
            "%s goes on without segment ids, as 0.1.0 began it. A new run has them.", folder.path
        )


def _fault(shard: Measurement, windower: Windower, named_by_characters: bool) -> str | None:
    example, window = shard.example, shard.window
    today = windower.windows(example)
    if len(today) != window.count or not np.array_equal(
        today[window.index].token_ids, window.token_ids
    ):
        return "cut the text into other tokens"
    words = window_words(example, window, english=bool(shard.words.tags))
    if not np.array_equal(words.spans, shard.words.spans):
        return "cut the text into other words"
    if not np.array_equal(
        token_categories(example, window, words, shard.focus), shard.token_categories
    ):
        return "ended a sentence at an initial"
    if (
        named_by_characters
        and covering_tokens(window, shard.focus, example.context) != shard.positions
    ):
        return "began a span on a blank token"
    return None
