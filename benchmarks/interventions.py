"""What knocking out every head costs, beside one default explanation of the same question.

python benchmarks/interventions.py dev-v1.1.json.gz --model deepset/bert-base-cased-squad2
"""

import argparse
import time
from pathlib import Path

from common import machine, print_row
from dense_reference import passages_of

import layerscope


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    parser.add_argument("--model", required=True)
    parser.add_argument("--words", type=int, nargs="+", default=[40, 100], help="passage lengths")
    arguments = parser.parse_args()
    explainer = layerscope.Explainer(arguments.model, precision="fp32")
    explainer.explain("Who came?", "Ada came.", recipe="preview")
    print(machine())
    print_row("Tokens", "Explanation, seconds", "Heads, seconds", "Ratio", heading=True)
    for words in arguments.words:
        passage = next(p for p in passages_of(arguments.data) if len(p["context"].split()) == words)
        asked = passage["qas"][0]["question"], passage["context"]
        start = time.perf_counter()
        tokens = len(explainer.explain(*asked).tokens)
        middle = time.perf_counter()
        explainer.heads(*asked)
        explaining, heads = middle - start, time.perf_counter() - middle
        print_row(tokens, f"{explaining:.1f}", f"{heads:.1f}", f"{heads / explaining:.2f}")


if __name__ == "__main__":
    main()
