"""What is settled before the model runs, so that no record can cost a long run."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from layerscope.config.answering import Answering
from layerscope.config.options import defaults
from layerscope.config.reading import Reading
from layerscope.config.training import Training
from layerscope.data.dataset import Dataset, Source, read_dataset
from layerscope.data.faults import Fault, settle_faults
from layerscope.data.records import Example
from layerscope.data.sampling import shuffled
from layerscope.errors import LayerscopeError, RecordError
from layerscope.readers.reader import Reader, load_reader
from layerscope.readers.span.labels import require_gold
from layerscope.readers.span.segments import segment_ids_of_first_release
from layerscope.readers.span.windows import Windower
from layerscope.runs.manifest import Manifest

log = logging.getLogger(__name__)


def model_of_run(manifest: Manifest, model: Any, tokenizer: Any, revision: str | None) -> Reader:
    """The model that the run names, or the one given, if it is the same."""
    try:
        named = manifest.model
        if model is None:
            reader = load_reader(
                named.name, tokenizer or named.tokenizer, revision or named.revision
            )
        else:
            reader = load_reader(model, tokenizer or named.tokenizer, revision)
    except LayerscopeError as error:
        hint = " --model says where the run's model is now." if model is None else ""
        raise LayerscopeError(f"{error}{hint}") from None
    if not manifest.model.matches(*reader.fingerprints):
        raise LayerscopeError(f"{reader.name} is not the run's model: their fingerprints differ.")
    return reader


def answering_for(dataset: Dataset, answering: Answering) -> Answering:
    abstain = dataset.has_unanswerable if answering.abstain is None else answering.abstain
    return replace(answering, abstain=abstain)


def unfit_examples(
    source: str, examples: Iterable[Example], windower: Windower, reading: Reading
) -> dict[str, str]:
    """Why each example that cannot be cut into windows cannot, by id. Stops unless told to skip."""
    unfit = {}
    # Questions on one passage share its tokens when they come in a row.
    for example in sorted(examples, key=lambda example: hash(example.context)):
        try:
            windower.windows(example)
        except RecordError as error:
            unfit[example.id] = str(error)
    settle_faults(source, [Fault(f"id {id!r}", why) for id, why in sorted(unfit.items())], reading)
    return unfit


def warn_of_long_answers(examples: Iterable[Example], windower: Windower, longest: int) -> None:
    by_passage = sorted(examples, key=lambda example: hash(example.context))
    lengths = [windower.answer_tokens(example) for example in by_passage if example.gold_spans]
    if too_long := sum(length > longest for length in lengths):
        log.warning(
            "The gold answers of %d of %d questions exceed %d tokens, so the model cannot give "
            "them. The longest has %d; --max-answer-tokens lifts the limit.",
            too_long,
            len(lengths),
            longest,
            max(lengths),
        )


def usable_sample(
    dataset: Dataset, reading: Reading, windower: Windower, n: int | None, seed: int = 0
) -> Dataset:
    """The first `n` questions of the seeded order, or all, less those that fit no window."""
    examples = shuffled(dataset.examples, seed)[:n]
    unfit = unfit_examples(dataset.name, examples, windower, reading)
    if len(unfit) == len(examples):
        raise LayerscopeError(f"{dataset.name}: no question fits the model's windows.")
    return replace(dataset, examples=[example for example in examples if example.id not in unfit])


def labelled_sample(source: Source, reading: Reading, windower: Windower, n: int | None) -> Dataset:
    dataset = read_dataset(source, reading)
    require_gold(dataset.name, dataset.examples)
    return usable_sample(dataset, reading, windower, n)


def assumed_of_older_folders(wanted: dict[str, Any], reader: Reader) -> dict[str, Any]:
    """What to take for a setting that a training or a pruning was stored without."""
    return defaults(Answering, Training) | {
        "model fingerprint 2": wanted["model fingerprint 2"],
        "segment_ids": segment_ids_of_first_release(reader.checkpoint),
    }
