"""The settings as keywords that a signature, an editor and a type checker can show.

An editor reads no running code, so each name of `settings.py` is typed here again. Defaults and
help texts are not. A test holds the two files together.
"""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, fields
from typing import Any, Literal, TypedDict, TypeVar, cast, get_args

from layerscope.config.analysis import Analysis
from layerscope.config.answering import Answering
from layerscope.config.checking import Checking
from layerscope.config.execution import Execution, Spreading
from layerscope.config.options import Options
from layerscope.config.reading import Language, Reading
from layerscope.config.recipe import Recipe
from layerscope.config.sampling import Sampling
from layerscope.config.training import Pruning, Training
from layerscope.errors import LayerscopeError

Function = TypeVar("Function", bound=Callable[..., Any])


class ReadingKeywords(TypedDict, total=False):
    split: Literal["dev", "train"] | None
    match: Literal["exact", "forgiving"]
    faults: Literal["stop", "skip", "repair"]
    encoding: str | None
    language: Language
    sheet: str | None
    id_column: str | None
    question_column: str | None
    context_column: str | None
    answer_column: str | None
    start_column: str | None


class AnsweringKeywords(TypedDict, total=False):
    window: int | None
    overlap: int | None
    abstain: bool | None
    null_score: Literal["min", "max"]
    max_answer_tokens: int
    segment_ids: bool | None
    control_tokens: Literal["text", "tokens"]


class RecipeKeywords(TypedDict, total=False):
    method: str | None
    target: Literal["probability", "logit", "log-odds", "contrast"] | None
    positions: Literal["answer", "argmax", "gold"] | None
    rule: Literal["adaptive", "riemann"] | None
    nodes: int | None
    tolerance: float | None
    gap_floor: float | None
    min_nodes: int | None
    max_nodes: int | None
    short_window: int | None
    node_weights: Literal["fitted", "plain"] | None
    baseline: str | None
    scope: Literal["tokens", "passage-words"] | None


class SamplingKeywords(TypedDict, total=False):
    n: int
    traces: int | None
    seed: int
    where: str | Sequence[str] | Mapping[str, Any]
    pair_by: str | None
    quantifier: int
    predictions: int
    controls: int | None
    project: int
    project_id: str | Sequence[str]


class ExecutionKeywords(TypedDict, total=False):
    precision: Literal["auto", "fp32", "bf16"]
    device: str
    batch_memory: int | None


class SpreadingKeywords(TypedDict, total=False):
    batch_questions: int | None
    workers: int | None
    ray: str | None


class CompareKeywords(TypedDict, total=False):
    """A comparison shows no single examples and no published figures."""

    top_words: int
    top_k: int | Sequence[int]
    unit: Literal["tokens", "words"] | None
    context_words: int
    count_twice: bool
    preset: Literal["default", "as-published"]
    tagger: Literal["pattern", "nltk"]
    resamples: int
    figures: bool
    plateau_share: float
    verification_drop: float


class AnalysisKeywords(CompareKeywords, total=False):
    projection: str | Sequence[str]
    published: Literal["squad", "duorc", "none"] | None
    explorer_examples: int
    by: str | Sequence[str]
    labels: str | os.PathLike[str] | Iterable[Any] | None
    classes: str | Sequence[str] | Mapping[str, Any]
    title: str | None
    note: str | os.PathLike[str] | None
    pin: str | Sequence[str]


class CheckingKeywords(TypedDict, total=False):
    n: int
    only: str | Sequence[str]


class TrainingKeywords(TypedDict, total=False):
    epochs: float
    learning_rate: float
    batch_size: int
    warmup: float
    weight_decay: float
    save_steps: int
    snapshots: int


class PruningKeywords(TypedDict, total=False):
    kind: Literal["head", "skip", "retrain"]
    n: int
    train: str | None
    train_n: int | None
    most_cut: int
    seed: int | Sequence[int]
    save_to: str | None
    max_loss: float


class AnswerKeywords(AnsweringKeywords, ExecutionKeywords): ...


class ExplainKeywords(AnswerKeywords, RecipeKeywords): ...


class PredictKeywords(AnswerKeywords, ReadingKeywords): ...


class StudyKeywords(
    ExplainKeywords, ReadingKeywords, SamplingKeywords, SpreadingKeywords, AnalysisKeywords
): ...


class TraceKeywords(PredictKeywords, SpreadingKeywords): ...


class CheckKeywords(CheckingKeywords, ExecutionKeywords, SpreadingKeywords): ...


class TrainKeywords(PredictKeywords, TrainingKeywords): ...


class PruneKeywords(TrainKeywords, PruningKeywords): ...


# The keywords by which a command is known to take a group, in the order of --help.
GROUPS: dict[type[Options], Any] = {
    Checking: CheckingKeywords,
    Pruning: PruningKeywords,
    Training: TrainingKeywords,
    Sampling: SamplingKeywords,
    Execution: ExecutionKeywords,
    Spreading: SpreadingKeywords,
    Reading: ReadingKeywords,
    Answering: AnsweringKeywords,
    Recipe: RecipeKeywords,
    Analysis: CompareKeywords,
}


def settings_of(keywords: Any) -> list[tuple[type[Options], Field[Any]]]:
    names = keywords.__annotations__.keys()
    return [
        (group, spec)
        for group, own in GROUPS.items()
        if own.__annotations__.keys() <= names
        for spec in fields(group)
        if spec.name in names
    ]


def shows_keywords(function: Function) -> Function:
    """Spell out `**options: Unpack[...]` in a function's signature, and refuse other keywords."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    [keywords] = get_args(rest.annotation)
    added = [
        inspect.Parameter(
            spec.name,
            inspect.Parameter.KEYWORD_ONLY,
            # None leaves a setting to the named recipe.
            default=None if group is Recipe else spec.default,
            annotation=keywords.__annotations__[spec.name],
        )
        for group, spec in settings_of(keywords)
    ]
    known = [parameter.name for parameter in own + added if parameter.name != "self"]

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        for name in options:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
                raise LayerscopeError(f"Unknown option {name!r}. {hint}")
        return function(*arguments, **options)

    checked.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return cast(Function, checked)
