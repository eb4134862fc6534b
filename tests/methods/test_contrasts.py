"""Evidence, named spans, contrasts, candidates and the answer at each layer."""

import json

import numpy as np
import pytest

import architectures
import layerscope
import mechanism
import tiny
from layerscope import LayerscopeError
from references import Hooked, hooked_evidence, spans_by_score

QUESTION, PASSAGE = (
    "Who came?",
    "The old man came by the sea at 10:30, and the king came by the gold.",
)
LONG = " ".join(each.context for each in tiny.EXAMPLES[:4])
WINDOWS = {"window": 48, "overlap": 8}
FIXED = {"rule": "riemann", "nodes": 4, "baseline": "zero"}


@pytest.fixture(scope="module", params=["bert", "deberta-v2", "modernbert"])
def made(request):
    return architectures.checkpoint(request.param)


@pytest.fixture(scope="module")
def explainer(model):
    return layerscope.Explainer(model, precision="fp32")


def explainer_of(made):
    return layerscope.Explainer(made.model, made.tokenizer, precision="fp32")


def tokens_of(window, text, context=PASSAGE):
    start = context.index(text)
    inside = [t for t in window.passage if start <= window.offsets[t, 0] < start + len(text)]
    return inside[0], inside[-1]


def test_a_named_span_and_a_contrast_match_hooks(made):
    alone = explainer_of(made).explain(QUESTION, PASSAGE, span="old man", **FIXED)
    both = explainer_of(made).explain(QUESTION, PASSAGE, span="old man", versus="king", **FIXED)
    window = alone._view.measurement.window
    (a, b), (c, d) = tokens_of(window, "old man"), tokens_of(window, "king")
    objectives = {
        alone: lambda z: z.softmax(dim=0)[a, 0] + z.softmax(dim=0)[b, 1],
        both: lambda z: z[a, 0] + z[b, 1] - z[c, 0] - z[d, 1],
    }
    for found, objective in objectives.items():
        expected = hooked_evidence(made.model, window, objective, 4)
        np.testing.assert_allclose(found.signed, expected, atol=1e-3 * abs(expected).max())
    assert (both.explained, both.rival.text, both.settings["target"]) == (
        "old man",
        "king",
        "contrast",
    )


@pytest.mark.parametrize("rival", ["king", "man came", "old"])
def test_a_contrast_from_zero_sums_to_the_lead_and_turns_round_with_its_spans(explainer, rival):
    exact = {"tolerance": 0.002, "max_nodes": 256}
    one = explainer.explain(QUESTION, PASSAGE, span="old man", versus=rival, **exact)
    other = explainer.explain(QUESTION, PASSAGE, span=rival, versus="old man", **exact)
    lead = other.rival.score - one.rival.score
    np.testing.assert_allclose(one.signed.sum(axis=1), lead, rtol=0.01, atol=1e-3)
    np.testing.assert_allclose(one.word_evidence, -other.word_evidence, atol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert"])
def test_no_evidence_goes_missing_between_tokens_and_words(kind):
    found = explainer_of(tiny.checkpoint(kind)).explain(QUESTION, "He  came (by sea).  北京大学 x")
    special = sum(values for _, values in found._view.evidence[1])
    total = found.word_evidence.sum(axis=1) + special
    np.testing.assert_allclose(total, found.signed.sum(axis=1), atol=1e-6)
    assert found.word_evidence.min() < 0 < found.word_evidence.max()
    assert [found.context[a:b] for a, b in found.word_spans[3:]] == found.words[3:]


def test_candidates_and_answers_by_layer_match_hooks(made):
    passage = "The old man came by the sea."
    found = explainer_of(made).explain(
        QUESTION, passage, answer="sea", max_answer_tokens=2, recipe="preview"
    )
    hooked, window = Hooked(made.model), found._view.measurement.window
    logits, kept = hooked.run(window, 0)[0].detach(), []
    for _, first, last in spans_by_score(window, logits, 2):
        if all(last < a or b < first for a, b in kept):
            kept.append((first, last))

    def described(logits, first, last):
        chance = float(logits.softmax(dim=0)[first, 0] * logits.softmax(dim=0)[last, 1])
        return window.offsets[first, 0], window.offsets[last, 1], pytest.approx(chance, rel=1e-3)

    expected = [described(logits, *span) for span in kept[:5]]
    assert [(c.start, c.end, c.probability) for c in found.candidates] == expected
    assert found.candidates[0].probability == pytest.approx(found.answer.confidence)
    for layer, read in enumerate(found.answers_by_layer):
        logits = hooked.run(window, hooked.depth, hooked.run(window, layer)[1])[0].detach()
        best = spans_by_score(window, logits, 2)[0][1:]
        assert (read.start, read.end, read.probability) == described(logits, *best)
        assert read.answer_probability == described(logits, *kept[0])[2]
        assert read.gold_probability == described(logits, *tokens_of(window, "sea", passage))[2]
    answer = found.answer
    overlaps = [e.start < answer.end and answer.start < e.end for e in found.answers_by_layer]
    assert found.decided == min(i for i in range(4) if all(overlaps[i:]))


def test_the_planted_words_have_the_most_evidence_and_the_planted_block_decides(tmp_path):
    [record] = mechanism.records(1)
    planted = layerscope.Explainer(mechanism.save(tmp_path), precision="fp32")
    for versus in (None, "runner-up"):
        found = planted.explain(record["question"], record["context"], versus=versus)
        top = np.argsort(-found.word_evidence[1])[: mechanism.KEYS_IN_A_PASSAGE + 1]
        assert {found.words[i] for i in top} == {mechanism.ANSWER, mechanism.KEY}
    assert (found.answer.text, found.decided) == (mechanism.ANSWER, 2)


def test_spans_in_different_windows_are_each_explained_in_their_own(explainer, cli, model):
    asked = {"span": "grey granite", "versus": "Danube", **WINDOWS, **FIXED}
    found = explainer.explain(QUESTION, LONG, **asked)
    halves = [
        explainer.explain(QUESTION, LONG, span=text, target="logit", **WINDOWS, **FIXED)
        for text in ("grey granite", "Danube")
    ]
    np.testing.assert_allclose(found.signed, halves[0].signed, atol=1e-5)
    np.testing.assert_allclose(found.rival_explanation.signed, -halves[1].signed, atol=1e-5)
    assert [each.window for each in found.best_by_window] == list(range(found.windows))
    for best in found.best_by_window[::2]:
        shown = explainer.explain(QUESTION, LONG, show_window=best.window + 1, **WINDOWS, **FIXED)
        assert shown.explained == best.text
    flags = [part for name, value in asked.items() for part in (f"--{name}", value)]
    done = cli("explain", "--question", QUESTION, "--context", LONG, "--model", model, *flags)
    assert "No window holds both spans" in done.out and "All windows" in done.out


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"span": "queen"}, "'queen' is not in the passage"),
        ({"span": "King"}, "It has 'king' at 46:50"),
        ({"span": "came"}, "ambiguous: it occurs 2 times, at 12:16, 51:55"),
        ({"span": (60, 99)}, "outside the passage, which has 68 characters"),
        ({"span": (-1, 3)}, "outside the passage"),
        ({"span": (9, 9)}, "is empty"),
        ({"span": ""}, "is empty"),
        ({"span": (3, 4)}, "only blanks"),
        ({"span": 3}, "must be text, or"),
        ({"span": "king", "versus": (46, 50)}, "the span and its rival are the same"),
        ({"versus": "gold"}, "Give it with --answer"),
        ({"versus": "king", "target": "probability"}, "difference of logits"),
    ],
)
def test_a_bad_span_gets_one_message(explainer, asked, message):
    with pytest.raises(LayerscopeError, match=message):
        explainer.explain(QUESTION, PASSAGE, **asked)


@pytest.mark.parametrize(
    ("typed", "text"),
    [("4:11", "old man"), ("text:10:30", "10:30"), ("text:gold", "gold"), ("gold", "sea")],
)
def test_the_command_line_tells_offsets_from_text(cli, model, typed, text):
    flags = [
        "--span",
        "king",
        "--versus",
        typed,
        "--answer",
        "sea",
        "--json",
        "--recipe",
        "preview",
    ]
    done = cli("explain", "--question", QUESTION, "--context", PASSAGE, "--model", model, *flags)
    assert json.loads(done.out)["rival"]["text"] == text


def test_a_study_sets_wrong_answers_against_gold_and_right_ones_against_the_runner_up(
    study, explainer, tmp_path
):
    records = tiny.records(3)
    right = explainer.answer(records[0]["question"], records[0]["context"])
    records[0] |= {"answer": right.text, "answer_start": right.start}
    records[2] |= {"answer": "", "is_impossible": True}
    run = study(records, versus="gold", abstain=False)
    first, second, third = (run[each["id"]] for each in records)
    assert first.rival == first.candidates[1]
    assert (second.rival.text, third.rival.text) == ("four", "")
    alone = explainer.explain(second.question, second.context, versus="four")
    np.testing.assert_allclose(second.signed, alone.signed, atol=1e-4)
    assert {k: v["questions"] for k, v in run.summary["decided"].items()} == {
        "all": 3,
        "right": 1,
        "wrong": 2,
    }
    assert run.summary["decided"]["right"]["percent"]["mean"][first.decided] == 100
    assert layerscope.check(run, n=1, progress=False).verdicts["convergence"]
    with pytest.raises(LayerscopeError, match="versus: gold there, runner-up now"):
        study(records, versus="runner-up", abstain=False)


def test_a_contrast_across_windows_is_stored_whole(study):
    record = {"question": QUESTION, "context": LONG}
    far = [record | {"answer": text} for text in ("grey granite", "ten countries")]
    apart = [e for e in study(far, versus="gold", **WINDOWS) if e.rival_explanation]
    assert apart and all(e.rival_explanation.explained == e.gold[0] for e in apart)


@pytest.mark.drawn
def test_a_difference_is_aligned_by_word_and_by_relative_depth(explainer, tmp_path):
    first = explainer.explain(QUESTION, "The old man came by sea.", **FIXED)
    deep = layerscope.Explainer(tiny.save(tmp_path, blocks=6), precision="fp32")
    other = deep.explain("Who left?", "The man came by sea today.", **FIXED)
    frame = first.diff(other).to_frame()
    rows = frame[frame.layer == 2].set_index(["part", "word"])
    assert set(rows.other_layer) == {4}
    assert rows[rows.status != "kept"].status.to_dict() == {
        ("question", "came"): "removed",
        ("question", "left"): "added",
        ("passage", "old"): "removed",
        ("passage", "today"): "added",
    }
    man, old = rows.loc["passage", "man"], rows.loc["passage", "old"]
    assert (man.start, man.other_start) == (8, 4)
    assert man.evidence_change == other.word_evidence[4, 4] - first.word_evidence[2, 5]
    assert old.evidence_change == -first.word_evidence[2, 4]
    assert not first.diff(first).to_frame().evidence_change.any()
    for figure in (first.diff(other).plot(), first.plot()):
        assert "Integrated Gradients of the probability" in " ".join(figure.get_supxlabel().split())
    assert "old (removed)" in first.diff(other).to_html()


def test_the_words_of_two_windows_of_one_passage_are_neither_added_nor_removed(explainer):
    first, last = (
        explainer.explain(QUESTION, LONG, span=text, **WINDOWS, **FIXED)
        for text in ("granite", "Danube")
    )
    frame = first.diff(last).to_frame()
    assert frame.groupby("part").status.unique().map(set).to_dict() == {
        "question": {"kept"},
        "passage": {"in one window"},
    }
