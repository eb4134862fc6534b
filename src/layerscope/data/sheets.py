"""Rows under a header, whether from CSV or from a workbook."""

from typing import Any

from layerscope.config.reading import Reading
from layerscope.data.columns import find_columns
from layerscope.errors import LayerscopeError, RecordError


class SheetRow(dict[str, Any]):
    """A row whose cells hold no lists, so text in it may spell one out, or mark a missing value."""


def check_header(header: list[str], source: str, reading: Reading) -> None:
    try:
        find_columns(tuple(header), reading)
    except RecordError as error:
        raise LayerscopeError(f"{source}: {error}.") from None
