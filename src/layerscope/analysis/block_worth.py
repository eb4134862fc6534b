"""What each block is worth in F1, by one kind of pruning."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.bootstrap import Bootstrap, interval
from layerscope.analysis.papers.published import all_published
from layerscope.analysis.results.charts import Curves, Series, without_interval
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count
from layerscope.data.records import Array
from layerscope.runs.pruning import WHOLE, PruningResult

KIND_NAMES = {
    "retrain": "cut and fine-tuned anew",
    "head": "cut with the span head refitted",
    "skip": "one block skipped",
}


@dataclass(frozen=True)
class Variant:
    # The number of blocks kept or, for the kind "skip", the block that is left out.
    block: int
    f1: Estimate
    # Against the whole model.
    loss: Estimate
    # What this one block adds; None where the next smaller model was not measured.
    drop: Estimate | None


@dataclass(frozen=True)
class BlockWorth:
    kind: str
    model: str
    questions: int
    training_questions: int
    seeds: list[int]
    whole: Estimate
    blocks: list[Variant]

    def table(self) -> Table:
        rows = [[each.block, each.f1, each.loss, each.drop] for each in reversed(self.blocks)]
        title = f"Pruning ({KIND_NAMES[self.kind]}): F1 on {count(self.questions, 'question')}"
        columns = [self._variant_name, "F1", "loss", "this block's drop"]
        whole = ["whole model", self.whole, None, None]
        return Table(f"pruning_{self.kind}", title, columns, [whole, *rows], 2)

    def chart(self) -> Curves:
        f1 = Estimate(*np.array([(b.f1.mean, b.f1.low, b.f1.high) for b in self.blocks]).T)
        series = [Series(KIND_NAMES[self.kind], 0, [each.block for each in self.blocks], f1)]
        theirs = all_published()["pruning"]["f1_by_blocks_kept"]
        if self.kind == "retrain" and self.blocks[-1].block == max(map(int, theirs)):
            x, y = [*map(int, theirs)], without_interval([*theirs.values()])
            series.append(Series("the draft's BERT-base", 0, x, y, "published"))
        name, title = f"pruning_{self.kind}", "What the blocks are worth"
        return Curves(name, title, "F1", series, self._variant_name, from_zero=False)

    def caveat(self) -> str:
        if self.kind != "retrain":
            return (
                "The blocks were not trained again, so these drops tell what this model relies on, "
                "not what a shallower one could learn."
            )
        if len(self.seeds) == 1:
            return "One seed: the intervals leave out the variance of training."
        return f"The intervals resample passages and the {len(self.seeds)} seeds."

    @property
    def _variant_name(self) -> str:
        return "block skipped" if self.kind == "skip" else "blocks kept"


def block_worth(result: PruningResult, resamples: int) -> BlockWorth:
    bootstrap = Bootstrap(result.passages, resamples, seed=0)
    seeds = sorted(set.intersection(*(set(by_seed) for by_seed in result.f1.values())))
    # Seeds are resampled along with passages, so several seeds bring in the variance of training.
    picks = np.random.default_rng(1).integers(len(seeds), size=(resamples + 1, len(seeds)))
    picks[0] = range(len(seeds))

    def draws(by_seed: dict[int, Array]) -> Array:
        means = bootstrap.mean(np.stack([by_seed[seed] for seed in seeds], axis=1))
        return np.take_along_axis(means, picks, axis=1).mean(axis=1)

    f1 = {variant: draws(by_seed) for variant, by_seed in sorted(result.f1.items())}
    whole, kind = f1.pop(WHOLE), result.settings["kind"]

    def drop(block: int) -> Estimate | None:
        if kind == "skip":
            return interval(whole - f1[block])
        return interval(f1[block] - f1[block - 1]) if block - 1 in f1 else None

    return BlockWorth(
        kind=kind,
        model=result.settings["model"],
        questions=len(result.passages),
        training_questions=result.settings.get("training questions", 0),
        seeds=seeds,
        whole=interval(whole),
        blocks=[
            Variant(b, interval(each), interval(whole - each), drop(b)) for b, each in f1.items()
        ],
    )
