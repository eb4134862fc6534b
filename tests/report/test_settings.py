"""What the user has said of a run stays, and a report that was stopped is mended by the next."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import layerscope
import planted
import tiny
from layerscope import LayerscopeError
from layerscope.analysis.sections.coverage import Coverage
from layerscope.config.analysis import Analysis
from layerscope.report import output
from layerscope.report.contents import analyse
from layerscope.runs.records import Skipped
from layerscope.runs.study import opening

QUICK = {"figures": False, "projection": "none"}
LABELS = {"q0": {"kind": "a"}, "q1": {"kind": "b"}}
SAID = ("labels", "note", "by", "classes", "title", "pin")


def questions(count, **chosen):
    return [
        planted.measurement(rank, "Who?", f"The man came {rank}", "man", np.ones((2, 4)), **chosen)
        for rank in range(count)
    ]


@pytest.fixture
def run(tmp_path):
    planted.store(tmp_path / "run", questions(2))
    return layerscope.open_run(tmp_path / "run")


@pytest.fixture
def labelled(run, tmp_path):
    (note := tmp_path / "note.txt").write_text("My own words.")
    run.report(
        labels=LABELS, note=note, by="kind", classes={"m": "man"}, pin="q1", top_k=7, **QUICK
    )
    note.unlink()
    return run


def said(run):
    return {name: value for name in SAID if (value := run.summary["analysis"][name])}


def test_labels_note_classes_and_groups_stay_until_they_are_replaced_or_reset(labelled):
    before = said(labelled)
    (labelled.path / "summary.json").unlink()
    assert "My own words." in labelled.report(title="x", **QUICK).read_text()
    assert said(labelled) == before | {"title": "x"}
    assert 7 not in labelled.summary["analysis"]["top_k"]
    assert labelled.to_frame().kind.tolist() == ["a", "b"]

    labelled.report(labels={"q0": {"kind": "c"}, "q1": {"kind": "d"}}, classes=[], **QUICK)
    assert labelled.summary["groups"]["kind"].keys() == {"c", "d"}
    assert said(labelled).keys() == {*SAID} - {"classes"}

    assert "My own words." not in labelled.report(reset=True, **QUICK).read_text()
    assert not said(labelled) and "kind" not in labelled.to_frame()


def test_the_command_line_keeps_them_too_and_reads_them_in_any_encoding(labelled, cli, tmp_path):
    before, quick = said(labelled), ["--no-figures", "--projection", "none"]
    cli("report", "run", *quick)
    assert said(labelled) == before
    (tmp_path / "labels.csv").write_text("id,kind\nq0,да\nq1,нет\n", "cp1251")
    cli("report", "run", "--reset", "--labels", "labels.csv", "--encoding", "cp1251", *quick)
    assert said(labelled) == {"labels": "labels.csv"} and labelled["q1"].meta == {"kind": "нет"}


def test_a_report_that_is_refused_changes_no_setting(labelled):
    before = said(labelled)
    with pytest.raises(LayerscopeError, match=r"no column 'kind'.*An earlier report.*--reset"):
        labelled.report(labels={"q0": {"other": 1}}, **QUICK)
    with pytest.raises(LayerscopeError, match="--pin 'z'"):
        labelled.report(pin="z", title="x", **QUICK)
    labelled.report(**QUICK)
    assert said(labelled) == before and labelled[0].meta == LABELS["q0"]


def test_the_loss_of_the_labels_is_said(labelled):
    shutil.rmtree(labelled.path / "settings")
    assert "lost the content of the labels" in labelled.report(by=[], **QUICK).read_text()
    assert "lost the content of the labels" not in labelled.report(labels=LABELS).read_text()


def test_a_study_keeps_its_labels_even_if_it_is_stopped(study, monkeypatch):
    rows = tiny.records(2)
    asked = {"method": "gradient-x-input", "traces": 0}

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("layerscope.runs.study.collecting.measure_and_store", stop)
        study(rows, labels={row["id"]: {"kind": row["id"]} for row in rows}, by="kind", **asked)
    assert study(rows, **asked).summary["groups"]["kind"].keys() == {row["id"] for row in rows}


@pytest.mark.parametrize("is_first", [True, False])
def test_an_interrupted_report_is_mended_by_the_next(run, monkeypatch, caplog, is_first):
    write = output.write_file

    def stopped_after_a_new_table(path, content, **options):
        write(path, content, **options)
        if "top7" in path.name:
            raise KeyboardInterrupt

    def interrupted():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(output, "write_file", stopped_after_a_new_table)
            run.report(top_k=7, **QUICK)
        [table] = run.path.glob("tables/*top7*")
        return table

    if not is_first:
        run.report(**QUICK)
    table = interrupted()
    run.report(**QUICK)
    assert not table.exists()
    interrupted().write_text("stale")
    run.report(top_k=7, **QUICK)
    assert table.read_text() != "stale" and "not the report's own" not in caplog.text


def test_doubts_reach_the_page_and_the_terminal_and_paths_do_not(cli, model, tmp_path, monkeypatch):
    data, identify = tmp_path / "data.jsonl", opening.identify
    tiny.write_records(data, tiny.records(2))

    def doubting(loaded, dataset, source):
        loaded.checkpoint = replace(loaded.checkpoint, doubts=(f"The head of {model} is odd.",))
        dataset.doubts = (f"The answers in {dataset.name} are odd.",)
        return identify(loaded, dataset, source)

    monkeypatch.setattr("layerscope.api.study.identify", doubting)
    flags = ["--method", "gradient-x-input", "--no-figures", "--projection", "none"]
    done = cli("study", data, "--model", model, *flags)
    page, summary = ((tmp_path / "run" / n).read_text() for n in ("report.html", "summary.json"))
    for text in (done.out, page, summary):
        assert "The head of tiny-bert is odd." in text and "answers in data.jsonl are odd." in text
        assert str(tmp_path) not in text and str(model.parent) not in text


def test_every_skipped_question_is_counted_whatever_its_reason(tmp_path):
    skipped = [Skipped(rank, f"s{rank}", f"reason {min(rank, 7)}") for rank in range(1, 10)]
    folder, manifest = planted.store(tmp_path, questions(1))
    folder.write("main", skipped)
    cautions = analyse(folder, manifest, Analysis())[1][Coverage].cautions()
    assert cautions[0] == "3 questions skipped: reason 7."
    assert sum(int(each.split()[0]) for each in cautions) == len(skipped)
