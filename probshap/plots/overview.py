"""Plots with a lane for each feature, over all rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.patches import Patch

from probshap.plots import picking, style
from probshap.results import Explanation, words
from probshap.results.cells import as_levels, as_numbers, player_cells
from probshap.results.tables import Posterior, row_mean

_SWARM_BINS = 90


def bar(
    result: Explanation,
    *,
    signed: bool = False,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's mean absolute value over the rows, or with `signed` its mean value.

    Several outputs stand side by side, unless `output` picks one.
    """
    result = result if output is None else result.for_output(output)
    covers, means = style.covers(result, prob), picking.averaged(result, absolute=not signed)
    sizes = np.abs(means.mean).reshape(len(means.mean), -1).sum(axis=1)
    order, names = picking.largest(sizes, max_features), picking.names(result)
    labels = [names[j] for j in order]
    if len(result.outputs) > 1:
        series = {label: means[k][order] for k, label in enumerate(result.outputs)}
        ax = grouped_bars(ax, labels, series, prob)
        ax.get_legend().set_title(words.output_noun(result))  # type: ignore[union-attr]
    else:
        ax = style.lanes(ax, labels)
        style.bars(ax, means[order], prob, signed)
    xlabel = style.contribution(result, f"Mean{'' if signed else ' absolute'} contribution")
    shown = picking.left_out(len(order), len(names))
    return style.finish(ax, style.heading(result), xlabel, covers, words.these_rows(result), shown)


def beeswarm(
    result: Explanation,
    *,
    output: Hashable = None,
    max_features: int = 15,
    max_rows: int = 2000,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each row and feature, coloured by the feature's value, and hollow if unsure."""
    result = result.for_output(output)
    covers = style.covers(result, prob, "Hollow dots have zero inside their")
    order, names = picking.most_important(result, max_features), picking.names(result)
    some, sampled = picking.sample(result, max_rows)
    columns = player_cells(some)
    shades = [_shade(columns[j]) for j in order]
    labels = [names[j] + ends for j, (_, ends) in zip(order, shades, strict=True)]
    ax = style.lanes(ax, labels, lane=0.45 if len(labels) <= 15 else 0.3)
    values = picking.cells(some)[order]
    for lane, (levels, _) in enumerate(shades):
        swarm(ax, lane, values[lane], style.by_level(levels), np.ptp(values.mean), prob)
    _value_bar(ax)
    grey = any(np.isnan(levels).any() for levels, _ in shades)
    notes = ["Grey is a missing cell, a group or an unordered category." * grey]
    notes.append(sampled or f"{words.rows(result)}.")
    shown = picking.left_out(len(order), len(names))
    return style.finish(
        ax, style.heading(result), style.contribution(result), covers, *notes, shown
    )


def direct_indirect(
    result: Explanation,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Direct against indirect parts: their mean absolute values, or their values in one `row`."""
    whole = row is None and len(result) > 1
    result = result.for_output(output) if whole else picking.one_row(result, row, output)
    if result.direct is None or result.indirect is None:
        raise ValueError("This result has no direct and indirect parts; pass `decompose=True`.")
    parts = {"Total": result, "Direct": result.direct, "Indirect": result.indirect}
    sizes = row_mean(result, np.sum([np.abs(part.values) for part in parts.values()], axis=0))
    order, covers = picking.largest(sizes, max_features), style.covers(result, prob)
    series = {name: picking.averaged(part, whole)[order] for name, part in parts.items()}
    names = picking.names(result) if whole else picking.named_values(result)
    ax = grouped_bars(ax, [names[j] for j in order], series, prob, ["#AAAAAA", *style.SERIES])
    return style.finish(
        ax,
        style.heading(result, None if whole else 0),
        style.contribution(result, "Mean absolute contribution" if whole else "Contribution"),
        "The indirect part acts through other features.",
        "Parts of opposite sign cancel, so these means need not add up." * whole,
        covers,
        words.these_rows(result) * whole,
        picking.left_out(len(order), len(names)),
    )


def grouped_bars(
    ax: Axes | None,
    labels: Sequence[Hashable],
    series: dict[Any, Posterior],
    prob: float,
    colors: Sequence[Any] | None = None,
) -> Axes:
    """In each lane, a bar with its interval for each of the series."""
    ax = style.lanes(ax, labels, lane=0.14 + 0.13 * len(series))
    height, keys = 0.78 / len(series), []
    for k, (values, color) in enumerate(
        zip(series.values(), colors or palette(len(series)), strict=False)
    ):
        y = np.arange(len(labels)) + (k - (len(series) - 1) / 2) * height
        ax.barh(y, values.mean, 0.9 * height, color=color)
        style.whiskers(ax, y, *values.bounds(prob))
        keys.append(Patch(color=color))
    style.legend(ax, keys, series)
    return ax


def palette(count: int) -> list[Any]:
    """Distinct colours, or where there are too few of those, a scale that follows the legend."""
    if count < len(style.SERIES):
        return list(style.SERIES[:count])
    return list(colormaps[style.SEQUENTIAL](np.linspace(0, 1, count)))


def _shade(cells: pd.Series | None) -> tuple[np.ndarray, str]:
    """Cells on a scale from 0 to 1 (NaN if they have no order), and what the ends of a pair are."""
    levels = None if cells is None else as_levels(cells)
    count = 0 if levels is None else len(levels.categories)
    if (
        cells is None
        or cells.isna().all()
        or (levels is not None and count > 2 and not levels.ordered)
    ):
        return np.array([np.nan]), ""
    numbers = as_numbers(cells)
    if levels is not None:
        ends = " → ".join(words.label(name) for name in levels.categories[[0, -1]])
        return numbers / max(count - 1, 1), f" ({ends})" * (count > 1)
    low, high = np.nanpercentile(numbers, [5, 95])
    if low == high:
        low, high = np.nanmin(numbers), np.nanmax(numbers)
    return (np.clip((numbers - low) / (high - low), 0, 1) if high > low else 0 * numbers + 0.5), ""


def _value_bar(ax: Axes) -> None:
    scale = ScalarMappable(Normalize(0, 1), style.SEQUENTIAL)
    bar = style.colorbar(ax, scale, "Feature's value")
    bar.set_ticks([0, 1], labels=["low", "high"])
    bar.ax.yaxis.labelpad = -14


def swarm(
    ax: Axes,
    lane: float,
    values: Posterior,
    colors: Any,
    span: float,
    prob: float,
    height: float = 0.8,
) -> None:
    """Dots along a lane, piled to either side of it where they are close."""
    count = len(values.mean)
    shuffled = np.random.default_rng(0).permutation(count)
    x, hollow = values.mean[shuffled], picking.unsure(values, prob, span)[shuffled]
    bins = np.round(x / (span or 1) * _SWARM_BINS)
    place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    pile = (place + 1) // 2 * np.where(place % 2, 1, -1)
    y = lane + pile * min(0.09, height / 2 / max(np.abs(pile).max(), 1))
    edges: Any = np.broadcast_to(colors, (count, 4))[shuffled]
    faces = np.where(hollow[:, None], to_rgba("white"), edges)
    size = np.clip(260 / np.sqrt(count), 4, 20) * height
    ax.scatter(
        x, y, size, faces, edgecolors=edges, linewidths=0.6, zorder=2, rasterized=count > 400
    )
