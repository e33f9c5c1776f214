"""Plots of results, with matplotlib. Each takes axes and returns them, and never calls `show`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

from matplotlib.axes import Axes

from probshap.plots import (
    across_rows,
    comparisons,
    dependence,
    graph,
    interactions,
    mediation,
    overview,
    row,
)
from probshap.results import Comparison, Explanation, Interactions

__all__ = ["ComparisonPlots", "InteractionPlots", "Plots"]


def _method[S, **P](plot: Callable[Concatenate[S, P], Axes]) -> Callable[Concatenate[Any, P], Axes]:
    @wraps(plot)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Axes:
        return plot(self._subject, *args, **kwargs)

    return method


class _Menu:
    def __init__(self, subject: Explanation | Comparison | Interactions) -> None:
        self._subject = subject

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(f"Choose a plot, as in `.plot.bar()`. There are {self._names()}.")

    def __repr__(self) -> str:
        return f"<Plots: {self._names()}>"

    def _names(self) -> str:
        return ", ".join(name for name in dir(self) if not name.startswith("_"))


class Plots(_Menu):
    """`result.plot`. These arguments mean the same in every plot that has them.

    Parameters
    ----------
    row
        A label of the explained table, or a position if its labels are not numbers.
    output
        Which output to show, where there are several.
    max_features, max_rows
        The most to show. The caption says when some are left out.
    prob
        The probability of each interval.
    by, weights, clusters, population
        For averages over rows, as in `Explanation.importance`.
    ax
        The axes to draw on. By default a new figure of a fitting size is made.

    Examples
    --------
    >>> import probshap as ps
    >>> from matplotlib.figure import Figure
    >>> X = [[0.0, 0.0], [2.0, 2.0]]
    >>> result = ps.Explainer(lambda X: X[:, 0] * X[:, 1], X, kind="marginal")(X)
    >>> result.plot.waterfall(row=1, ax=Figure().add_subplot()).get_title()
    'Symmetric marginal Shapley values, row 1'
    """

    waterfall = _method(row.waterfall)
    force = _method(row.force)
    forest = _method(row.forest)
    bar = _method(overview.bar)
    contrast = _method(overview.contrast)
    beeswarm = _method(overview.beeswarm)
    direct_indirect = _method(overview.direct_indirect)
    through = _method(mediation.through)
    stacked_force = _method(across_rows.stacked_force)
    heatmap = _method(across_rows.heatmap)
    scatter = _method(dependence.scatter)
    profile = _method(dependence.profile)
    steps = _method(graph.steps)
    graph = _method(graph.graph)


class InteractionPlots(_Menu):
    """`result.interactions.plot`, with the arguments of `Plots`."""

    heatmap = _method(interactions.heatmap)
    bar = _method(interactions.bar)
    scatter = _method(interactions.scatter)


class ComparisonPlots(_Menu):
    """`compare(...).plot`, with the arguments of `Plots`."""

    bar = _method(comparisons.bar)
    differences = _method(comparisons.differences)
    beeswarm = _method(comparisons.beeswarm)
    scatter = _method(comparisons.scatter)
    msev = _method(comparisons.msev)
