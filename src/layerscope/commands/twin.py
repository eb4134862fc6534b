"""The untrained twin's part of `check`: which questions it gets, and attributing them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from layerscope.commands.progress import track
from layerscope.commands.study.plan import rival_in, set_aside
from layerscope.errors import RecordError
from layerscope.methods.choosing import Question
from layerscope.methods.measuring import Measurer
from layerscope.methods.randomisation import redrawn
from layerscope.model.reader import Reader
from layerscope.qa.sampling import stable_hash
from layerscope.records import Measurement, Stratum
from layerscope.settings import Execution
from layerscope.store.folder import TWIN_KINDS, RunFolder, ShardKind
from layerscope.store.manifest import Manifest
from layerscope.text.english import is_quantifier

log = logging.getLogger(__name__)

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
            stratum: Stratum = "general" if each.rank in general else "quantifier"
            question = Question(each.rank, example, stratum, versus=rival_in(manifest))
            dealt.setdefault(kind, []).append(question)
    return dealt


def attribute_twin(
    folder: RunFolder, manifest: Manifest, reader: Reader, execution: Execution, dealt: Dealt
) -> None:
    """By the run's recipe, but the twin always answers, and explains its own answer."""
    recipe, answering = manifest.recipe, replace(manifest.answering, abstain=False)
    if recipe.positions == "gold":
        recipe = replace(recipe, positions="answer")
    with track("Attributing the untrained twin", sum(map(len, dealt.values()))) as advance:
        for kind, questions in dealt.items():
            twin = _twin(reader, stable_hash(manifest.sampling.seed, kind) % 2**63)
            measurer = Measurer(twin.engine(answering, execution), recipe, manifest.data.code)
            for question in questions:
                try:
                    folder.write_shard(measurer.measure([question])[0], kind)
                except RecordError as error:
                    log.warning("No untrained twin of id %r: %s.", question.example.id, error)
                advance(1)


def _twin(reader: Reader, seed: int) -> Reader:
    """The same configuration, with every weight drawn afresh, the embeddings included."""
    model = redrawn(reader.checkpoint.model, torch.Generator().manual_seed(seed)).eval()
    name = f"the untrained twin of {reader.name}"
    return Reader(replace(reader.checkpoint, name=name, model=model))
