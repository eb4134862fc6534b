"""How far the recipes lie from the dense reference, on questions that no rule was tuned on.

python benchmarks/accuracy.py dev-v1.1.json.gz --model deepset/roberta-base-squad2
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from common import print_row
from dense_reference import SEEN_QUESTIONS, questions, reference_path

from layerscope.analysis.importance import normalised, top_mask, total_variation
from layerscope.methods.attribution import attribute
from layerscope.model.engine import Engine
from layerscope.model.loading import load_checkpoint
from layerscope.model.objective import Target
from layerscope.model.reader import Reader
from layerscope.records import Array, Example
from layerscope.settings import Answering, Execution, Recipe, named_recipe

ROWS = {
    "default": ("fp32", Recipe()),
    "uniform": ("fp32", Recipe(rule="riemann")),
    "preview": ("fp32", named_recipe("preview", {})),
    # Slow where it is emulated.
    "bfloat16": ("bf16", Recipe()),
}


def same_top(importance: Array, reference: Array, count: int) -> Array:
    return (top_mask(importance, count) == top_mask(reference, count)).all(axis=1)


def judge(engine: Engine, recipe: Recipe, example: Example, reference: dict[str, Any]) -> Array:
    """[measure, layer], in the order of the table's columns."""
    [window] = engine.windower.windows(example)
    [(found, _)] = attribute(engine, [Target(window, *reference["span"])], recipe)
    pair = normalised(found.norms), np.array(reference["importance"])
    agreement = [same_top(*pair, 2), same_top(*pair, 5), np.abs(found.gap) <= 0.05]
    return np.array([total_variation(*pair), *agreement, found.nodes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    checkpoint = load_checkpoint(arguments.model)
    references = json.loads(reference_path(arguments.model).read_text())
    examples = [Example(**record) for record in questions(arguments.data, list(references))]
    agreements = ["Same top 2", "Same top 5", "Within 5% gap"]
    print_row("Recipe", "Questions", "Mean distance", "Largest", *agreements, "Nodes", heading=True)
    for name in arguments.rows:
        precision, recipe = ROWS[name]
        engine = Reader(checkpoint).engine(Answering(), Execution.pick({"precision": precision}))
        judged = [judge(engine, recipe, each, references[each.id]) for each in examples]
        groups = {"first": judged[:SEEN_QUESTIONS]}
        if fresh := judged[SEEN_QUESTIONS:]:
            groups |= {"last": fresh, "all": judged}
        for label, group in groups.items():
            distance, *shares, nodes = np.concatenate(group, axis=1)
            print_row(
                name,
                f"{label} {len(group)}",
                f"{distance.mean():.4f}",
                f"{distance.max():.3f}",
                *(f"{share.mean():.1%}" for share in shares),
                f"{nodes.mean():.1f}",
            )


if __name__ == "__main__":
    main()
