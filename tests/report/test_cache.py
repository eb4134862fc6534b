import shutil

import numpy as np
import pytest

import layerscope
from layerscope.report import figure_files, gallery
from layerscope.report.cache import Cache


def test_only_what_has_changed_or_is_damaged_is_made_again(tmp_path):
    path, made = tmp_path / "cache", []

    def doubled(values):
        made.append(values.tolist())
        return {"doubled": 2 * values}

    def report(*numbers):
        made.clear()
        cache = Cache(path)
        found = [cache.made(doubled, np.array(each))["doubled"].tolist() for each in numbers]
        assert found == [[2 * value for value in each] for each in numbers]
        cache.save(path)
        return made

    assert report([1, 2], [3]) == [[1, 2], [3]]
    assert report([1, 2], [4]) == [[4]]
    assert report([3], [4]) == [[3]]
    path.write_bytes(path.read_bytes()[:-1])
    assert report([4]) == [[4]]


def test_check_draws_only_its_own_figures_and_report_draws_all(
    full_run, drawing, tmp_path, monkeypatch
):
    path, drawn, draw = shutil.copytree(full_run.path, tmp_path / "run"), [], figure_files.draw

    def figures():
        return {each.name: each.read_bytes() for each in (path / "figures").iterdir()}

    before = figures()
    (path / "figures" / "gap.png").unlink()
    monkeypatch.setattr(gallery, "project", lambda *_: pytest.fail("projected again"))
    with drawing(), monkeypatch.context() as patch:
        patch.setattr(figure_files, "draw", lambda chart: drawn.append(chart.name) or draw(chart))
        layerscope.check(path, n=1, only="convergence", progress=False)
        first = figures()
        layerscope.check(path, n=2, only="convergence", progress=False)
    # Each check draws it once for the files, and once for the page.
    assert drawn == ["check_convergence"] * 4
    assert {name for name, content in figures().items() if first[name] != content} == {
        "check_convergence.png",
        "check_convergence.pdf",
    }
    assert before.items() <= first.items()
    with pytest.raises(pytest.fail.Exception, match="projected again"):
        layerscope.open_run(path).report()
