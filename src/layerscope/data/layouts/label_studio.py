"""Label Studio's JSON export: a task's data, and what each person marked in it."""

from collections.abc import Mapping

from layerscope.data.layouts import Inheriting, Record, Rows, objects


def rows(record: Record) -> Rows | None:
    key = next((name for name in ("annotations", "completions") if name in record), None)
    if key is None or not isinstance(record.get("data"), Mapping):
        return None
    row = {"id": record.get("id"), **record["data"]}
    inherited = meta if isinstance(meta := record.get("meta"), Mapping) else {}
    finished = [each for each in objects(record, key) if not each.get("was_cancelled")]
    if not finished:
        return [Inheriting(inherited, row)]
    answers: list[Record] = []
    for value in (part.get("value") for each in finished for part in objects(each, "result")):
        if isinstance(value, Mapping) and "start" in value:
            answers.append(value)
        elif isinstance(value, Mapping) and isinstance(value.get("text"), list):
            # These were typed, not marked.
            answers += [{"text": text} for text in value["text"]]
    return [Inheriting(inherited, row | {"answers": answers})]
