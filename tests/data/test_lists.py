import json
from dataclasses import replace

import numpy as np
import pandas
import pytest

import layerscope
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.passages import as_list, joined
from layerscope.data.records import Example, Passage, Span
from layerscope.errors import LayerscopeError

QUESTION = "Who rang?"
TITLES = ["Mill", "Ada's bell"]
SENTENCES = [['Ada said "no".', "It's shut."], ["Zoë slept.", "Ada rang, twice."]]
TEXTS = [" ".join(each) for each in SENTENCES]
MARKED = Example(
    "1",
    QUESTION,
    "Mill\nAda said \"no\". It's shut.\n\nAda's bell\nZoë slept. Ada rang, twice.",
    ("Ada",),
    (Span(54, 57),),
    passages=(Passage(Span(0, 30), "Mill", False), Passage(Span(32, 70), "Ada's bell", True)),
)
BARE = Example(
    "1",
    QUESTION,
    'Ada said "no". It\'s shut.\n\nZoë slept. Ada rang, twice.',
    ("Ada",),
    (Span(0, 3),),
    passages=(Passage(Span(0, 25)), Passage(Span(27, 54))),
)


def objects(text, mark):
    return [{"title": TITLES[i], text: TEXTS[i], mark: bool(i)} for i in range(2)]


ASKED = {"question": QUESTION, "answer": "Ada"}
DPR = {"question": QUESTION, "answers": ["Ada"]}
SPACED = [[first, f" {second}"] for first, second in SENTENCES]
FACTS = {"_id": "1", "supporting_facts": [[TITLES[1], 1]]}
WITH_MARKS = {
    "hotpotqa": ASKED | FACTS | {"context": [[TITLES[i], SPACED[i]] for i in range(2)]},
    "2wiki": ASKED | FACTS | {"context": [[TITLES[i], SENTENCES[i]] for i in range(2)]},
    "hub": ASKED
    | {
        "context": {"title": TITLES, "sentences": SPACED},
        "supporting_facts": {"title": TITLES[1:], "sent_id": [1]},
    },
    "ircot": {
        "question_text": QUESTION,
        "answers_objects": [{"number": "", "spans": ["Ada"]}],
        "contexts": objects("paragraph_text", "is_supporting"),
    },
    "musique": ASKED
    | {
        "paragraphs": objects("paragraph_text", "is_supporting"),
        "answer_aliases": [],
        "answerable": True,
    },
    "dpr": DPR | {"ctxs": objects("text", "has_answer")},
    "fid": DPR | {"ctxs": objects("text", "hasanswer")},
    "isgold": DPR | {"ctxs": [each | {"hasanswer": True} for each in objects("text", "isgold")]},
    "flat": ASKED | {"context": objects("text", "gold")},
}
# Each has the name of its column of replies.
WITH_REPLY = [
    ({"user_input": QUESTION, "retrieved_contexts": TEXTS, "reference": "Ada"}, "response"),
    ({"question": QUESTION, "contexts": TEXTS, "ground_truth": "Ada"}, "answer"),
    ({"question": QUESTION, "contexts": TEXTS, "ground_truths": ["Ada"]}, "answer"),
    ({"question": QUESTION, "context": TEXTS, "ground_truth": "Ada"}, "answer"),
    ({"input": QUESTION, "retrieval_context": TEXTS, "expected_output": "Ada"}, "actual_output"),
    ({"input": QUESTION, "retrievalContext": TEXTS, "expectedOutput": "Ada"}, "actualOutput"),
]


def one(record, **settings):
    (example,) = read_dataset([record], Reading(**settings)).examples
    return example


def in_every_form(record, folder):
    frame = pandas.DataFrame([record])
    frame.to_json(folder / "lines.jsonl", orient="records", lines=True)
    frame.to_json(folder / "columns.json")
    frame.to_csv(folder / "python.csv", index=False)
    frame.to_excel(folder / "python.xlsx", index=False)
    as_json = {k: v if isinstance(v, str) else json.dumps(v) for k, v in record.items()}
    pandas.DataFrame([as_json]).to_csv(folder / "json.csv", index=False)
    return [[record], frame, pandas.read_csv(folder / "python.csv"), *sorted(folder.iterdir())]


def converted(source, folder, **settings):
    path = layerscope.convert(source, folder / "out.jsonl", **settings).path
    return read_dataset(path, Reading())


@pytest.mark.parametrize("layout", WITH_MARKS)
def test_each_layout_gives_titles_and_gold_marks(layout, tmp_path):
    for source in in_every_form(WITH_MARKS[layout] | {"level": "easy"}, tmp_path):
        (example,) = read_dataset(source, Reading()).examples
        assert (example, example.meta) == (MARKED, {"level": "easy"})


@pytest.mark.parametrize("layout", ["hub", "dpr", "musique", "ircot"])
def test_lists_survive_parquet_and_the_arrays_that_pandas_makes_of_it(layout, tmp_path):
    pandas.DataFrame([WITH_MARKS[layout]]).to_parquet(tmp_path / "a.parquet")
    frame = pandas.read_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", frame):
        assert read_dataset(source, Reading()).examples == [MARKED]
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert read_dataset(tmp_path / "a.csv", Reading()).examples == [MARKED]


def test_the_positive_passages_of_a_training_file_are_gold(tmp_path):
    lists = {"negative_ctxs": [], "hard_negative_ctxs": [{"title": "No", "text": "Ada slept."}]}
    record = DPR | lists | {"positive_ctxs": [{"title": "", "text": "Ada rang."}]}
    for source in in_every_form(record, tmp_path):
        (example,) = read_dataset(source, Reading()).examples
        assert (example.context, example.meta) == ("Ada rang.\n\nNo\nAda slept.", {})
        assert [each.gold for each in example.passages] == [True, False]


def test_musique_has_aliases_and_questions_without_an_answer():
    record = WITH_MARKS["musique"] | {"answer_aliases": ["Lady A", "Mill"]}
    assert one(record) == replace(MARKED, gold=("Ada", "Lady A", "Mill"))
    assert one(record | {"answerable": False}) == replace(MARKED, gold=(), gold_spans=())


@pytest.mark.parametrize(("record", "reply"), WITH_REPLY)
def test_a_reply_stays_a_column_of_the_users(record, reply, tmp_path):
    for source in in_every_form(record | {reply: "Zoë"}, tmp_path):
        (example,) = read_dataset(source, Reading()).examples
        assert (example, example.meta) == (BARE, {reply: "Zoë"})
    (example,) = converted([record | {reply: "Zoë"}], tmp_path).examples
    assert (example, example.meta) == (BARE, {reply: "Zoë"})


@pytest.mark.parametrize("contexts", [TEXTS, "Ada rang."])
def test_a_reply_is_not_gold_even_where_there_is_no_other(contexts, tmp_path):
    record = ASKED | {"contexts": contexts}
    dataset = read_dataset([record], Reading())
    assert (dataset.examples[0].gold, dataset.examples[0].meta) == (None, {"answer": "Ada"})
    assert "--answer-column answer" in dataset.doubts[0]
    assert one(record, answer_column="answer").gold == ("Ada",)
    assert converted([record], tmp_path).examples == dataset.examples


def test_deepeval_is_read_with_what_was_retrieved():
    record = WITH_REPLY[-1][0] | {"context": ["Ada rang."]}
    assert one(record) == BARE
    assert one(record, context_column="context").context == "Ada rang."


@pytest.mark.parametrize(
    "text",
    ["[1] Ada rang.", '["Ada" rang] twice.', "['Ada'] rang.", '[1, "Ada"]', '[{"who": "Ada"}]'],
)
def test_a_passage_that_begins_with_a_bracket_stays_text(text, tmp_path):
    for source in in_every_form(ASKED | {"context": text}, tmp_path):
        (example,) = read_dataset(source, Reading()).examples
        assert (example.context, example.passages) == (text, ())


def test_a_single_text_keeps_its_columns_and_its_fingerprint():
    record = ASKED | {"context": "Ada rang.", "ground_truth": "Bob", "documents": 3}
    dataset = read_dataset([record], Reading())
    assert dataset.examples[0].meta == {"ground_truth": "Bob", "documents": 3}
    assert dataset.fingerprint().startswith("2e3941c47f0e1bb9")


def test_the_fingerprint_covers_the_passages():
    contexts = [
        "Ada\nrang.\n\nBob",
        ["Ada\nrang.\n\nBob"],
        ["Ada\nrang.", "Bob"],
        [{"title": "Ada", "text": "rang."}, "Bob"],
        [{"title": "Ada", "text": "rang.", "isgold": True}, "Bob"],
    ]
    datasets = [read_dataset([ASKED | {"context": each}], Reading()) for each in contexts]
    assert {each.examples[0].context for each in datasets} == {contexts[0]}
    assert len({each.fingerprint() for each in datasets}) == len(contexts)


@pytest.mark.parametrize("answer", ["Bob", "Ad", "no", "shut.\n\nZoë", "shut. Zoë"])
@pytest.mark.parametrize("match", ["exact", "forgiving"])
def test_an_answer_that_is_no_span_of_one_passage_is_no_fault(answer, match):
    dataset = read_dataset([ASKED | {"context": TEXTS, "answer": answer}], Reading(match=match))
    assert dataset.examples == [replace(BARE, gold=(answer,), gold_spans=())]
    assert not dataset.has_unanswerable
    assert "no span of the passages" in dataset.doubts[0]


def test_an_answer_is_placed_in_a_title_or_another_passage_if_it_must_be():
    assert one(WITH_MARKS["flat"] | {"answer": "bell"}).gold_spans == (Span(38, 42),)
    assert one(WITH_MARKS["flat"] | {"answer": "shut"}).gold_spans == (Span(25, 29),)


def test_an_offset_counts_characters_of_the_context():
    assert one(WITH_MARKS["flat"] | {"answer_start": 5}).gold_spans == (Span(5, 8),)
    with pytest.raises(LayerscopeError, match=r"record 1: .* does not lie within one passage"):
        one(ASKED | {"context": TEXTS, "answer": "shut.\n\nZoë", "answer_start": 20})


def test_as_list_undoes_joining():
    assert joined(as_list(MARKED)) == (MARKED.context, MARKED.passages)
    assert joined(np.array(TEXTS)) == (BARE.context, BARE.passages)
    assert joined("[1] Ada") == ("[1] Ada", ())
    assert joined([{"title": "A\nB", "text": "C"}]) == ("A B\nC", (Passage(Span(0, 5), "A B"),))


def test_what_convert_writes_reads_back_the_same(tmp_path):
    flat = WITH_MARKS["flat"]
    records = [
        flat | {"title": "Bells", "level": 2},
        flat | {"answer": "yes"},
        flat | {"answer": ["Bob", "zoë"]},
        flat | {"answer_start": 5},
        flat | {"answer": None, "text": "A note."},
        flat | {"answer": None, "is_impossible": True},
        ASKED | {"context": "Ada, Ada", "answer_start": 5},
    ]
    original = read_dataset(records, Reading(match="forgiving"))
    again = converted(records, tmp_path, match="forgiving")
    assert (again.examples, again.fingerprint()) == (original.examples, original.fingerprint())
    assert again.examples[4].meta == {"user_text": "A note."}
    assert json.loads((tmp_path / "out.jsonl").read_text().split("\n")[0]) == DPR | {
        "id": "1",
        "title": "Bells",
        "ctxs": objects("text", "isgold"),
        "level": 2,
    }


def test_convert_writes_no_list_to_a_name_that_says_json(tmp_path):
    with pytest.raises(LayerscopeError, match=r"lists of passages .* must end in \.jsonl"):
        layerscope.convert([WITH_MARKS["dpr"]], tmp_path / "out.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "questions", "gold_passages"),
    [
        ("hotpotqa-distractor-dev-ircot.jsonl.gz", 500, {2}),
        ("hotpotqa-train-100.json.gz", 100, {2}),
        ("musique-train-100.json.gz", 100, {2, 3, 4}),
        ("nq-open-oracle.jsonl.gz", 2655, {1}),
    ],
)
def test_real_lists(name, questions, gold_passages, real_data, tmp_path):
    examples = read_dataset(real_data(name), Reading()).examples
    assert len(examples) == questions
    assert {sum(each.gold for each in e.passages) for e in examples} == gold_passages
    assert all(e.gold and all(each.title for each in e.passages) for e in examples)
    placed = [e.passages[e.passage_at(e.gold_spans[0].start)] for e in examples if e.gold_spans]
    assert sum(each.gold for each in placed) > 0.8 * questions
    assert converted(real_data(name), tmp_path).examples == examples
