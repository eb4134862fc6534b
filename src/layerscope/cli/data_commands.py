"""The commands that answer or convert a whole data set."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import layerscope
from layerscope.analysis.results.wording import count, printable
from layerscope.cli.flags import Data, Json, Model, Revision, Seed, Tokenizer, given, with_flags
from layerscope.config.commands import DEFAULT_MODEL
from layerscope.config.keywords import PredictKeywords, ReadingKeywords

_DUORC_CASES = {
    "one_found": "one answer found in the plot",
    "several_found": "several answers found in the plot",
    "no_answer": "no answer, kept as unanswerable",
}


@with_flags(PredictKeywords)
def predict(
    data: Data,
    model: Model = DEFAULT_MODEL,
    out: Annotated[Path | None, typer.Option(help="Write {id: answer} to this JSON file.")] = None,
    n: Annotated[int | None, typer.Option("-n", min=1, help="Answer a sample, not all.")] = None,
    seed: Seed = 0,
    tokenizer: Tokenizer = None,
    revision: Revision = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Answer the questions, and print the official exact match and F1."""
    found = layerscope.predict(
        data,
        model,
        out=out,
        n=n,
        seed=seed,
        tokenizer=tokenizer,
        revision=revision,
        **given(options),
    )
    if as_json:
        print(json.dumps({"em": None, "f1": None} | found.scores))
    else:
        print_scores(found.scores)


@with_flags(ReadingKeywords)
def convert(
    data: Data,
    out: Annotated[Path, typer.Option(help="The SQuAD JSON file to write.")],
    **options: Any,
) -> None:
    """Write any data that layerscope reads as SQuAD JSON, and say what was kept."""
    done = layerscope.convert(data, out, **given(options))
    dropped = done.read - done.kept
    print(f"Read {count(done.read, 'question')}: kept {done.kept:,}, dropped {dropped:,}.")
    if done.duorc_cases:
        fate = "dropped" if options["split"] == "train" else "kept as unanswerable"
        for case, text in (_DUORC_CASES | {"not_found": f"answer not found, {fate}"}).items():
            print(f"  {done.duorc_cases.get(case, 0):,} {text}")
    elif done.unanswerable:
        print(f"  {done.unanswerable:,} unanswerable")
    if done.unlabelled:
        print(f"  {done.unlabelled:,} without gold answers (--answer-column names their column)")
    if done.skipped or done.repaired:
        print(f"  {done.skipped:,} faulty and skipped, {done.repaired:,} faults repaired")
    print(printable(f"Wrote {out}"))


def print_scores(scores: dict[str, Any]) -> None:
    for name, value in scores.items():
        print(f"{name}: {value:.2f}" if isinstance(value, float) else f"{name}: {value}")
    if "f1" not in scores:
        print("No em or f1: the data has no gold answers.")
