"""DuoRC's own files: a plot with its questions."""

from layerscope.data.layouts import Inheriting, Record, Rows, beside, objects


def rows(record: Record) -> Rows | None:
    if "plot" not in record or "qa" not in record:
        return None
    shared = {"title": record.get("title"), "plot": record["plot"]}
    inherited = beside(record, "qa", id_as="plot_id")
    return [Inheriting(inherited, {**question, **shared}) for question in objects(record, "qa")]
