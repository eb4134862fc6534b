"""Which kinds of error the model makes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.analysis.results.blocks import Block, Note, Unfolded
from layerscope.analysis.results.estimate import Counted
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count, listed
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Section
from layerscope.readers.span.misses import ERRORS


@dataclass(frozen=True)
class Errors(Section):
    title, menu = "Kinds of error", "Errors"

    # By kind: the % of the answers, and their number.
    kinds: dict[str, Counted]

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        columns = sample.answered
        errors, where = columns["error"], columns["general"] & (columns["error"] != "")
        if sample.manifest.format_version == 1:
            # Release 0.1.0 kept no passage for a question that it only answered.
            where &= np.isin(columns["id"], sample.attributed["id"])
        kinds = {
            kind: Counted.around(
                columns.bootstrap.estimate(100.0 * (errors == kind), where),
                count=int((where & (errors == kind)).sum()),
            )
            for kind in ERRORS
        }
        return cls(kinds) if where.any() else None

    def entries(self) -> dict[str, Any]:
        return {"errors": self.kinds}

    def sentences(self) -> list[str]:
        wrong = {kind: e.count for kind, e in self.kinds.items() if e.count and kind != "none"}
        if not wrong:
            return []
        most = sorted(wrong, key=lambda kind: -wrong[kind])[:3]
        parts = listed([f"in {wrong[kind]:,} {ERRORS[kind]}" for kind in most])
        return [f"Of {count(sum(wrong.values()), 'wrong answer')}, {parts}."]

    def tables(self) -> list[Table]:
        rows = [[kind, each.count, each.at(), ERRORS[kind]] for kind, each in self.kinds.items()]
        columns = ["error", "answers", "% of answers", "meaning"]
        return [Table("errors", "The answers by kind of error", columns, rows)]

    def page(self) -> list[Block]:
        note = Note(
            "An answer has the first kind that applies. `report --by error` makes every analysis "
            "for each kind, and the explorer filters by it."
        )
        return [note, Unfolded(self.tables()[0])]
