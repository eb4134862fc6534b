"""What loading a cached model, probing it and timing the kernels adds to the libraries' imports.

python benchmarks/start_up.py
"""

import statistics
import time

from common import in_fresh_process, machine, print_row

RUNS = 3


def start() -> tuple[float, float]:
    began = time.perf_counter()
    # transformers imports nearly all of itself only when a model's class is first named.
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer, PreTrainedModel  # noqa: F401

    imported = time.perf_counter()
    import layerscope

    layerscope.Explainer()
    return imported - began, time.perf_counter() - imported


def main() -> None:
    times = [in_fresh_process(start) for _ in range(RUNS)]
    print(f"The median of {RUNS} runs, in seconds, on {machine()}.", end="\n\n")
    print_row("Importing torch and transformers", "Then, until an Explainer is ready", heading=True)
    print_row(*(f"{statistics.median(each):.1f}" for each in zip(*times, strict=True)))


if __name__ == "__main__":
    main()
