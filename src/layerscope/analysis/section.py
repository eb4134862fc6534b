"""What every analysis is: a typed result that can say itself in numbers, words and pictures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from layerscope.analysis.block_roles import BlockRole
from layerscope.analysis.columns import Columns
from layerscope.analysis.features import Features, WordView
from layerscope.analysis.results.blocks import Block
from layerscope.analysis.results.charts import Chart
from layerscope.analysis.results.tables import Table
from layerscope.analysis.sample import Sample
from layerscope.data.records import Array


class Witness(NamedTuple):
    """What an analysis says of each block, to be set beside the layer map."""

    name: str
    says: list[str]
    # Where it does not bear out the trace, as a whole sentence.
    disagreement: str | None = None


class Measure(NamedTuple):
    """One number for each question, or for each question and layer, by which groups can differ."""

    name: str
    unit: str
    columns: Columns
    values: Array
    # The rows that count.
    where: Array


class Section(ABC):
    # Its heading on the page, and its word in the menu there. Without a title it has no part.
    title: ClassVar[str] = ""
    menu: ClassVar[str] = ""
    # Its part follows the explorer.
    appendix: ClassVar[bool] = False
    # Its part opens the page, and holds its own sentences.
    leads: ClassVar[bool] = False
    # A run that was only traced has no attributions.
    needs_attributions: ClassVar[bool] = True

    @staticmethod
    def features(view: WordView) -> Features:
        """Values of one example that no other analysis needs. They become `sample.attributed`."""
        return {}

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        return []

    @classmethod
    @abstractmethod
    def of(cls, sample: Sample) -> Self | None:
        """The result, or None if the analysis does not apply to this run."""

    @abstractmethod
    def entries(self) -> dict[str, Any]:
        """Its keys in summary.json. Dataclasses and arrays become objects and lists."""

    def sentences(self) -> list[str]:
        """What it found, for the top of the page and for the terminal."""
        return []

    def cautions(self) -> list[str]:
        """What a reader must know before trusting the numbers."""
        return []

    def witnesses(self, blocks: list[BlockRole]) -> list[Witness]:
        return []

    def doubts(self) -> dict[str, str]:
        """By claim: a sentence on why its support may say less than it seems to."""
        return {}

    def beside(self, sections: Sequence["Section"]) -> Self:
        """Itself, with what it takes from the other sections."""
        return self

    def tables(self) -> list[Table]:
        return []

    def charts(self) -> list[Chart]:
        return []

    def page(self) -> list[Block]:
        return [*self.charts(), *self.tables()]
