"""What loading a cached model and probing it adds to the libraries' imports.

python benchmarks/start_up.py
"""

import time

import numpy as np
from common import in_fresh_process, machine, print_row

RUNS = 7


def start(ours: bool) -> tuple[float, float]:
    began = time.perf_counter()
    # transformers imports nearly all of itself only when a model's class is first named.
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer, PreTrainedModel  # noqa: F401

    imported = time.perf_counter()
    import layerscope
    from layerscope.config.commands import DEFAULT_MODEL

    if ours:
        layerscope.Explainer()
    else:
        AutoModelForQuestionAnswering.from_pretrained(DEFAULT_MODEL)
        AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    return imported - began, time.perf_counter() - imported


def main() -> None:
    times = np.array(
        [[in_fresh_process(start, ours) for ours in (True, False)] for _ in range(RUNS)]
    )
    print(f"The median of {RUNS} runs, in seconds, on {machine()}.", end="\n\n")
    columns = (
        "Importing torch and transformers",
        "Then an Explainer",
        "Or transformers' own loading",
    )
    print_row(*columns, heading=True)
    print_row(*(f"{np.median(each):.1f}" for each in (times[..., 0], *times[..., 1].T)))


if __name__ == "__main__":
    main()
