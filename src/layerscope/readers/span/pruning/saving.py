"""Saving the smallest model that pruning found good enough."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from layerscope.analysis.block_worth import BlockWorth
from layerscope.analysis.papers.claims import MIN_PASSAGES
from layerscope.analysis.results.estimate import Estimate
from layerscope.readers.loading import load_to_change, save_checkpoint
from layerscope.readers.reader import Reader, load_reader
from layerscope.readers.span.pruning.refitting import cut_and_replace_head
from layerscope.readers.span.pruning.variants import PruningJob
from layerscope.readers.span.segments import record_segment_ids
from layerscope.runs.container import read_container
from layerscope.runs.files import write_json
from layerscope.runs.pruning import scores_path

log = logging.getLogger(__name__)

SAVED_RECORD = "pruning.json"
_TIMED_QUESTIONS = 16


@dataclass(frozen=True)
class SavedModel:
    model: str
    kind: str
    blocks: int
    f1: Estimate
    loss: Estimate
    speed_up: float


def save_smallest(job: PruningJob, worth: BlockWorth) -> SavedModel | None:
    """Save the shallowest model within the allowed loss; None if no block can go."""
    allowed = [
        each
        for each in worth.blocks
        if 0 < each.block < job.blocks and each.loss.mean <= job.pruning.max_loss
    ]
    if not allowed:
        return None
    if (passages := len(set(job.passages))) < MIN_PASSAGES:
        log.warning(
            "The depth was chosen on too few passages to be trusted: %d, where it takes %d. "
            "Score on more data before you use the saved model.",
            passages,
            MIN_PASSAGES,
        )
    chosen, blocks = allowed[0], allowed[0].block
    if job.pruning.kind == "retrain":
        whole, small = (load_reader(job.retrained(n, worth.seeds[0])) for n in (job.blocks, blocks))
    else:
        cut = load_to_change(
            job.source, job.reader.checkpoint.tokenizer, job.reader.checkpoint.revision
        )
        record_segment_ids(cut, job.answering.segment_ids)
        heads = read_container(scores_path(job.folder, 0))[1]["heads"]
        cut_and_replace_head(cut, blocks, heads[blocks])
        whole, small = job.reader, Reader(cut)
    speed_up = _speed_up(job, whole, small)
    saved = SavedModel(job.reader.name, job.pruning.kind, blocks, chosen.f1, chosen.loss, speed_up)
    folder = Path(job.pruning.save_to or "")
    write_json(folder / SAVED_RECORD, saved)
    save_checkpoint(small.checkpoint, folder)
    return saved


def _speed_up(job: PruningJob, whole: Reader, small: Reader) -> float:
    """How many times as fast the small model answers, by each one's best of three turns."""
    engines, best = [job.engine(whole), job.engine(small)], [float("inf")] * 2
    for _ in range(3):
        for index, engine in enumerate(engines):
            start = time.perf_counter()
            engine.read(job.scored.examples[:_TIMED_QUESTIONS])
            best[index] = min(best[index], time.perf_counter() - start)
    return best[0] / best[1]
