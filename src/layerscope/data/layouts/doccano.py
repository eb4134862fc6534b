"""doccano's export: a text and its question, with the marked ranges under a name of doccano's."""

from layerscope.data.cells import as_list, written_collection
from layerscope.data.columns import has_answer_column
from layerscope.data.layouts import Record, Rows, beside


def rows(record: Record) -> Rows | None:
    key = next((name for name in ("label", "labels", "entities") if name in record), None)
    if key is None or "text" not in record or has_answer_column(record):
        return None
    marked = as_list(written_collection(record[key]))
    # A list of plain words or numbers holds classes, not ranges.
    if marked is None or not all(isinstance(each, dict) or as_list(each) for each in marked):
        return None
    return [{**beside(record, key), "answers": marked}]
