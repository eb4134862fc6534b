"""One question: its answer, and its attribution layer by layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from layerscope.errors import LayerscopeError, RecordError
from layerscope.keywords import ExplainKeywords, shows_keywords
from layerscope.methods.measuring import Measurer, Question
from layerscope.model.reader import Reader, load_reader
from layerscope.options import check_counts
from layerscope.reading.matching import find_exact
from layerscope.reading.rows import checked_text
from layerscope.records import Answer, Example, Skipped
from layerscope.run import Explanation
from layerscope.settings import DEFAULT_MODEL, Answering, Execution, named_recipe
from layerscope.text.language import looks_english


@shows_keywords
def explain(
    question: str,
    context: str,
    model: Any = DEFAULT_MODEL,
    *,
    tokenizer: Any = None,
    recipe: str = "default",
    answer: str | None = None,
    show_window: int | None = None,
    **options: Unpack[ExplainKeywords],
) -> Explanation:
    """Answer a question from a passage, and attribute the answer at every layer.

    This loads the model for the one call. An `Explainer` keeps it for many.

    Args:
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        recipe: default, preview, report, draft or gold-logit.
        answer: The gold answer, which the gold-logit recipe explains.
        show_window: Explain the best span of this window, counted from 1, not the answer's.
        options: The other flags of `layerscope explain`, such as `precision="fp32"`.
    """
    check_counts(1, show_window=show_window)
    answering, execution = Answering.pick(options), Execution.pick(options)
    if named_recipe(recipe, options).positions == "gold" and answer is None:
        raise LayerscopeError("This recipe explains a gold answer. Give one with --answer.")
    with _nothing_to("explain"):
        example = _example(question, context, answer)
        reader = load_reader(model, tokenizer)
        english = looks_english([f"{example.question} {example.context}"])
        measurer = Measurer(
            reader.engine(answering, execution), reader.recipe(recipe, options), english
        )
        window = None if show_window is None else show_window - 1
        [result] = measurer.measure([Question(0, example, window=window)])
        if isinstance(result, Skipped):
            raise RecordError(result.reason)
    return Explanation(result, measurer.recipe, reader.name)


def answer_of(reader: Reader, question: str, context: str, options: dict[str, Any]) -> Answer:
    engine = reader.engine(Answering.pick(options), Execution.pick(options))
    with _nothing_to("answer"):
        [(_, _, answer)] = engine.read([_example(question, context, None)])
    return answer


@contextmanager
def _nothing_to(verb: str) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise LayerscopeError(f"Nothing to {verb}: {error}.") from None


def _example(question: str, context: str, answer: str | None) -> Example:
    question, context = checked_text(question, "question").strip(), checked_text(context, "passage")
    if answer is None:
        return Example("question", question, context)
    span = find_exact(answer, context)
    if span is None:
        raise RecordError(f"the answer {answer!r} is not in the passage")
    return Example("question", question, context, (answer,), (span,))
