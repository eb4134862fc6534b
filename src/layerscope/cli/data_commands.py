"""The commands that answer or convert a whole data set."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from layerscope.cli.flags import Data, Json, Model, Seed, given, with_flags
from layerscope.errors import LayerscopeError
from layerscope.settings import DEFAULT_MODEL, Answering, Execution, Reading

_DUORC_CASES = {
    "one_found": "one answer found in the plot",
    "several_found": "several answers found in the plot",
    "no_answer": "no answer, kept as unanswerable",
}


@with_flags(Execution, Reading, Answering)
def predict(
    data: Data,
    model: Model = DEFAULT_MODEL,
    out: Annotated[Path | None, typer.Option(help="Write {id: answer} to this JSON file.")] = None,
    n: Annotated[int | None, typer.Option("-n", min=1, help="Answer a sample, not all.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Answer the questions, and print the official exact match and F1."""
    from layerscope.store.files import write_json

    if out:
        _check_output(out, data)
    from layerscope.commands.predict import predict as answer

    answers, scores = answer(data, model, n, seed, given(options))
    if as_json:
        print(json.dumps({"em": None, "f1": None} | scores))
    else:
        print_scores(scores)
    if out:
        write_json(out, answers)


@with_flags(Reading)
def convert(
    data: Data,
    out: Annotated[Path, typer.Option(help="The SQuAD JSON file to write.")],
    **options: Any,
) -> None:
    """Write any data that layerscope reads as SQuAD JSON, and say what was kept."""
    from layerscope.reading.dataset import read_dataset
    from layerscope.reading.squad_writer import squad_document
    from layerscope.report.wording import count, printable
    from layerscope.store.files import write_file

    _check_output(out, data)
    reading = Reading.pick(given(options))
    dataset = read_dataset(data, reading)
    write_file(out, json.dumps(squad_document(dataset.examples), ensure_ascii=False) + "\n")
    kept = len(dataset.examples)
    print(
        f"Read {count(dataset.total, 'question')}: kept {kept:,}, dropped {dataset.total - kept:,}."
    )
    if dataset.duorc_cases:
        fate = "dropped" if reading.split == "train" else "kept as unanswerable"
        for case, text in (_DUORC_CASES | {"not_found": f"answer not found, {fate}"}).items():
            print(f"  {dataset.duorc_cases[case]:,} {text}")
    elif unanswerable := sum(example.gold == () for example in dataset.examples):
        print(f"  {unanswerable:,} unanswerable")
    if unlabelled := sum(example.gold is None for example in dataset.examples):
        print(f"  {unlabelled:,} without gold answers (--answer-column names their column)")
    if dataset.faults:
        repaired = sum(fault.repaired for fault in dataset.faults)
        print(
            f"  {len(dataset.faults) - repaired:,} faulty and skipped, {repaired:,} faults repaired"
        )
    print(printable(f"Wrote {out}"))


def print_scores(scores: dict[str, Any]) -> None:
    for name, value in scores.items():
        print(f"{name}: {value:.2f}" if isinstance(value, float) else f"{name}: {value}")
    if "f1" not in scores:
        print("No em or f1: the data has no gold answers.")


def _check_output(out: Path, data: str) -> None:
    if out.is_dir():
        raise LayerscopeError(f"--out {out} is a folder. Name a file.")
    if out.exists() and Path(data).exists() and out.samefile(data):
        raise LayerscopeError(f"--out {out} is the data file itself. Choose another name.")
