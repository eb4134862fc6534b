"""End to end on the real DistilBERT, which is downloaded on first use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import layerscope
import tiny
from layerscope.config.commands import DEFAULT_MODEL
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.readers.loading import load_checkpoint
from references import captum_attribution, importance_of, own_hidden_states, total_variation

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def distilbert():
    return load_checkpoint(DEFAULT_MODEL).model


def test_fixed_nodes_match_captum_at_every_layer(distilbert):
    result = layerscope.explain(
        "Who came?", "Ada came at 9.", distilbert, recipe="report", precision="fp32"
    )
    measurement = result._view.measurement
    assert result.answer.text == "Ada"
    for layer, hidden in enumerate(own_hidden_states(distilbert, measurement.window)):
        expected = captum_attribution(distilbert, layer, hidden, measurement.positions, 25)
        assert total_variation(result.importance[layer], importance_of(expected)) < 1e-3


def test_the_default_recipe_is_near_the_dense_reference(distilbert, real_data):
    examples = {
        e.id: e for e in read_dataset(real_data("squad-dev-v1.1.json.gz"), Reading()).examples
    }
    path = ROOT / "benchmarks" / "reference" / "distilbert-base-cased-distilled-squad.json"
    distances = []
    for id, reference in list(json.loads(path.read_text()).items())[:3]:
        result = layerscope.explain(examples[id].question, examples[id].context, distilbert)
        assert result.flagged == []
        distances.append(total_variation(result.importance, np.array(reference["importance"])))
    assert np.mean(distances) <= 0.015


def test_the_answer_in_the_last_sentence_of_5000_words(cli, tmp_path):
    plot = " ".join([example.context for example in tiny.EXAMPLES] * 12)
    plot += " In the end, the stolen crown is found by Ingrid."
    assert len(plot.split()) > 5000
    row = {
        "id": "x",
        "plot": plot,
        "question": "Who finds the stolen crown?",
        "answers": ["Ingrid"],
    }
    scores = json.loads(
        cli("predict", tiny.write_records(tmp_path / "x.jsonl", [row]), "--json").out
    )
    assert scores["em"] == 100


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", wheel], check=True)
    assert (tmp_path / "site" / "layerscope" / "py.typed").exists()
    quick = "-n 1 --recipe flow --traces 1 --controls 0 --no-figures --project 0"
    command = [tmp_path / "site" / "bin" / "layerscope", "study", *quick.split()]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert layerscope.open_run(tmp_path / "run").summary["scores"]["f1"] > 50


def test_a_very_short_passage_converges(distilbert):
    result = layerscope.explain("Who came?", "Ada came at 9.", distilbert, precision="fp32")
    measurement = result._view.measurement
    hidden = own_hidden_states(distilbert, measurement.window)[2]
    dense = captum_attribution(distilbert, 2, hidden, measurement.positions, 256)
    assert total_variation(result.importance[2], importance_of(dense)) < 0.03


def test_the_tutorial_runs_as_a_notebook_and_finds_what_it_says(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # Its studies are made smaller, and lose their slowest pictures.
    for cell in cells:
        quick = 'recipe="flow", n=1, project=0, figures=False'
        cell.source = cell.source.replace('recipe="flow"', quick).replace(
            '"tutorial-run"', '"tutorial-run", traces=10'
        )
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    wrong, _, tested, _, studied, _ = (
        "".join(each.text for each in cell.outputs if each.get("name") == "stdout")
        for cell in cells
    )
    assert wrong.startswith("1950 0.9")
    assert [line.split()[0] for line in tested.splitlines()] == ["1921", "1921"]
    assert "picks" in studied
    shown = [set(cell.outputs[-1].get("data", ())) - {"text/plain"} for cell in cells[1:]]
    assert shown == [{"text/html"}] * 3 + [{"image/png"}, {"text/html"}]
    assert "UserWarning" not in str(notebook)
