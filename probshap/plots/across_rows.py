"""Plots with the rows along the x axis. Where there are too many, neighbours are averaged."""

import math
from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from probshap.common.checks import require_choice, require_share
from probshap.plots import plot_data, style
from probshap.results import Explanation, tables, words
from probshap.results.averages import means_by_group
from probshap.results.intervals import PosteriorValues, interval
from probshap.results.sampling import read_sampling

_MOST_COLUMNS = 300
_ORDERS = {
    "given": "Rows, in their own order",
    "similarity": "Rows, with similar explanations together",
    "prediction": "Rows, by prediction",
}


def stacked_force(
    result: Explanation,
    *,
    order: str = "given",
    output: Hashable = None,
    max_features: int = 8,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each row's values, stacked above and below the base value, and its prediction as a line.

    `order` is "given", "similarity" or "prediction".
    """
    result = result.for_output(output)
    values, labels, columns = _columns(result, order, max_features, prob)
    base = np.bincount(columns, result.base_values) / np.bincount(columns)
    edges = np.r_[0, np.cumsum(np.bincount(columns))]
    ax, colors = style.axes(ax, 4.6, 8.5), _colors(len(labels), len(labels) < len(result.players))
    for side in (np.maximum, np.minimum):
        pushes = side(values.mean, 0)
        levels = base + np.vstack([0 * base, np.cumsum(pushes.T, axis=0)])
        for j, color in enumerate(colors):
            _band(ax, edges, levels[j], levels[j + 1], color)
        if values.draws is not None:
            error = np.linalg.norm(values.error * (pushes != 0), axis=-1)
            lower, upper = interval(side(values.draws, 0).sum(axis=-1), prob, error)
            _band(ax, edges, base + lower, base + upper, (style.INK, 0.35))
    ax.stairs(base, edges, baseline=None, color=style.INK, linewidth=0.7, linestyle=":")
    ax.stairs(base + values.mean.sum(axis=1), edges, baseline=None, color=style.INK, linewidth=0.9)
    keys = [Patch(color=color, linewidth=0) for color in colors]
    lines = [Line2D([], [], color=style.INK, linewidth=1, ls=kind) for kind in ("-", ":")]
    style.legend(ax, [*keys, *lines], [*labels, words.sum_name(result), words.base_name(result)])
    ax.set_ylabel(style.scale(result))
    covers = style.covers(result, prob, "Shadows at the ends of the stacks are")
    return _finish(ax, result, "Stacked", order, covers)


def heatmap(
    result: Explanation,
    *,
    order: str = "similarity",
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Every value as a colour, features by rows, with a dot where its sign is unsure.

    `order` is "similarity", "given" or "prediction".
    """
    result = result.for_output(output)
    values, labels, columns = _columns(result, order, max_features, prob)
    edges = np.r_[0, np.cumsum(np.bincount(columns))]
    ax = style.lanes(ax, labels, lane=0.36, zero=False)
    limit = np.abs(values.mean).max() or 1.0
    lanes = np.arange(len(labels) + 1) - 0.5
    mesh = ax.pcolormesh(
        edges, lanes, values.mean.T, cmap=style.DIVERGING, vmin=-limit, vmax=limit, rasterized=True
    )
    ax.hlines(lanes, 0, len(result), color="white", linewidth=1.5)
    x, y = np.nonzero(plot_data.unsure(values, prob, limit))
    size = np.clip(300 / len(values.mean), 1.2, 8)
    ax.scatter((edges[x] + edges[x + 1]) / 2, y, size, style.INK, linewidths=0)
    ax.grid(False)
    style.colorbar(ax, mesh, style.contribution(result, width=28))
    return _finish(
        ax, result, "Heatmap", order, style.covers(result, prob, "Dots mark zero inside")
    )


def _columns(
    result: Explanation, order: str, max_features: int, prob: float
) -> tuple[PosteriorValues, list[str], np.ndarray]:
    """The values by column of the plot and feature, their labels, and each row's column."""
    require_choice("order", order, _ORDERS)
    require_share("prob", prob)
    features, count = plot_data.most_important(result, max_features), len(result)
    rows = np.arange(count)
    if order != "given":
        similar = [_similarity(result.values)] if order == "similarity" else []
        rows = np.lexsort([result.predictions, *similar])
    columns = np.argsort(rows) * min(count, _MOST_COLUMNS) // count
    values = means_by_group(tables.cells(result), columns, read_sampling(result, population=False))
    return *plot_data.fold(values, plot_data.names(result), features), columns


def _similarity(values: np.ndarray) -> np.ndarray:
    """Each row's position: that of its nearest neighbour in a clustered sample of rows."""
    from scipy.cluster import hierarchy, vq

    if len(values) < 3:
        return np.zeros(len(values))
    picked = np.random.default_rng(0).permutation(len(values))[:_MOST_COLUMNS]
    anchors = values[np.sort(picked)]
    tree = hierarchy.linkage(anchors, "ward", optimal_ordering=True)
    return vq.vq(values, anchors[hierarchy.leaves_list(tree)])[0]


def _colors(count: int, folded: bool) -> list[ColorType]:
    """The series' colours except black, then paler ones, and grey for the sum of the rest."""
    colors: list[ColorType] = [(style.SERIES[j % 7], 0.4 ** (j // 7)) for j in range(count)]
    return [*colors[:-1], style.FAINT] if folded else colors


def _band(ax: Axes, edges: np.ndarray, low: np.ndarray, high: np.ndarray, color: ColorType) -> None:
    ends = np.r_[low, low[-1]], np.r_[high, high[-1]]
    ax.fill_between(edges, *ends, step="post", color=color, linewidth=0)


def _finish(ax: Axes, result: Explanation, topic: str, order: str, covers: str) -> Axes:
    count, index = len(result), result.table.index
    ax.set_xlim(0, count)
    if order == "given":
        ticks = np.unique(np.linspace(0, count - 1, 9)[1::2].round().astype(int))
        ax.set_xticks(ticks + 0.5, [style.plain(index[i], width=12) for i in ticks])
    else:
        ax.set_xticks([])
    each = f"Each column is the mean of up to {math.ceil(count / _MOST_COLUMNS):,} rows."
    size = f"{words.rows(result)}."
    notes = size, each if count > _MOST_COLUMNS else "", covers
    return style.finish(ax, style.heading(result, topic), _ORDERS[order], *notes)
