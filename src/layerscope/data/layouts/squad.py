"""SQuAD: articles that hold paragraphs, which hold questions."""

from layerscope.data.layouts import Inheriting, Record, Rows, beside, objects
from layerscope.errors import RecordError


def rows(record: Record) -> Rows | None:
    if "paragraphs" not in record:
        return None
    found: Rows = []
    for number, paragraph in enumerate(objects(record, "paragraphs"), 1):
        try:
            shared = {"title": record.get("title"), "context": paragraph.get("context")}
            inherited = beside(record, "paragraphs", id_as="article_id")
            inherited |= beside(paragraph, "qas", id_as="paragraph_id")
            found += [
                Inheriting(inherited, {**question, **shared})
                for question in objects(paragraph, "qas")
            ]
        except RecordError as error:
            found.append(RecordError(f"in paragraph {number}, {error}"))
    return found
