"""The parts that pass through mediators, as features by mediators."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from probshap.plots import plot_data, style
from probshap.plots.matrix import Matrix
from probshap.results import Explanation, averages, descriptions, tables, words
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow


def through(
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
    """Features by mediators: the mean absolute part through each, or the parts in one `row`.

    The first column has the whole values. Features are in the order of their largest parts, and
    those without any are left out.
    """
    result, sampling = plot_data.rows_to_average(result, row, output, weights, clusters, population)
    averaged = len(result) > 1
    results = [result, *result.through.values()]
    means = PosteriorValues.stack([averages.average(each, sampling, averaged) for each in results])
    sizes = np.abs(means.mean[1:]).max(axis=0)
    acting = np.count_nonzero(sizes > tables.rounding(result).mean())
    order = plot_data.largest(sizes, max_features)[: acting or None]
    y, x = np.indices((len(order), len(results))).reshape(2, -1)
    names = plot_data.names(result) if averaged else plot_data.named_values(result)
    matrix = Matrix(
        means.map(lambda array: array[..., x, order[y]]),
        y,
        x,
        lines=[names[j] for j in order],
        columns=["Whole value", *(f"Through {words.label(name)}" for name in result.through)],
        signed=not averaged,
        plain_columns=1,
    )
    kind = "Mean absolute contribution" if averaged else "Contribution"
    ax, marks = matrix.draw(ax, prob, style.contribution(result, kind, width=28))
    topic = "Parts through mediators" + ("" if averaged else f" in {style.row_name(result)}")
    return style.finish(
        ax,
        style.heading(result, topic),
        None,
        descriptions.MEDIATION,
        style.covers(result, prob, marks, sampling),
        words.averaged_over(result, sampling) if averaged else "",
        "The other features have no such parts."
        if len(order) == acting < len(names)
        else plot_data.left_out(len(order), len(names)),
    )
