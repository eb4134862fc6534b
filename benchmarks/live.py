"""How long a real server takes to send the answer, the first picture and the converged one.

python benchmarks/live.py dev-v1.1.json.gz
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from common import machine, print_row
from dense_reference import passages_of

WORDS, QUESTIONS = 100, 5


def seconds_to_each(address: str, question: str, context: str) -> list[float]:
    body = json.dumps({"question": question, "context": context}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(address.replace("/?", "/api/explain?"), body, headers)
    direct, start = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        time.perf_counter(),
    )
    with direct.open(request) as lines:
        return [time.perf_counter() - start for line in lines if "result" in json.loads(line)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `serve`.")
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    own, for_serve = parser.parse_known_args()
    passages = [each for each in passages_of(own.data) if len(each["context"].split()) == WORDS]
    command = [sys.executable, "-m", "layerscope", "serve", "--port", "0", *for_serve]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            found = [
                seconds_to_each(address, each["qas"][0]["question"], each["context"])
                for each in passages[:QUESTIONS]
            ]
        finally:
            server.terminate()
    print(f"{QUESTIONS} passages of {WORDS} words, on {machine()}.", end="\n\n")
    print_row("Seconds to", "the answer", "the first picture", "convergence", heading=True)
    for name, over in (("median", statistics.median), ("most", max)):
        print_row(name, *(f"{over(each):.2f}" for each in zip(*found, strict=True)))


if __name__ == "__main__":
    main()
