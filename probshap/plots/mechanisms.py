"""Fitted mechanisms against their parents, with posterior bands and the data."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probshap.families.mechanisms import Mechanisms, predictive
from probshap.plots import style
from probshap.tables import Column

_MOST_COLUMNS, _MOST_PARENTS, _MOST_LEVELS = 12, 3, 12
_POINTS, _GRID, _OTHERS = 512, 32, 16
_DRAWS, _SAMPLES = 40, 64
_CLEAR_EFFECT = 6
"""The strength above which a parent gets a panel."""


def plot_mechanisms(features: Mechanisms, columns: Hashable | Sequence[Hashable] | None) -> Figure:
    schema = features.schema
    if columns is None:
        every = (member.column for part in features.components for member in part.members)
        shown = [j for j in every if _parents(features, j)][:_MOST_COLUMNS]
    else:
        names = columns if isinstance(columns, list | pd.Index) else [columns]
        shown = [schema.locate(name, "columns") for name in names]
    parents = {j: [] if j in features.constants else _parents(features, j) for j in shown}
    if not any(parents.values()):
        raise ValueError("No parent has a clear effect on these columns, so nothing can be drawn.")
    parents = {j: found for j, found in parents.items() if found}
    width = max(map(len, parents.values()))
    figure = pyplot.figure(figsize=(3 * width + 1, 2.3 * len(parents) + 0.6), layout="constrained")
    grid, parameters = figure.add_gridspec(len(parents), width), features.draws(_DRAWS, 0)
    for i, (j, found) in enumerate(parents.items()):
        for place, k in enumerate(found):
            _panel(figure.add_subplot(grid[i, place]), features, parameters, j, k)
    figure.supxlabel(
        "Lines: the mean as one parent varies, with a 95% band.\n"
        "Points: training rows, adjusted for the other parents.",
        fontsize="small",
        color=style.MUTED,
    )
    return figure


def _parents(features: Mechanisms, j: int) -> list[int]:
    member = features.member(j)[1]
    strong = [k for k, strength in member.variants[0].strengths.items() if strength > _CLEAR_EFFECT]
    stated = (
        [k for k in member.declared.reads if k not in features.constants] if member.declared else []
    )
    return list(dict.fromkeys([*stated, *strong]))[:_MOST_PARENTS]


def _panel(ax: Axes, features: Mechanisms, parameters: np.ndarray, j: int, k: int) -> None:
    training, (child, parent) = features.training, (features.schema.columns[i] for i in (j, k))
    rng = np.random.default_rng(0)
    rows = np.resize(rng.permutation(training.matrix), (_POINTS, len(features.schema)))
    # All draws get the same evenly spaced uniforms, so that the band holds little noise.
    strata = np.tile((np.arange(_SAMPLES) + 0.5) / _SAMPLES, (len(features.assembly.owners), 1))
    u = np.repeat(rng.permuted(strata, axis=1)[:, None], _DRAWS, axis=1)
    measure, label = _measure(child, training.matrix[:, j])

    def means(rows: np.ndarray) -> np.ndarray:
        """(rows, draws). Missing samples are left out."""
        drawn = predictive(features, j, rows, parameters, u, later=False)
        return np.ma.masked_invalid(measure(drawn)).mean(axis=2)

    known = training.matrix[~np.isnan(training.matrix[:, k]), k]
    values, counts = np.unique(known, return_counts=True)
    discrete = parent.has_levels or len(values) <= _MOST_LEVELS
    grid = np.linspace(np.quantile(known, 0.005), np.quantile(known, 0.995), _GRID)
    if discrete:
        grid = np.sort(values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    varied = np.tile(rows[:_OTHERS], (_GRID, 1))
    varied[:, k] = np.repeat(np.resize(grid, _GRID), _OTHERS)
    curves = np.ma.filled(means(varied).reshape(_GRID, _OTHERS, -1).mean(axis=1), np.nan)
    low, centre, high = np.quantile(curves[: len(grid)], [0.025, 0.5, 0.975], axis=1)
    residuals = measure(rows[:, j]) - np.ma.filled(means(rows).mean(axis=1), np.nan)
    kept = (
        np.isin(rows[:, k], grid)
        if discrete
        else (rows[:, k] >= grid[0]) & (rows[:, k] <= grid[-1])
    )
    kept[len(training) :] = False
    x, y = rows[kept, k], np.interp(rows[kept, k], grid, centre) + residuals[kept]
    dots: dict[str, Any] = {"s": 5, "color": style.GREY, "alpha": 0.5, "linewidths": 0}
    if discrete:
        places = np.arange(len(grid))
        ax.scatter(np.searchsorted(grid, x) + rng.uniform(-0.25, 0.25, len(x)), y, **dots)
        ax.errorbar(places, centre, [centre - low, high - centre], fmt="o", color=style.NEGATIVE)
        texts = [style.plain(v, 12, 1) for v in np.asarray(parent.decode(grid)).tolist()]
        ax.set_xticks(places, texts, rotation=60 if sum(map(len, texts)) > 24 else 0)
    else:
        shown = parent.decode if parent.kind == "date" else np.asarray
        ax.scatter(shown(x), y, **dots)
        ax.fill_between(shown(grid), low, high, color=style.NEGATIVE, alpha=0.3, linewidth=0)
        ax.plot(shown(grid), centre, color=style.NEGATIVE)
    ax.set(xlabel=style.plain(parent.name, 30), ylabel=style.plain(label, 26))
    ax.spines[["top", "right"]].set_visible(False)


def _measure(column: Column, cells: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], str]:
    """The number whose mean is drawn: the value, or an indicator of the commonest level."""
    if column.kind != "categorical":
        return np.asarray, f"{column.name}{' (level number)' if column.has_levels else ''}"
    counts = np.bincount(cells[~np.isnan(cells)].astype(int))
    level = 1 if len(column.levels) == 2 else int(counts.argmax())
    return (
        lambda codes: (codes == level).astype(float)
    ), f"P({column.name} = {column.levels[level]})"
