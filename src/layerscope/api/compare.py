"""Stored runs side by side. It needs no model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from layerscope.api.run import Run
from layerscope.config.analysis import Analysis
from layerscope.config.commands import DEFAULT_COMPARISON
from layerscope.config.keywords import CompareKeywords, shows_keywords
from layerscope.report.build import PAGE_NAME
from layerscope.report.comparison import SideBySide, build_comparison
from layerscope.report.page import notebook_frame
from layerscope.report.table_formats import to_frame

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Comparison:
    """Runs side by side, as written to the folder `path`."""

    path: Path
    _result: SideBySide = field(repr=False)

    def tables(self) -> dict[str, "pandas.DataFrame"]:
        """Those with rows, by name: settings, runs, layer_maps, claims, semantic, paired."""
        return {name: to_frame(table) for name, table in self._result.tables().items()}

    def _repr_html_(self) -> str:
        return notebook_frame((self.path / PAGE_NAME).read_text(encoding="utf-8"))


@shows_keywords
def compare(
    runs: Iterable[Run | str | os.PathLike[str]],
    *,
    out: str | os.PathLike[str] = DEFAULT_COMPARISON,
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Set two or more runs side by side on relative depth, with differences from the first.

    Args:
        runs: A list of runs, or of their folders.
        out: The folder to write.
        options: The other flags of `layerscope compare`.
    """
    several = [runs] if isinstance(runs, (Run, str, os.PathLike)) else runs
    paths = [run.path if isinstance(run, Run) else Path(run) for run in several]
    return Comparison(Path(out), build_comparison(paths, Path(out), Analysis.pick(options)))
