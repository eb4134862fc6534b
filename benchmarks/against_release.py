"""The commands of the last release and of this checkout, side by side.

    git worktree add ../release dfff36d
    python benchmarks/against_release.py ../release dev-v1.1.json.gz --model M -n 3 --check

The commands run in turns of two seconds, each stopped during the others' turns, so that a shared
machine's changes of speed touch all alike. That needs Linux or macOS.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from common import machine, print_row
from dense_reference import questions_of_length

from layerscope.config.commands import DEFAULT_MODEL

HERE = Path(__file__).parents[1]
RELEASE = "the release, default"
TURN_SECONDS, LOOK_SECONDS = 2.0, 0.05


class Command:
    def __init__(self, checkout: Path, run: Path, *arguments: object) -> None:
        self.checkout, self.run, self.arguments = checkout, run, [*map(str, arguments)]
        self.process: subprocess.Popen[bytes] | None = None
        # Its own running time, and how much of that had passed when each of its files appeared.
        self.seconds = 0.0
        self.appeared: dict[Path, float] = {}

    def take_turn(self) -> bool:
        """Returns whether it goes on."""
        before, start = self.seconds, time.perf_counter()
        self.process = self.process or subprocess.Popen(
            [sys.executable, "-m", "layerscope", *self.arguments],
            env=os.environ | {"PYTHONPATH": str(self.checkout / "src")},
            stdout=subprocess.DEVNULL,
        )
        self.process.send_signal(signal.SIGCONT)
        while self.process.poll() is None and self.seconds < before + TURN_SECONDS:
            time.sleep(LOOK_SECONDS)
            self.seconds = before + time.perf_counter() - start
            for path in [
                *self.run.glob("manifest.json"),
                *self.run.glob("shards/*.main.safetensors"),
            ]:
                self.appeared.setdefault(path, self.seconds)
        self.process.send_signal(signal.SIGSTOP)
        if self.process.poll():
            sys.exit(f"layerscope {' '.join(self.arguments)} failed.")
        return self.process.returncode is None

    @property
    def attributing(self) -> float:
        """From the manifest, which is written once the model is ready, to the last question."""
        return max(self.appeared.values()) - min(self.appeared.values())


def in_turns(commands: Sequence[Command]) -> None:
    try:
        while commands:
            commands = [each for each in commands if each.take_turn()]
    finally:
        for each in commands:
            if each.process:
                each.process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the release's checkout")
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("-n", type=int, default=3, help="questions")
    parser.add_argument("--words", type=int, nargs=2, default=[40, 150], help="in a passage")
    parser.add_argument("--recipes", nargs="+", default=["default", "flow"], help="to time here")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument(
        "--check", action="store_true", help="also time `check` on the default runs"
    )
    given = parser.parse_args()
    records = questions_of_length(given.data, given.n, *given.words)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "questions.jsonl")
        data.write_text("".join(json.dumps(each) + "\n" for each in records))
        shared = [data, "--model", given.model, "--precision", given.precision]
        shared += [] if given.check else ["--no-figures", "--project", 0]

        def study(checkout: Path, name: str, *more: object) -> Command:
            run = Path(scratch, name)
            return Command(checkout, run, "study", *shared, "--out", run, *more)

        studies = {RELEASE: study(given.release, "release", "--traces", 0)}
        studies |= {r: study(HERE, r, "--recipe", r, "--traces", 0) for r in given.recipes}
        in_turns(list(studies.values()))
        words = ", ".join(str(len(each["context"].split())) for each in records)
        print(f"{given.model}, passages of {words} words, on {machine()}.", end="\n\n")
        print_row("study", "Seconds a question", "Speed-up", "Whole command", heading=True)
        for name, each in studies.items():
            ratio = studies[RELEASE].attributing / each.attributing
            print_row(
                name, f"{each.attributing / given.n:.1f}", f"{ratio:.2f}", f"{each.seconds:.0f}"
            )
        if given.check:
            pair = studies[RELEASE], studies["default"]
            old, new = (Command(each.checkout, each.run, "check", each.run) for each in pair)
            in_turns([old, new])
            share = new.seconds / old.seconds
            print(
                f"\ncheck: {new.seconds:.0f} seconds, {share:.2f} of the release's "
                f"{old.seconds:.0f}."
            )


if __name__ == "__main__":
    main()
