"""MRQA: a passage with its questions, whose spans include their end."""

from collections.abc import Mapping
from typing import Any

from layerscope.data.cells import as_list, as_offset, written_collection
from layerscope.data.layouts import Inheriting, Record, Rows, beside, objects
from layerscope.errors import RecordError

# These repeat the text, and are no columns of the user's.
_TOKENS = ("context_tokens", "question_tokens")


def rows(record: Record) -> Rows | None:
    if set(record) == {"header"}:
        return []
    if "context" not in record:
        return None
    if "qas" not in record:
        # The hub has a record for each question.
        return [_mrqa_row(record, record["context"])] if "detected_answers" in record else None
    found: Rows = []
    for question in objects(record, "qas"):
        try:
            inherited = beside(record, "qas", *_TOKENS, id_as="paragraph_id")
            found.append(Inheriting(inherited, _mrqa_row(question, record["context"])))
        except RecordError as error:
            found.append(RecordError(f"in question {question.get('qid')!r}, {error}"))
    return found


def _mrqa_row(question: Record, context: Any) -> Record:
    if "detected_answers" not in question:
        return {**question, "context": context}
    answers = []
    for detected in _detected_answers(question):
        text = str(detected.get("text"))
        for span in as_list(detected.get("char_spans")) or []:
            match [as_offset(edge) for edge in as_list(span) or ()]:
                case [int(first), int(last)]:
                    # The span includes its end, and the text may differ in case and spacing.
                    found = str(context)[first : last + 1]
                    same = _letters(found) == _letters(text)
                    answers.append({"text": found if same else text, "answer_start": first})
                case _:
                    raise RecordError(f"the span {span!r} is not two whole numbers")
    accepted = question.get("answers")
    return {
        **beside(question, "detected_answers", *_TOKENS),
        "context": context,
        "answers": answers or accepted,
        "accepted_answers": accepted,
    }


def _detected_answers(question: Record) -> list[Record]:
    """The hub keeps a list for each field, where MRQA's own files keep a list of objects."""
    found = written_collection(question["detected_answers"])
    if not isinstance(found, Mapping):
        return objects({"detected_answers": found}, "detected_answers")
    try:
        return [
            {
                "text": text,
                "char_spans": list(
                    zip(as_list(spans["start"]) or (), as_list(spans["end"]) or (), strict=True)
                ),
            }
            for text, spans in zip(found["text"], found["char_spans"], strict=True)
        ]
    except (KeyError, TypeError, ValueError):
        raise RecordError("'detected_answers' lacks a start and an end for each text") from None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
