"""How far the recipes lie from the dense reference, on questions that no rule was tuned on.

python benchmarks/accuracy.py dev-v1.1.json.gz --model deepset/roberta-base-squad2
"""

import argparse
import json
from pathlib import Path

import numpy as np
from dense_reference import QUESTION_IDS, questions, reference_path

from layerscope.analysis.importance import normalised, top_mask, total_variation
from layerscope.model.attribution import Target
from layerscope.model.engine import Engine
from layerscope.model.loading import load_checkpoint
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments = parser.parse_args()
    checkpoint = load_checkpoint(arguments.model)
    references = json.loads(reference_path(arguments.model).read_text())
    print("| Recipe | Mean distance | Largest | Same top 2 | Same top 5 | Within 5% gap | Nodes |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.rows:
        precision, recipe = ROWS[name]
        engine = Engine(checkpoint, Answering(), Execution.pick({"precision": precision}))
        layers = []
        for record in questions(arguments.data, QUESTION_IDS):
            [window] = engine.windower.windows(Example(**record))
            reference = references[record["id"]]
            [(found, _)] = engine.attribute([Target(window, *reference["span"])], recipe)
            pair = normalised(found.norms), np.array(reference["importance"])
            agreement = [same_top(*pair, 2), same_top(*pair, 5), np.abs(found.gap) <= 0.05]
            layers.append([total_variation(*pair), *agreement, found.nodes])
        distance, *shares, nodes = np.concatenate(layers, axis=1)
        percentages = " | ".join(f"{share.mean():.1%}" for share in shares)
        print(
            f"| {name} | {distance.mean():.4f} | {distance.max():.3f} | {percentages} "
            f"| {nodes.mean():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
