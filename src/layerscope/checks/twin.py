"""The untrained twin's part of `check`: its weights, and the questions that it gets."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from layerscope.data.sampling import stable_hash
from layerscope.data.text.english import is_quantifier
from layerscope.methods.choosing import Question
from layerscope.methods.randomisation import redrawn
from layerscope.readers.reader import Reader
from layerscope.runs.folder import TWIN_KINDS, RunFolder, ShardKind, set_aside
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import Measurement
from layerscope.runs.study.plan import rival_in

# The questions that each draw of the twin has yet to attribute.
Dealt = dict[ShardKind, list[Question]]


def twin_questions(folder: RunFolder, manifest: Manifest, checked: Sequence[Measurement]) -> Dealt:
    """The checked questions, and up to as many quantifier questions, less those that are done."""
    done = {each.rank for kind in TWIN_KINDS for each in folder.shards(set_aside, kind)}
    general, quantifiers = {each.rank for each in checked}, 0
    draws: dict[str, ShardKind] = {}
    dealt: Dealt = {}
    for each in folder.shards(lambda _: None):
        if not isinstance(each, Measurement) or each.answer.abstained:
            continue
        example = each.example
        kind = draws.setdefault(example.context, TWIN_KINDS[len(draws) % len(TWIN_KINDS)])
        counts = manifest.data.english and is_quantifier(example.question)
        quantifiers += counts
        wanted = each.rank in general or (counts and quantifiers <= len(checked))
        if wanted and each.rank not in done:
            question = Question(
                each.rank, example, each.rank not in general, versus=rival_in(manifest)
            )
            dealt.setdefault(kind, []).append(question)
    return dealt


def twin_of(reader: Reader, seed: int, kind: str) -> Reader:
    """The same configuration, with every weight drawn afresh, the embeddings included."""
    generator = torch.Generator().manual_seed(stable_hash(seed, kind) % 2**63)
    model = redrawn(reader.checkpoint.model, generator).eval()
    name = f"the untrained twin of {reader.name}"
    return Reader(replace(reader.checkpoint, name=name, model=model))
