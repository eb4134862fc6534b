"""The public object that holds a loaded model."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from layerscope.commands.explain import answer_of, explain
from layerscope.commands.predict import Predictions, predict
from layerscope.commands.study.command import study
from layerscope.keywords import (
    AnswerKeywords,
    ExplainKeywords,
    PredictKeywords,
    RecipeKeywords,
    StudyKeywords,
    shows_keywords,
)
from layerscope.model.reader import Reader, load_reader
from layerscope.options import given
from layerscope.reading.dataset import Source
from layerscope.records import Answer
from layerscope.run import Explanation, Run
from layerscope.settings import (
    DEFAULT_MODEL,
    DEFAULT_RUN,
    Answering,
    Execution,
    Language,
    named_recipe,
)


class Explainer:
    """A span reader that is loaded once, for any number of questions and data sets.

    Its settings are the defaults of every call, and a call's own keywords win over them. A call
    that names a recipe starts from that recipe alone.

    Args:
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        revision: The model's branch, tag or commit on the hub.
        recipe: default, preview, report, draft or gold-logit.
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
            answer=answer,
            answer_start=answer_start,
            show_window=show_window,
            language=language,
            **chosen,
        )

    @shows_keywords
    def study(
        self,
        data: Source | None = None,
        *,
        out: str | os.PathLike[str] = DEFAULT_RUN,
        recipe: str | None = None,
        progress: bool = True,
        **options: Unpack[StudyKeywords],
    ) -> Run:
        """Attribute a sample, store the run and write its report. See `layerscope.study`."""
        chosen = self._with_recipe(recipe, options)
        return study(data, self._reader, out=out, progress=progress, **chosen)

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

    def _with_recipe(self, recipe: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
        own = self._recipe if recipe is None else self._settings | {"recipe": recipe}
        return own | given(options)
