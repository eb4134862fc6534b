"""Keep a reproduction's summaries and figures in the repository, and renew the manual's tables.

python reproduction/publish.py OUT
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from layerscope.report.comparison import INDEX_NAME
from layerscope.store.files import jsonable, read_json, write_json
from page_tables import COMPARISONS, PAGE, RESULTS, with_tables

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="what reproduction/run wrote")
    out = parser.parse_args().out
    for name in COMPARISONS:
        # A comparison holds averages only, and no text of the data.
        comparison = read_json(out / name / INDEX_NAME)
        del comparison["files"]
        for summary in comparison["runs"].values():
            # The folders above a local model are nobody else's business.
            model = summary["run"]["model"]
            model["name"] = Path(model["name"]).name
        write_json(RESULTS / f"{name}.json", jsonable(trimmed(comparison), _DIGITS))
    for name in FIGURES:
        shutil.copyfile(out / "models" / "figures" / f"{name}.png", RESULTS / f"{name}.png")
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
