"""The manual's results page says what the kept summaries say, and they hold no text of the data."""

import json
import re

import page_tables
from layerscope.analysis.claims import CLAIMS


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
    for name in page_tables.COMPARISONS:
        kept = json.loads((page_tables.RESULTS / f"{name}.json").read_bytes())
        assert "top_words" not in next(iter(kept["runs"].values()))
        assert [
            text
            for text in texts(kept) - ours - {"default, modified", "not applicable"}
            if re.search("[ /]", text)
        ] == []


def test_the_checks_table_names_the_layers_that_pass_and_fail(monkeypatch):
    statistic = {"mean": [0.3, 0.0, 0.9], "low": [0.2, -0.01, 0.9], "high": [0.4, 0.01, 0.9]}
    verdicts = ["passed", "failed", "not applicable"]
    check = {"examples": 12, "statistic": statistic, "verdicts": verdicts}
    monkeypatch.setattr(page_tables, "models", lambda: [{}, {"checks": {"faithfulness": check}}])
    _, row = page_tables.checks()
    span = "0.00 [-0.01, 0.01] to 0.30 [0.20, 0.40]"
    assert row == ["DistilBERT", "faithfulness", 12, span, "layer 0", "layer 1"]
