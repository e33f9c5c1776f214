"""Plots that summarise all rows, feature by feature."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from probshap.plots import plot_data, style
from probshap.results import Explanation, averages, tables, words
from probshap.results.feature_values import as_levels, as_numbers, player_cells
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, read_groups, read_sampling

_SWARM_BINS = 90


def bar(
    result: Explanation,
    *,
    signed: bool = False,
    by: PerRow | None = None,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's mean absolute value over the rows, or with `signed` its mean value.

    The groups of `by` stand side by side. Without it several outputs do, unless `output` picks one.
    """
    result = result if output is None and by is None else result.for_output(output)
    sampling = read_sampling(result, weights, clusters, population)
    covers = style.covers(result, prob, sampling=sampling)
    series: dict[Hashable, PosteriorValues]
    key: Hashable
    if by is None:
        means, key = averages.average(result, sampling, not signed), words.output_noun(result)
        several = len(result.outputs) > 1
        series = {label: means[k] if several else means for k, label in enumerate(result.outputs)}
    else:
        groups = read_groups(result, by)
        each, key = groups.samplings(sampling).items(), groups.name
        series = {groups.text(k): averages.average(result, s, not signed) for k, s in each}
    sizes = np.sum([np.abs(means.mean) for means in series.values()], axis=0)
    order, names = plot_data.largest(sizes, max_features), plot_data.names(result)
    labels, series = [names[j] for j in order], {k: means[order] for k, means in series.items()}
    if by is None and len(series) == 1:
        ax = style.lanes(ax, labels)
        style.bars(ax, series[result.outputs[0]], prob, signed)
    else:
        ax = grouped_bars(ax, labels, series, prob, key=key)
    topic = "Mean contribution" if signed else "Importance"
    return style.finish(
        ax,
        style.heading(result, topic if by is None else f"{topic} by group"),
        style.contribution(result, "Mean contribution" if signed else "Mean absolute contribution"),
        covers,
        words.averaged_over(result, sampling),
        plot_data.left_out(len(order), len(names)),
    )


def contrast(
    result: Explanation,
    by: PerRow,
    a: Hashable,
    b: Hashable,
    *,
    absolute: bool = False,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Which features carry the gap in mean prediction between two groups: `result.contrast`."""
    result = result.for_output(output)
    sampling, groups = read_sampling(result, weights, clusters, population), read_groups(result, by)
    sides = averages.two_groups(groups, a, b, sampling)
    gaps, covers = (
        averages.gap(result, sides, absolute),
        style.covers(result, prob, sampling=sampling),
    )
    order, names = plot_data.largest(np.abs(gaps.mean), max_features), plot_data.names(result)
    if absolute:
        shown, labels = gaps[order], [names[j] for j in order]
        note = plot_data.left_out(len(order), len(names))
    else:
        (shown, labels), note = plot_data.fold(gaps, names, order), "The bars add up to the gap."
    ax = style.lanes(ax, labels)
    style.bars(ax, shown, prob, signed=True)
    first, second = (
        words.count(np.count_nonzero(s.weights), words.nouns(result)[0]) for s in sides
    )
    pair = " less ".join(words.label(groups.text(groups.codes[s.weights.argmax()])) for s in sides)
    pair = pair if groups.name is None else f"{words.label(groups.name)}, {pair}"
    kind = (
        "Difference in mean absolute contribution"
        if absolute
        else "Difference in mean contribution"
    )
    return style.finish(
        ax,
        style.heading(result, f"Gap by {pair}" if groups.name is not None else f"Gap, {pair}"),
        style.contribution(result, kind, width=48),
        note,
        f"The groups have {first} and {second}.",
        covers,
    )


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
    order, names = plot_data.most_important(result, max_features), plot_data.names(result)
    some, sampled = plot_data.sample(result, max_rows)
    columns = player_cells(some)
    shades = [_shade(columns[j]) for j in order]
    labels = [names[j] + ends for j, (_, ends) in zip(order, shades, strict=True)]
    ax = style.lanes(ax, labels, lane=0.45 if len(labels) <= 15 else 0.3)
    values = tables.cells(some)[order]
    for lane, (levels, _) in enumerate(shades):
        swarm(ax, lane, values[lane], style.by_level(levels), np.ptp(values.mean), prob)
    _value_bar(ax)
    grey = any(np.isnan(levels).any() for levels, _ in shades)
    notes = ["Grey is a missing cell, a group or an unordered category."] if grey else []
    notes.append(sampled or f"{words.rows(result)}.")
    shown = plot_data.left_out(len(order), len(names))
    title = style.heading(result, f"Each {words.nouns(result)[0]}, by feature")
    return style.finish(ax, title, style.contribution(result), covers, *notes, shown)


def direct_indirect(
    result: Explanation,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Direct against indirect parts: their mean absolute values, or their values in one `row`."""
    result, sampling = plot_data.rows_to_average(result, row, output, weights, clusters, population)
    averaged = len(result) > 1
    if result.direct is None or result.indirect is None:
        raise ValueError("This result has no direct and indirect parts; pass `decompose=True`.")
    parts = {"Total": result, "Direct": result.direct, "Indirect": result.indirect}
    covers = style.covers(result, prob, sampling=sampling)
    series = {name: averages.average(part, sampling, averaged) for name, part in parts.items()}
    order = plot_data.largest(
        np.sum([np.abs(s.mean) for s in series.values()], axis=0), max_features
    )
    series = {name: means[order] for name, means in series.items()}
    topic = "Direct and indirect parts" if averaged else f"Parts in {style.row_name(result)}"
    names = plot_data.names(result) if averaged else plot_data.named_values(result)
    ax = grouped_bars(ax, [names[j] for j in order], series, prob, ["#AAAAAA", *style.SERIES])
    return style.finish(
        ax,
        style.heading(result, topic),
        style.contribution(result, "Mean absolute contribution" if averaged else "Contribution"),
        "The indirect part acts through other features.",
        "Parts of opposite sign cancel, so these means need not add up." if averaged else "",
        covers,
        words.averaged_over(result, sampling) if averaged else "",
        plot_data.left_out(len(order), len(names)),
    )


def grouped_bars(
    ax: Axes | None,
    labels: Sequence[Hashable],
    series: dict[Any, PosteriorValues],
    prob: float,
    colors: Sequence[ColorType] | None = None,
    key: Hashable = None,
) -> Axes:
    """In each lane, a bar with its interval for each of the series. `key` heads the legend."""
    ax = style.lanes(ax, labels, lane=0.14 + 0.13 * len(series))
    height, keys = 0.78 / len(series), []
    for k, (values, color) in enumerate(
        zip(series.values(), colors or palette(len(series)), strict=False)
    ):
        y = np.arange(len(labels)) + (k - (len(series) - 1) / 2) * height
        ax.barh(y, values.mean, 0.9 * height, color=color)
        style.whiskers(ax, y, *values.bounds(prob))
        keys.append(Patch(color=color))
    style.legend(ax, keys, series, key)
    return ax


def palette(count: int) -> list[ColorType]:
    """Distinct colours, or where there are too few of those, a scale that follows the legend."""
    if count < len(style.SERIES):
        return list(style.SERIES[:count])
    return list(colormaps[style.SEQUENTIAL](np.linspace(0, 1, count)))


def _shade(cells: pd.Series | None) -> tuple[np.ndarray, str]:
    """Values on a scale from 0 to 1 (NaN if unordered), and a category's names for the ends."""
    levels = None if cells is None else as_levels(cells)
    count = 0 if levels is None else len(levels.categories)
    if (
        cells is None
        or cells.isna().all()
        or (levels is not None and count > 2 and not levels.ordered)
    ):
        return np.array([np.nan]), ""
    if levels is not None:
        codes = np.where(levels.codes < 0, np.nan, levels.codes)
        ends = " → ".join(words.label(name) for name in levels.categories[[0, -1]])
        return codes / max(count - 1, 1), f" ({ends})" if count > 1 else ""
    numbers = as_numbers(cells)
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
    values: PosteriorValues,
    colors: np.ndarray,
    span: float,
    prob: float,
    height: float = 0.8,
) -> None:
    """Dots along a lane, piled to either side of it where they are close."""
    count = len(values.mean)
    shuffled = np.random.default_rng(0).permutation(count)
    x, hollow = values.mean[shuffled], plot_data.unsure(values, prob, span)[shuffled]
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
