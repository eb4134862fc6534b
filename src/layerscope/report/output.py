"""Writing tables and figures into a folder."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.report.table_formats import to_csv, to_latex
from layerscope.results.charts import Chart
from layerscope.results.tables import Table
from layerscope.store.files import read_json, write_file


def write_tables(folder: Path, tables: Iterable[Table]) -> list[str]:
    written = []
    for table in tables:
        for ending, convert in (("csv", to_csv), ("tex", to_latex)):
            written.append(f"tables/{table.name}.{ending}")
            write_file(folder / written[-1], convert(table), durable=False)
    return written


def write_figures(folder: Path, charts: Iterable[Chart]) -> list[str]:
    # It is imported here so that opening a run does not wait for matplotlib.
    from layerscope.report.figure_files import figure_files

    written = []
    for chart in charts:
        for ending, content in figure_files(chart).items():
            written.append(f"figures/{chart.name}.{ending}")
            write_file(folder / written[-1], content, durable=False)
    return written


def remove_outdated(index: Path, written: list[str]) -> None:
    """Delete what the earlier `index` lists and we no longer write. Users' own files stay."""
    with suppress(LayerscopeError):
        outdated = set(read_json(index).get("files", ())) - set(written)
        for path in [*index.parent.glob("tables/*"), *index.parent.glob("figures/*")]:
            if f"{path.parent.name}/{path.name}" in outdated:
                path.unlink()
