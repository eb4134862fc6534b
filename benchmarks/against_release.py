"""The whole `study` command of this checkout and of another, taking turns.

git worktree add ../release 55b0d6a
python benchmarks/against_release.py ../release dev-v1.1.json.gz -n 10
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import machine, print_row


def seconds_of_study(checkout: Path, arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "layerscope", "study", "--out", out, *arguments]
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `study`.")
    parser.add_argument("release", type=Path, help="the other checkout")
    parser.add_argument("--turns", type=int, default=2)
    own, for_study = parser.parse_known_args()
    checkouts = {"the other": own.release, "this": Path(__file__).parents[1]}
    times: dict[str, list[float]] = {name: [] for name in checkouts}
    for _ in range(own.turns):
        for name, checkout in checkouts.items():
            times[name].append(seconds_of_study(checkout, for_study))
    print(f"study {' '.join(for_study)}, on {machine()}.", end="\n\n")
    print_row("Checkout", "Seconds in each turn", "Best, as a share of the other's", heading=True)
    for name, each in times.items():
        share = min(each) / min(times["the other"])
        print_row(name, ", ".join(f"{seconds:.1f}" for seconds in each), f"{share:.2f}")


if __name__ == "__main__":
    main()
