"""One question: its answer, and its attribution layer by layer."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Unpack

from layerscope.analysis.features import WordView
from layerscope.commands.preflight import warn_of_long_answers
from layerscope.errors import LayerscopeError, RecordError
from layerscope.keywords import ExplainKeywords, shows_keywords
from layerscope.methods.measuring import Measurer, Question
from layerscope.model.reader import Reader, load_reader
from layerscope.options import check_counts
from layerscope.reading.matching import is_whole_words, occurrences
from layerscope.reading.rows import checked_text
from layerscope.records import Answer, Example, Skipped, Span
from layerscope.run import Explanation
from layerscope.settings import (
    DEFAULT_MODEL,
    Analysis,
    Answering,
    Execution,
    Language,
    Reading,
    named_recipe,
)
from layerscope.text.language import excerpt, language_of

log = logging.getLogger(__name__)


@shows_keywords
def explain(
    question: str,
    context: str,
    model: Any = DEFAULT_MODEL,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    recipe: str = "default",
    answer: str | None = None,
    answer_start: int | None = None,
    show_window: int | None = None,
    language: Language = "auto",
    **options: Unpack[ExplainKeywords],
) -> Explanation:
    """Answer a question from a passage, and attribute the answer at every layer.

    This loads the model for the one call. An `Explainer` keeps it for many.

    Args:
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        revision: The model's branch, tag or commit on the hub.
        recipe: default, preview, report, draft or gold-logit.
        answer: The gold answer, which the gold-logit recipe explains.
        answer_start: Its character offset, if it occurs more than once.
        language: The text's language, if it is not to be guessed.
        show_window: Explain the best span of this window, counted from 1, not the answer's.
        options: The other flags of `layerscope explain`, such as `precision="fp32"`.
    """
    check_counts(1, show_window=show_window)
    check_counts(0, answer_start=answer_start)
    language = Reading.pick({"language": language}).language
    answering, execution = Answering.pick(options), Execution.pick(options)
    if named_recipe(recipe, options).positions == "gold" and answer is None:
        raise LayerscopeError("This recipe explains a gold answer. Give one with --answer.")
    with _nothing_to("explain"):
        example = _example(question, context, answer, answer_start)
        reader = load_reader(model, tokenizer, revision)
        engine, chosen = reader.engine(answering, execution), reader.recipe(recipe, options)
        warn_of_long_answers([example], engine.windower, answering.max_answer_tokens)
        code = language_of([excerpt(example.question, example.context)], language)
        measurer = Measurer(engine, chosen, english=code == "en")
        window = None if show_window is None else show_window - 1
        [result] = measurer.measure([Question(0, example, window=window)])
        if isinstance(result, Skipped):
            raise RecordError(result.reason)
    settings = {
        **reader.checkpoint.origin(),
        "device": engine.device,
        "precision": engine.precision,
        "recipe": reader.recipe_name(recipe, chosen),
        **asdict(engine.answering),
        "abstain": bool(answering.abstain),
    }
    return Explanation(WordView(result, chosen, Analysis(), code), settings)


def answer_of(reader: Reader, question: str, context: str, options: dict[str, Any]) -> Answer:
    engine = reader.engine(Answering.pick(options), Execution.pick(options))
    with _nothing_to("answer"):
        [(_, _, answer)] = engine.read([_example(question, context)])
    return answer


@contextmanager
def _nothing_to(verb: str) -> Iterator[None]:
    try:
        yield
    except RecordError as error:
        raise LayerscopeError(f"Nothing to {verb}: {error}.") from None


def _example(
    question: str, context: str, answer: str | None = None, start: int | None = None
) -> Example:
    question, context = checked_text(question, "question").strip(), checked_text(context, "passage")
    if answer is None:
        if start is not None:
            raise RecordError("--answer-start needs --answer")
        return Example("question", question, context)
    answer = checked_text(answer, "answer")
    return Example("question", question, context, (answer,), (_place(answer, start, context),))


def _place(answer: str, start: int | None, context: str) -> Span:
    spans = list(occurrences(answer, context))
    if not spans:
        raise RecordError(f"the answer {answer!r} is not in the passage")
    if start is not None:
        if not context.startswith(answer, start):
            raise RecordError(f"the answer {answer!r} starts at {_offsets(spans)}, not at {start}")
        return Span(start, start + len(answer))
    whole = [span for span in spans if is_whole_words(span, context)]

    def is_joined(span: Span) -> bool:
        """As the month is in 2013-10-10."""
        before, after = (
            context[max(0, span.start - 2) : span.start],
            context[span.end : span.end + 2],
        )
        return bool(re.fullmatch(r"\w[-/:]", before) or re.fullmatch(r"[-/:]\w", after))

    chosen = min(whole or spans, key=is_joined)
    if len(whole) != 1:
        log.warning(
            "The answer %r occurs %sat %s. The one at %d is taken; --answer-start names another.",
            answer,
            "" if whole else "only inside longer words, ",
            _offsets(whole or spans),
            chosen.start,
        )
    return chosen


def _offsets(spans: list[Span]) -> str:
    return ", ".join(str(span.start) for span in spans[:10]) + " and more" * (len(spans) > 10)
