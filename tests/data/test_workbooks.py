"""A workbook is read as its author sees it."""

from datetime import date

import openpyxl
import pytest

from layerscope import LayerscopeError
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.labels import read_labels
from layerscope.data.number_formats import shown_number


@pytest.fixture
def read(tmp_path):
    def read(*rows, formats=None, merged=(), **options):
        book = openpyxl.Workbook()
        for row in (["id", "question", "context", "answer", "group"], *rows):
            book.active.append(row)
        for cell, number_format in (formats or {}).items():
            book.active[cell].number_format = number_format
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "a.xlsx")
        return read_dataset(tmp_path / "a.xlsx", Reading(**options)).examples

    return read


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.07, "0%", "7%"),
        (0.125, "0.0%", "12.5%"),
        (2.5, "0", "3"),
        (1.005, "0.00", "1.01"),
        (42, "00000", "00042"),
        (1200, "#,##0", "1,200"),
        (3, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "$3.00"),
        (-3, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($3.00)"),
        (1500, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_);_(@_)', "$1,500"),
        (-3, "[$£-809]0", "-£3"),
        (8, "0\\ [$€-407]", "8 €"),
        (8, '0"%"', "8%"),
        (12000, "0.00E+00", "1.20E+04"),
        (0.5, "# ?/?", None),
        (12000, "0,", None),
        (5551234, "000-0000", None),
    ],
)
def test_what_a_format_shows(value, number_format, shown):
    assert shown_number(value, number_format) == shown


def test_a_formatted_number_is_the_text_that_it_shows(read):
    rows = [[n, "Q?", "In week 2 it rose 200%, to $2.00.", 2, 0.5] for n in (4, 5)]
    formats = {"A2": "000", "D2": "0%", "D3": '"$"0.00', "E2": "0%"}
    assert [(e.id, e.gold, e.meta) for e in read(*rows, formats=formats)] == [
        ("004", ("200%",), {"group": 0.5}),
        ("5", ("$2.00",), {"group": 0.5}),
    ]
    with pytest.raises(LayerscopeError, match="row 2: cell D2 shows the number 2 in the format"):
        read(*rows, formats={"D2": "# ?/?"})


def test_a_merged_value_belongs_to_all_its_rows(read):
    rows = [[1, "Who?", "Al ran.", "Al", "easy"], [2, "Who ran?"], [], [3, "Who?", "Bo ran.", "Bo"]]
    found = read(*rows, merged=["C2:C4", "D2:D3", "E2:E3"])
    merged = ("Al ran.", ("Al",), {"group": "easy"})
    assert [(e.context, e.gold, e.meta) for e in found] == [
        merged,
        merged,
        ("Bo ran.", ("Bo",), {}),
    ]


def test_a_heading_across_the_table_is_no_question(read):
    found = read(["Part 1"], [1, "Who?", "Al ran.", "Al"], merged=["A2:E2"], faults="skip")
    assert [example.id for example in found] == ["1"]


@pytest.mark.parametrize("column", "ABCD")
def test_an_error_cell_is_a_fault_unless_its_column_is_the_users_own(read, column):
    row = [1, "Who?", "Al ran.", "Al", "#DIV/0!"]
    assert read(row)[0].meta == {}
    row["ABCD".index(column)] = "#VALUE!"
    with pytest.raises(LayerscopeError, match=f"cell {column}2 holds the error #VALUE!"):
        read(row)


def test_a_date_in_the_users_column_reads_as_in_a_csv(read):
    assert read([1, "Who?", "Al ran.", "Al", date(2021, 3, 4)])[0].meta == {"group": "2021-03-04"}


def test_none_is_a_label_among_texts_and_a_missing_value_among_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("id,hedge,region,age\na,None,NA,NA\nb,Strong,EU,31\n")
    assert read_labels(tmp_path / "a.csv") == {
        "a": {"hedge": "None", "region": "NA"},
        "b": {"hedge": "Strong", "region": "EU", "age": 31},
    }


def test_a_formula_without_a_stored_value_is_no_blank_answer(read):
    with pytest.raises(LayerscopeError, match="cell D2 holds a formula whose value was never"):
        read([1, "Q?", "It is 4.", "=2+2"])
    with pytest.raises(LayerscopeError, match="cell B3 holds a formula"):
        read([1, "Q?", "It is 4.", 4], [None, "=B2", "=C2"])
    assert read([1, "Q?", "It is 4.", 4, "=2+2"])[0].gold == ("4",)
