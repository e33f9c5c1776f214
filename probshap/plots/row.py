"""Plots of one row."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from probshap.plots import plot_data, style
from probshap.results import Explanation, tables, words
from probshap.results.intervals import PosteriorValues


def waterfall(
    result: Explanation,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 12,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The steps from the base value to one row's prediction, largest first, with intervals."""
    one = plot_data.one_row(result, row, output)
    values, labels = _folded(one, max_features)
    start, end = plot_data.ends(one)
    covers, size = style.covers(one, prob), np.abs(values.mean).max()
    ax = style.lanes(ax, [words.base_name(one), *labels, words.sum_name(one)], zero=False)
    ax.use_sticky_edges = False

    levels = start.mean + np.r_[0, np.cumsum(values.mean)]
    y = np.arange(1, len(labels) + 1)
    ax.barh(y, values.mean, 0.62, levels[:-1], color=style.by_sign(values.mean), alpha=0.85)
    ax.vlines(levels, np.r_[0, y], np.r_[y, len(y) + 1], color=style.MUTED, linewidth=0.6, zorder=0)
    style.whiskers(ax, y, *(levels[:-1] + bound for bound in values.bounds(prob)))
    for lane, point in ((0, start), (len(y) + 1, end)):
        ax.plot(point.mean, [lane], "D", color=style.INK, markersize=5)
        style.whiskers(ax, [lane], *point.bounds(prob))
        ax.get_yticklabels()[lane].set_fontweight("bold")

    first, last = (style.figures(point, prob, size, signed=False) for point in (start, end))
    style.margin(ax, [*first, *style.figures(values, prob, size), *last])
    return style.finish(ax, style.row_heading(one), style.scale(one), covers)


def force(
    result: Explanation,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 7,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One row's values as forces that push its prediction up from the left, down from the right.

    On narrow axes it shows as many features as have room for their labels.
    """
    one = plot_data.one_row(result, row, output)
    covers = style.covers(one, prob, "Lines and brackets are")
    values, texts = _forces(one, max_features, prob)
    while len(texts) > 2 and _label_width(texts) > style.room(ax):
        values, texts = _forces(one, len(texts) - 1, prob)
    start, end = plot_data.ends(one)
    edges = end.mean - values.clip(min=0).sum() + np.r_[0, np.cumsum(np.abs(values))]
    span, ax = np.ptp(edges) or 1.0, style.axes(ax, 3.6, max(_label_width(texts), style.WIDTH))
    ax.set(xlim=(edges[0] - 0.04 * span, edges[-1] + 0.04 * span), ylim=(-3.9, 2.7), yticks=[])
    ax.spines["left"].set_visible(False)

    at = ax.get_yaxis_transform()
    for j, color in enumerate(style.by_sign(values)):
        _chevron(ax, edges[j], edges[j + 1], values[j], end.mean[0], span, color)
        middle, slot = edges[j : j + 2].mean(), (j + 0.5) / len(texts)
        line = {"arrowstyle": "-", "color": color, "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (middle, -0.45), (slot, -1.4), textcoords=at, arrowprops=line)
        ax.text(slot, -1.5, texts[j], transform=at, ha="center", va="top", fontsize="small")
    quantity = style.plain(words.sum_name(one), lines=1)
    for name, point, y in ((words.base_name(one), start, 1.85), (quantity, end, 0.85)):
        (figure,) = style.figures(point, prob, np.abs(values).max(), signed=False)
        _flag(ax, f"{name} {figure}", point, y, prob)
    return style.finish(ax, style.row_heading(one), style.scale(one), covers)


def forest(
    result: Explanation,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 20,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One row's posterior, drawn by arviz: each value's mean, 50% interval and `prob` interval."""
    one = plot_data.one_row(result, row, output)
    order = plot_data.most_important(one, max_features)
    values = tables.cells(one).map(lambda array: array[..., 0, order])
    covers = style.covers(one, prob, "Thick and thin lines are 50% and")
    labels = plot_data.named_values(one)
    ax = style.lanes(ax, [labels[j] for j in order])
    _arviz_forest(ax, values, prob)
    style.margin(ax, style.figures(values, prob, np.abs(values.mean).max()))
    shown = plot_data.left_out(len(order), len(labels))
    return style.finish(ax, style.row_heading(one), style.contribution(one), covers, shown)


def _folded(one: Explanation, max_features: int) -> tuple[PosteriorValues, list[str]]:
    values = tables.cells(one).map(lambda array: array[..., 0, :])
    return plot_data.fold(
        values, plot_data.named_values(one), plot_data.most_important(one, max_features)
    )


def _forces(one: Explanation, max_features: int, prob: float) -> tuple[np.ndarray, list[str]]:
    """Values and their labels from left to right, so that the largest meet at the prediction."""
    values, labels = _folded(one, max_features)
    numbers = style.figures(values, prob, np.abs(values.mean).max())
    order = np.lexsort((values.mean, values.mean < 0))
    texts = [[*numbers[j].split("  "), style.plain(labels[j], width=18, lines=3)] for j in order]
    return values.mean[order], ["\n".join(lines) for lines in texts]


def _label_width(texts: list[str]) -> float:
    """In inches, for labels in equal slots."""
    return 0.074 * (style.letters(texts) + 1) * len(texts)


def _chevron(
    ax: Axes, left: float, right: float, value: float, meeting: float, span: float, color: str
) -> None:
    """A segment that points to where the forces meet, and is flat if it ends there."""
    tips = [
        x
        if abs(x - meeting) < 1e-9 * span
        else x + np.sign(value) * min(0.008 * span, abs(x - meeting))
        for x in (left, right)
    ]
    x, y = [left, right, tips[1], right, left, tips[0]], [-0.45, -0.45, 0, 0.45, 0.45, 0]
    ax.fill(x, y, facecolor=color, edgecolor="white", linewidth=1)


def _flag(ax: Axes, text: str, point: PosteriorValues, y: float, prob: float) -> None:
    """Mark a place on the scale, with its text on the side that has more room."""
    x, (left, right) = point.mean[0], ax.get_xlim()
    ax.plot([x, x], [0.45, y], color=style.MUTED, linewidth=0.7, zorder=1)
    ax.plot(x, y, "D", color=style.INK, markersize=4)
    style.whiskers(ax, [y], *point.bounds(prob))
    across = (x - left) / (right - left)
    align = "left" if across < 0.2 else "right" if across > 0.8 else "center"
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    ax.annotate(text, (x, y), (0, 7), textcoords="offset points", ha=align, bbox=backing)


def _arviz_forest(ax: Axes, values: PosteriorValues, prob: float) -> None:
    """arviz draws on our axes, with our bounds, which allow for the finite number of draws."""
    import arviz_plots
    import xarray as xr

    lanes = np.arange(len(values.mean))

    def dataset(array: np.ndarray, *dims: str, **coords: list[str]) -> xr.Dataset:
        return xr.Dataset({"shapley": ((*dims, "feature"), array)}, {"feature": lanes, **coords})

    def bounds(level: float) -> xr.Dataset:
        return dataset(np.array(values.bounds(level)), "ci_bound", ci_bound=["lower", "upper"])

    draws = values.mean[None] if values.draws is None else values.draws
    posterior = dataset(np.asarray(draws)[None], "chain", "draw")
    holder = np.empty((), dtype=object)
    holder[()] = ax
    targets = xr.DataTree(xr.Dataset({"plot": ((), holder)}))
    collection = arviz_plots.PlotCollection(
        posterior, targets, aes={"y": ["feature"]}, y=lanes, backend="matplotlib"
    )
    line = {"color": style.NEGATIVE}
    arviz_plots.plot_forest(
        xr.DataTree.from_dict({"posterior": posterior}),
        combined=True,
        sample_dims=["chain", "draw"],
        labels=[],
        plot_collection=collection,
        stats={"trunk": bounds(0.5), "twig": bounds(prob), "point_estimate": dataset(values.mean)},
        visuals={
            "trunk": line | {"width": 5, "solid_capstyle": "butt"},
            "twig": line | {"width": 1.2, "solid_capstyle": "butt"},
            "point_estimate": {"facecolor": style.INK, "marker": "|", "size": 90, "zorder": 3},
            "ticklabels": False,
            "remove_axis": False,
        },
    )
