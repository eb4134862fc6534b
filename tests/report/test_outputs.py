import csv
import io
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest

import layerscope
import planted
from layerscope.analysis.results.charts import curves_by_layer, without_interval
from layerscope.analysis.results.tables import Table
from layerscope.report.figure_files import figures_as_files, inline_svg
from layerscope.report.fonts import fonts_for
from layerscope.report.table_formats import to_csv, to_latex

NASTY = [
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "a;=1",
    r"\input{x} $^_&#%~",
    "[1cm]",
    "*",
    "\x1b[2J",
    "a\n\nb",
]
TABLE = Table("t", "a\n\\end", ["text", "n"], [[text, -1.5] for text in NASTY])


def test_no_cell_of_text_becomes_a_formula():
    _, *rows = csv.reader(io.StringIO(to_csv(TABLE)))
    assert [row[0] for row in rows[:4]] == ["'=1+1", "' @SUM(A1)", "'-2+3", "a;=1"]
    assert {row[1] for row in rows} == {"-1.5"}
    assert "\x1b" not in to_csv(TABLE)


def test_no_cell_of_text_becomes_a_latex_command():
    text = to_latex(TABLE)
    assert (
        r"\textbackslash{}input\{x\} \$\textasciicircum{}\_\&\#\%\textasciitilde{} & -1.5 \\"
        in text
    )
    assert "\n{[}1cm{]} &" in text
    assert text.startswith("% a \\end\n\\begin{tabular}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_latex_table_compiles(full_run, tmp_path):
    tables = [to_latex(TABLE), *(path.read_text() for path in full_run.path.glob("tables/*.tex"))]
    opening = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "all.tex").write_text("\n\n".join([opening, *tables, r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-600:]


def test_a_charts_label_is_never_mathematics_or_markup():
    chart = curves_by_layer("c", "t", "y", {r"$\undefined{$ <b>": without_interval([0, 1])})
    assert dict(figures_as_files([chart]))["c.png"].startswith(b"\x89PNG")
    assert r"$\undefined{$ &lt;b&gt;</text>" in inline_svg(chart)


def test_every_figure_and_table_comes_in_both_forms(full_run):
    def names(pattern):
        return {path.stem for path in full_run.path.glob(pattern)}

    wanted = {
        "divergence_full",
        "divergence_top10",
        "divergence_by_question_type",
        "semantic",
        "claims",
    }
    assert (
        names("figures/*.png")
        == names("figures/*.pdf")
        >= wanted | {"tsne_0", "pca_0", "top_words_0"}
    )
    frames = full_run.tables()
    assert (
        names("tables/*.csv")
        == names("tables/*.tex")
        == set(frames)
        >= wanted - {"divergence_top10"}
    )
    written = pandas.read_csv(full_run.path / "tables" / "distances.csv")
    pandas.testing.assert_frame_equal(frames["distances"], written)
    assert (
        frames["semantic"]["query high"][:4].tolist()
        == full_run.summary["semantic"]["query"]["high"]
    )


def test_report_rebuilds_everything_without_torch(full_run, tmp_path):
    derived = shutil.ignore_patterns("tables", "figures", "summary.json", "report.html")
    folder = shutil.copytree(full_run.path, tmp_path / "run", ignore=derived)
    program = "import sys; sys.modules['transformers'] = None\nfrom layerscope.cli import main\n"
    program += "try: main()\nfinally: assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", program, "report", folder], check=True, capture_output=True
    )
    assert layerscope.open_run(folder).summary == full_run.summary
    for name in [*full_run.summary["files"], "report.html"]:
        assert (folder / name).read_bytes() == (full_run.path / name).read_bytes(), name


def test_report_changes_the_analysis_and_clears_only_its_own_old_files(full_run, cli, tmp_path):
    folder = shutil.copytree(full_run.path, tmp_path / "run")
    (folder / "tables" / "mine.csv").write_text("kept")
    flags = ["--top-k", "3", "--unit", "words", "--projection", "none", "--no-figures"]
    assert cli("report", folder, *flags).code == 0
    maps = layerscope.open_run(folder).summary["divergence"]
    assert set(maps) == {"full", "top2_retained", "top2_removed", "top3_retained", "top3_removed"}
    assert maps["full"]["mean"] != full_run.summary["divergence"]["full"]["mean"]
    assert not (folder / "tables" / "divergence_top5_removed.csv").exists()
    assert (folder / "tables" / "mine.csv").exists()


def test_flagged_layers_lead_the_report(cli, tmp_path):
    gap = np.array([0.01, -0.3])
    planted.store(
        tmp_path, [planted.measurement(0, "Who ?", "Ada came", "Ada", np.ones((2, 2)), gap=gap)]
    )
    out = " ".join(cli("report", tmp_path, "--no-figures").out.split())
    assert "The gap exceeds 5% in 1 of 2 layer integrals" in out
    assert "It is flagged, at 30.0%" in out


def test_a_csv_has_the_mark_that_excel_needs():
    assert to_csv(TABLE).encode().startswith(b"\xef\xbb\xbf")


def test_a_pdf_embeds_truetype(full_run):
    content = (full_run.path / "figures" / "semantic.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_a_figure_takes_any_font_that_has_the_glyphs_and_else_warns(caplog):
    # matplotlib's own STIX fonts have the first of these, and no font has the second.
    held, lacking = "\u29bb", "\U00030000"
    families, missing = fonts_for(f"a{held}{lacking}")
    assert (len(families), missing) == (2, {lacking})
    dict(
        figures_as_files(
            [curves_by_layer("c", held + lacking, "y", {"a": without_interval([0, 1])})]
        )
    )
    assert f"No installed font has {lacking}," in caplog.text
