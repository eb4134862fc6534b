"""Runs of formats 1 and 2, read as format 3. No other module knows how those formats differ.

`upgrade` gives the content of one stored file as format 3 would hold it, and writes nothing. An
older run is read through it. Only a command that adds to the run stores what it gives.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any

from layerscope.config.analysis import Analysis
from layerscope.data.sampling import stable_hash
from layerscope.data.text.language import excerpt, language_of
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.runs.container import ForeignFileError, read_container
from layerscope.runs.entries import Arrays, Entry, Record
from layerscope.runs.files import read_json
from layerscope.runs.records import ATTRIBUTED_KINDS

# Format 3 keeps the trace's plan in the manifest, and the report's inputs with its other settings.
OLD_TRACE_PLAN = "traces/0000000.plan.safetensors"
OLD_REPORT_INPUTS = "columns/0000000.report.safetensors"

# An older file does not say what it holds, so it is known by the first of these names that it has.
_MARKS = {
    "tokens": "shard",
    "other_id": "pair",
    "predictions": "answers",
    "states": "states",
    "clusters": "data",
    "plan": "plan",
    "labels": "report",
    "variants": "pruning",
    "probability": "faithfulness",
    "gap": "convergence",
    "norms": "randomisation",
    "rank": "baseline",
    "skipped": "skipped",
}
KINDS_BY_TOKEN = ("states", "baseline", "convergence", "randomisation")
_OLD_FLOW_NODES, _OLD_TOLERANCE, _FLOW_TOLERANCE, _SHORT_WINDOW = 13, 0.05, 0.1, 64
_SHARDS_FOR_LANGUAGE = 50
_LAYOUTS_WITH_BLANKS = ("flat", "doccano", "label_studio")
_BLANKS_WERE_UNANSWERABLE = (
    "The release that made this run read a blank answer as unanswerable, and today's reads it as "
    "unlabelled. If some of the data's answers are blank only because nobody labelled them, then "
    "the scores and the abstentions are wrong. In that case, study again into a new folder."
)


def upgrade(path: Path, record: Record, arrays: Arrays, layers: int) -> list[Entry]:
    """Returns the entries of an older run's file, which must hold what its name says."""
    kind = path.name.split(".")[1]
    held = next((what for mark, what in _MARKS.items() if mark in record or mark in arrays), None)
    if held == "skipped" and kind in (*ATTRIBUTED_KINDS, "pair"):
        return [Entry(record["skipped"], {})]
    if held != ("shard" if kind in ATTRIBUTED_KINDS else kind):
        raise ForeignFileError(f"{path} holds another kind of result than its name says", path)
    if held == "shard":
        if len(arrays["gap"]) != layers:
            raise ForeignFileError(f"{path} belongs to another run", path)
        arrays = {name.replace("distances", "extras.distances"): a for name, a in arrays.items()}
        return [Entry(_measurement(record), arrays)]
    if held == "answers":
        return [Entry(_with_extras(each), {}) for each in record["predictions"]]
    return [Entry({k: v for k, v in record.items() if k != "format_version"}, arrays)]


def id_hashes(folder: Path, questions: int) -> set[int] | None:
    """Returns the hashes of the data's ids, if the run kept them, as release 0.2.0 did."""
    with suppress(DamagedFileError, KeyError):
        arrays = read_container(folder / "columns/0000000.data.safetensors")[1]
        # A stopped upgrade may have rewritten this file already.
        hashes = arrays["id_hashes" if "id_hashes" in arrays else "0/id_hashes"]
        # With another number of ids it is this file that is foreign, and not the others.
        if len(hashes) == questions:
            return set(hashes.tolist())
    return None


def refuse_other_data(path: Path, entries: list[Entry], hashes: set[int] | None) -> None:
    """An older file does not name its run, so its questions' ids are looked up in the data's."""
    for record, _ in entries:
        id = record.get("example", record).get("id")
        if hashes is not None and id is not None and stable_hash(id) not in hashes:
            raise ForeignFileError(f"{path} holds a question that is not in the run's data", path)


def refuse_other_tokens(path: Path, entry: Entry, shard: Entry) -> None:
    """A file of `KINDS_BY_TOKEN` names no question, so it must fit the shard of its rank."""
    axis = 1 if "states" in entry.arrays else -1
    lengths = {each.shape[axis] for each in entry.arrays.values() if each.ndim > 1}
    if "tokens" in shard.record and lengths - {len(shard.record["tokens"])}:
        raise ForeignFileError(f"{path} does not fit the tokens of its question", path)


def _with_extras(old: Record) -> Record:
    record = dict(old)
    extras = {"numerical_words": record.pop("numerical_words")}
    return record | {"extras": extras}


def _measurement(old: Record) -> Record:
    record: Record = {"alternatives": {}, "contrast": None, "miss": None} | _with_extras(old)
    window = record["window"]
    record["supplementary"] = record.pop("stratum") != "general"
    record["segments"] = {name: window[name] for name in ("question", "passage")}
    record["window"] = {name: window[name] for name in ("index", "count")}
    if "rival_part" in record:
        record["rival_part"] = _measurement(record["rival_part"])
    return record


def upgrade_manifest(folder: Path, old: Record) -> Record:
    """Gives an older manifest the keys of format 3. Its `format_version` stays as on the disk."""
    recipe, data = dict(old["recipe"]), dict(old["data"])
    if _is_fixed_flow(recipe) and recipe["tolerance"] == _OLD_TOLERANCE:
        # Flow stored this default without using it. Its layers are now flagged as today's are.
        recipe["tolerance"] = _FLOW_TOLERANCE
    if _is_fixed_flow(recipe) and recipe["rule"] == "adaptive":
        recipe["nodes"] = recipe["max_nodes"]
    data["name"] = PureWindowsPath(data["name"]).name
    data["language"] = data.get("language") or ("en" if data["english"] else _language(folder))
    plan = next(_records(folder, OLD_TRACE_PLAN), {}).get("plan")
    may_have_blanks = data["has_unanswerable"] and data["layout"] in _LAYOUTS_WITH_BLANKS
    return old | {
        "id": _id(old),
        "data": data,
        "recipe": recipe,
        "answering": {"max_answer_tokens": 30, "passage_first": False} | old["answering"],
        "trace_plan": plan,
        "expected": _expected(folder, old),
        "corrected": _corrected_since(old),
        "doubts": [_BLANKS_WERE_UNANSWERABLE] if may_have_blanks else [],
    }


def last_report_settings(folder: Path) -> Entry:
    """Older runs kept the report's settings in summary.json, and its labels and note apart."""
    inputs = next(_records(folder, OLD_REPORT_INPUTS), {})
    labels, note = inputs.get("labels", {}), inputs.get("note", "")
    try:
        analysis = asdict(Analysis.pick(_summary(folder)["analysis"]))
    except (KeyError, AttributeError, LayerscopeError):
        analysis = {
            "labels": "the labels" if labels else None,
            "note": "the note" if note else None,
        }
    record = {"rank": 0, "analysis": analysis, "labels": labels, "note": note, "digests": {}}
    return Entry(record, {})


def _id(old: Record) -> str:
    """Derives the run's id from its settings, so that a stopped upgrade keeps the same id."""
    defining = [
        old["model"]["fingerprint"],
        old["data"]["fingerprint"],
        old["sampling"]["seed"],
        *(old.get(key) for key in ("recipe", "answering", "precision", "versus")),
        old.get("order_fingerprint"),
    ]
    return hashlib.sha256(json.dumps(defining, sort_keys=True).encode()).hexdigest()[:32]


def _records(folder: Path, pattern: str) -> Iterator[Record]:
    for path in sorted(folder.glob(pattern)):
        with suppress(DamagedFileError):
            yield read_container(path)[0]


def _summary(folder: Path) -> Record:
    try:
        return read_json(folder / "summary.json")
    except LayerscopeError:
        return {}


def _language(folder: Path) -> str:
    """Identifies the language from the stored text, since format 1 says only "not English"."""
    records = itertools.islice(_records(folder, "shards/*.main.safetensors"), _SHARDS_FOR_LANGUAGE)
    examples = [each["example"] for each in records if "example" in each]
    return language_of([excerpt(each["question"], each["context"]) for each in examples], "other")


def _expected(folder: Path, old: Record) -> dict[str, int]:
    """An older manifest counts only the attributions. The last report has counted the rest."""
    # Release 0.2.0 stored the data's columns with every run that it began.
    expected = {"data": 1} if "where" in old["sampling"] else {}
    summary: dict[str, Any] = _summary(folder)
    with suppress(KeyError, TypeError, AttributeError):
        if "expected" in summary["run"]:
            return dict(summary["run"]["expected"])
        counts = summary["counts"]
        expected["control"] = counts["controls"]
        expected["answers"] = counts["answered"] - counts["attributed"]
        expected |= {name: each["examples"] for name, each in summary.get("checks", {}).items()}
        expected |= {f"pruning/{kind}": 1 for kind in summary.get("pruning", {})}
        trace = summary["trace"]
        expected["pair"] = trace["pairs"] + trace["unpaired"] + sum(trace["dropped"].values())
    return expected


def _is_fixed_flow(recipe: Record) -> bool:
    fixed = recipe["rule"] == "riemann" or recipe["min_nodes"] == recipe["max_nodes"]
    return bool(recipe["method"] == "flow" and fixed)


def _corrected_since(old: Record) -> list[str]:
    """Returns a sentence for each way in which today's release would measure the run otherwise."""
    recipe, sentences = old["recipe"], []
    adaptive = recipe["rule"] == "adaptive"
    if old["format_version"] == 1:
        sentences.append(
            "Release 0.1.0 made this run, and these faults of it have been corrected since. "
            + " ".join(_faults_of_first_release(old))
        )
    elif adaptive and _is_fixed_flow(recipe) and recipe["max_nodes"] == _OLD_FLOW_NODES:
        sentences.append(
            f"This run stopped flow at {_OLD_FLOW_NODES} nodes however large its error was. "
            "Flow now adds nodes until it meets its tolerance."
        )
    elif adaptive and recipe["method"] == "integrated-gradients":
        if recipe.get("short_window") != _SHORT_WINDOW:
            sentences.append(
                "This run was integrated under a --short-window that no longer exists, so layers "
                "of short passages may be less exact than today's without being flagged."
            )
        if recipe.get("node_weights") != "fitted" and recipe["target"] == "probability":
            sentences.append(
                "This run was integrated with plain node weights, which fitted ones have replaced, "
                "so its numbers differ slightly from today's."
            )
    if old["model"]["architecture"] == "xlnet":
        sentences.append(
            "This run put the question before the passage, and XLNet got no segment ids unless "
            "they were asked for. Its answers may be worse than the model's own."
        )
    return sentences


def _faults_of_first_release(old: Record) -> list[str]:
    """Returns the known faults of release 0.1.0, except those that the manifest rules out."""
    recipe, architecture = old["recipe"], old["model"]["architecture"]
    may_apply = {
        "On passages of under about 15 words, layers could be far from converged without being "
        "flagged.": recipe["rule"] == "adaptive",
        "ALBERT, and models with a plain fast tokenizer, got no segment ids.": True,
        "The pads of the pad baseline had running positions, which RoBERTa does not give them.": (
            architecture not in ("albert", "bert", "distilbert", "electra")
        ),
        "A cased vocab.txt without settings was lower-cased, and added special tokens were "
        "split.": True,
        "An adapter beside the full weights was ignored.": True,
        "With SentencePiece, a gold or wrong span could start on the blank before it.": True,
        "Gold answers without offsets, the hub's MRQA, NA cells and stray quotes could be "
        "misread.": True,
        "In Hindi, Arabic and Thai, sentences ended at initials and numbers were split.": (
            not old["data"]["english"]
        ),
    }
    return [fault for fault, applies in may_apply.items() if applies]
