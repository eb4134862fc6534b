"""Frames of pandas and polars, and splits of the datasets library."""

import pandas
import pytest

from layerscope import LayerscopeError
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.labels import read_labels

RECORDS = [
    {"id": id, "question": "Who?", "context": "Al met Bo.", "level": level}
    | {"answers": {"text": [text], "answer_start": [start]}}
    for id, text, start, level in (("oak-3", "Al", 0, 1), ("elm-9", "Bo", 7, 2))
]
RIGHT = [("oak-3", ((0, 2),), {"level": 1}), ("elm-9", ((7, 9),), {"level": 2})]
INDEXED = pandas.DataFrame(RECORDS).set_index("id")


def read(source):
    return [(e.id, e.gold_spans, e.meta) for e in read_dataset(source, Reading()).examples]


@pytest.mark.parametrize(
    "frame",
    [
        INDEXED,
        INDEXED.rename_axis(None),
        INDEXED.set_index("level", append=True),
        pandas.DataFrame(RECORDS).set_index("id", drop=False),
        pandas.DataFrame(RECORDS, index=["x", "y"]),
    ],
    ids=["named", "unnamed", "two levels", "also a column", "beside a column of ids"],
)
def test_a_frames_index_holds_ids(frame):
    assert read(frame) == RIGHT


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_an_index_that_was_saved_as_json(tmp_path, orient):
    INDEXED.to_json(tmp_path / "a.json", orient=orient)
    assert read(tmp_path / "a.json") == RIGHT


def test_an_index_that_parquet_holds_as_a_range(tmp_path):
    INDEXED.set_axis(pandas.RangeIndex(10, 30, 10, name="id")).to_parquet(tmp_path / "a.parquet")
    assert [id for id, _, _ in read(tmp_path / "a.parquet")] == ["10", "20"]


def test_labels_in_an_indexed_frame():
    assert read_labels(INDEXED[["level"]]) == {id: meta for id, _, meta in RIGHT}


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(LayerscopeError, match="two columns named 'context'"):
        read(INDEXED[["question", "context", "context"]])


def test_polars():
    frame = pytest.importorskip("polars").DataFrame(RECORDS)
    assert read(frame) == read(frame.lazy()) == RIGHT


@pytest.mark.parametrize("form", [None, "pandas", "numpy", "arrow", "polars", "torch"])
def test_a_split_in_any_format(form):
    datasets = pytest.importorskip("datasets")
    if form == "polars":
        pytest.importorskip("polars")
    split = datasets.Dataset.from_list(RECORDS).with_format(form)
    assert read(split) == RIGHT
    assert read(split[:2]) == RIGHT
    assert read(split.select([1])) == RIGHT[1:]
    assert read(split.to_iterable_dataset().with_format(form)) == RIGHT
    with pytest.raises(LayerscopeError, match=r"the splits \['train'\]. Give one"):
        read(datasets.DatasetDict(train=split))
