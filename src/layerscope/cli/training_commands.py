"""The commands that fine-tune and prune."""

from pathlib import Path
from typing import Annotated, Any

import typer

import layerscope
from layerscope.analysis.results.wording import count, printable, with_interval
from layerscope.cli.data_commands import print_scores
from layerscope.cli.flags import Data, Revision, Tokenizer, given, with_flags
from layerscope.config.commands import DEFAULT_BASE_MODEL, DEFAULT_PRUNING
from layerscope.config.keywords import PruneKeywords, TrainKeywords

_PRUNED_MODEL_HELP = "The fine-tuned model (default: the run's); for retrain, the pre-trained one."


@with_flags(TrainKeywords)
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model's folder. A stopped training resumes.")],
    model: Annotated[str, typer.Option(help="The encoder to start from.")] = DEFAULT_BASE_MODEL,
    dev: Annotated[str | None, typer.Option(help="Data to score the result on.")] = None,
    n: Annotated[int | None, typer.Option("-n", min=1, help="Train on a sample.")] = None,
    dev_n: Annotated[int | None, typer.Option(min=1, help="Score on a sample.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the head, order and dropout.")] = 0,
    keep_layers: Annotated[
        int | None, typer.Option(help="First drop all blocks above these.")
    ] = None,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    **options: Any,
) -> None:
    """Fine-tune an encoder for question answering, by default as the papers did."""
    trained = layerscope.train(
        data,
        model,
        out=out,
        dev=dev,
        n=n,
        dev_n=dev_n,
        seed=seed,
        keep_layers=keep_layers,
        tokenizer=tokenizer,
        revision=revision,
        **given(options),
    )
    if trained:
        questions, windows = count(trained.questions, "question"), count(trained.windows, "window")
        print(printable(f"Trained on {questions} ({windows}): {out}"))
        if trained.scores:
            print_scores({"data": printable(dev or "")} | trained.scores)


@with_flags(PruneKeywords)
def prune(
    data: Data,
    model: Annotated[str | None, typer.Option(help=_PRUNED_MODEL_HELP)] = None,
    run: Annotated[Path | None, typer.Option(help="Add the result and roles to this run.")] = None,
    out: Annotated[Path, typer.Option(help="The folder to write, without --run.")] = Path(
        DEFAULT_PRUNING
    ),
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    **options: Any,
) -> None:
    """Measure what each block is worth in F1 on DATA, and name the layers' roles."""
    from layerscope.cli.terminal import print_page, print_worth

    result = layerscope.prune(
        data, model, run=run, out=out, tokenizer=tokenizer, revision=revision, **given(options)
    )
    print_worth(result._worth)
    if saved := result.saved:
        blocks, loss = count(saved.blocks, "block"), with_interval(saved.loss, 2)
        print(f"Saved {blocks} to {printable(options['save_to'])}.")
        print(f"It loses {loss} F1, and answers {saved.speed_up:.2f} times as fast.")
    elif options["save_to"]:
        print("No block can go within --max-loss, so no model was saved.")
    if run:
        print_page(run)
    else:
        print(printable(f"Tables and figures: {result.path}"))
