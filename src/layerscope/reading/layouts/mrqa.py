"""MRQA: a passage with its questions, whose spans include their end."""

from typing import Any

from layerscope.errors import RecordError
from layerscope.reading.cells import as_list
from layerscope.reading.layouts import Record, Rows, objects


def rows(record: Record) -> Rows | None:
    if set(record) == {"header"}:
        return []
    if "qas" not in record or "context" not in record:
        return None
    found: Rows = []
    for question in objects(record, "qas"):
        try:
            found.append(_mrqa_row(question, record["context"]))
        except RecordError as error:
            found.append(RecordError(f"in question {question.get('qid')!r}, {error}"))
    return found


def _mrqa_row(question: Record, context: Any) -> Record:
    if "detected_answers" not in question:
        return {**question, "context": context}
    answers = []
    for detected in objects(question, "detected_answers"):
        text = str(detected.get("text"))
        for span in as_list(detected.get("char_spans")) or []:
            match as_list(span):
                case [int(first), int(last)]:
                    # The span includes its end, and the text may differ in case and spacing.
                    found = str(context)[first : last + 1]
                    same = _letters(found) == _letters(text)
                    answers.append({"text": found if same else text, "answer_start": first})
                case _:
                    raise RecordError(f"the span {span!r} is not two whole numbers")
    accepted = question.get("answers")
    return {
        **question,
        "context": context,
        "answers": answers or accepted,
        "accepted_answers": accepted,
    }


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
