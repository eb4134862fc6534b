"""Drawing the layer map: the model from the embeddings up, with a row for each block."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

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
# In inches.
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
    for below, roles in enumerate(chart.roles):
        colours = [_ROLES[role][1] for role in roles if role in _ROLES]
        for place, colour in enumerate(colours or [PALETTE[7]]):
            width = 1 / max(1, len(colours))
            box = (place * width, below + 0.06), width, 0.88
            stack.add_patch(Rectangle(*box, color=colour, alpha=0.3 if colours else 0.14, lw=0))
        words = _ROLES[roles[0]][0] if len(roles) == len(colours) == 1 else " and ".join(roles)
        text = f"Block {below + 1}" + (f": {words}" if words else "")
        stack.text(0.03, below + 0.5, text, va="center", size=8.5 if blocks < 20 else 7.5)
    figure.legend(loc="lower center", ncols=2, bbox_to_anchor=(0.5, 0.17 / height), borderaxespad=0)
    figure.text(0.5, 0.04 / height, one_line(chart.source, 105), ha="center", size=6.5, c="grey")
    figure.suptitle(one_line(chart.title, 76), y=1 - 0.04 / height, size=10)
    return figure
