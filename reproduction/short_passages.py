"""Copy a SQuAD file with its short passages alone, on which a large model is affordable.

python reproduction/short_passages.py SQUAD.json SHORT.json
"""

import json
import sys
from pathlib import Path

MOST_WORDS = 80


def main(source: str, target: str) -> None:
    squad = json.loads(Path(source).read_bytes())
    for article in squad["data"]:
        passages = article["paragraphs"]
        article["paragraphs"] = [p for p in passages if len(p["context"].split()) <= MOST_WORDS]
    Path(target).write_text(json.dumps(squad))


if __name__ == "__main__":
    main(*sys.argv[1:])
