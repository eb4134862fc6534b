"""The commands that attribute, and those that work on stored runs."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import layerscope
from layerscope.analysis.results.wording import printable
from layerscope.cli.flags import Json, Model, RecipeName, Revision, Tokenizer, given, with_flags
from layerscope.config.commands import (
    DEFAULT_COMPARISON,
    DEFAULT_MODEL,
    DEFAULT_PAIRS,
    DEFAULT_PORT,
    DEFAULT_RUN,
)
from layerscope.config.keywords import (
    AnalysisKeywords,
    AnswerKeywords,
    CheckKeywords,
    CompareKeywords,
    ExplainKeywords,
    StudyKeywords,
    TraceKeywords,
)
from layerscope.config.reading import Language
from layerscope.config.recipe import Versus
from layerscope.errors import LayerscopeError

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
_DATA_HELP = "A file of questions, or squad, squad_v2 or duorc. Default: a small bundled sample."


@with_flags(StudyKeywords)
def study(
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=_DATA_HELP)] = None,
    model: Model = DEFAULT_MODEL,
    out: Annotated[Path, typer.Option(help="The run's folder. A stopped run resumes.")] = Path(
        DEFAULT_RUN
    ),
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    recipe: RecipeName = "default",
    versus: Annotated[
        Versus | None,
        typer.Option(
            help="Explain each answer against a rival. With gold, a wrong answer is set against "
            "the right one, and a right answer against the runner-up."
        ),
    ] = None,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate",
            help="Time a few questions, print the time, memory and disk that the whole would take, "
            "and stop.",
        ),
    ] = False,
    **options: Any,
) -> None:
    """Attribute and trace a sample of questions at every layer, and write the report."""
    from layerscope.cli.terminal import print_forecast, print_summary

    result = layerscope.study(
        data,
        model,
        out=out,
        recipe=recipe,
        versus=versus,
        tokenizer=tokenizer,
        revision=revision,
        **given(options | {"estimate": estimate}),
    )
    if isinstance(result, layerscope.Forecast):
        print_forecast(result)
    else:
        print_summary(result)


@with_flags(TraceKeywords)
def trace(
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=_DATA_HELP)] = None,
    model: Model = DEFAULT_MODEL,
    out: Annotated[
        Path, typer.Option(help="The run's folder. It may hold a study of this model and data.")
    ] = Path(DEFAULT_RUN),
    n: Annotated[
        int, typer.Option("-n", min=1, help="Pairs of questions to trace.")
    ] = DEFAULT_PAIRS,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Seed of the sample. Default: the run's, or 0.")
    ] = None,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    **options: Any,
) -> None:
    """Make the layer map, which says what each block does. Nothing is attributed."""
    from layerscope.cli.terminal import print_summary

    model_options = {"tokenizer": tokenizer, "revision": revision, **given(options)}
    print_summary(layerscope.trace(data, model, out=out, n=n, seed=seed, **model_options))


@with_flags(ExplainKeywords)
def explain(
    question: Annotated[str, typer.Option(help="The question.")],
    context: Annotated[str | None, typer.Option(help="The passage.")] = None,
    context_file: Annotated[Path | None, typer.Option(help="A text file with the passage.")] = None,
    model: Model = DEFAULT_MODEL,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    recipe: RecipeName = "default",
    span: Annotated[
        str | None,
        typer.Option(
            help="Explain this span, not the answer: START:END in characters, or its text. "
            "text:10:30 names the text 10:30."
        ),
    ] = None,
    versus: Annotated[
        str | None,
        typer.Option(
            help="Explain why the model prefers the span to this rival: START:END, its text, "
            "runner-up, or gold for the one given by --answer."
        ),
    ] = None,
    heads: Annotated[
        bool, typer.Option("--heads", help="Also show what each attention head does for the span.")
    ] = False,
    show: Annotated[
        Literal["evidence", "importance"],
        typer.Option(help="Evidence says which way a word argues, importance only how much."),
    ] = "evidence",
    answer: Annotated[
        str | None, typer.Option(help="The gold answer, for --versus gold and gold-logit.")
    ] = None,
    answer_start: Annotated[
        int | None,
        typer.Option(min=0, help="The gold answer's offset, if it occurs more than once."),
    ] = None,
    language: Annotated[Language, typer.Option(help="The text's language.")] = "auto",
    show_window: Annotated[
        int | None, typer.Option(min=1, help="Explain this window of a long passage, from 1.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page to this file.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Answer one question, and show the passage coloured by layer."""
    from layerscope.api.outputs import output_file
    from layerscope.cli.passages import print_explanation
    from layerscope.data.spans import typed_span
    from layerscope.data.text_files import decode, read_bytes
    from layerscope.runs.files import write_file

    if (context is None) == (context_file is None):
        raise LayerscopeError("Give the passage with either --context or --context-file.")
    if html:
        output_file(html, "--html", passage=context_file, model=model, tokenizer=tokenizer)
    if context_file is not None:
        context = decode(read_bytes(context_file), context_file, None, "Save it as UTF-8.")
    assert context is not None
    explanation = layerscope.explain(
        question,
        context,
        model,
        recipe=recipe,
        span=typed_span(span),
        versus=typed_span(versus),
        heads=heads,
        answer=answer,
        answer_start=answer_start,
        show_window=show_window,
        language=language,
        tokenizer=tokenizer,
        revision=revision,
        **given(options),
    )
    if as_json:
        print(json.dumps(explanation.to_dict()))
    else:
        print_explanation(explanation, show)
    if html:
        write_file(html, explanation.to_html())


@with_flags(CheckKeywords)
def check(
    run: RunPath,
    model: Annotated[
        str | None, typer.Option(help="The model, if it is no longer where the run says.")
    ] = None,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    max_answer_tokens: Annotated[
        int | None, typer.Option(help="If given, it must be the run's, which the checks use.")
    ] = None,
    **options: Any,
) -> None:
    """Test how far a run's attributions can be believed, and add that to its report."""
    from layerscope.cli.terminal import print_checks
    from layerscope.readers.allocator import share_one_heap

    # Each thread draws weights as large as the model's, and would keep that memory to itself.
    share_one_heap()
    results = layerscope.check(
        run,
        model,
        max_answer_tokens=max_answer_tokens,
        tokenizer=tokenizer,
        revision=revision,
        **given(options),
    )
    print_checks(results._report, run)


@with_flags(AnalysisKeywords)
def report(run: RunPath, **options: Any) -> None:
    """Rebuild a run's summary, tables, figures and page. Needs no model."""
    from layerscope.cli.terminal import print_summary

    opened = layerscope.open_run(run)
    opened.report(**given(options))
    print_summary(opened)


@with_flags(CompareKeywords)
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Runs' folders.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path(DEFAULT_COMPARISON),
    **options: Any,
) -> None:
    """Set runs side by side on relative depth, with paired differences from the first."""
    from layerscope.cli.terminal import print_comparison

    print_comparison(layerscope.compare(runs, out=out, **given(options))._result, out)


def export(
    run: RunPath,
    out: Annotated[Path, typer.Option(help="The file to write: .parquet, .csv or .jsonl.")],
    table: Annotated[
        Literal["examples", "words", "tokens"],
        typer.Option(
            help="A row for each question, or for each of its layers and words or tokens."
        ),
    ] = "examples",
) -> None:
    """Write a run as one tidy table, with its last report's classes and labels. Needs no model."""
    print(printable(f"Wrote {layerscope.export(run, out, table=table)}"))


@with_flags(AnswerKeywords)
def serve(
    run: Annotated[
        Path | None,
        typer.Argument(metavar="RUN", help="A run whose examples and report the page offers."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help=f"A name on the hub, or a folder. Default: the run's, or {DEFAULT_MODEL}."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(help=f"0 takes any free one. Default: {DEFAULT_PORT} if that is free."),
    ] = None,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    **options: Any,
) -> None:
    """Open a live page, to put questions to the model, change words and watch the layers."""
    layerscope.serve(
        run, model, port=port, tokenizer=tokenizer, revision=revision, **given(options)
    )
