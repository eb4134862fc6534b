"""Keep a reproduction's summaries and figures in the repository, and renew the manual's tables.

python reproduction/publish.py OUT

What OUT lacks stays as it is kept.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from kept import CHECKED_RUNS, COMPARISONS, RESULTS
from layerscope.report.build import SUMMARY_NAME
from layerscope.report.comparison import INDEX_NAME
from layerscope.store.files import jsonable, read_json, write_json
from page_tables import PAGE, with_tables

FIGURES = ("divergence_top2", "query")
# Large, and in no table of the page.
_LEFT_OUT = ("divergence_by_question_type", "shuffled", "fall")
_DIGITS = 5


def trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return [trimmed(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A claim's "shuffled" control is one number, and stays.
    return {k: trimmed(v) for k, v in value.items() if k not in _LEFT_OUT or "verdict" in v}


def finished_parts(out: Path) -> dict[str, dict[str, Any]]:
    """Averages only, and no text of the data."""
    parts = {}
    for name in COMPARISONS:
        if (path := out / name / INDEX_NAME).exists():
            comparison = read_json(path)
            for summary in comparison["runs"].values():
                _drop_model_folders(summary)
            parts[name] = {key: comparison[key] for key in ("runs", "paired")}
    for name in CHECKED_RUNS:
        if (path := out / name / SUMMARY_NAME).exists() and "checks" in (
            summary := read_json(path)
        ):
            _drop_model_folders(summary)
            parts[name] = {key: summary[key] for key in ("run", "checks")}
    return parts


def _drop_model_folders(summary: dict[str, Any]) -> None:
    """The folders above a local model are nobody else's business."""
    model = summary["run"]["model"]
    model["name"] = Path(model["name"]).name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="what reproduction/run wrote")
    out = parser.parse_args().out
    if not (parts := finished_parts(out)):
        parser.error(f"{out} holds no finished part of the reproduction.")
    for name, content in parts.items():
        write_json(RESULTS / f"{name}.json", jsonable(trimmed(content), _DIGITS))
    for name in FIGURES if "models" in parts else ():
        shutil.copyfile(out / "models" / "figures" / f"{name}.png", RESULTS / f"{name}.png")
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    print("Renewed:", ", ".join(parts))


if __name__ == "__main__":
    main()
