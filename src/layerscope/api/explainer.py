"""The public object that holds a loaded model."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack, overload

from layerscope.api.ablate import ablate, heads_of, knock_out_of, watching
from layerscope.api.asking import nothing_to
from layerscope.api.explain import answer_of, explain
from layerscope.api.explanation import Explanation
from layerscope.api.interventions import Ablation, Heads, Trace
from layerscope.api.predict import Predictions, predict
from layerscope.api.run import Run
from layerscope.api.study import study
from layerscope.api.trace import trace_of
from layerscope.config.answering import Answering
from layerscope.config.commands import DEFAULT_MODEL, DEFAULT_RUN
from layerscope.config.execution import Execution
from layerscope.config.keywords import (
    AnswerKeywords,
    ExplainKeywords,
    PredictKeywords,
    RecipeKeywords,
    StudyKeywords,
    shows_keywords,
)
from layerscope.config.options import given
from layerscope.config.reading import Language
from layerscope.config.recipe import Versus, named_recipe
from layerscope.data.dataset import Source
from layerscope.data.spans import SpanName
from layerscope.readers.engine import Engine
from layerscope.readers.reader import Reader, load_reader
from layerscope.readers.records import Answer
from layerscope.runs.study.forecast import Forecast


class Explainer:
    """A span reader that is loaded once, for any number of questions and data sets.

    Its settings are the defaults of every call, and a call's own keywords win over them. A call
    that names a recipe starts from that recipe alone.

    Args:
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        revision: The model's branch, tag or commit on the hub.
        recipe: default, flow, preview, report, draft or gold-logit.
        settings: The flags of `layerscope explain`, such as `precision="fp32"`.
    """

    @shows_keywords
    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        tokenizer: Any = None,
        *,
        revision: str | None = None,
        recipe: str = "default",
        **settings: Unpack[ExplainKeywords],
    ) -> None:
        # Bad settings are refused before the wait for the model.
        named_recipe(recipe, settings)
        answering, execution = Answering.pick(settings), Execution.pick(settings)
        self._settings = {
            k: v for k, v in given(settings).items() if k not in RecipeKeywords.__annotations__
        }
        self._recipe = given(settings) | {"recipe": recipe}
        self._loaded = load_reader(model, tokenizer, revision)
        self._loaded.engine(answering, execution)

    @shows_keywords
    def answer(self, question: str, context: str, **options: Unpack[AnswerKeywords]) -> Answer:
        """The model's best span, as an `Explanation` has it. Nothing is attributed."""
        return answer_of(self._reader, question, context, self._settings | given(options))

    @shows_keywords
    def explain(
        self,
        question: str,
        context: str,
        *,
        recipe: str | None = None,
        span: SpanName | None = None,
        versus: SpanName | None = None,
        heads: bool = False,
        answer: str | None = None,
        answer_start: int | None = None,
        show_window: int | None = None,
        language: Language = "auto",
        **options: Unpack[ExplainKeywords],
    ) -> Explanation:
        """Answer a question, and attribute the answer at every layer. See `layerscope.explain`."""
        chosen = self._with_recipe(recipe, options)
        return explain(
            question,
            context,
            self._reader,
            span=span,
            versus=versus,
            heads=heads,
            answer=answer,
            answer_start=answer_start,
            show_window=show_window,
            language=language,
            **chosen,
        )

    @shows_keywords
    def ablate(
        self,
        question: str,
        context: str,
        *,
        words: Iterable[SpanName] | SpanName = (),
        question_words: Iterable[SpanName] | SpanName = (),
        layer: int = 0,
        heads: Iterable[tuple[int, int]] = (),
        span: SpanName | None = None,
        **options: Unpack[AnswerKeywords],
    ) -> Ablation:
        """Knock out some words at one layer, or some attention heads, and see what happens.

        Args:
            words: Parts of the passage, each as its text or as (start, end). Their tokens get the
                layer's mean state in the window, and the blocks above run on.
            question_words: The same, of the question.
            layer: Where the words are knocked out. Layer 0 is the embeddings.
            heads: Each as (block, head), counted from 1. They give only their mean output.
            span: The span whose fall is measured, if not the answer.
        """
        reader, engine = self._engine(options)
        with nothing_to("knock out"):
            asked = watching(question, context, span)
            knock_out = knock_out_of(engine, asked, words, question_words, layer, heads)
            return ablate(reader, engine, asked, knock_out)

    @shows_keywords
    def heads(
        self,
        question: str,
        context: str,
        *,
        span: SpanName | None = None,
        **options: Unpack[AnswerKeywords],
    ) -> Heads:
        """Knock out each head in turn, and measure how far the answer or `span` falls."""
        with nothing_to("knock out"):
            return heads_of(*self._engine(options), watching(question, context, span))

    @shows_keywords
    def trace(
        self, question: str, other_question: str, context: str, **options: Unpack[AnswerKeywords]
    ) -> Trace:
        """Find where each layer keeps the choice between two questions' answers in one passage."""
        return trace_of(*self._engine(options), question, other_question, context)

    @overload
    def study(
        self,
        data: Source | None = ...,
        *,
        out: str | os.PathLike[str] = ...,
        recipe: str | None = ...,
        versus: Versus | None = ...,
        estimate: Literal[False] = ...,
        progress: bool = ...,
        **options: Unpack[StudyKeywords],
    ) -> Run: ...
    @overload
    def study(
        self,
        data: Source | None = ...,
        *,
        out: str | os.PathLike[str] = ...,
        recipe: str | None = ...,
        versus: Versus | None = ...,
        estimate: Literal[True],
        progress: bool = ...,
        **options: Unpack[StudyKeywords],
    ) -> Forecast: ...
    @shows_keywords
    def study(
        self,
        data: Source | None = None,
        *,
        out: str | os.PathLike[str] = DEFAULT_RUN,
        recipe: str | None = None,
        versus: Versus | None = None,
        estimate: bool = False,
        progress: bool = True,
        **options: Unpack[StudyKeywords],
    ) -> Run | Forecast:
        """Attribute a sample, store the run and write its report. See `layerscope.study`."""
        own = {"out": out, "versus": versus, "estimate": estimate, "progress": progress}
        return study(data, self._reader, **self._with_recipe(recipe, {**options, **own}))

    @shows_keywords
    def predict(
        self,
        data: Source,
        *,
        out: str | os.PathLike[str] | None = None,
        n: int | None = None,
        seed: int = 0,
        progress: bool = True,
        **options: Unpack[PredictKeywords],
    ) -> Predictions:
        """Answer the questions of a data set, and score the answers. See `layerscope.predict`."""
        chosen = self._settings | given(options)
        return predict(data, self._reader, out=out, n=n, seed=seed, progress=progress, **chosen)

    def __repr__(self) -> str:
        return f"<Explainer {self._loaded.name!r}: {self._loaded.blocks} blocks>"

    @property
    def _reader(self) -> Reader:
        self._loaded = self._loaded.current()
        return self._loaded

    def _engine(self, options: Mapping[str, Any]) -> tuple[Reader, Engine]:
        reader, chosen = self._reader, self._settings | given(options)
        return reader, reader.engine(Answering.pick(chosen), Execution.pick(chosen))

    def _with_recipe(self, recipe: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
        own = self._recipe if recipe is None else self._settings | {"recipe": recipe}
        return own | given(options)
