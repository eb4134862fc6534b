import gc
import logging
import os
import shutil
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

import layerscope
import tiny
from layerscope.cli import main
from layerscope.report import figure_files
from layerscope.report.output import Output

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Tiny models only lose by threads.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
# The command line does this too, since fewer collections of garbage save time.
gc.set_threshold(50_000)
# UMAP takes minutes to compile, and seconds to run uncompiled on the tests' few points.
os.environ["NUMBA_DISABLE_JIT"] = "1"

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """The slowest files first, so that no core waits for the other at the end."""
    # Each full collection of garbage would otherwise walk all of torch and transformers.
    gc.freeze()
    items.sort(key=lambda item: item.path.name not in ("test_workers.py", "test_real_model.py"))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """The tiny models know only the words of their own sample, so it stands in for ours."""
    monkeypatch.setattr("layerscope.data.dataset.BUNDLED_SAMPLE", tiny.SAMPLE)


@pytest.fixture(scope="session", autouse=True)
def drawing():
    """Pictures take most of a tiny report's time, so they are drawn only inside `drawing()`."""
    svg, figures = figure_files.inline_svg, Output.write_figures

    @contextmanager
    def patched(inline_svg, write_figures):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(figure_files, "inline_svg", inline_svg)
            patch.setattr(Output, "write_figures", write_figures)
            yield

    with patched(lambda _: "<svg></svg>", lambda *_: None):
        yield partial(patched, svg, figures)


@pytest.fixture(autouse=True)
def drawn(request, drawing):
    with drawing() if request.node.get_closest_marker("drawn") else nullcontext():
        yield


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"needs {name} in ../shared/data, beside the checkout")
        return SHARED_DATA / name

    return find


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny BERT."""
    return tiny.save(tmp_path_factory.mktemp("models") / "tiny-bert")


@pytest.fixture
def study(model, tmp_path):
    """A study of the tiny model on the bundled sample, without the slow pictures."""

    def run(data=None, out="run", **options):
        quick = {"figures": False, "projection": "none", "progress": False}
        options = {"model": model, "precision": "fp32"} | quick | options
        return layerscope.study(data, out=tmp_path / out, **options)

    return run


@pytest.fixture(scope="session")
def full_run(model, tmp_path_factory, drawing):
    """A run with every figure. Tests must not change it."""
    out = tmp_path_factory.mktemp("runs") / "full"
    with drawing():
        return layerscope.study(tiny.SAMPLE, model, out=out, controls=4, project=1, progress=False)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    logger = logging.getLogger("layerscope")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["layerscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (path := next(found, None)):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)
