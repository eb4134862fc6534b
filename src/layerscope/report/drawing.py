"""The kinds of figure, drawn with matplotlib."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from layerscope.records import TOKEN_CATEGORIES
from layerscope.report.curves import CATEGORY_COLOURS, PALETTE, Chart
from layerscope.report.explorer import Entry, entry_importance
from layerscope.report.wording import one_line

_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei")
_LINE_STYLES = {"measured": "-", "chance": ":", "published": "--"}
_MARKERS = "os^Dv<>P"
_MOST_LAYERS_WITH_VALUES = 13


@contextmanager
def figure_style() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    style: Any = {
        # Users' text must never be read as mathematics or TeX.
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def render(figure: Figure) -> dict[str, bytes]:
    """The figure's files, by ending."""
    FigureCanvasAgg(figure)
    # Laid out once, not once for each format.
    figure.tight_layout()
    figure.set_layout_engine(None)
    files = {}
    options: Any
    for ending, options in {
        "png": {"dpi": 150},
        "pdf": {"metadata": {"CreationDate": None}},
    }.items():
        output = io.BytesIO()
        figure.savefig(output, format=ending, **options)
        files[ending] = output.getvalue()
    return files


def _grid(panels: int, columns: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(width * columns, height * rows))
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(panels)]


def heatmaps(maps: dict[str, Any], title: str, *, values: bool = True, columns: int = 3) -> Figure:
    """Layer-by-layer maps on one colour scale."""
    arrays = {name: np.array(matrix, float) for name, matrix in maps.items()}
    top = max(np.nanmax(array) for array in arrays.values()) or 1
    figure, panels = _grid(len(maps), columns, *((5.2, 4.6) if values else (3.7, 3.2)))
    for axes, (name, array) in zip(panels, arrays.items(), strict=True):
        image = axes.imshow(array, cmap="cividis", vmin=0, vmax=top, interpolation="none")
        ticks = range(0, len(array), math.ceil(len(array) / (13 if values else 7)))
        axes.set(
            title=one_line(name, 48), xticks=ticks, yticks=ticks, xlabel="layer", ylabel="layer"
        )
        figure.colorbar(image, ax=axes, shrink=0.8, label="bits")
        if values and len(array) <= _MOST_LAYERS_WITH_VALUES:
            for (row, column), value in np.ndenumerate(array):
                # The map is symmetric, so half of it says all.
                if column < row and np.isfinite(value):
                    colour = "white" if value < 0.55 * top else "black"
                    text = f"{value:.2f}".removeprefix("0")
                    axes.text(
                        column,
                        row,
                        text,
                        ha="center",
                        va="center",
                        color=colour,
                        size=7,
                        in_layout=False,
                    )
    figure.suptitle(title)
    return figure


def curves(chart: Chart) -> Figure:
    figure, [axes] = _grid(1, 1, 7, 3.8)
    ours = [series for series in chart.series if series.style != "published"]
    colours = list(dict.fromkeys(series.colour for series in ours))
    for series in ours:
        style: dict[str, Any] = {"color": series.colour, "linestyle": _LINE_STYLES[series.style]}
        if series.style == "measured":
            marker = _MARKERS[colours.index(series.colour)]
            style |= {"marker": marker, "markersize": 4, "label": " " + one_line(series.name, 32)}
        axes.plot(series.x, np.array(series.mean, float), **style)
        if series.low:
            bounds = np.array([series.low, series.high], float)
            axes.fill_between(series.x, *bounds, color=series.colour, alpha=0.14, linewidth=0)
    if any(series.style == "chance" for series in ours):
        axes.plot([], [], ":", color="grey", label=" chance")
    axes.set(title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label)
    if all(isinstance(x, int) for x in ours[0].x):
        axes.xaxis.get_major_locator().set_params(integer=True)
    if chart.from_zero:
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def top_words(entry: Entry) -> Figure:
    """Each layer's top words, shaded by their importance."""
    words, importance = entry["passage"][1::2], entry_importance(entry)
    shades = np.full((len(entry["top"]), max(1, *map(len, entry["top"]))), np.nan)
    figure, [axes] = _grid(1, 1, 1.8 + 1.3 * shades.shape[1], 1.3 + 0.32 * len(shades))
    for layer, top in enumerate(entry["top"]):
        shades[layer, : len(top)] = 100 * importance[layer, top]
        for place, word in enumerate(top):
            weight = "bold" if entry["marks"][word] == "a" else "normal"
            axes.text(
                place, layer, one_line(words[word], 15), ha="center", va="center", weight=weight
            )
    pale = matplotlib.colors.LinearSegmentedColormap.from_list("", ["#ffffff", PALETTE[4]])
    image = axes.imshow(shades, cmap=pale, vmin=0, aspect="auto", interpolation="none")
    figure.colorbar(image, ax=axes, label="% of importance")
    axes.set(
        yticks=range(len(shades)),
        ylabel="layer",
        xticks=[],
        xlabel="top words; the answer's in bold",
    )
    axes.set_title(
        f"{one_line(''.join(entry['question']), 80)}\n{one_line(entry['explained'], 80)}"
    )
    return figure


def projections(projection: Entry, method: str, title: str) -> Figure:
    layers = np.array(projection["points"][method])
    categories, numerical = np.array(projection["categories"]), np.array(projection["numerical"])
    figure, panels = _grid(len(layers) + 1, 4 if len(layers) < 9 else 5, 2.6, 2.7)
    key = panels.pop()
    for layer, (axes, points) in enumerate(zip(panels, layers, strict=True)):
        order = np.argsort(-categories, kind="stable")
        colours = np.array(list(CATEGORY_COLOURS.values()))[categories[order]]
        axes.scatter(*points[order].T, c=colours, s=16, linewidths=0)
        axes.scatter(
            *points[numerical].T,
            marker="s",
            s=42,
            facecolors="none",
            edgecolors="black",
            linewidths=0.6,
        )
        for token in np.flatnonzero(categories == TOKEN_CATEGORIES.index("answer"))[:3]:
            name = one_line(projection["tokens"][token], 14)
            axes.annotate(
                name, points[token], (4, 3), textcoords="offset points", size=7, in_layout=False
            )
        axes.set(
            title=f"layer {layer}",
            xticks=[],
            yticks=[],
            aspect="equal",
            xlim=(-50, 1050),
            ylim=(1050, -50),
        )
        axes.spines[:].set(visible=True, color="#cccccc")
    for name, colour in CATEGORY_COLOURS.items():
        key.scatter([], [], c=colour, label="answer's sentence" if name == "sentence" else name)
    key.scatter([], [], marker="s", facecolors="none", edgecolors="black", label="numerical")
    key.legend(loc="center")
    key.axis("off")
    figure.suptitle(one_line(title, 110))
    return figure


def effects(rows: Sequence[tuple[str, str, dict[str, Any]]], title: str) -> Figure:
    """Estimates with their intervals, in a panel for each unit. A row is (unit, name, estimate)."""
    units = list(dict.fromkeys(unit for unit, _, _ in rows))
    heights = [1 + sum(row[0] == unit for row in rows) for unit in units]
    figure = Figure(figsize=(9.5, 0.6 + 0.25 * sum(heights) + 0.45 * len(units)))
    panels = figure.subplots(len(units), height_ratios=heights, squeeze=False)[:, 0]
    for axes, unit in zip(panels, units, strict=True):
        names, estimates = zip(*(row[1:] for row in rows if row[0] == unit), strict=True)
        mean, low, high = np.array(
            [[e[k] for e in estimates] for k in ("mean", "low", "high")], float
        )
        axes.hlines(range(len(names)), low, high, color=PALETTE[0])
        axes.plot(mean, range(len(names)), "o", color=PALETTE[0], markersize=4)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(names)), [one_line(name, 90) for name in names])
        axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=unit)
    figure.suptitle(title)
    return figure
