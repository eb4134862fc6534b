"""Drawing the layer map: the model from the embeddings up, with a row for each block."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from layerscope.analysis.block_roles import roles_in_words
from layerscope.analysis.results.charts import PALETTE, LayerMapChart
from layerscope.analysis.results.wording import one_line

# Each group's name in the legend, colour, marker and width of line.
_GROUPS = {
    "question": ("question", PALETTE[0], "o", 2.2),
    "answers": ("the two answers", PALETTE[1], "s", 2.2),
    "passage": ("rest of the passage", PALETTE[2], "^", 1.1),
    "special": ("special tokens", PALETTE[7], "D", 1.1),
}
_ROLES = {
    "reads": ("reads the question", PALETTE[0]),
    "picks": ("picks the answer", PALETTE[1]),
}
_LONGEST_LARGE_LABEL = 30
# These sizes are in inches. The two panels each have a left edge and a width.
_WIDTH, _TOP, _BOTTOM, _CURVES, _BLOCKS = 5.4, 0.32, 1.12, (0.5, 2.75), (3.35, 2.0)


def draw_layer_map(chart: LayerMapChart) -> Figure:
    blocks = len(chart.roles)
    tall = min(0.36 * max(blocks, 4), 1.8 + 0.11 * blocks)
    height = _TOP + tall + _BOTTOM
    figure = Figure(figsize=(_WIDTH, height))
    curves, stack = (
        figure.add_axes((left / _WIDTH, _BOTTOM / height, width / _WIDTH, tall / height))
        for left, width in (_CURVES, _BLOCKS)
    )
    layers = range(blocks + 1)
    for group, share in chart.shares.items():
        name, colour, marker, width = _GROUPS[group]
        curves.fill_betweenx(layers, share.low, share.high, color=colour, alpha=0.16, linewidth=0)
        look: dict[str, Any] = {"marker": marker, "markersize": 1.4 + width, "linewidth": width}
        curves.plot(share.mean, layers, color=colour, label=name, clip_on=False, **look)
    curves.set(
        ylim=(0, blocks), yticks=layers[:: 1 + blocks // 20], ylabel="layer (0 is the embeddings)"
    )
    curves.set_xlabel("share of the choice between two answers")
    curves.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    curves.grid(axis="y", alpha=0.3)
    stack.set(xlim=(0, 1), ylim=(0, blocks))
    stack.axis("off")
    for index in range(blocks):
        _draw_block(stack, chart, index)
    if not any(chart.roles) and not any(chart.possible):
        stack.text(0.5, -0.1, "change of each share, in points", ha="center", va="top", size=8)
    figure.legend(loc="lower center", ncols=2, bbox_to_anchor=(0.5, 0.17 / height), borderaxespad=0)
    figure.text(0.5, 0.04 / height, one_line(chart.source, 105), ha="center", size=6.5, c="grey")
    figure.suptitle(one_line(chart.title, 76), y=1 - 0.04 / height, size=10)
    return figure


def _draw_block(stack: Any, chart: LayerMapChart, index: int) -> None:
    """One block's box, with its roles, or else with how the two main shares change across it."""
    roles, possible = chart.roles[index], chart.possible[index] if chart.possible else ()
    looks: list[dict[str, Any]]
    if roles or possible:
        alone = len(roles) == 1 and not possible and roles[0] in _ROLES
        words = _ROLES[roles[0]][0] if alone else roles_in_words(roles, possible)
        looks = [{"color": _ROLES[role][1], "alpha": 0.3} for role in roles if role in _ROLES]
        looks += [
            {"facecolor": "none", "edgecolor": _ROLES[role][1], "alpha": 0.5, "hatch": "////"}
            for role in possible
            if role in _ROLES
        ]
    else:
        question, answers = (np.diff(chart.shares[n].mean)[index] for n in ("question", "answers"))
        words = f"question {100 * question:+z.0f}, answers {100 * answers:+z.0f}"
        looks = [
            {"color": _ROLES[role][1], "alpha": 0.5 * float(np.clip(change, 0, 1))}
            for role, change in (("reads", -question), ("picks", answers))
        ]
    stack.add_patch(Rectangle((0, index + 0.06), 1, 0.88, color=PALETTE[7], alpha=0.12, lw=0))
    for place, look in enumerate(looks):
        width = 1 / len(looks)
        stack.add_patch(Rectangle((place * width, index + 0.06), width, 0.88, lw=0, **look))
    text = f"Block {index + 1}: {words}"
    # The smaller size fits the longest label, which names two possible roles, into the box.
    size = 8.5 if len(text) <= _LONGEST_LARGE_LABEL and len(chart.roles) < 20 else 7
    stack.text(0.03, index + 0.5, text, va="center", size=size)
