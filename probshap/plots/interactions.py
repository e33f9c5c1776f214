"""Plots of pairwise interaction values."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from probshap.common.checks import require_choice, require_count, require_flag
from probshap.plots import dependence, plot_data, style
from probshap.plots.matrix import Matrix
from probshap.results import Interactions, averages, descriptions, tables, words
from probshap.results.feature_values import player_cells
from probshap.results.sampling import PerRow
from probshap.results.selecting import find_feature


def heatmap(
    interactions: Interactions,
    row: Hashable = None,
    *,
    diagonal: bool = False,
    output: Hashable = None,
    max_features: int = 8,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each pair's mean absolute entry, or its entry in one `row`, as a coloured triangle.

    Features are in the order of their strongest pairs. `diagonal` adds the main effects. Cells
    show their figures where those fit, and otherwise a dot if the interval includes zero.
    """
    result, sampling = plot_data.rows_to_average(
        interactions.explanation, row, output, weights, clusters, population
    )
    found, averaged = result.interactions, len(result) > 1
    means = averages.average(found.pairs, sampling, averaged)
    sizes = np.abs(means.mean)[found.positions]
    np.fill_diagonal(sizes, 0)
    order = plot_data.largest(sizes.max(axis=1), max_features)
    skipped = 0 if require_flag("diagonal", diagonal) or len(order) == 1 else 1
    y, x = np.tril_indices(len(order), -skipped)
    names = plot_data.names(result) if averaged else plot_data.named_values(result)
    labels = [names[j] for j in order]
    matrix = Matrix(
        means[found.positions[order[y], order[x]]],
        y - skipped,
        x,
        lines=labels[skipped:],
        columns=labels[: len(labels) - skipped],
        signed=not averaged,
    )
    kind = "Mean absolute contribution" if averaged else "Contribution"
    ax, marks = matrix.draw(ax, prob, style.contribution(result, kind, width=28))
    return style.finish(
        ax,
        words.title(found.pairs) if averaged else style.row_heading(found.pairs),
        None,
        descriptions.INTERACTIONS,
        "" if skipped else "The diagonal holds the main effects.",
        style.covers(result, prob, marks, sampling),
        words.averaged_over(result, sampling) if averaged else "",
        plot_data.left_out(len(order), len(names)),
    )


def bar(
    interactions: Interactions,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_pairs: int = 12,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The strongest pairs, by their mean absolute entries or by their entries in one `row`."""
    result, sampling = plot_data.rows_to_average(
        interactions.explanation, row, output, weights, clusters, population
    )
    found, averaged = result.interactions, len(result) > 1
    if not len(found.off_diagonal):
        raise ValueError("This result has only one feature, so there are no pairs to rank.")
    means = averages.average(found.pairs, sampling, averaged)[found.off_diagonal]
    order = plot_data.largest(np.abs(means.mean), require_count("max_pairs", max_pairs))
    pairs = [found.pairs.feature_names[k] for k in found.off_diagonal[order]]
    ax = style.lanes(ax, pairs, label=_pair_label)
    style.bars(ax, means[order], prob, signed=not averaged)
    return style.finish(
        ax,
        words.title(found.pairs) if averaged else style.row_heading(found.pairs),
        style.contribution(result, "Mean absolute contribution" if averaged else "Contribution"),
        descriptions.INTERACTIONS,
        style.covers(result, prob, sampling=sampling),
        words.averaged_over(result, sampling) if averaged else "",
        plot_data.left_out(len(order), len(means.mean), "pairs"),
    )


def scatter(
    interactions: Interactions,
    a: Hashable,
    b: Hashable,
    *,
    x: Hashable = None,
    color: Hashable = None,
    output: Hashable = None,
    max_rows: int = 2000,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each row's entry for one pair, with its interval, against `a` and coloured by `b`.

    `x` and `color` name other columns to use, as a group needs. With `a` equal to `b`, it shows
    that feature's main effect.
    """
    position = interactions.position(a, b)
    some, sampled = plot_data.sample(interactions.explanation.for_output(output), max_rows)
    pairs, cells = some.interactions.pairs, dependence.against(some, a, x)
    covers = style.covers(some, prob)
    shades = None if a == b else player_cells(some)[find_feature(some, b)]
    if color is not None:
        require_choice("color", color, some.table.columns)
        shades = some.table[color]
    ax = style.axes(ax, 4.6)
    colors = to_rgba_array(style.NEGATIVE) if shades is None else dependence.color_key(ax, shades)
    values = tables.cells(pairs)[position]
    dependence.points(ax, values, dependence.along(ax, cells), colors, prob)
    first, second = words.label(a), words.label(b)
    topic = f"Main effect of {first}" if a == b else f"Interaction of {first} with {second}"
    return dependence.finish(
        ax,
        style.contribution(some, "Contribution", width=30),
        cells,
        style.heading(some, topic),
        "" if a == b else descriptions.INTERACTIONS,
        covers,
        sampled,
    )


def _pair_label(pair: tuple[Hashable, Hashable]) -> str:
    """Both names, each shortened by itself so that neither is lost."""
    first, second = (style.plain(name, width=30, lines=1) for name in pair)
    joint = "\n" if len(first) + len(second) > 29 else " "
    return f"{first}{joint}\N{MULTIPLICATION SIGN} {second}"
