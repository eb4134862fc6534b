"""A span reader over a list of passages. The reference is each passage, asked alone."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest

import layerscope
import relay
import tiny
from layerscope import LayerscopeError
from layerscope.api.asking import example_of
from layerscope.config.answering import Answering
from layerscope.data.records import Span
from layerscope.readers.span.labels import labelled_windows
from layerscope.readers.span.misses import error_of, miss_of
from layerscope.readers.span.windows import Windower, characters

QUESTION = "Who came?"
TEXTS = [f"{text} {text.lower()}" for text in dict.fromkeys(each.context for each in tiny.EXAMPLES)]
PASSAGES = ["the sea by night", {"title": "North Sea", "text": TEXTS[0]}, f" {TEXTS[1]}\n"]
ALONE = [PASSAGES[0], f"North Sea\n{TEXTS[0]}", PASSAGES[2]]
CONTEXT = "\n\n".join(ALONE)
STARTS = [CONTEXT.index(text) for text in ALONE]
SHORT = {"window": 56, "overlap": 4}


@pytest.fixture(scope="module")
def explainer(model):
    return layerscope.Explainer(model, precision="fp32", recipe="preview", **SHORT)


def records(count=8):
    """Two questions share each list, and every fourth answer is in no passage."""
    return [
        {
            "id": f"q{i}",
            "question": tiny.EXAMPLES[i].question,
            "context": [
                f"the king of {i // 2} left",
                {"title": "Ada", "text": f"{i // 2} by sea."},
            ],
            "answer": ["sea", "king", "left", "yes"][i % 4],
            "half": i % 2,
        }
        for i in range(count)
    ]


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
def test_each_passage_has_the_windows_and_the_answer_that_it_has_alone(kind):
    reader, winners = tiny.reader(tiny.checkpoint(kind), Answering(**SHORT)), set()
    for question in [each.question[:20] for each in tiny.EXAMPLES[:6]]:
        [whole] = reader.respond([example_of(question, PASSAGES)])
        alone = reader.respond([example_of(question, text) for text in ALONE])
        expected = [(i, w) for i, each in enumerate(alone) for w in each.scored.windows]
        assert len(expected) > len(ALONE)
        for window, (index, own) in zip(whole.scored.windows, expected, strict=True):
            assert (window.passage_index, window.token_ids.tolist()) == (index, [*own.token_ids])
            assert (window.offsets[own.passage] == own.offsets[own.passage] + STARTS[index]).all()
        best = max(range(len(ALONE)), key=lambda index: alone[index].answer.score)
        found, own = whole.answer, alone[best].answer
        assert (found.passage, found.text, found.start) == (
            best,
            own.text,
            own.start + STARTS[best],
        )
        assert found.confidence == pytest.approx(own.confidence, rel=1e-3)
        for each in (*whole.alternatives.candidates, *whole.alternatives.by_window):
            start = each.start - STARTS[each.passage]
            assert start >= 0 and ALONE[each.passage][start : start + len(each.text)] == each.text
        winners.add(best)
    assert winners - {0}


def test_a_passage_that_the_model_cannot_read_is_passed_over(explainer):
    assert explainer.answer(QUESTION, ["\u200b", "the sea"]).passage == 1
    for context, said in (([], "is empty"), (["\u200b"] * 2, "no text"), (["a", {}], "item 2")):
        with pytest.raises(LayerscopeError, match=said):
            explainer.answer(QUESTION, context)


@pytest.mark.parametrize("index", range(3))
def test_the_attribution_is_that_of_the_passage_alone(explainer, index):
    alone = explainer.explain(QUESTION, ALONE[index])
    before = sum(explainer.explain(QUESTION, text).windows for text in ALONE[:index])
    listed = explainer.explain(QUESTION, PASSAGES, show_window=before + alone.window)
    assert (listed.passage, listed.explained, listed.context) == (index, alone.explained, CONTEXT)
    np.testing.assert_allclose(listed.signed, alone.signed, rtol=1e-3, atol=1e-6)
    for table in ("words", "tokens"):
        expected = alone.to_frame(table).assign(passage=index, window=listed.window)
        expected.loc[expected.part == "passage", ["start", "end"]] += STARTS[index]
        pandas.testing.assert_frame_equal(listed.to_frame(table), expected, atol=1e-5)
    assert explainer.answer(QUESTION, listed.passages) == explainer.answer(QUESTION, PASSAGES)


def test_a_rival_in_another_passage_is_explained_there(explainer):
    passages = ["the king left", "Ada came by sea"]
    one = explainer.explain(QUESTION, passages, span="sea", versus="king", heads=True)
    assert (one.passage, one.rival.passage, one.rival_explanation.passage) == (1, 0, 0)
    assert one.rival_explanation.words[-3:] == ["the", "king", "left"]
    alone = explainer.heads(QUESTION, passages[1], span="sea")
    np.testing.assert_allclose(one.heads.falls, alone.falls, atol=1e-4)
    for named in ("span", "versus"):
        with pytest.raises(LayerscopeError, match="from one passage into another"):
            explainer.explain(QUESTION, passages, **{named: "left\n\nAda"})


def test_knocking_out_words_changes_only_their_passage(explainer):
    passages = ["the king left", "Ada came by sea"]
    alone = explainer.ablate(QUESTION, passages[1], words="Ada", span="sea")
    listed = explainer.ablate(QUESTION, passages, words="Ada", span="sea")
    assert listed.after.passage == 1 and listed.fall == pytest.approx(alone.fall, abs=1e-4)
    assert alone.fall and not explainer.ablate(QUESTION, passages, words="king", span="sea").fall


def test_a_difference_follows_a_passage_that_has_moved(explainer):
    before = explainer.explain(
        QUESTION, ["by sea", "the old king left", "Ada came at 9"], span="king"
    )
    after = explainer.explain(QUESTION, ["Ada came at 9", "the king left"], span="king")
    for first, other, status in ((before, after, "removed"), (after, before, "added")):
        words = first.diff(other).to_frame().query("layer == 0 and part == 'passage'")
        expected = {"the": "kept", "old": status, "king": "kept", "left": "kept"}
        assert dict(zip(words.word, words.status, strict=True)) == expected


def test_a_gold_answer_need_not_occur_in_a_list(explainer):
    one = explainer.explain(QUESTION, ["the north", "by sea"], answer="no")
    assert (one.f1, one.to_frame("examples").error[0]) == (0, "absent")
    with pytest.raises(LayerscopeError, match="a span of a passage"):
        explainer.explain(QUESTION, ["the north", "by sea"], answer="no", versus="gold")


@pytest.mark.parametrize(
    ("given", "gold", "error"),
    [
        ("king", "sea", "other passage"),
        ("came", "sea", "same sentence"),
        ("North", "sea", "same window"),
        ("Ada", "North", "same window"),
        ("king", "yes", "absent"),
    ],
)
def test_the_kinds_of_error(explainer, given, gold, error):
    passages = ["the king left", {"title": "North", "text": "Ada came by sea"}]
    example = example_of(QUESTION, passages, gold)
    start = example.context.index(given)
    place = {"start": start, "end": start + len(given), "passage": example.passage_at(start)}
    answer = replace(explainer.answer(QUESTION, passages), text=given, **place)
    windows = Windower(tiny.tokenizer("wordpiece"), Answering(), 512).windows(example)
    miss = miss_of(example, answer, windows[answer.passage], False)
    assert error_of(answer, example.gold, miss, "en") == error


def test_the_command_line_takes_several_texts_or_files(cli, model, explainer, tmp_path):
    texts = ["the sea", "the sea", "Ada came"]
    asked = ["explain", "--question", QUESTION, "--model", model, "--recipe", "preview", "--json"]
    files = [tmp_path / f"{i}.html" for i in range(3)]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    for flag, values in (("--context", texts), ("--context-file", files)):
        flags = [each for value in values for each in (flag, value)]
        printed = json.loads(cli(*asked, *flags).out)
        assert [each["text"] for each in printed["passages"]] == texts
        assert printed["answer"]["passage"] == explainer.answer(QUESTION, texts).passage
    assert "passage file itself" in cli(*asked, *flags, "--html", files[2]).err
    assert json.loads(cli(*asked, "--context", "the sea").out)["passages"] == []


def test_a_study_stores_the_passages_and_scores_every_question(study, model, tmp_path):
    table = tmp_path / "answers.jsonl"
    predicted = layerscope.predict(records(), model, out=table, precision="fp32", progress=False)
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    assert [row["passage"] for row in rows] == [a.passage for a in predicted.answers.values()]

    more = {"controls": 8, "by": "half", "classes": {"royal": "king"}}
    plain = study(records(), recipe="preview", **more)
    frame = layerscope.open_run(plain.path).to_frame().set_index("id")
    assert frame.passage.to_dict() == {id: a.passage for id, a in predicted.answers.items()}
    assert frame.error[["q3", "q7"]].tolist() == ["absent"] * 2
    assert plain[0].passages[1]["title"] == "Ada"
    assert (plain.summary["counts"]["passages"], plain.summary["counts"]["controls"]) == (4, 8)
    assert layerscope.check(plain, n=1, progress=False).verdicts
    words = pandas.read_parquet(layerscope.export(plain, tmp_path / "w.parquet", table="words"))
    assert set(words.passage[words.royal]) <= {0} and set(words.passage) == set(frame.passage)

    versus = study(records(), "versus", recipe="preview", versus="gold", **more)
    assert {each["id"] for each in versus.summary["counts"]["skipped"]} == {"q3", "q7"}
    assert any(each.rival.passage != each.passage for each in versus)
    for run in (plain, versus):
        assert run.summary["scores"]["scored"] == 8
        assert run.summary["scores"]["f1"] == pytest.approx(predicted.f1)
        assert run.summary["errors"]["absent"]["count"] == 2
        assert run.summary["groups"]["half"]["1"]["scores"]["scored"] == 4
    assert layerscope.compare([plain, versus], out=tmp_path / "comparison").path.exists()


def test_a_column_of_the_users_named_passage_still_makes_groups(study):
    rows = [row | {"passage": "ab"[i % 2]} for i, row in enumerate(tiny.records(4))]
    run = study(rows, recipe="preview", traces=0, by="passage", context_column="context")
    assert run.summary["groups"]["user_passage"].keys() == {"a", "b"}
    assert set(run.to_frame().passage) == {0}
    run.report(classes="named=@passage", figures=False, projection="none")
    assert "named" in run.summary["classes"]


def test_a_window_is_labelled_with_the_gold_answer_of_its_own_passage():
    example = example_of(QUESTION, ["by sea", "the king", "a sea of sea"])
    example = replace(example, gold=("sea",), gold_spans=(Span(20, 23), Span(3, 6), Span(27, 30)))
    labelled = labelled_windows([example], Windower(tiny.tokenizer("wordpiece"), Answering(), 512))
    assert [characters(*each) if each.start else None for each in labelled] == [
        (3, 6),
        None,
        (20, 23),
    ]


def test_a_passage_that_repeats_the_answer_is_no_answer_only_if_the_data_says_so():
    passages = ["by sea", "the sea", {"text": "a sea", "isgold": False}, "the seat"]
    example = example_of(QUESTION, passages, "sea", start=3)
    labelled = labelled_windows([example], Windower(tiny.tokenizer("wordpiece"), Answering(), 512))
    found = {each.window.passage_index: each.start > 0 for each in labelled}
    assert found == {0: True, 2: False, 3: False}


def test_an_absent_gold_answer_is_not_trained_on(model, tmp_path):
    def trained(rows, name):
        done = layerscope.train(rows, model, out=tmp_path / name, epochs=1, progress=False)
        return done.questions, done.windows, done.losses

    present = [row for row in records() if row["answer"] != "yes"]
    assert trained(records(), "all") == trained(present, "present")
    with pytest.raises(LayerscopeError, match="no gold answer is a span"):
        trained(records()[3:4], "none")


def test_pruning_fits_on_no_absent_answer_and_on_no_scored_passage(model, tmp_path):
    scored, fitted = records()[:2], records()[4:]
    fitted[0]["context"] = [scored[0]["context"][1], "the north"]
    data = tiny.write_records(tmp_path / "fitted.jsonl", fitted)
    done = layerscope.prune(scored, model, train=data, out=tmp_path / "pruning", progress=False)
    assert json.loads((done.path / "settings.json").read_text())["training questions"] == 2


def test_a_pair_is_traced_in_the_one_passage_that_holds_both_answers(tmp_path):
    planted, rows = relay.save(tmp_path / "relay"), relay.records(12)
    explainer, text = layerscope.Explainer(planted, precision="fp32"), rows[0]["context"]
    alone, listed = (
        explainer.trace("red", "what blue", each) for each in (text, ["waa wab", text])
    )
    assert [each.passage for each in listed.answers] == [1, 1]
    np.testing.assert_allclose([*listed.shares.values()], [*alone.shares.values()], atol=1e-5)
    with pytest.raises(LayerscopeError, match="different passages"):
        explainer.trace("red", "blue", ["king apple", "king sea"])

    rows = [row | {"context": ["waa wab", row["context"]]} for row in rows]
    run = layerscope.trace(rows, planted, out=tmp_path / "run", precision="fp32", progress=False)
    assert [each["roles"] for each in run.summary["layer_map"]] == relay.ROLES
