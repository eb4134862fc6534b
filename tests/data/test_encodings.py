from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope import LayerscopeError
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.labels import read_labels
from layerscope.data.text_files import decode


def read(tmp_path, passage, **options):
    (tmp_path / "a.csv").write_bytes(b"question,context\n?," + passage + b"\n")
    return read_dataset(tmp_path / "a.csv", Reading(**options))


@pytest.mark.parametrize(
    "passage",
    [
        "He wrote «çà…» twice.",
        "Lunch at the café by the station costs €5 on weekdays.",
        "A população de São João não é grande.",
        "Søren så en blå færge på øen.",
        "Niccolò è più in là.",
        "Die Straße ist „groß“ für Jürgen.",
    ],
)
def test_a_western_file_is_read_with_a_doubt_that_names_no_folder(tmp_path, passage):
    dataset = read(tmp_path, passage.encode("cp1252"))
    assert dataset.examples[0].context == passage
    assert dataset.doubts[0].startswith("a.csv is not UTF-8, and was read as Windows-1252.")


@pytest.mark.parametrize(
    ("passage", "encoding"),
    [
        ("Poznań jest starym miastem nad rzeką i ma bardzo znany rynek.", "cp1250"),
        ("Győr egy régi város a folyó mellett és sok ember él ott.", "cp1250"),
        ("Ayşe dün dağa çıktı ve bütün şehri gördü.", "cp1254"),
        ("Иван пришёл домой поздно вечером.", "cp1251"),
        ("東京は日本の首都です。", "cp932"),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(tmp_path, passage, encoding):
    with pytest.raises(LayerscopeError, match=r"not look like Windows-1252.*--encoding"):
        read(tmp_path, passage.encode(encoding))
    named = read(tmp_path, passage.encode(encoding), encoding=encoding)
    assert (named.examples[0].context, named.doubts) == (passage, ())


@pytest.mark.parametrize("padding", [0, 2000])
def test_utf_8_with_a_stray_byte_is_refused(tmp_path, padding):
    with pytest.raises(LayerscopeError, match="--encoding"):
        read(tmp_path, b"Plain words. " * padding + "Besançon".encode() + b" is Al\x92s town.")


def test_a_byte_order_mark_is_never_read_as_windows_1252():
    data = "id,question\n".encode("utf-8-sig") + b"Plain words. " * 100 + b"Al\x92s"
    with pytest.raises(LayerscopeError, match="--encoding"):
        decode(data, Path("a.csv"))


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8", "utf-16"])
def test_one_named_encoding_serves_labels_in_it_and_in_unicode(tmp_path, saved_as):
    (tmp_path / "labels.csv").write_text("id,тема\na,спорт\n", saved_as)
    assert read_labels(tmp_path / "labels.csv", "cp1251") == {"a": {"тема": "спорт"}}


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1), st.booleans())
def test_any_unicode_text_is_decoded_as_it_was_written(text, wide):
    text = f"Who? {text}"
    assert decode(text.encode("utf-16" if wide else "utf-8"), Path("a.txt")) == text
