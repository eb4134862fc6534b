"""A chart of curves, described once and drawn by both the figures and the page."""

from dataclasses import dataclass
from typing import Any, Literal

from layerscope.records import TOKEN_CATEGORIES

# Okabe and Ito's palette, which colour-blind readers can tell apart; grey replaces its yellow.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
CATEGORY_COLOURS = dict(
    zip(TOKEN_CATEGORIES, (PALETTE[0], "#000000", PALETTE[2], PALETTE[1], "#c4c4c4"), strict=True)
)


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    x: list[float]
    mean: list[float | None]
    low: list[float | None] | None = None
    high: list[float | None] | None = None
    style: Literal["measured", "chance", "published"] = "measured"


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    y_label: str
    series: list[Series]
    x_label: str = "layer"
    from_zero: bool = True


def measured(name: str, index: int, x: list[Any], estimate: dict[str, Any]) -> Series:
    colour = PALETTE[index % len(PALETTE)]
    return Series(name, colour, x, estimate["mean"], estimate["low"], estimate["high"])


def has_data(chart: Chart) -> bool:
    ours = (each.mean for each in chart.series if each.style == "measured")
    return any(value is not None for values in ours for value in values)
