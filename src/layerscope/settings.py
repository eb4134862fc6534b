"""Every setting and its default. A field is both a Python keyword and a command-line flag."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from layerscope.errors import LayerscopeError
from layerscope.options import Options, option

DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
DEFAULT_BASE_MODEL = "google-bert/bert-base-uncased"
DEFAULT_RUN = "run"
WINDOW = 384
OVERLAP = 128

Check = Literal["convergence", "baseline", "faithfulness", "randomisation"]
CHECKS: tuple[Check, ...] = get_args(Check)


@dataclass(frozen=True)
class Reading(Options):
    """Reading data"""

    split: Literal["dev", "train"] | None = option(
        None, "The split to download, and the rules for DuoRC. Default: train to train, else dev."
    )
    match: Literal["exact", "forgiving"] = option(
        "exact", "How answers without offsets are found: forgiving ignores case and end marks."
    )
    faults: Literal["stop", "skip", "repair"] = option(
        "stop", "What to do with faulty records. Repair skips those it cannot mend."
    )
    encoding: str | None = option(None, "Text encoding, if not Unicode or Windows-1252.")
    language: Literal["auto", "english", "other"] = option(
        "auto", "Tags, stop words and question types apply to English only."
    )
    id_column: str | None = option(None, "The column of ids.")
    question_column: str | None = option(None, "The column of questions.")
    context_column: str | None = option(None, "The column of passages.")
    answer_column: str | None = option(None, "The column of answers.")
    start_column: str | None = option(None, "The column of the answers' character offsets.")


@dataclass(frozen=True)
class Answering(Options):
    """Windows and answers"""

    window: int | None = option(
        None, f"Tokens in a window. Default: {WINDOW}, or the model's limit if lower.", least=8
    )
    overlap: int | None = option(
        None, f"Tokens that windows share. Default: {OVERLAP}, at most a third of one.", least=0
    )
    abstain: bool | None = option(
        None, "Allow 'no answer'. Default: when the data has unanswerable questions."
    )
    null_score: Literal["min", "max"] = option(
        "min", "How windows' no-answer scores combine. The report took the maximum."
    )


@dataclass(frozen=True)
class Recipe(Options):
    """Recipe settings (each overrides the recipe's)"""

    method: Literal["integrated-gradients", "gradient-x-input"] = option(
        "integrated-gradients", "Gradient times input takes one gradient, at the hidden states."
    )
    target: Literal["probability", "logit"] = option("probability", "What is explained.")
    positions: Literal["answer", "argmax", "gold"] = option(
        "answer", "The start and end tokens that are explained."
    )
    rule: Literal["adaptive", "riemann"] = option("adaptive", "The integration rule.")
    nodes: int = option(25, "Nodes of the right Riemann rule.", least=1)
    tolerance: float = option(0.05, "The completeness gap that a layer must meet.", least=1e-6)
    gap_floor: float = option(0.05, "The least denominator of the gap.", least=1e-9)
    min_nodes: int = option(2, "The fewest nodes at which the adaptive rule stops.", least=2)
    max_nodes: int = option(128, "Where the adaptive rule gives up and flags a layer.", least=2)
    baseline: Literal["zero", "mask", "pad"] = option("zero", "Where the path starts.")
    scope: Literal["tokens", "passage-words"] = option("tokens", "What importance sums to 1 over.")

    def tenth_of(self, name: Literal["tolerance", "gap_floor"]) -> float:
        """Or the least that the setting allows."""
        return max(getattr(self, name) / 10, self.__dataclass_fields__[name].metadata["least"])

    @property
    def flagged_above(self) -> float:
        """Where nothing is integrated, no gap is a failure to converge."""
        return math.inf if self.method == "gradient-x-input" else self.tolerance


BASELINES = get_args(Recipe.__annotations__["baseline"])
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "preview": {"max_nodes": 4},
    "report": {"positions": "argmax", "rule": "riemann"},
    "draft": {"rule": "riemann", "nodes": 50, "scope": "passage-words"},
    "gold-logit": {"target": "logit", "positions": "gold", "rule": "riemann"},
}
# Gradient times input is the right Riemann rule with a single node.
GRADIENT_X_INPUT: dict[str, Any] = {
    "method": "gradient-x-input",
    "rule": "riemann",
    "nodes": 1,
    "baseline": "zero",
}


def named_recipe(name: str, options: Mapping[str, Any]) -> Recipe:
    if name not in RECIPES:
        raise LayerscopeError(f"Unknown recipe {name!r}. Known: {', '.join(RECIPES)}.")
    given = {key: value for key, value in options.items() if value is not None}
    if given.get("method") == "gradient-x-input":
        if fixed := [
            key for key, value in GRADIENT_X_INPUT.items() if given.get(key, value) != value
        ]:
            raise LayerscopeError(f"--method gradient-x-input has no path, so no --{fixed[0]}.")
        given |= GRADIENT_X_INPUT
    recipe = Recipe.pick(RECIPES[name] | given)
    if recipe.min_nodes > recipe.max_nodes:
        raise LayerscopeError(f"--min-nodes is more than the {recipe.max_nodes} of --max-nodes.")
    if "nodes" in given and recipe.rule != "riemann":
        raise LayerscopeError("--nodes needs --rule riemann; the adaptive rule has --max-nodes.")
    return recipe


@dataclass(frozen=True)
class Sampling(Options):
    """Sample"""

    n: int = option(1000, "Questions to attribute. A larger number extends a run.", least=1)
    seed: int = option(0, "Seed of the sample.", least=0)
    quantifier: int = option(
        0, "Also attribute 'how many' and 'how much' questions, until there are so many.", least=0
    )
    predictions: int = option(
        0, "Answer so many quantifier questions and so many of the sample in all.", least=0
    )
    controls: int | None = option(
        None,
        "Questions that also get a wrong span explained. Default: a tenth of -n, from 200 on.",
        least=0,
    )
    project: int = option(2, "Examples whose hidden states are kept for projections.", least=0)
    project_id: tuple[str, ...] = option((), "Keep this example's hidden states too. Repeatable.")


@dataclass(frozen=True)
class Execution(Options):
    """Execution"""

    precision: Literal["auto", "fp32", "bf16"] = option(
        "auto", "Precision of matrix products. Auto takes bf16 where it is clearly faster."
    )
    device: str = option("auto", "cpu, cuda, cuda:1 or mps. Auto takes CUDA if there is one.")
    batch_memory: int | None = option(
        None, "Megabytes of activations in a batch. Default: suited to the device.", least=1
    )


@dataclass(frozen=True)
class Spreading(Options):
    """Execution"""

    batch_questions: int | None = option(
        None, "Questions attributed together. Default: one on a CPU, many on a GPU.", least=1
    )
    workers: int | None = option(None, "Worker processes. Default: one, or one a GPU.", least=1)
    ray: str | None = option(None, "Spread the work with Ray: local, or a cluster's address.")


@dataclass(frozen=True)
class Analysis(Options):
    """Analysis (layerscope report can change these later)"""

    top_words: int = option(5, "How many passage words count as a layer's top words.", least=1)
    top_k: tuple[int, ...] = option(
        (2, 5, 10), "K of the retained and removed maps; 2 is always made. Repeatable.", least=1
    )
    unit: Literal["tokens", "words"] | None = option(
        None, "What divergences are measured on. Default: as the recipe's scope."
    )
    context_words: int = option(5, "Words on each side of the answer that are contextual.", least=0)
    count_twice: bool = option(False, "Count a query word near the answer as contextual too.")
    preset: Literal["default", "as-published"] = option(
        "default", "As-published counts as the report's program did, faults included."
    )
    tagger: Literal["pattern", "nltk"] = option("pattern", "NLTK's tagger needs a download.")
    resamples: int = option(1000, "Bootstrap resamples.", least=100)
    projection: tuple[Literal["pca", "tsne", "umap", "none"], ...] = option(
        ("tsne", "pca"), "pca, tsne, umap (an extra) or none. Repeatable."
    )
    published: Literal["squad", "duorc", "none"] | None = option(
        None, "Whose published figures to offer beside ours. Default: by the data's layout."
    )
    figures: bool = option(True, "Draw the PNG and PDF figures. The page needs none.")
    explorer_examples: int = option(1000, "The most examples that the page holds.", least=0)
    plateau_share: float = option(
        0.5, "The plateau's largest divergence, as a share of the map's largest.", least=0
    )
    verification_drop: float = option(
        0.5, "The F1 drop below which a plateau layer only verifies.", least=0
    )


@dataclass(frozen=True)
class Checking(Options):
    """Checks"""

    n: int = option(20, "Questions to check. A larger number extends the checks.", least=1)
    only: tuple[Check, ...] = option(
        (), "Only convergence, baseline, faithfulness or randomisation. Repeatable."
    )


@dataclass(frozen=True)
class Training(Options):
    """Training"""

    epochs: float = option(2, "Passes over the windows.", least=1e-3)
    learning_rate: float = option(3e-5, "The peak rate.", least=0)
    batch_size: int = option(6, "Windows in a step, for each process.", least=1)
    warmup: float = option(0.1, "The share of steps over which the rate rises.", least=0)
    weight_decay: float = option(0.01, "Not applied to biases and norms.", least=0)
    save_steps: int = option(500, "The most steps between resume points.", least=1)
    snapshots: int = option(0, "Models to keep along the way, evenly spaced from step 0.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup >= 1:
            raise LayerscopeError(f"--warmup is a share below 1, not {self.warmup:g}.")


@dataclass(frozen=True)
class Pruning(Options):
    """Pruning"""

    kind: Literal["head", "skip", "retrain"] = option(
        "head", "Cut and refit the span head; skip one block; or cut and fine-tune anew."
    )
    n: int = option(1000, "Questions to score on.", least=1)
    train: str | None = option(None, "Data to fit on. Default: half of DATA's passages.")
    train_n: int | None = option(
        None, "Questions to fit on. Default: 1000 for head, all for retrain.", least=1
    )
    most_cut: int = option(6, "The most blocks that retrain cuts.", least=1)
    seed: tuple[int, ...] = option((0,), "A seed for retrain. Repeatable.", least=0)
    save_to: str | None = option(None, "Save the smallest model within --max-loss here.")
    max_loss: float = option(1.0, "The F1 that the saved model may lose.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_to and self.kind == "skip":
            raise LayerscopeError("--save-to needs --kind head or --kind retrain.")
