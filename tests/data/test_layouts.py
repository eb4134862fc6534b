import csv
import gzip
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pandas
import pytest

from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.matching import find_forgiving
from layerscope.data.records import Example, Span
from layerscope.data.squad_writer import squad_document
from layerscope.errors import LayerscopeError

CONTEXT = 'The café said "hi"; then, at\nnoon, it shut. At noon it costs €5.'
EXPECTED = [
    Example("1", "When, then?", CONTEXT, ("noon",), (Span(29, 33),)),
    Example("2", "What price?", CONTEXT, ("€5",), (Span(61, 63),)),
]
ROWS = [
    {
        "id": e.id,
        "question": e.question,
        "context": e.context,
        "answer": e.gold[0],
        "answer_start": e.gold_spans[0].start,
    }
    for e in EXPECTED
]
HUB_ROWS = [
    {key: row[key] for key in ("id", "question", "context")}
    | {"answers": {"text": [row["answer"]], "answer_start": [row["answer_start"]]}}
    for row in ROWS
]
MRQA = [
    {"header": {"dataset": "x"}},
    {
        "context": CONTEXT,
        "qas": [
            {
                "qid": e.id,
                "question": e.question,
                "answers": list(e.gold),
                "detected_answers": [{"text": e.gold[0].upper(), "char_spans": [[start, end - 1]]}],
            }
            for e in EXPECTED
            for start, end in e.gold_spans
        ],
    },
]


def sheet(rows=ROWS, header=None, **dialect):
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n", **dialect)
    writer.writerows([header or list(rows[0]), *(row.values() for row in rows)])
    return output.getvalue()


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read(tmp_path, content, name="data", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(tmp_path / name, Reading(**options))


FILES = {
    "squad": json.dumps(squad_document(EXPECTED), indent=1),
    "hub json": json.dumps(HUB_ROWS),
    "hub json under data": json.dumps({"data": HUB_ROWS}),
    "hub lines": lines(HUB_ROWS),
    "hub parquet": pandas.DataFrame(HUB_ROWS).to_parquet(),
    "hub csv": pandas.DataFrame(HUB_ROWS).to_csv(),
    "hub csv of arrays": pandas.read_parquet(
        io.BytesIO(pandas.DataFrame(HUB_ROWS).to_parquet())
    ).to_csv(),
    "mrqa": lines(MRQA),
    "csv": sheet(),
    "tsv": sheet(delimiter="\t"),
    "semicolons": sheet(delimiter=";"),
    "byte-order mark": sheet().encode("utf-8-sig"),
    "utf-16": sheet(delimiter="\t").encode("utf-16"),
    "utf-16 json": json.dumps(HUB_ROWS, ensure_ascii=False).encode("utf-16"),
    "windows-1252": sheet().encode("cp1252"),
    "crlf, in cells too": sheet().replace("\n", "\r\n"),
    "crlf counted in offsets": sheet(
        [
            row
            | {"context": CONTEXT.replace("\n", "\r\n"), "answer_start": row["answer_start"] + 1}
            for row in ROWS
        ]
    ),
    "crlf lines": lines(HUB_ROWS).replace("\n", "\r\n\r\n"),
    "title and blank rows": "My questions, 2020\n,,,,\n\n" + sheet() + ",,,,\n",
    "headers as typed": sheet(header=["ID", " Question", "PASSAGE", "Answer Text", "Answer-Start"]),
    "offsets with exponents": sheet(
        [row | {"answer_start": f"{row['answer_start']:.2E}"} for row in ROWS]
    ),
    "numeric ids": lines(row | {"id": float(row["id"])} for row in ROWS),
    "no ids or offsets": sheet(
        [{k: row[k] for k in ("question", "context", "answer")} for row in ROWS]
    ),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_examples(tmp_path, form, packed):
    content = FILES[form].encode() if isinstance(FILES[form], str) else FILES[form]
    assert read(tmp_path, gzip.compress(content) if packed else content).examples == EXPECTED


@pytest.mark.parametrize(
    "make",
    [
        iter,
        pandas.DataFrame,
        lambda rows: pandas.DataFrame(rows).iterrows(),
        lambda rows: pandas.DataFrame(rows).itertuples(),
        lambda rows: {"data": rows},
    ],
)
@pytest.mark.parametrize("rows", [ROWS, HUB_ROWS])
def test_records_from_python(make, rows):
    assert read_dataset(make(rows), Reading()).examples == EXPECTED


def test_options_name_unknown_columns(tmp_path):
    content = sheet(header=["nr", "Frage", "Absatz", "Antwort", "ab"])
    with pytest.raises(LayerscopeError, match=r"'Frage'.*--question-column and --context-column"):
        read(tmp_path, content)
    names = {"question_column": "frage", "context_column": "Absatz", "start_column": "ab"}
    assert read(tmp_path, content, answer_column="Antwort", **names).examples == EXPECTED
    with pytest.raises(LayerscopeError, match="no column 'Reply'"):
        read(tmp_path, content, answer_column="Reply", **names)


def test_answers_are_optional(tmp_path):
    assert read(tmp_path, "question,context\nWho?,Ada.\n").examples[0].gold is None
    assert read(tmp_path, "question,context,answer\nWho?,Ada.,\n").examples[0].gold is None


def test_long_cells_leave_the_csv_modules_limit_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    found = read(tmp_path, f"question\tcontext\nWho?\t{'long ' * 40_000}\n").examples
    assert (len(found[0].context), csv.field_size_limit()) == (200_000, limit)


def test_cells_that_only_look_like_something_else(tmp_path):
    content = (
        "id,question,context,answer\n007,Which?,See [1] or NA.,[1]\n7,Which?,See [1] or NA.,NA\n"
    )
    found = read(tmp_path, content).examples
    assert [(e.id, e.gold) for e in found] == [("007", ("[1]",)), ("7", ("NA",))]
    plain = read(tmp_path, 'question\tcontext\n"Why" me?\t"No," she said.\n').examples[0]
    assert (plain.question, plain.context) == ('"Why" me?', '"No," she said.')


PLOT = "Tessa meets Tom. I know Tom left."
DUORC = [
    {"id": "none", "question": "Q?", "answers": ["Tom"], "no_answer": True},
    {"id": "one", "question": "Q?", "answers": ["he went", "Tom"], "no_answer": False},
    {"id": "several", "question": "Q?", "answers": ["left", "no"], "no_answer": False},
    {"id": "lost", "question": "Q?", "answers": ["tessa."], "no_answer": False},
]


@pytest.mark.parametrize(
    "records",
    [
        [{"id": "/m/1", "title": "T", "plot": PLOT, "qa": DUORC}],
        [{"plot": PLOT, **qa} for qa in DUORC],
    ],
)
@pytest.mark.parametrize(
    ("options", "gold"),
    [
        ({}, {"none": (), "one": ("Tom",), "several": ("left", "no"), "lost": ()}),
        ({"split": "train"}, {"none": (), "one": ("Tom",), "several": ("left",)}),
        (
            {"match": "forgiving"},
            {"none": (), "one": ("Tom",), "several": ("left",), "lost": ("Tessa",)},
        ),
    ],
)
def test_duorcs_four_cases(records, options, gold):
    dataset = read_dataset(records, Reading(**options))
    assert {example.id: example.gold for example in dataset.examples} == gold
    assert dataset.examples[1].gold_spans == (Span(12, 15),)
    assert dataset.examples[1].original_answers == ("he went", "Tom")
    assert read_dataset(squad_document(dataset.examples), Reading()).examples == dataset.examples


def test_the_forgiving_match_keeps_to_whole_words_where_there_are_any():
    assert find_forgiving("No.", "I know no more") == Span(7, 9)
    assert find_forgiving("北京", "我在北京住") == Span(2, 4)


@pytest.mark.parametrize(
    ("name", "questions", "unanswerable", "english"),
    [
        ("squad-dev-v2.0-half.json.gz", 6078, 3168, True),
        ("duorc-selfrc-train-sample-flat.jsonl.gz", 48, 15, True),
        ("xquad.en.json.gz", 1190, 0, True),
        ("xquad.de.json.gz", 1190, 0, False),
        ("xquad.zh.json.gz", 1190, 0, False),
    ],
)
def test_real_files(real_data, name, questions, unanswerable, english):
    dataset = read_dataset(real_data(name), Reading())
    assert len(dataset.examples) == questions
    assert sum(example.gold == () for example in dataset.examples) == unanswerable
    assert dataset.english == english


class StandInHub(BaseHTTPRequestHandler):
    """Serves one Parquet file, as the hub's API does."""

    COMMIT = "a" * 40
    FILE = "plain_text/train/0000.parquet"

    def do_GET(self):
        path = unquote(self.path).split("?")[0]
        size = len(FILES["hub parquet"])
        others = ["plain_text/validation/0000.parquet", self.FILE]
        body = {
            "/api/datasets/rajpurkar/squad/revision/refs/convert/parquet": json.dumps(
                {
                    "id": "rajpurkar/squad",
                    "sha": self.COMMIT,
                    "siblings": [{"rfilename": f} for f in others],
                }
            ).encode(),
            f"/api/datasets/rajpurkar/squad/tree/{self.COMMIT}": json.dumps(
                [{"type": "file", "path": f, "size": size, "oid": "b" * 40} for f in others]
            ).encode(),
            f"/datasets/rajpurkar/squad/resolve/{self.COMMIT}/{self.FILE}": FILES["hub parquet"],
        }.get(path)
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body or b""))
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.send_header("ETag", '"' + "b" * 40 + '"')
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_data_set_by_name_from_a_stand_in_hub_and_then_from_the_cache(tmp_path):
    def convert(name, out):
        command = [sys.executable, "-m", "layerscope", "convert", name, "--split", "train"]
        return subprocess.run(
            [*command, "--out", tmp_path / out],
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )

    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        found, missing = convert("squad", "found.json"), convert("duorc", "missing.json")
        server.shutdown()
    cached = convert("squad", "cached.json")
    for done, out in ((found, "found.json"), (cached, "cached.json")):
        assert done.returncode == 0, done.stderr
        assert read_dataset(tmp_path / out, Reading()).examples == EXPECTED
    assert missing.returncode == 1
    assert missing.stderr.startswith("Error: Could not download ibm-research/duorc")
