"""Files as annotation tools, data frames and spreadsheets write them."""

import gzip
import io
import json
import subprocess
import sys
from datetime import date

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.ipc
import pytest

from layerscope import LayerscopeError
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset

TEXT = "A tram left Ghent at six. It passed Bruges and was back in Ghent by ten."
BACK, PASSED = "Where did it end?", "What did it pass?"
RIGHT = {BACK: [("Ghent", 59)], PASSED: [("Bruges", 36)]}
MARKED = [(question, text, at, at + len(text)) for question, [(text, at)] in RIGHT.items()]
FRAME = pandas.DataFrame(
    {"question": q, "context": TEXT, "answer": text, "answer_start": at}
    for q, text, at, _ in MARKED
)


def read(tmp_path, content, name="data", **options):
    if not isinstance(content, (str, bytes)):
        content = json.dumps(content)
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(tmp_path / name, Reading(**options)).examples


def answers(examples):
    return {e.question: [(e.context[a:b], a) for a, b in e.gold_spans] for e in examples}


def workbook(**sheets):
    book, output = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(output)
    return output.getvalue()


def arrow(writer):
    table, sink = pyarrow.Table.from_pandas(FRAME), io.BytesIO()
    with writer(sink, table.schema) as file:
        file.write_table(table)
    return sink.getvalue()


def csv_of(rows):
    return pandas.DataFrame(rows).to_csv(index=False)


SHEET = [list(FRAME), *FRAME.to_numpy().tolist()]
HUB_MRQA = [
    {"context": TEXT, "qid": q, "question": q, "answers": [text, "an alias"]}
    | {"detected_answers": {"text": [text], "char_spans": [{"start": [a], "end": [b - 1]}]}}
    for q, text, a, b in MARKED
]
DOCCANO = [{"text": TEXT, "question": q, "label": [[a, b, "ANSWER"]]} for q, _, a, b in MARKED]
EXPORTS = {
    "xlsx with a title and notes": workbook(
        Notes=[["to do", "x"]], Data=[["Trams"], [], *SHEET, [""]]
    ),
    "arrow stream": arrow(pyarrow.ipc.new_stream),
    "arrow file": arrow(pyarrow.ipc.new_file),
    **{f"pandas {o}": FRAME.to_json(orient=o) for o in ("columns", "index", "split", "table")},
    "lists by column": FRAME.to_dict("list"),
    "numpy 2 cells": csv_of(
        {
            "question": q,
            "context": TEXT,
            "answers": {"text": [np.str_(t)], "answer_start": [np.int64(a)]},
        }
        for q, t, a, _ in MARKED
    ),
    "numpy 2 scalars": csv_of(FRAME.assign(answer_start=["np.int64(59)", "np.float64(36.0)"])),
    "the hub's mrqa": HUB_MRQA,
    "the hub's mrqa as csv": csv_of(HUB_MRQA),
    "haystack": csv_of(
        {"answer_id": a, "question_id": a, "text": t, "answer_start": a, "answer_end": b}
        | {"question": q, "context": TEXT}
        for q, t, a, b in MARKED
    ),
    "offsets alone": csv_of(
        {"question": q, "context": TEXT, "answer_start": a, "answer_end": b}
        for q, _, a, b in MARKED
    ),
    "label studio": [
        {
            "id": a,
            "data": {"text": TEXT, "question": q},
            "annotations": [
                {"was_cancelled": True, "result": [{"value": {"start": 0, "end": 1, "text": "A"}}]},
                {"result": [{"value": {"choices": ["x"]}}, {"value": {"start": a, "end": b}}]},
            ],
        }
        for q, _, a, b in MARKED
    ],
    "doccano": DOCCANO,
    "doccano entities": [
        {"text": TEXT, "question": q, "entities": [{"start_offset": a, "end_offset": b}]}
        for q, _, a, b in MARKED
    ],
    "subjqa": csv_of(
        {"context": f"{TEXT} ANSWERNOTFOUND", "question": q, "human_ans_indices": (a, b)}
        for q, _, a, b in MARKED
    ),
    "pairs as lists": [
        {"context": TEXT, "question": q, "human_ans_indices": [a, b]} for q, _, a, b in MARKED
    ],
    "newsqa": csv_of(
        {"story_text": TEXT, "question": q, "answer_char_ranges": f"{a}:{b + 1}|None|{a}:{b}"}
        for q, _, a, b in MARKED
    ),
    "newsqa by token": csv_of(
        {"story_text": TEXT, "question": q, "answer_token_ranges": words}
        for q, words in ((BACK, "13:14"), (PASSED, "8:9"))
    ),
    "newsqa json": {
        "data": [
            {
                "storyId": "s",
                "text": TEXT,
                "questions": [{"q": q, "consensus": {"s": a, "e": b + 1}} for q, _, a, b in MARKED],
            }
        ]
    },
}


@pytest.mark.parametrize("form", EXPORTS)
def test_every_export_gives_the_same_answers(tmp_path, form):
    assert answers(read(tmp_path, EXPORTS[form])) == RIGHT


def test_a_split_saved_by_the_datasets_library(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "data-00000-of-00001.arrow").write_bytes(EXPORTS["arrow stream"])
    assert answers(read_dataset(tmp_path / "train", Reading()).examples) == RIGHT
    with pytest.raises(LayerscopeError, match=r"one of its splits: .*train"):
        read_dataset(tmp_path, Reading())


def test_mrqas_aliases_count_in_scoring(tmp_path):
    assert read(tmp_path, HUB_MRQA)[0].gold == ("Ghent", "an alias")


@pytest.mark.parametrize("key", ["questions", "qas"])
def test_farms_list_of_questions(tmp_path, key):
    found = read(tmp_path, [{"text": TEXT, key: [BACK, PASSED]}])
    assert [(e.question, e.context, e.gold) for e in found] == [(q, TEXT, None) for q in RIGHT]


def test_a_row_for_each_answer_makes_one_question(tmp_path):
    marks = [(1, "Bruges", 36), (2, "passed Bruges", 29), (3, "Bruges", 36)]
    rows = [
        {"answer_id": i, "question_id": 5, "text": text, "answer_start": at}
        | {"question": PASSED, "context": TEXT}
        for i, text, at in marks
    ]
    assert answers(read(tmp_path, csv_of(rows))) == {PASSED: [mark[1:] for mark in marks]}


def test_a_workbooks_numbers_dates_and_sheets(tmp_path):
    header, passage = ["question", "context", "answer"], "In 1942 it took 42 cars."
    assert answers(read(tmp_path, workbook(a=[header, ["Q?", passage, 42]]))) == {
        "Q?": [("42", 16)]
    }
    with pytest.raises(
        LayerscopeError, match="sheet 'a', row 2: the answer was turned into a date"
    ):
        read(tmp_path, workbook(a=[header, ["Q?", passage, date(1942, 1, 1)]]))
    both = workbook(train=SHEET[:2], test=SHEET)
    with pytest.raises(LayerscopeError, match=r"all hold questions\. Choose with --sheet"):
        read(tmp_path, both)
    assert answers(read(tmp_path, both, sheet="test")) == RIGHT


@pytest.mark.parametrize(
    ("passage", "answer", "start"),
    [
        ("In 1875 we had 7 cows.", "7", 15),
        ("Of 3,500, just 500.", "500", 15),
        ("Annie met Ann.", "Ann", 10),
    ],
)
@pytest.mark.parametrize("match", ["exact", "forgiving"])
def test_an_answer_without_an_offset_goes_to_a_whole_word(tmp_path, passage, answer, start, match):
    rows = [{"question": "Q?", "context": passage, "answer": answer}]
    assert answers(read(tmp_path, rows, match=match)) == {"Q?": [(answer, start)]}


@pytest.mark.parametrize("mark", ["NA", "NaN", "#N/A", "NULL"])
@pytest.mark.parametrize("columns", [2, 1])
def test_a_mark_for_a_missing_value_is_no_answer(tmp_path, mark, columns):
    header, first = ["answer", "answer_start"][:columns], ["DNA", "0"][:columns]
    lines = [
        ["question", "context", *header],
        ["A?", "DNA", *first],
        ["B?", "DNA", *[mark] * columns],
    ]
    assert [e.gold for e in read(tmp_path, "\n".join(map(",".join, lines)))] == [("DNA",), None]


def test_stray_quotes_are_text_in_a_tsv_and_a_fault_in_a_csv(tmp_path):
    text = 'question\tcontext\nWho?\t"Bo left, sadly\nHow long?\tIt is 9"\n'
    assert [e.context for e in read(tmp_path, text)] == ['"Bo left, sadly', 'It is 9"']
    with pytest.raises(LayerscopeError, match="line 2: a quoted cell runs on over lines"):
        read(tmp_path, text.replace("\t", ","))


def test_a_passage_of_two_lines_with_a_comma_is_one_cell(tmp_path):
    passage = "Bo left.\nLater, Al came."
    assert read(tmp_path, f'question,context\nWho?,"{passage}"\n')[0].context == passage


LINES = "one\r\n" * 8 + "two\r\ntwo\r\nshut the\r\ndoor"


@pytest.mark.parametrize(
    ("passage", "answer", "given", "expected"),
    [
        (LINES, "two", 36, ("two", 45)),
        (LINES, "the\ndoor", 45, ("the\r\ndoor", 55)),
        ("one\n" * 8 + "two\ntwo\n" + "x" * 9, "two", 40, ("two", 32)),
        (TEXT, "ghent.", 58, ("Ghent", 59)),
        ("It was 1955 or 55.", "55", 11, ("55", 15)),
    ],
)
def test_what_repair_makes_of_a_wrong_offset(tmp_path, passage, answer, given, expected):
    rows = [{"question": "Q?", "context": passage, "answer": answer, "answer_start": given}]
    assert answers(read(tmp_path, rows, faults="repair")) == {"Q?": [expected]}


def test_a_range_that_was_counted_without_carriage_returns(tmp_path):
    rows = [{"question": "Q?", "text": "a\r\nbb\r\ncrates here", "label": [[5, 11, "A"]]}]
    assert answers(read(tmp_path, rows)) == {"Q?": [("crates", 7)]}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_a_file_too_large_for_the_memory_gets_one_message(tmp_path):
    part = gzip.compress(b"a" * 2**24)
    (tmp_path / "big.gz").write_bytes(gzip.compress(b'{"context": "') + 32 * part)
    program = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**29 + 2**28,) * 2)\n"
    program += "from layerscope.cli import main; main()"
    command = [sys.executable, "-c", program, "convert", "big.gz", "--out", "o.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (
        done.stderr
        == "Error: big.gz: there is not enough memory to read it. Split it into parts.\n"
    )


@pytest.mark.parametrize("marked", [[8, 12, "answer"], [8.0, 12.0, "answer"], ["8", "12"]])
def test_a_bare_range_may_be_written_in_any_way_but_must_not_cut_a_word(marked):
    record = {"text": "Sail to Oban now.", "question": "Where?", "label": [marked]}
    assert read_dataset([record], Reading()).examples[0].gold == ("Oban",)
    with pytest.raises(LayerscopeError, match=r"cuts a word: .*\[Oba\]n"):
        read_dataset([record | {"text": " " + record["text"]}], Reading())
