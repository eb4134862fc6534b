"""FARM's input: a text with a list of questions, each a string or an object."""

from collections.abc import Mapping

from layerscope.data.cells import as_list
from layerscope.data.layouts import Inheriting, Record, Rows, beside


def rows(record: Record) -> Rows | None:
    key = "qas" if "qas" in record else "questions"
    questions = as_list(record.get(key))
    if not questions or not ("text" in record or "context" in record):
        return None
    if key == "qas" and "context" in record and not isinstance(questions[0], str):
        # That is a paragraph as SQuAD and MRQA have them.
        return None
    shared = {"context": record.get("context", record.get("text")), "title": record.get("title")}
    inherited = beside(record, key, "text", id_as="document_id")
    return [
        Inheriting(
            inherited, {**(each if isinstance(each, Mapping) else {"question": each}), **shared}
        )
        for each in questions
    ]
