"""Every setting and its default. A field is both a Python keyword and a command-line flag."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from layerscope.errors import LayerscopeError
from layerscope.options import Options, flag, given, option

log = logging.getLogger(__name__)

DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
DEFAULT_BASE_MODEL = "google-bert/bert-base-uncased"
DEFAULT_RUN = "run"
DEFAULT_COMPARISON = "comparison"
DEFAULT_PRUNING = "pruning"
DEFAULT_PAIRS = 60
DEFAULT_PORT = 8742
# These take about three minutes on two cores. The questions lie on the 20 passages of a verdict.
BUNDLED_QUESTIONS, BUNDLED_PAIRS = 20, 24
WINDOW = 384
OVERLAP = 128
# The adaptive rule's own work grows with the cube of its nodes.
MOST_MIN_NODES = 1024
# Flow starts from so many even nodes, and usually stops at so many.
FIRST_FLOW_NODES, FLOW_NODES = 5, 13
MOST_SEED = 2**64 - 1


class MethodEntry(NamedTuple):
    # The module in `methods/` whose function `attribute` is the method.
    module: str
    label: str
    # A method that does not integrate has no gap to close, so none of its layers is flagged.
    integrates: bool = False
    # The recipe's settings that have only one meaningful value under this method.
    fixed: Mapping[str, Any] = {}
    # The settings whose default is another under this method.
    defaults: Mapping[str, Any] = {}


_ONE_GRADIENT = {"rule": "riemann", "nodes": 1, "baseline": "zero"}
METHODS = {
    "integrated-gradients": MethodEntry("integrated_gradients", "Integrated Gradients", True),
    "gradient-x-input": MethodEntry("gradient_x_input", "gradient × input", fixed=_ONE_GRADIENT),
    "flow": MethodEntry("flow", "flow", True, defaults={"target": "log-odds", "baseline": "mask"}),
}
# Each check's module and class in `checks/`.
CHECKS = {
    "convergence": "convergence:Convergence",
    "baseline": "baseline:Baseline",
    "faithfulness": "faithfulness:Faithfulness",
    "randomisation": "randomisation:Randomisation",
}
# It runs with the checks, but judges the papers' claims and not the layers.
TWIN = "twin"
Language = Literal["auto", "english", "other", "ar", "de", "es", "hi", "ko", "vi", "zh"]
Versus = Literal["gold", "runner-up"]
BASELINES = ("zero", "mask", "pad", "unknown")


@dataclass(frozen=True)
class Reading(Options):
    """Reading data"""

    # The columns by which a header is known.
    required: ClassVar[tuple[str, ...]] = ("question", "context")

    split: Literal["dev", "train"] | None = option(
        None,
        "Which split to download, and which of DuoRC's rules to follow. "
        "Default: train for data that a model is trained on, and otherwise dev.",
    )
    match: Literal["exact", "forgiving"] = option(
        "exact", "How answers without offsets are found: forgiving ignores case and end marks."
    )
    faults: Literal["stop", "skip", "repair"] = option(
        "stop", "What to do with faulty records. Repair skips those that it cannot mend."
    )
    encoding: str | None = option(None, "Text encoding, if not Unicode or Windows-1252.")
    language: Language = option(
        "auto",
        "The text's language, which sets the rules of scoring. "
        "Parts of speech, stop words and question types need English.",
    )
    sheet: str | None = option(None, "The sheet of a workbook, if several hold questions.")
    id_column: str | None = option(None, "The column of ids.")
    question_column: str | None = option(None, "The column of questions.")
    context_column: str | None = option(None, "The column of passages.")
    answer_column: str | None = option(None, "The column of answers.")
    start_column: str | None = option(None, "The column of the answers' character offsets.")


@dataclass(frozen=True)
class Answering(Options):
    """Windows and answers"""

    window: int | None = option(
        None,
        f"Tokens in a window. Default: {WINDOW}, or the model's limit if lower.",
        least=8,
        most=10**6,
    )
    overlap: int | None = option(
        None,
        f"Tokens that windows share. Default: {OVERLAP}, at most a third of one.",
        least=0,
        most=10**6,
    )
    abstain: bool | None = option(
        None, "Allow 'no answer'. Default: when the data has unanswerable questions."
    )
    null_score: Literal["min", "max"] = option(
        "min",
        "With min, the model abstains only if it would in every window. "
        "With max, as in the reproducibility study, one window is enough.",
    )
    max_answer_tokens: int = option(30, "The longest answer, in tokens.", least=1, most=10**6)
    segment_ids: bool | None = option(
        None,
        "Tell the model which tokens are the passage's, by the tokenizer's segment ids. "
        "Default: as `train` did for this model, or else if the model has several segments.",
    )
    control_tokens: Literal["text", "tokens"] = option(
        "text", "Whether a [SEP], [MASK] or the like in your text is plain text, or that token."
    )


@dataclass(frozen=True)
class Recipe(Options):
    """Recipe settings (each overrides the recipe's)"""

    method: str = option(
        "integrated-gradients",
        "How scores are made. Integrated Gradients walks a path for each layer, and flow reads all "
        "layers along one. Gradient times input takes one gradient, and integrates nothing.",
        among=METHODS,
    )
    target: Literal["probability", "logit", "log-odds", "contrast"] = option(
        "probability",
        "Whether the span's probability is explained, its logits, its log-odds, or how far its "
        "logits exceed a rival's. --versus names the rival, and sets this to contrast.",
    )
    positions: Literal["answer", "argmax", "gold"] = option(
        "answer",
        "Which span is explained: the answer, the likeliest start and end taken "
        "apart, or the gold answer.",
    )
    rule: Literal["adaptive", "riemann"] = option(
        "adaptive",
        "Adaptive adds nodes (points on the path) where needed; riemann spaces them evenly.",
    )
    nodes: int = option(
        25,
        f"How many nodes --rule riemann takes, or flow in place of {FLOW_NODES}.",
        least=1,
        most=10**5,
    )
    tolerance: float = option(
        0.05,
        "The share by which a layer's scores may miss the change that they explain (the gap). "
        "Flow adds nodes to meet it only if it is given.",
        least=1e-6,
    )
    gap_floor: float = option(
        0.05,
        "A change smaller than this counts as this much when the gap is worked out.",
        least=1e-9,
    )
    min_nodes: int = option(
        2, "The fewest nodes at which the adaptive rule stops.", least=2, most=MOST_MIN_NODES
    )
    max_nodes: int = option(
        128, "After so many nodes the adaptive rule gives up, and flags the layer.", least=2
    )
    short_window: int = option(
        64,
        "In a window of up to so many tokens, the adaptive rule also adds nodes until every "
        "token's share has settled. With 0 it does what release 0.1.0 did.",
        least=0,
        most=10**6,
    )
    node_weights: Literal["fitted", "plain"] = option(
        "fitted",
        "Fitted weights follow the curve of a probability between the adaptive rule's nodes, so "
        "fewer nodes do. Plain is what release 0.1.0 did.",
    )
    baseline: str = option(
        "zero",
        "Where the path starts: at zero, or at the states of a text made of that token. Default: "
        "zero, but mask for flow and for a model that cannot be integrated from zero.",
        among=BASELINES,
    )
    scope: Literal["tokens", "passage-words"] = option(
        "tokens", "Whether importance is shared among all tokens, or the passage's words alone."
    )

    def tenth_of(self, name: Literal["tolerance", "gap_floor"]) -> float:
        """A tenth of the setting's value, but no less than the setting allows."""
        return max(getattr(self, name) / 10, self.__dataclass_fields__[name].metadata["least"])

    def for_improbable_span(self) -> "Recipe":
        """Such a span's probability stays near zero, so any nodes would pass the usual floor."""
        return replace(self, gap_floor=self.tenth_of("gap_floor"))

    @property
    def integrates(self) -> bool:
        return METHODS[self.method].integrates

    @property
    def is_flow(self) -> bool:
        return self.method == "flow"

    @property
    def promises_tolerance(self) -> bool:
        """Flow does so only when it is asked to. Its ranking is good long before its sum is."""
        runs_on = self.rule == "adaptive" and self.min_nodes < self.max_nodes
        return runs_on if self.is_flow else self.integrates

    @property
    def flagged_above(self) -> float:
        return self.tolerance if self.promises_tolerance else math.inf

    @property
    def in_words(self) -> str:
        return f"{METHODS[self.method].label} of the {self.target}, {self.baseline} baseline"


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "flow": {"method": "flow"},
    "preview": {"max_nodes": 4},
    "report": {"positions": "argmax", "rule": "riemann"},
    "draft": {"rule": "riemann", "nodes": 50, "scope": "passage-words"},
    "gold-logit": {"target": "logit", "positions": "gold", "rule": "riemann"},
}


def named_recipe(name: str, options: Mapping[str, Any]) -> Recipe:
    if name not in RECIPES:
        raise LayerscopeError(f"Unknown recipe {name!r}. Known: {', '.join(RECIPES)}.")
    chosen = given(options)
    method = Recipe.pick(RECIPES[name] | chosen).method
    for key, value in METHODS[method].fixed.items():
        if chosen.setdefault(key, value) != value:
            raise LayerscopeError(f"--method {method} has no path, so no {flag(key)}.")
    settings = {**METHODS[method].defaults, **RECIPES[name], **chosen}
    recipe = Recipe.pick(settings)
    if recipe.is_flow:
        recipe = _as_flow(recipe, settings.keys())
    if recipe.target == "contrast" and recipe.positions == "argmax":
        # The likeliest start and end need not make a span, and a contrast is between spans.
        recipe = replace(recipe, positions="answer")
    if recipe.min_nodes > recipe.max_nodes:
        raise LayerscopeError(f"--min-nodes is more than the {recipe.max_nodes} of --max-nodes.")
    if "nodes" in chosen and recipe.rule != "riemann" and not recipe.is_flow:
        raise LayerscopeError("--nodes needs --rule riemann; the adaptive rule has --max-nodes.")
    return recipe


def _as_flow(recipe: Recipe, named: Collection[str]) -> Recipe:
    """Flow takes a set number of nodes, unless a tolerance is among the `named` settings."""
    if recipe.baseline == "zero":
        raise LayerscopeError(
            "Flow starts from a blank text, so its --baseline must be mask, pad or unknown."
        )
    if "nodes" in named and recipe.nodes < 2:
        raise LayerscopeError("Flow needs both ends of its path, so --nodes must be at least 2.")
    if recipe.rule == "riemann":
        return recipe
    counts = [
        getattr(recipe, each) for each in ("nodes", "max_nodes", "min_nodes") if each in named
    ]
    if "tolerance" not in named:
        count = counts[0] if counts else FLOW_NODES
        if count > MOST_MIN_NODES:
            raise LayerscopeError(f"Flow takes at most {MOST_MIN_NODES:,} nodes, not {count:,}.")
        return replace(recipe, min_nodes=count, max_nodes=count)
    if "min_nodes" in named:
        return recipe
    least = recipe.nodes if "nodes" in named else FLOW_NODES
    return replace(recipe, min_nodes=max(2, min(least, recipe.max_nodes - 1)))


def with_rival(options: Mapping[str, Any], versus: Any) -> tuple[dict[str, Any], Any]:
    """A rival makes the target a contrast, and a contrast's usual rival is the runner-up."""
    if versus is None:
        return dict(options), "runner-up" if options.get("target") == "contrast" else None
    if options.get("target") in ("probability", "log-odds"):
        raise LayerscopeError("--versus explains a difference of logits, so no --target.")
    return {**options, "target": "contrast"}, versus


def warn_of_idle_settings(recipe: Recipe, options: Mapping[str, Any]) -> None:
    idle = [flag(name) for name in ("min_nodes", "max_nodes") if options.get(name) is not None]
    if idle and recipe.rule == "riemann":
        log.warning(
            "%s has no effect under --rule riemann, which takes %d nodes; --nodes changes that.",
            " or ".join(idle),
            recipe.nodes,
        )


@dataclass(frozen=True)
class Sampling(Options):
    """Sample"""

    n: int = option(
        1000,
        f"Questions to attribute; {BUNDLED_QUESTIONS} of the bundled sample unless this is given. "
        "A larger number extends a run.",
        least=1,
    )
    traces: int | None = option(
        None,
        "Pairs of questions to trace for the layer map; 0 makes none. Default: half of -n, but at "
        "least 20, or -n if that is smaller.",
        least=0,
    )
    seed: int = option(0, "Seed of the sample.", least=0, most=MOST_SEED)
    where: tuple[str, ...] = option(
        (),
        "Sample only questions with COLUMN=VALUE. Repeatable: any of one column's values, and all "
        "of the columns.",
    )
    pair_by: str | None = option(
        None,
        "COLUMN or COLUMN:REGEX. Questions with one value there, or with one match of the pattern "
        "in it, are sampled, resampled and compared together.",
    )
    quantifier: int = option(
        0,
        "Add 'how many' and 'how much' questions until this many of them are attributed.",
        least=0,
    )
    predictions: int = option(
        0,
        "Also answer, without attributing, up to this many questions of the seeded order, and up "
        "to this many 'how many' and 'how much' questions.",
        least=0,
    )
    controls: int | None = option(
        None,
        "For this many questions, also explain a wrong span as a control. "
        "Default: a tenth of -n if that is 200 or more, and otherwise none.",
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
        None,
        "Megabytes of activations in a batch. Default: suited to the device.",
        least=1,
        most=10**9,
    )


@dataclass(frozen=True)
class Spreading(Options):
    """Execution"""

    batch_questions: int | None = option(
        None,
        "Questions attributed together. Default: one on a CPU, many on a GPU.",
        least=1,
        most=10**6,
    )
    workers: int | None = option(
        None,
        "Worker processes. Default: one a GPU, or one that may take two questions at a time.",
        least=1,
        most=4096,
    )
    ray: str | None = option(None, "Spread the work with Ray: local, or a cluster's address.")


@dataclass(frozen=True)
class Analysis(Options):
    """Analysis (layerscope report can change these later)"""

    top_words: int = option(
        5, "How many passage words count as a layer's top words.", least=1, most=10**4
    )
    top_k: tuple[int, ...] = option(
        (2, 5, 10),
        "Also compare layers with only, and without, their top K tokens. K = 2 is always made. "
        "Repeatable.",
        least=1,
        most=10**6,
    )
    unit: Literal["tokens", "words"] | None = option(
        None, "Whether layers are compared by tokens or by words. Default: as the recipe's scope."
    )
    context_words: int = option(
        5, "Words on each side of the answer that are contextual.", least=0, most=10**6
    )
    count_twice: bool = option(False, "Count a query word near the answer as contextual too.")
    preset: Literal["default", "as-published"] = option(
        "default",
        "As-published counts words as the reproducibility study's program did, faults included.",
    )
    tagger: Literal["pattern", "nltk"] = option(
        "pattern", "Which tagger finds parts of speech. NLTK's needs a download."
    )
    resamples: int = option(
        1000, "How many resamples make each 95% interval.", least=100, most=10**5
    )
    projection: tuple[Literal["pca", "tsne", "umap", "none"], ...] = option(
        ("tsne", "pca"),
        "How to picture hidden states: pca, tsne, umap (an extra) or none. Repeatable.",
    )
    published: Literal["squad", "duorc", "none"] | None = option(
        None, "Whose published figures to offer beside ours. Default: by the data's layout."
    )
    figures: bool = option(True, "Draw the PNG and PDF figures. The page needs none.")
    explorer_examples: int = option(1000, "The most examples that the page holds.", least=0)
    by: tuple[str, ...] = option(
        (),
        "Make every analysis for each value of this column, and compare the groups. It is one of "
        "yours, or correct, error or question_type. Repeatable.",
    )
    labels: str | None = option(
        None, "A file with more columns, which are joined by its id column."
    )
    classes: tuple[str, ...] = option(
        (),
        "Add a class of words, as NAME=REGEX, or as NAME=@COLUMN for a column of texts or spans. "
        "Repeatable.",
    )
    title: str | None = option(None, "The report's title. Default: the model's name.")
    note: str | None = option(None, "A text file whose paragraphs open the report.")
    pin: tuple[str, ...] = option((), "Show the example with this id first. Repeatable.")
    plateau_share: float = option(
        0.5,
        "The top layers form a plateau while they differ by at most this share of the "
        "largest difference between any two layers.",
        least=0,
    )
    verification_drop: float = option(
        0.5,
        "A layer of the plateau is said only to verify if pruning it costs less F1 than this.",
        least=0,
    )


@dataclass(frozen=True)
class Checking(Options):
    """Checks"""

    n: int = option(20, "Questions to check. A larger number extends the checks.", least=1)
    only: tuple[str, ...] = option(
        (),
        f"Run only this check: {', '.join(CHECKS)}, or the untrained {TWIN}. Repeatable.",
        among=[*CHECKS, TWIN],
    )


@dataclass(frozen=True)
class Training(Options):
    """Training"""

    epochs: float = option(2, "Passes over the windows.", least=1e-3, most=10**4)
    learning_rate: float = option(3e-5, "The learning rate at its peak.", least=0, most=10**6)
    batch_size: int = option(6, "Windows in a step, for each process.", least=1, most=10**6)
    warmup: float = option(0.1, "The share of steps over which the rate rises.", least=0)
    weight_decay: float = option(
        0.01, "The weight decay, which biases and norms are spared.", least=0, most=10**6
    )
    save_steps: int = option(500, "The most steps between resume points.", least=1)
    snapshots: int = option(
        0, "Models to keep along the way, evenly spaced from step 0.", least=0, most=10**4
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup >= 1:
            raise LayerscopeError(f"--warmup is a share below 1, not {self.warmup:g}.")


@dataclass(frozen=True)
class Pruning(Options):
    """Pruning"""

    kind: Literal["head", "skip", "retrain"] = option(
        "head",
        "Head cuts the top blocks and refits the span head, skip leaves out one block at a "
        "time, and retrain cuts and fine-tunes anew.",
    )
    n: int = option(1000, "Questions to score on.", least=1)
    train: str | None = option(None, "Data to fit on. Default: half of DATA's passages.")
    train_n: int | None = option(
        None, "Questions to fit on. Default: 1000 for head, all for retrain.", least=1
    )
    most_cut: int = option(6, "The most blocks that retrain cuts.", least=1)
    seed: tuple[int, ...] = option((0,), "A seed for retrain. Repeatable.", least=0, most=MOST_SEED)
    save_to: str | None = option(None, "Save the smallest model within --max-loss here.")
    max_loss: float = option(1.0, "The F1 that the saved model may lose.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_to and self.kind == "skip":
            raise LayerscopeError("--save-to needs --kind head or --kind retrain.")
