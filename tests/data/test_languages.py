"""Scores, words and sentences outside English."""

import pytest

import layerscope
from layerscope.data.records import Example, Span
from layerscope.data.scoring import adversarial_scores, score
from layerscope.data.text.english import is_quantifier, question_type
from layerscope.data.text.language import language_of
from layerscope.data.text.sentences import sentence_around
from layerscope.data.text.tagging import numerical
from layerscope.data.text.words import slices, word_spans
from planted import span_answer


@pytest.mark.parametrize(
    ("language", "prediction", "gold", "expected"),
    [
        ("zh", "上海", "上海火车站", (0, 4 / 7)),
        ("zh", "《1984》年", "1984 年。", (1, 1)),
        ("ko", "서울에", "서울", (0, 4 / 5)),
        ("ja", "東京です", "東京", (0, 2 / 3)),
        ("fr", "«Lyon»", "Lyon", (1, 1)),
        ("fr", "a été", "été", (0, 2 / 3)),
        ("de", "„der Rhein“", "Rhein", (1, 1)),
        ("de", "an Bord", "Bord", (0, 2 / 3)),
        ("es", "¿Los gatos?", "gatos", (1, 1)),
        ("ar", "الجسر", "جسر", (1, 1)),
        ("hi", "पुल।", "पुल", (1, 1)),
        ("en", "«Lyon»", "Lyon", (0, 0)),
    ],
)
def test_each_language_is_scored_by_its_own_rules(language, prediction, gold, expected):
    assert score(prediction, [gold], version_2=False, language=language) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Why is Bo sad? Bo lost a key.", "en"),
        ("Who? Bo.", "en"),
        ("Wer kam? Bo kam um neun.", "de"),
        ("火车什么时候到？火车中午到上海。", "zh"),
    ],
)
def test_short_text_needs_evidence_against_english(text, language):
    assert language_of([text]) == language


def test_the_output_names_its_rule(model, study):
    records = [{"question": "大学在哪里？", "context": "北京大学位于北京。", "answer": "北京大学"}]
    found = layerscope.predict(records, model)
    [answer] = found.answers.values()
    expected = 100 * score(answer.text, ["北京大学"], version_2=False, language="zh")[1]
    assert (found.scores["rule"], found.f1) == ("MLQA (zh)", expected)
    assert study(records).summary["scores"]["rule"] == "MLQA (zh)"
    assert layerscope.predict(records, model, language="english").scores["rule"] == "SQuAD 1.1"


def test_explain_takes_a_language(model):
    def has_tags(**options):
        found = layerscope.explain("Wer kam?", "Bo kam um neun.", model, **options)
        return bool(found._view.measurement.words.tags)

    assert (has_tags(), has_tags(language="english")) == (False, True)


def test_an_adversarial_score_takes_each_questions_worst_twin():
    said = {"a": "Bo", "a-high-conf-turk0": "Bo", "a-high-conf-turk1": "Al", "b": "Bo"}
    answered = [(Example(id, "q", "c", ("Bo",)), span_answer(text)) for id, text in said.items()]
    scores = adversarial_scores(answered)
    assert (scores["original_f1"], scores["adversarial_f1"]) == (100, 50)


@pytest.mark.parametrize("passage", ["แมวนอนบนเสื่อ ๑๒ วัน", "北京大学位于北京。"])
def test_text_without_spaces_loses_the_word_analyses_with_the_reason(study, passage):
    run = study([{"question": passage[:4], "context": passage}])
    assert set(run.summary["semantic"]["query"]["mean"]) == {None}
    assert {each["mean"] for each in run.summary["claims"][1:]} == {None}
    assert run.summary["claims"][0]["examples"] == 1
    assert "written without spaces" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "sentence", "numbers"),
    [
        ("ठंड थी. पं. नेहरू 1950 में आए। बस।", "पं. नेहरू 1950 में आए।", ["1950"]),
        (
            "جاء الصيف. وصل م. علي في 1950 و1951 مع ٢٫٥ طن. ثم ذهب.",
            "وصل م. علي في 1950 و1951 مع ٢٫٥ طن.",
            ["1950", "1951", "٢٫٥"],
        ),
        ("แมว 1950 ปี ๒๔๙๓", "แมว 1950 ปี ๒๔๙๓", ["1950", "๒๔๙๓"]),
    ],
)
def test_initials_and_numbers_in_other_scripts(text, sentence, numbers):
    around = sentence_around(text, Span(text.index("1950"), text.index("1950") + 4))
    words = slices(text, word_spans(text))
    assert text[slice(*around)].strip() == sentence
    assert [word for word, flag in zip(words, numerical(words, ()), strict=True) if flag] == numbers


@pytest.mark.parametrize(
    ("question", "kind"),
    [("Which films show much rain?", "which"), ("How mannerly was he?", "how")],
)
def test_a_quantifier_question_needs_the_whole_words(question, kind):
    assert (is_quantifier(question), question_type(question)) == (False, kind)
