"""Plots of a feature's Shapley values against its own value."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array

from probshap.common.checks import listing, require_choice, require_count, shown
from probshap.plots import plot_data, style
from probshap.plots.bins import LEAST_ROWS, MOST_LEVELS, bin_rows, common_levels
from probshap.results import Explanation, tables, words
from probshap.results.averages import means_by_group
from probshap.results.feature_values import as_levels, as_numbers, player_cells
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, read_sampling
from probshap.results.selecting import as_list, find_feature, find_row


def scatter(
    result: Explanation,
    feature: Hashable,
    *,
    color: Hashable = None,
    x: Hashable = None,
    output: Hashable = None,
    max_rows: int = 2000,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each row's value for `feature`, with its interval, against the feature's own value.

    `color` names a column to colour by. `x` names another column for the x axis, which a group
    needs.
    """
    some, sampled = plot_data.sample(result.for_output(output), max_rows)
    cells, covers = against(some, feature, x), style.covers(some, prob)
    if color is not None:
        require_choice("color", color, some.table.columns)
    ax = style.axes(ax, 4.4)
    colors = to_rgba_array(style.NEGATIVE) if color is None else color_key(ax, some.table[color])
    points(ax, tables.cells(some)[find_feature(some, feature)], along(ax, cells), colors, prob)
    title = style.heading(some, f"Contribution of {words.label(feature)}")
    return finish(ax, ylabel(some, feature, cells), cells, title, covers, sampled)


def profile(
    result: Explanation,
    feature: Hashable,
    *,
    bins: int = 10,
    x: Hashable = None,
    without: Iterable[Hashable] = (),
    output: Hashable = None,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The mean value for `feature` in bins of its own value, or in each of its categories.

    Every point is an average of at least five rows, so it shows none of them. `without` lists
    rows to leave out.
    """
    result = result.for_output(output)
    sampling = read_sampling(result, weights, clusters, population)
    cells, covers = against(result, feature, x), style.covers(result, prob, sampling=sampling)
    omitted = [find_row(result, row, "without") for row in as_list(without)]
    j = find_feature(result, feature)
    kept = np.setdiff1d(
        np.flatnonzero(result.mask[:, j] & (sampling.weights > 0)), omitted, assume_unique=True
    )
    groups = np.full(len(result), -1)
    groups[kept], centres = bin_rows(
        cells.iloc[kept], result.owners[kept], require_count("bins", bins)
    )
    if not len(centres):
        raise ValueError(f"A profile needs at least {LEAST_ROWS} rows in a bin; use `scatter`.")
    means = means_by_group(tables.cells(result)[j : j + 1], groups, sampling)[0]
    ax = style.axes(ax, 3.5)
    places = along(ax, centres, spread=False)
    known = centres.notna().to_numpy()
    if as_levels(centres) is None and known.sum() > 2:  # Two points would look like a trend.
        ax.plot(places[known], means.mean[known], color=style.NEGATIVE, linewidth=1, alpha=0.5)
    ax.vlines(places, *means.bounds(prob), color=style.INK, linewidth=1.3, zorder=3)
    ax.plot(places, means.mean, "o", color=style.NEGATIVE, markersize=5)
    sizes = np.bincount(groups[groups >= 0])
    each = " to ".join(f"{size:,}" for size in np.unique([sizes.min(), sizes.max()]))
    note = f"Each point is the mean of {each} rows."
    if sizes.sum() < len(kept):
        note += " Values with too few rows are left out."
    title = style.heading(result, f"Mean contribution of {words.label(feature)}")
    return finish(ax, ylabel(result, feature, cells), cells, title, note, covers)


def against(result: Explanation, feature: Hashable, x: Hashable) -> pd.Series:
    """The cells for the x axis."""
    cells = player_cells(result)[find_feature(result, feature)]
    if x is not None:
        require_choice("x", x, result.table.columns)
        return result.table[x]
    if cells is None:
        raise ValueError(
            f"{shown(feature)} is a group, which has no one value to plot against. Pass `x=` a "
            f"column, such as one of {listing(result.players[feature])}."
        )
    return cells


def along(ax: Axes, cells: pd.Series, spread: bool = True) -> np.ndarray:
    """Lay out the x axis, and place the cells on it. Missing ones stand apart, on the right."""
    jitter = np.random.default_rng(0).uniform(-1, 1, len(cells)) if spread else 0.0
    if as_levels(cells) is not None:
        codes, labels = common_levels(cells, MOST_LEVELS + 1)
        if len(labels) > 6:
            texts = [style.plain(label, width=22, lines=1) for label in labels]
            ax.set_xticks(
                range(len(labels)), texts, rotation=35, ha="right", rotation_mode="anchor"
            )
        else:
            ax.set_xticks(range(len(labels)), [style.plain(label, 14, 3) for label in labels])
        ax.set_xlim(-0.6, len(labels) - 0.4)
        return codes + 0.22 * jitter
    numbers = as_numbers(cells)
    missing = np.isnan(numbers)
    if not missing.any():
        style.number_axis(ax)
        return numbers
    low, high = (0, 0) if missing.all() else (np.nanmin(numbers), np.nanmax(numbers))
    span = high - low or abs(high) or 1
    ticks = [t for t in ax.xaxis.get_major_locator().tick_values(low, high) if low <= t <= high]
    ticks = [] if missing.all() else ticks[:: 1 + len(ticks) // 7] if high > low else [low]
    ax.set_xticks([*ticks, high + 0.16 * span], [*map(words.feature_value, ticks), "missing"])
    ax.axvline(high + 0.08 * span, color=style.FAINT, linewidth=0.8)
    return np.where(missing, high + (0.16 + 0.03 * jitter) * span, numbers)


def points(
    ax: Axes, values: PosteriorValues, x: np.ndarray, colors: np.ndarray, prob: float
) -> None:
    """A dot and an interval for each row."""
    many = len(x) > 400
    if values.draws is not None:
        # Agg and SVG are far quicker with one broken line than with thousands of short ones.
        lower, upper = values.bounds(prob)
        y = np.c_[lower, upper, np.full(len(x), np.nan)].ravel()
        shade = colors[0] if len(colors) == 1 else style.MUTED
        ax.plot(x.repeat(3), y, color=shade, linewidth=0.7, alpha=0.45, zorder=1.8, rasterized=many)
    size = np.clip(200 / np.sqrt(len(x)), 4, 22)
    ax.scatter(x, values.mean, size, colors, linewidths=0, zorder=2, rasterized=many)


def ylabel(result: Explanation, feature: Hashable, cells: pd.Series) -> str:
    """The label for a feature's values, which names the feature if the x axis does not."""
    name = "Contribution" if cells.name == feature else f"Contribution of {words.label(feature)}"
    return style.contribution(result, name, width=30)


def finish(ax: Axes, label: str, cells: pd.Series, title: str, *caption: str) -> Axes:
    """As `style.finish`, with the zero line and `label` for the y axis."""
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=1)
    ax.set_ylabel(label)
    return style.finish(ax, title, style.plain(cells.name), *caption)


def color_key(ax: Axes, cells: pd.Series) -> np.ndarray:
    """A colour for each cell, and the legend or colour bar that explains them."""
    if as_levels(cells) is not None or cells.isna().all():
        codes, labels = common_levels(cells, 7)
        colors = [*style.SERIES[: len(labels)]]
        if cells.hasnans:
            colors[-1] = style.GREY
        style.legend(ax, [style.dot(color) for color in colors], labels, cells.name)
        return to_rgba_array(colors)[codes]
    numbers = as_numbers(cells)
    scale = ScalarMappable(Normalize(np.nanmin(numbers), np.nanmax(numbers)), style.SEQUENTIAL)
    name = words.label(cells.name) + (" (grey: missing)" if cells.hasnans else "")
    style.colorbar(ax, scale, style.plain(name, width=40))
    return style.by_level(np.where(np.isnan(numbers), np.nan, scale.norm(numbers)))
