"""Build the dense reference: 256 midpoint nodes at every layer, on a fixed set of questions.

Only transformers and autograd are used, so the reference shares no code with what it judges.
Each finished question is saved, and the same command carries on from there.

    python benchmarks/dense_reference.py dev-v1.1.json.gz --model deepset/roberta-base-squad2
"""

import argparse
import gzip
import json
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

NODES = 256
NODES_PER_BATCH = 16
MAX_ANSWER_TOKENS = 30
# Short SQuAD dev questions, each on its own passage. No rule may be tuned on these passages.
QUESTION_IDS = (
    "56e1011ecd28a01900c6740b",
    "56f8ca289b226e1400dd1007",
    "56e74af500c9c71400d76f65",
    "56be5438acb8001400a5031a",
    "5706155352bb891400689894",
    "56e1c0f6cd28a01900c67b2c",
    "56f80143aef2371900625d68",
    "56bebb293aeaaa14008c9303",
    "56e11a73e3433e1400422bf0",
    "56e1254ae3433e1400422c66",
    "56e10179cd28a01900c67413",
    "56e768ce37bdd419002c3f67",
    "56be53b8acb8001400a50314",
    "56bec6ac3aeaaa14008c93fd",
    "56e100b6cd28a01900c67403",
    "56e08aa0231d4119001ac299",
    "56f80e1daef2371900625d8d",
    "56e10aa5cd28a01900c674b3",
    "56f82549a6d7ea1400e17415",
    "5705e99452bb891400689688",
    "5705e4fe75f01819005e7704",
    "56e1c3e1e3433e1400423148",
    "56e748a200c9c71400d76f37",
    "57060df252bb891400689820",
)
# Refining close ranks was added for a shortfall on these first ones, so they are judged apart.
SEEN_QUESTIONS = 8

# The short passages are cut from SQuAD dev's, in a seeded order. Only the first may be tuned on.
SHORT_TUNING, SHORT_TESTS = 24, 48
SHORTEST, LONGEST = 3, 15


def reference_path(model: str) -> Path:
    return Path(__file__).parent / "reference" / f"{model.split('/')[-1]}.json"


def passages_of(data: Path) -> list[dict[str, Any]]:
    with (gzip.open if data.suffix == ".gz" else open)(data, "rt", encoding="utf-8") as file:
        return [p for article in json.load(file)["data"] for p in article["paragraphs"]]


def short_questions(data: Path) -> list[dict[str, str]]:
    """Real questions, each with 3 to 15 words of its passage around the answer's first word."""
    rng, records = random.Random(0), []
    for index, passage in enumerate(rng.sample(passages_of(data), SHORT_TUNING + SHORT_TESTS)):
        qa = min(passage["qas"], key=lambda qa: len(qa["question"]))
        words = list(re.finditer(r"\S+", passage["context"]))
        answer = sum(word.end() <= qa["answers"][0]["answer_start"] for word in words)
        length = SHORTEST + index % (LONGEST - SHORTEST + 1)
        first = max(0, min(answer - rng.randrange(length), len(words) - length))
        context = " ".join(word[0] for word in words[first : first + length])
        records.append({"id": qa["id"], "question": qa["question"], "context": context})
    return records


def questions(data: Path, ids: Sequence[str]) -> list[dict[str, str]]:
    passages = passages_of(data)
    by_id = {
        qa["id"]: {"id": qa["id"], "question": qa["question"], "context": passage["context"]}
        for passage in passages
        for qa in passage["qas"]
    }
    return [by_id[id] for id in ids]


def questions_of_length(data: Path, count: int, least: int, most: int) -> list[dict[str, str]]:
    """The first question of each of the first passages, in a seeded order, with so many words."""
    passages = [p for p in passages_of(data) if least <= len(p["context"].split()) <= most]
    random.Random(0).shuffle(passages)
    return [
        {"id": p["qas"][0]["id"], "question": p["qas"][0]["question"], "context": p["context"]}
        for p in passages[:count]
    ]


def best_span(output: Any, passage: list[int]) -> tuple[int, int]:
    spans = [(s, e) for s in passage for e in passage if 0 <= e - s < MAX_ANSWER_TOKENS]
    start, end = output.start_logits[0].tolist(), output.end_logits[0].tolist()
    return max(spans, key=lambda span: start[span[0]] + end[span[1]])


def target(model: Any, layer: int, states: torch.Tensor, span: tuple[int, int]) -> torch.Tensor:
    base = model.base_model
    for block in (base.encoder if hasattr(base, "encoder") else base.transformer).layer[layer:]:
        states = block(states)
    probabilities = model.qa_outputs(states).softmax(dim=1)
    return probabilities[:, span[0], 0] + probabilities[:, span[1], 1]


def importance(model: Any, layer: int, hidden: torch.Tensor, span: tuple[int, int]) -> list[float]:
    gradient = torch.zeros_like(hidden[0])
    for alphas in ((torch.arange(NODES) + 0.5) / NODES).split(NODES_PER_BATCH):
        states = (alphas[:, None, None] * hidden).requires_grad_()
        gradient += torch.autograd.grad(target(model, layer, states, span).sum(), states)[0].sum(0)
    norms = (hidden[0] * gradient).norm(dim=-1)
    return [round(share, 7) for share in (norms / norms.sum()).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="SQuAD v1.1 dev")
    parser.add_argument("--model", required=True)
    parser.add_argument("-n", type=int, help="only the first N questions")
    parser.add_argument("--short", action="store_true", help="passages of 3 to 15 words")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForQuestionAnswering.from_pretrained(arguments.model, dtype=torch.float32)
    model.eval().requires_grad_(False)
    path = reference_path(arguments.model + "-short" * arguments.short)
    done = json.loads(path.read_text()) if path.exists() else {}
    records = questions(arguments.data, QUESTION_IDS)
    if arguments.short:
        records = short_questions(arguments.data)[SHORT_TUNING:]
    for record in records[: arguments.n]:
        if record["id"] in done:
            continue
        encoded = tokenizer(record["question"], record["context"], return_tensors="pt")
        output = model(**encoded, output_hidden_states=True)
        span = best_span(output, [i for i, part in enumerate(encoded.sequence_ids()) if part == 1])
        layers = [importance(model, i, h, span) for i, h in enumerate(output.hidden_states)]
        done[record["id"]] = {"span": span, "importance": layers}
        path.write_text(json.dumps(done, separators=(",", ":")) + "\n")
        print(record["id"], len(layers[0]), "tokens", flush=True)


if __name__ == "__main__":
    main()
