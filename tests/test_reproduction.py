"""The manual's results page says what the kept summaries say, and they hold no text of the data."""

import json
import re

import pytest

import check_tables
import kept
import page_tables
import publish
from layerscope.analysis.papers.claim_statistics import CLAIMS

# The labels of layerscope's own that have a blank in them, besides the claims.
OUR_LABELS = re.compile(
    r"default, modified|not applicable|SQuAD \d\.\d|same sentence|(same|other) window|too long"
    r"|answers legible|importance on words|answer \d+%, query \d+%"
    r"|lining the questions up changes an answer"
    r"|No pairs were traced\. `layerscope trace`, or `study --traces 20`, adds them\."
)


def texts(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return {text for item in value for text in texts(item)}
    return {value} if isinstance(value, str) else set()


def test_the_pages_tables_are_those_of_the_kept_summaries():
    page = page_tables.PAGE.read_text(encoding="utf-8")
    emptied = re.sub(r"(-->\n)(\|.*\n)+", r"\1", page)
    assert emptied != page
    assert page_tables.with_tables(emptied) == page


def test_the_kept_summaries_hold_no_text_of_the_data_and_no_path():
    ours = {text for about in CLAIMS.values() for text in about}
    paths = list(kept.RESULTS.rglob("*.json"))
    assert {path.stem for path in paths} >= {*publish.COMPARISONS, "summary"}
    for path in paths:
        content = json.loads(path.read_bytes())
        summaries = content["runs"].values() if "runs" in content else [content]
        assert not any("top_words" in summary for summary in summaries)
        assert [
            text
            for text in texts(content) - ours
            if re.search("[ /]", text) and not OUR_LABELS.fullmatch(text)
        ] == []


def test_only_finished_parts_are_published_and_without_words_or_folders(tmp_path):
    begun = {"run": {"model": {"name": "/home/me/bert"}}, "top_words": {"id": ["Denver"]}}
    for name, summary in {
        "roberta-checks": begun,
        "distilbert-checks": begun | {"checks": {"a": 1}},
        "duorc": begun,
        "bert": begun | {"claims": []},
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.json").write_text(json.dumps(summary))
    run = {"model": {"name": "bert"}}
    assert publish.finished_parts(tmp_path) == {
        "distilbert-checks": {"run": run, "checks": {"a": 1}},
        "bert/summary": {"run": run, "claims": []},
    }


@pytest.fixture
def faithfulness(monkeypatch):
    lead = {"mean": [0.3, -0.2, 0.9], "low": [0.2, -0.3, 0.9], "high": [0.4, -0.1, 0.9]}
    conditions = [
        {"mode": "removed", "filler": filler, "protection": "answer_protected"}
        | {"lead_over": {"random": lead}}
        for filler in ("mean_state", "baseline")
    ]
    verdicts = ["passed", "failed", "not applicable"]
    check = {"examples": 12, "statistic": lead, "verdicts": verdicts, "conditions": conditions}
    monkeypatch.setattr(check_tables, "checked_models", lambda: {"M": {"faithfulness": check}})
    return ["-0.20 [-0.30, -0.10] to 0.30 [0.20, 0.40]", "layer 0", "layer 1"]


def test_the_checks_table_names_the_layers_that_pass_and_fail(faithfulness):
    _, row = check_tables.checks()
    assert row == ["M", "faithfulness", 12, *faithfulness]


def test_the_leads_table_takes_the_hard_condition_and_skips_the_last_layer(faithfulness):
    _, row = check_tables.leads()
    assert row == ["M", "removed", "random", *faithfulness]
