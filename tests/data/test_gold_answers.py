"""A gold answer is right, or its record is a fault, or the data set carries a doubt."""

import pytest

import layerscope
from layerscope import LayerscopeError
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset

PASSAGE = "Nora sold the kiln in May."
ASKED = {"question": "Who sold it?", "context": PASSAGE}
ANSWERED = ASKED | {"answer": "Nora"}


def read(*records, **options):
    return read_dataset(list(records), Reading(**options))


def gold(*records, **options):
    return [example.gold for example in read(*records, **options).examples]


def task(*values):
    results = [{"value": value} for value in values]
    return {"data": {"question": "Who?", "text": "By Eva\nLind in oil."}} | {
        "annotations": [{"result": results}]
    }


def test_clean_data_has_no_doubts(caplog):
    hub_unanswerable = ASKED | {"answers": {"text": [], "answer_start": []}}
    assert gold(ANSWERED, hub_unanswerable) == [("Nora",), ()]
    assert read_dataset(None, Reading()).doubts == ()
    assert caplog.text == ""


@pytest.mark.parametrize(
    "blank",
    [
        ASKED | {"answer": " "},
        ASKED | {"answer": None, "answer_start": -1, "is_impossible": None},
        ASKED | {"answers": {"text": [""], "answer_start": [-1]}},
        ASKED | {"answer_start": None, "answer_end": None},
        ASKED | {"answer_char_ranges": ""},
        {"question": "Who?", "text": PASSAGE, "label": []},
        task(),
    ],
)
def test_a_blank_answer_is_unlabelled_unless_the_flag_says_otherwise(blank, caplog):
    dataset = read(ANSWERED, blank)
    assert (dataset.examples[1].gold, dataset.has_unanswerable) == (None, False)
    [doubt] = dataset.doubts
    assert "blank for 1 of the data's 2 questions" in doubt and doubt in caplog.text
    flagged = read(ANSWERED, blank, blank_answers="unanswerable")
    assert (flagged.examples[1].gold, flagged.has_unanswerable, flagged.doubts) == ((), True, ())


def test_an_empty_list_is_unanswerable_unless_all_are_empty():
    empty = ASKED | {"answers": []}
    assert gold(ANSWERED, empty) == [("Nora",), ()]
    assert "As in SQuAD 2.0" in read(ANSWERED, empty).doubts[0]
    assert (gold(empty, empty), read(empty, empty).doubts) == ([None, None], ())


def test_newsqas_bad_questions_are_left_out_and_counted(tmp_path):
    agreed = [{"s": 0, "e": 4}, {"badQuestion": True}, {"noAnswer": True}]
    story = {"storyId": "s", "text": PASSAGE}
    story["questions"] = [{"q": "Who?", "consensus": each} for each in agreed]
    rows = [
        {"story_text": PASSAGE, "question": "Who?", "answer_char_ranges": marks}
        | {"is_question_bad": bad}
        for marks, bad in (("0:4|None", "?"), ("None|None", "1.0"), ("None|None", "0.0"))
    ]
    for records in ([story], rows):
        assert gold(*records) == [("Nora",), ()]
        assert "left out 1 of the data's 3 questions" in read(*records).doubts[0]
        done = layerscope.convert(records, tmp_path / "out.json")
        assert (done.read, done.kept, list(done.left_out.values())) == (3, 2, [1])


@pytest.mark.parametrize("word", ["CANNOTANSWER", "ANSWERNOTFOUND"])
def test_a_word_for_no_answer_is_neither_passage_nor_answer(word):
    none, nora = {"text": word, "answer_start": 27}, {"text": "Nora", "answer_start": 0}
    overlong = {"start": 22, "end": 27 + len(word)}
    votes = [[none], [none, nora], [nora, none, nora], [overlong]]
    found = read(*(ASKED | {"context": f"{PASSAGE} {word}", "answers": each} for each in votes))
    assert [each.gold for each in found.examples] == [(), (), ("Nora", "Nora"), ("May.",)]
    assert {each.context for each in found.examples} == {PASSAGE}


def tydi(*votes, on_hub):
    if on_hub:
        names = ("minimal_answers_start_byte", "minimal_answers_end_byte", "yes_no_answer")
        annotations = dict(zip(names, map(list, zip(*votes, strict=True)), strict=True))
    else:
        annotations = [
            {"minimal_answer": {"plaintext_start_byte": start, "plaintext_end_byte": end}}
            | {"yes_no_answer": word}
            for start, end, word in votes
        ]
    text = "Мост построен в 1905 году."
    return {"document_plaintext": text, "question_text": "Когда?", "annotations": annotations}


@pytest.mark.parametrize("on_hub", [False, True])
@pytest.mark.parametrize(
    "flags", [{}, {"context_column": "document_plaintext", "answer_column": "annotations"}]
)
def test_tydi_counts_bytes_and_votes(on_hub, flags):
    year, none, yes = (29, 33, "NONE"), (-1, -1, "NONE"), (-1, -1, "YES")
    votes = [[year], [none], [year, none, year], [year, none, none], [yes, yes, none]]
    found = read(*(tydi(*each, on_hub=on_hub) for each in votes), **flags)
    assert [each.gold for each in found.examples] == [("1905",), (), ("1905", "1905"), ()]
    assert found.examples[0].gold_spans == ((16, 20),)
    assert found.left_out.total() == 1
    with pytest.raises(LayerscopeError, match="cut a character in two"):
        read(tydi((1, 8, "NONE"), on_hub=on_hub))


@pytest.mark.parametrize(
    ("key", "mark"),
    [("label", [10, 13, "A"]), ("entities", {"start_offset": 10, "end_offset": 13})],
)
def test_doccano_counts_an_emoji_twice_with_or_without_its_column_named(key, mark):
    record = {"question": "Who?", "text": "🙂🙂🙂🙂, Ida and Max", key: [mark]}
    assert gold(record) == gold(record, answer_column=key) == [("Ida",)]
    with pytest.raises(LayerscopeError, match="no column 'reply'"):
        read(record, answer_column="reply")


def test_label_studios_typed_text_counts_only_where_nothing_is_marked():
    mark, typed = {"start": 3, "end": 11, "text": "Eva\\nLind"}, {"text": ["oil"]}
    assert gold(task(mark, typed), task(typed)) == [("Eva\nLind",), ("oil",)]
    with pytest.raises(LayerscopeError, match="offset 3 does not match"):
        read(task(mark | {"text": "in oil"}))


@pytest.mark.parametrize(
    ("passage", "answer", "repaired"),
    [("By 1962 two had gone.", "2", False), ("It is 1,250.", "250", False), ("40km", "40", True)],
)
@pytest.mark.parametrize("match", ["exact", "forgiving"])
def test_an_answer_only_inside_a_word_is_a_fault(passage, answer, repaired, match):
    record = {"question": "How many?", "context": passage, "answer": answer}
    with pytest.raises(LayerscopeError, match=rf"only inside a longer word: .*\[{answer}\]"):
        read(record, match=match)
    assert gold(ANSWERED, record, match=match, faults="repair")[1:] == [(answer,)] * repaired
    assert gold(record | {"answer_start": passage.index(answer)}) == [(answer,)]


@pytest.mark.parametrize("start", [None, 3])
@pytest.mark.parametrize("spelling", ["Léa's\u00a0map", "Léa’s map", "Le\u0301a's map"])
def test_an_answer_matches_the_passages_spaces_quotes_and_accents(spelling, start):
    record = {"question": "Where?", "context": f"On {spelling}.", "answer": "Léa's map"}
    assert gold(record | {"answer_start": start}) == [(spelling,)]


def test_a_korean_answer_may_end_before_its_particle():
    assert gold({"question": "어디?", "context": "그는 서울에서 왔다.", "answer": "서울"}) == [
        ("서울",)
    ]


@pytest.mark.parametrize("columns", [{"plot": PASSAGE}, {"context": PASSAGE, "no_answer": False}])
def test_one_column_name_does_not_bring_in_duorcs_rules(columns):
    with pytest.raises(LayerscopeError, match="'Norah' is not in the passage"):
        read({"question": "Who?", "answer": "Norah"} | columns)


def test_guesses_repairs_and_losses_are_doubts():
    twice = ASKED | {"context": "Nora met Nora.", "answer": "Nora"}
    shifted, absent = ANSWERED | {"answer_start": 2}, ASKED | {"answer": "Ben"}
    guess, repair, loss = read(twice, shifted, absent, faults="repair").doubts
    assert guess.startswith("For 1 of the data's 3 questions, an answer has no offset")
    assert "repaired 1 " in repair and "skipped 1 " in loss
    films = [
        {"question": "Who?", "plot": PASSAGE, "no_answer": False, "answers": [answer]}
        for answer in ("or", "Ben")
    ]
    lost, inside = read(*films).doubts
    assert "kept as unanswerable" in lost and "inside a longer word" in inside
