"""FARM's input: a text with a list of questions, each a string or an object."""

from collections.abc import Mapping

from layerscope.reading.cells import as_list
from layerscope.reading.layouts import Record, Rows


def rows(record: Record) -> Rows | None:
    key = "qas" if "qas" in record else "questions"
    questions = as_list(record.get(key))
    if not questions or not ("text" in record or "context" in record):
        return None
    if key == "qas" and "context" in record and not isinstance(questions[0], str):
        # That is a paragraph as SQuAD and MRQA have them.
        return None
    shared = {"context": record.get("context", record.get("text")), "title": record.get("title")}
    return [
        {**question, **shared}
        if isinstance(question, Mapping)
        else {"question": question, **shared}
        for question in questions
    ]
