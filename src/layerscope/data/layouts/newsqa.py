"""NewsQA's JSON: a story whose questions each have the range that most people agreed on."""

from collections.abc import Mapping

from layerscope.data.layouts import Inheriting, Record, Rows, beside, objects

# What each person marked. The consensus stands for these.
_MARKS = ("answers", "validatedAnswers")


def rows(record: Record) -> Rows | None:
    if "storyId" not in record or "questions" not in record:
        return None
    found: Rows = []
    for question in objects(record, "questions"):
        row = {
            "title": record["storyId"],
            "context": record.get("text"),
            "question": question.get("q"),
        }
        if isinstance(agreed := question.get("consensus"), Mapping):
            row["answers"] = (
                [{"start": agreed["s"], "end": agreed.get("e")}] if "s" in agreed else []
            )
            row["is_impossible"] = "s" not in agreed
        inherited = beside(record, "storyId", "text", "questions")
        found.append(Inheriting(inherited | beside(question, "q", "consensus", *_MARKS), row))
    return found
