"""Keep a reproduction's summaries and figures in the repository, and renew the manual's tables.

python reproduction/publish.py OUT

What OUT lacks stays as it is kept.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from kept import CHECKED, RESULTS
from layerscope.report.build import SUMMARY_NAME
from layerscope.report.comparison import INDEX_NAME
from layerscope.runs.files import jsonable, read_json, write_json
from page_tables import PAGE, with_tables

SUMMARIES = ("bert", "duorc")
# The entries that are kept of each run in a comparison.
_WORDS = ("run", "counts", "claims", "semantic", "parts_of_speech")
COMPARISONS = {
    "methods": _WORDS,
    "as-published": _WORDS,
    "maps": ("run", "trace", "layer_map"),
    "recipes": ("run", "counts", "claims", "convergence"),
}
FIGURES = ("maps/figures/trace_question.png", "bert/figures/divergence_top2.png")
# The first holds words of the data. The others are large, and in no table of the page.
_LEFT_OUT_OF_A_SUMMARY = ("top_words", "files", "divergence_by_question_type")
_LEFT_OUT_ANYWHERE = ("shuffled", "fall")
_DIGITS = 5


def trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return [trimmed(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A claim's "shuffled" control is one number, and stays.
    return {
        key: trimmed(item)
        for key, item in value.items()
        if key not in _LEFT_OUT_ANYWHERE or "verdict" in item
    }


def finished_parts(out: Path) -> dict[str, dict[str, Any]]:
    """Averages only, and no text of the data. The names are those under `results`."""
    parts = {}
    for name, keys in COMPARISONS.items():
        if (path := out / name / INDEX_NAME).exists():
            comparison = read_json(path)
            runs = {run: _only(keys, each) for run, each in comparison["runs"].items()}
            paired = {run: {"claims": each["claims"]} for run, each in comparison["paired"].items()}
            parts[name] = {"runs": runs, "paired": paired}
    for name in (*SUMMARIES, *CHECKED):
        summary = read_json(path) if (path := out / name / SUMMARY_NAME).exists() else {}
        if name in CHECKED and "checks" in summary:
            parts[name] = _only(("run", "checks"), summary)
        elif name in SUMMARIES and "claims" in summary:
            wanted = tuple(key for key in summary if key not in _LEFT_OUT_OF_A_SUMMARY)
            parts[f"{name}/summary"] = _only(wanted, summary)
    return parts


def _only(keys: tuple[str, ...], summary: dict[str, Any]) -> dict[str, Any]:
    """The folders above a local model are nobody else's business, so they go too."""
    model = summary["run"]["model"]
    model["name"] = Path(model["name"]).name
    return {key: summary[key] for key in keys}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="what reproduction/run wrote")
    out = parser.parse_args().out
    if not (parts := finished_parts(out)):
        parser.error(f"{out} holds no finished part of the reproduction.")
    for name, content in parts.items():
        write_json(RESULTS / f"{name}.json", jsonable(trimmed(content), _DIGITS))
    for figure in (out / name for name in FIGURES):
        if figure.exists():
            shutil.copyfile(figure, RESULTS / figure.name)
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    print("Renewed:", ", ".join(parts))


if __name__ == "__main__":
    main()
