"""The commands that fine-tune and prune."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from layerscope.cli.data_commands import print_scores
from layerscope.cli.flags import Data, given, with_flags
from layerscope.report.wording import count, printable, with_interval
from layerscope.settings import DEFAULT_BASE_MODEL, Answering, Execution, Pruning, Reading, Training

_PRUNED_MODEL_HELP = "The fine-tuned model (default: the run's); for retrain, the pre-trained one."


@with_flags(Training, Execution, Reading, Answering)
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
    **options: Any,
) -> None:
    """Fine-tune an encoder for question answering, by default as the papers did."""
    from layerscope.commands.train import train_and_score

    record = train_and_score(
        data,
        model,
        out,
        dev=dev,
        n=n,
        dev_n=dev_n,
        seed=seed,
        keep_layers=keep_layers,
        options=given(options),
    )
    if record:
        questions = count(record["settings"]["questions"], "question")
        print(printable(f"Trained on {questions} ({count(record['windows'], 'window')}): {out}"))
        if "dev" in record:
            print_scores(record["dev"])


@with_flags(Pruning, Training, Execution, Reading, Answering)
def prune(
    data: Data,
    model: Annotated[str | None, typer.Option(help=_PRUNED_MODEL_HELP)] = None,
    run: Annotated[Path | None, typer.Option(help="Add the result and roles to this run.")] = None,
    out: Annotated[Path, typer.Option(help="The folder to write, without --run.")] = Path(
        "pruning"
    ),
    **options: Any,
) -> None:
    """Measure what each block is worth in F1 on DATA, and name the layers' roles."""
    from layerscope.cli.terminal import print_page, print_table
    from layerscope.commands.prune.command import prune as measure
    from layerscope.report.pruning import pruning_caveat, pruning_table, roles_sentence

    result = measure(data, model, run, out, given(options))
    print_table(replace(pruning_table(result), digits=1))
    print(pruning_caveat(result))
    if saved := result.get("saved"):
        blocks, loss = count(saved["blocks"], "block"), with_interval(saved["loss"], 2)
        print(f"Saved {blocks} to {printable(options['save_to'])}.")
        print(f"It loses {loss} F1, and answers {saved['speed_up']:.2f} times as fast.")
    elif "saved" in result:
        print("No block can go within --max-loss, so no model was saved.")
    if run:
        print(roles_sentence(result))
        print_page(run)
    else:
        print(printable(f"Tables and figures: {result['folder']}"))
