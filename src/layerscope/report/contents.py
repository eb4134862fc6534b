"""Which analyses a report holds, and the report as a value."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from layerscope.analysis.features import Features, WordView, divergence_features, word_features
from layerscope.analysis.results.charts import Chart
from layerscope.analysis.results.tables import Table
from layerscope.analysis.sample import Sample, read_sample
from layerscope.analysis.section import Section
from layerscope.analysis.sections.groups import Groups
from layerscope.config.analysis import Analysis
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import ReportInputs

# In the order of the page and of the sentences.
SECTIONS = (
    "analysis.sections.coverage:Coverage",
    "analysis.sections.layer_map:LayerMap",
    "analysis.papers.claims:Claims",
    "analysis.sections.decision:Decision",
    "analysis.sections.convergence:Convergence",
    "analysis.papers.divergence:Divergence",
    "analysis.papers.words:Words",
    "analysis.sections.classes:Classes",
    "analysis.papers.distances:Distances",
    "analysis.papers.quantifiers:Quantifiers",
    "analysis.sections.scores:Scores",
    "analysis.sections.errors:Errors",
    "analysis.papers.layer_roles:Roles",
    "checks.section:Checks",
)

Kind = TypeVar("Kind", bound=Section)


@dataclass(frozen=True)
class Report:
    sections: list[Section]

    def __getitem__(self, kind: type[Kind]) -> Kind:
        return next(each for each in self.sections if isinstance(each, kind))

    def __contains__(self, kind: type[Section]) -> bool:
        return any(isinstance(each, kind) for each in self.sections)

    def entries(self) -> dict[str, Any]:
        return {key: value for each in self.sections for key, value in each.entries().items()}

    def sentences(self) -> list[str]:
        """All but those of a section that leads the page."""
        return [text for each in self.sections if not each.leads for text in each.sentences()]

    def cautions(self) -> list[str]:
        return [sentence for each in self.sections for sentence in each.cautions()]

    def tables(self) -> list[Table]:
        return [table for each in self.sections for table in each.tables()]

    def charts(self) -> list[Chart]:
        return [chart for each in self.sections for chart in each.charts() if chart.has_data]


def analyse(
    folder: RunFolder,
    manifest: Manifest,
    analysis: Analysis,
    visit: Callable[[WordView], None] = lambda view: None,
    inputs: ReportInputs | None = None,
) -> tuple[Sample, Report]:
    """Every analysis, from one pass over the run. `visit` sees each example on the way."""
    kinds: list[type[Section]] = [pkgutil.resolve_name(f"layerscope.{name}") for name in SECTIONS]

    def features(view: WordView, source: str = "main") -> Features:
        if source == "main":
            visit(view)
        own = word_features(view) | divergence_features(view, manifest.sampling.seed)
        return own | {name: value for kind in kinds for name, value in kind.features(view).items()}

    def possible(sample: Sample) -> list[type[Section]]:
        return [kind for kind in kinds if sample.attributed or not kind.needs_attributions]

    def sections_of(sample: Sample) -> list[Section]:
        sections = [section for kind in possible(sample) if (section := kind.of(sample))]
        return [section.beside(sections) for section in sections]

    sample = read_sample(folder, manifest, analysis, features, inputs)
    sections = sections_of(sample)
    if analysis.by:
        measures = [each for kind in possible(sample) for each in kind.measures(sample)]
        # They answer the user's own question, so they come right after the layer map.
        place = 1 + max(index for index, each in enumerate(sections) if each.leads)
        sections.insert(place, Groups.across(sample, measures, sections_of))
    return sample, Report(sections)
