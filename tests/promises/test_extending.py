"""The manual's examples of extending layerscope, applied to a copy of the package as written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import layerscope
import tiny
from layerscope.config.recipe import METHODS, MethodEntry
from layerscope.runs.folder import RunFolder
from references import Hooked, hooked_importances, importance_of, total_variation

ROOT = Path(__file__).parents[2]
ADDITION = re.compile(r"In `(.+?)`, (?:import it with `(.+?)`, and )?add under `(.+?)`: `(.+?)`\n")
CODE = re.compile(r"```python\n# (.+?)\n(.+?)```", re.DOTALL)
PROGRAM = """
import sys
from layerscope.cli import app
from layerscope.report import figure_files as files
# Only the new chart is drawn, since the others take most of the time.
svg, figures = files.inline_svg, files.figures_as_files
files.inline_svg = lambda chart: svg(chart) if chart.name == "question_share" else ""
files.figures_as_files = lambda charts, cache: figures(
    (c for c in charts if c.name == "question_share"), cache
)
for line in sys.argv[1:]:
    app(line.split(), standalone_mode=False)
"""


def extend(package):
    manual = (ROOT / "docs" / "development.md").read_text()
    code, additions = dict(CODE.findall(manual)), ADDITION.findall(manual)
    assert (len(code), len(additions)) == (4, 6)
    for holder, imported, table, line in additions:
        lines = (package / holder).read_text().splitlines()
        place = next(i for i, each in enumerate(lines) if each.startswith(table))
        lines[place] = "\n".join([imported, code.pop(holder, ""), lines[place], f"    {line}"])
        if table.startswith("class"):
            lines[place] = lines[place].lstrip()
        (package / holder).write_text("\n".join(lines))
    for name, text in code.items():
        (package / name).write_text(text)


def test_each_kind_of_extension_works_as_the_manual_writes_it(tmp_path, monkeypatch):
    extend(shutil.copytree(ROOT / "src" / "layerscope", tmp_path / "layerscope"))
    tiny.save(tmp_path / "model")
    quiz = {"story": "Ada came at 9.", "quiz": [{"question": "Who came?"}]}
    tiny.write_records(tmp_path / "quiz.jsonl", [quiz])
    commands = [
        "study quiz.jsonl --model model --method midpoint --projection none --shortest 2",
        "check run --only target",
    ]
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *commands],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    run = tmp_path / "run"
    summary, page = (
        json.loads((run / "summary.json").read_text()),
        (run / "report.html").read_text(),
    )
    assert summary["run"]["data"]["layout"] == "quiz"
    assert summary["run"]["sampling"]["shortest"] == 2
    assert summary["checks"]["target"]["verdicts"] == ["inconclusive"] * 4
    assert "Target check, on 1 question" in done.stdout
    assert "The question's words hold" in done.stdout
    assert 'data-chart="question_share"' in page and 'id="table-question_share"' in page
    assert {"figures/question_share.pdf", "tables/question_share.csv"} <= set(summary["files"])

    monkeypatch.setitem(METHODS, "midpoint", MethodEntry("one gradient halfway"))
    measured = next(RunFolder(run).measurements(pytest.fail))
    hooked, (start, end) = Hooked(tiny.checkpoint().model), measured.positions
    hidden = hooked.run(measured.window, 1)[1]
    halfway = (hidden / 2).requires_grad_()
    shares = hooked.run(measured.window, 1, halfway)[0].softmax(dim=0)
    [gradient] = torch.autograd.grad(shares[start, 0] + shares[end, 1], halfway)
    norms = measured.attribution.norms[1]
    assert total_variation(norms / norms.sum(), importance_of(hidden * gradient)) < 1e-4


def test_an_architecture_that_we_have_never_seen_needs_nothing():
    class NovelConfig(transformers.PretrainedConfig):
        model_type = "novel"

    class NovelForQuestionAnswering(transformers.PreTrainedModel):
        config_class, base_model_prefix = NovelConfig, "body"

        def __init__(self, config):
            super().__init__(config)
            block = torch.nn.TransformerEncoderLayer
            self.body = torch.nn.Module()
            self.body.words = torch.nn.Embedding(config.vocab_size, 16)
            self.body.stack = torch.nn.ModuleList(block(16, 2, 24, batch_first=True) for _ in "ab")
            self.points = torch.nn.Linear(16, 2)

        def forward(self, input_ids, **_):
            states = self.body.words(input_ids)
            for block in self.body.stack:
                states = block(states)
            start, end = self.points(states).unbind(-1)
            return transformers.modeling_outputs.QuestionAnsweringModelOutput(None, start, end)

    torch.manual_seed(0)
    tokenizer = tiny.tokenizer("wordpiece")
    config = NovelConfig(vocab_size=len(tokenizer), hidden_size=16, num_hidden_layers=2)
    model = NovelForQuestionAnswering(config)
    found = layerscope.explain(
        "Who?", "The old man came.", model, tokenizer=tokenizer, recipe="report"
    )
    measured = found._view.measurement
    expected = hooked_importances(model, measured.window, measured.positions, 25)
    np.testing.assert_array_less(total_variation(found.importance, expected), 0.002)
