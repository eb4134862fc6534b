"""One question: its answer, and its attribution layer by layer."""

from dataclasses import replace
from typing import Any

from layerscope.analysis.features import WordView
from layerscope.api.ablate import heads_of
from layerscope.api.asking import example_of, nothing_to, settings_of, span_in_context
from layerscope.api.explanation import Explanation
from layerscope.api.preflight import fitting_gold_answers, warn_of_long_answers
from layerscope.config.analysis import Analysis
from layerscope.config.answering import Answering
from layerscope.config.calls import takes
from layerscope.config.commands import Context, ExplainCall
from layerscope.config.execution import Execution
from layerscope.config.recipe import Recipe, named_recipe, with_rival
from layerscope.data.records import Example, Span
from layerscope.data.spans import SpanName
from layerscope.data.text.language import excerpt, language_of
from layerscope.errors import LayerscopeError, RecordError
from layerscope.methods.measuring import Measurer
from layerscope.readers.loaded import LoadedModel, load_model
from layerscope.readers.protocol import Question, Rival
from layerscope.readers.span.answer import SpanAnswer
from layerscope.runs.records import Skipped


@takes(ExplainCall)
def explain(call: ExplainCall) -> Explanation:
    """Answer a question from a passage, and attribute the answer at every layer.

    This loads the model for the one call. An `Explainer` keeps it for many.
    """
    answering, execution = Answering.pick(call.given), Execution.pick(call.given)
    asked, versus = with_rival(call.given, call.versus)
    if (
        named_recipe(call.recipe, asked).positions == "gold"
        and call.answer is None
        and call.span is None
    ):
        raise LayerscopeError("This recipe explains a gold answer. Give one with --answer.")
    with nothing_to("explain"):
        example = example_of(call.question, call.context, call.answer, call.answer_start)
        wanted = _question(example, call.span, versus, call.show_window)
        named = wanted.span
        loaded = load_model(call.model, call.tokenizer, call.revision)
        answering = fitting_gold_answers(loaded, [example], answering)
        reader, chosen = loaded.reader(answering, execution), loaded.recipe(call.recipe, asked)
        settings = settings_of(loaded, reader) | {
            "recipe": loaded.recipe_name(call.recipe, chosen),
            "versus": _rival_name(versus, wanted.versus),
        }
        if call.heads:
            # A model without heads that we can find is refused before the wait.
            reader.backbone.count_heads()
        if named:
            chosen = _for_named_span(chosen)
        warn_of_long_answers([example], reader.windower, answering.longest_answer)
        code = language_of([excerpt(example.question, example.context)], call.language)
        [result] = Measurer(reader, chosen, code).measure([wanted])
        if isinstance(result, Skipped):
            raise RecordError(result.reason)
        own = named or (example.gold_spans[0] if chosen.positions == "gold" else None)
        watched = replace(wanted, span=own, versus=None)
        effects = heads_of(loaded, reader, watched) if call.heads else None
    return Explanation(
        WordView(result, chosen, Analysis(), code), settings, effects, loaded.checkpoint.doubts
    )


def answer_of(
    loaded: LoadedModel, question: str, context: Context, options: dict[str, Any]
) -> SpanAnswer:
    reader = loaded.reader(Answering.pick(options), Execution.pick(options))
    with nothing_to("answer"):
        [response] = reader.respond([example_of(question, context)])
    return response.answer


def unattributed(
    loaded: LoadedModel, example: Example, span: Any, versus: Any, options: dict[str, Any]
) -> WordView:
    """What `explain` knows after its first pass: the candidates, and the answer at each layer."""
    reader = loaded.reader(Answering.pick(options), Execution.pick(options))
    code = language_of([excerpt(example.question, example.context)])
    with nothing_to("explain"):
        measured = Measurer(reader, Recipe(), code).unattributed(
            _question(example, span, versus, None)
        )
    return WordView(measured, Recipe(), Analysis(), code)


def _question(example: Example, span: Any, versus: Any, show_window: int | None) -> Question:
    named = None if span is None else span_in_context(span, example, "--span")
    window = None if show_window is None else show_window - 1
    return Question(0, example, window=window, span=named, versus=_rival(versus, example))


def _rival(versus: SpanName | None, example: Example) -> Rival | None:
    word = versus if isinstance(versus, str) else None
    if word == "runner-up":
        return "runner-up"
    if word != "gold":
        return None if versus is None else span_in_context(versus, example, "--versus")
    if not example.gold:
        raise LayerscopeError("--versus gold needs the gold answer. Give it with --answer.")
    if not example.gold_spans:
        raise LayerscopeError("--versus gold needs a gold answer that is a span of a passage.")
    return example.gold_spans[0]


def _rival_name(versus: SpanName | None, rival: Rival | None) -> str | tuple[int, ...] | None:
    return versus if isinstance(versus, str) else tuple(rival) if isinstance(rival, Span) else None


def _for_named_span(recipe: Recipe) -> Recipe:
    recipe = replace(recipe, positions="answer")
    return recipe.for_improbable_span() if recipe.target == "probability" else recipe
