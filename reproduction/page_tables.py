"""Putting the tables that are made from the kept summaries into docs/reproduction.md."""

import re
from pathlib import Path

import claim_tables
import map_tables
import published_tables

PAGE = Path(__file__).parents[1] / "docs" / "reproduction.md"
TABLES = {
    table.__name__: table
    for module in (claim_tables, map_tables, published_tables)
    for table in module.TABLES
}
_MARKED_TABLE = re.compile(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*")


def _markdown(name: str) -> str:
    heading, *lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in TABLES[name]()]
    return "".join([heading, "|---" * (heading.count("|") - 1) + "|\n", *lines])


def with_tables(page: str) -> str:
    """The page, with the table under each `<!-- table: NAME -->` made anew."""
    return _MARKED_TABLE.sub(lambda found: found[1] + _markdown(found[2]), page)
