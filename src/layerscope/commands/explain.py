"""One question, layer by layer."""

from typing import Any

from layerscope.errors import LayerscopeError, RecordError
from layerscope.methods.measuring import Measurer, Question
from layerscope.model.engine import Engine
from layerscope.model.loading import load_checkpoint
from layerscope.options import reject_unknown
from layerscope.reading.matching import find_exact
from layerscope.reading.rows import checked_text
from layerscope.records import Example, Skipped
from layerscope.run import Explanation
from layerscope.settings import DEFAULT_MODEL, Answering, Execution, Recipe, named_recipe
from layerscope.text.english import looks_english


def explain(
    question: str,
    context: str,
    model: Any = DEFAULT_MODEL,
    *,
    tokenizer: Any = None,
    recipe: str = "default",
    answer: str | None = None,
    show_window: int | None = None,
    **options: Any,
) -> Explanation:
    """Answer a question from a passage, and attribute the answer at every layer.

    Args:
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        recipe: default, preview, report, draft or gold-logit.
        answer: The gold answer, which the gold-logit recipe explains.
        show_window: Explain the best span of this window, counted from 1, not the answer's.
        options: The other flags of `layerscope explain`, such as `precision="fp32"`.
    """
    reject_unknown(options, Answering, Recipe, Execution)
    settings = named_recipe(recipe, options)
    answering, execution = Answering.pick(options), Execution.pick(options)
    if answer is None and settings.positions == "gold":
        raise LayerscopeError("This recipe explains a gold answer. Give one with --answer.")
    try:
        example = _example(question, context, answer)
        checkpoint = load_checkpoint(model, tokenizer)
        engine = Engine(checkpoint, answering, execution)
        measurer = Measurer(engine, settings, looks_english([question, context]))
        window = None if show_window is None else show_window - 1
        [result] = measurer.measure([Question(0, example, window=window)])
        if isinstance(result, Skipped):
            raise RecordError(result.reason)
    except RecordError as error:
        raise LayerscopeError(f"Nothing to explain: {error}.") from None
    return Explanation(result, settings, checkpoint.name)


def _example(question: str, context: str, answer: str | None) -> Example:
    question, context = checked_text(question, "question").strip(), checked_text(context, "passage")
    if answer is None:
        return Example("question", question, context)
    span = find_exact(answer, context)
    if span is None:
        raise RecordError(f"the answer {answer!r} is not in the passage")
    return Example("question", question, context, (answer,), (span,))
