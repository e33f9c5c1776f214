"""Counterfactual predictions beside the factual ones."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from probshap.plots import dependence, plot_data, style
from probshap.results import Counterfactual, descriptions, tables, words
from probshap.results.selecting import find_row

_MOST_LISTED_ROWS = 25


def counterfactual(
    result: Counterfactual, row: Hashable, max_rows: int, prob: float, ax: Axes | None
) -> Axes:
    """`result` has one output."""
    result = result if row is None else result.take(find_row(result, row))
    some, sampled = plot_data.sample(result, max_rows)
    covers = style.covers(some, prob)
    if len(some) <= _MOST_LISTED_ROWS:
        ax, xlabel = _listed(ax, some, prob), style.scale(some)
        note = (
            "Circles are factual and diamonds counterfactual. Their differences are on the right."
        )
    else:
        ax, note = _scattered(ax, some, prob), sampled or f"{words.rows(some)}."
        xlabel = style.plain(f"Factual {words.scale(some)}", lines=3)
    title = f"Counterfactual, with {result.condition}"
    return style.finish(ax, title, xlabel, note, covers, descriptions.COUNTERFACTUAL)


def _listed(ax: Axes | None, result: Counterfactual, prob: float) -> Axes:
    """A lane for each row, with a line from its factual to its counterfactual prediction."""
    ax = style.lanes(ax, list(result.table.index), zero=False)
    y, differences = np.arange(len(result)), tables.cells(result.difference)
    colors = style.by_sign(differences.mean)
    ax.hlines(y, result.predictions, result.values, colors, linewidth=5, alpha=0.4)
    style.whiskers(ax, y, *tables.cells(result).bounds(prob))
    ax.plot(result.predictions, y, "o", color=style.MUTED, mfc="white", zorder=4)
    ax.plot(result.values, y, "D", color=style.INK, markersize=4, zorder=5)
    style.margin(ax, style.figures(differences, prob, np.abs(differences.mean).max()))
    return ax


def _scattered(ax: Axes | None, result: Counterfactual, prob: float) -> Axes:
    ax = style.axes(ax, 4.6)
    style.number_axis(ax)
    differences, color = tables.cells(result.difference), to_rgba_array(style.NEGATIVE)
    dependence.points(ax, differences, result.predictions, color, prob)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=1)
    ax.set_ylabel("Counterfactual less factual")
    return ax
