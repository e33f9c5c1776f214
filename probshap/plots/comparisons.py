"""Plots of several results side by side."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from probshap.plots import dependence, overview, plot_data, style
from probshap.results import Comparison, Explanation, Sensitivity, averages, tables, words
from probshap.results.comparison import assumptions, sentences_by_result, share_draws
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, Sampling, read_sampling
from probshap.results.selecting import find_row
from probshap.results.sensitivity import case_names, same_kind, sign_shares


def bar(
    comparison: Comparison,
    row: Hashable = None,
    *,
    output: Hashable = None,
    max_features: int = 12,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A bar for each result: each feature's mean absolute value, or its value in one `row`."""
    sampling = read_sampling(comparison.reference, weights, clusters, population)
    comparison, sampling, averaged = _narrowed(comparison, row, output, sampling)
    series, covers = _series(comparison, sampling), _covers(comparison, prob, sampling=sampling)
    order = plot_data.largest(np.nanmax([abs(s.mean) for s in series.values()], 0), max_features)
    labels, first = _labels(comparison, averaged), comparison.reference
    shown = {label: values[order] for label, values in series.items()}
    ax = overview.grouped_bars(ax, [labels[j] for j in order], shown, prob)
    notes = covers, plot_data.left_out(len(order), len(labels))
    return style.finish(
        ax, _title("Shapley values", first, averaged), _xlabel(first, averaged), *notes
    )


def differences(
    comparison: Comparison,
    row: Hashable = None,
    *,
    label: str | None = None,
    reference: str | None = None,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One result less another, with paired intervals: in importance, or in one `row`'s values."""
    sampling = read_sampling(comparison.reference, weights, clusters, population)
    comparison, sampling, averaged = _narrowed(comparison, row, output, sampling)
    a, b, names, (i, j) = comparison.pair(label, reference)
    gap = averages.average(a, sampling, averaged)[i] - averages.average(b, sampling, averaged)[j]
    covers = style.intervals(a, prob, "Lines are paired", sampling)
    if not share_draws(a, b):
        gap = PosteriorValues(gap.mean, None, gap.error)
        covers = "The results do not share their draws, so there are no intervals."
    order = plot_data.largest(np.abs(gap.mean), max_features)
    ax = style.lanes(ax, [names[k] for k in order])
    style.bars(ax, gap[order], prob, signed=True)
    title = " less ".join(map(words.label, comparison.labels(label, reference)))
    kind = "Difference in mean absolute contribution" if averaged else "Difference in contribution"
    shown = plot_data.left_out(len(order), len(names))
    notes = covers, *assumptions(comparison), shown
    return style.finish(ax, _title(title, a, averaged), style.contribution(a, kind), *notes)


def beeswarm(
    comparison: Comparison,
    *,
    output: Hashable = None,
    max_features: int = 8,
    max_rows: int = 1000,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """For each feature, a swarm of the rows under each result."""
    comparison = comparison.for_output(output)
    covers = _covers(comparison, prob, "Hollow dots have zero inside their")
    order = plot_data.largest(np.nanmax(comparison.sizes(), axis=0), max_features)
    names, count = [comparison.feature_names[j] for j in order], len(comparison.results)
    samples = [plot_data.sample(result, max_rows) for result in comparison.results.values()]
    ax, colors = style.lanes(ax, names, lane=0.1 + 0.22 * count), overview.palette(count)
    span = max(np.ptp(some.values) for some, _ in samples)
    for k, ((some, _), color) in enumerate(zip(samples, colors, strict=True)):
        for lane, name in enumerate(names):
            if name in some.players:
                values = tables.cells(some)[some.feature_names.index(name)]
                y = lane + (k - (count - 1) / 2) * 0.85 / count
                overview.swarm(ax, y, values, to_rgba_array([color]), span, prob, 0.75 / count)
    style.legend(ax, [style.dot(color) for color in colors], comparison.results)
    notes = covers, samples[0][1], plot_data.left_out(len(order), len(comparison.feature_names))
    return style.finish(
        ax, "Each row's Shapley values", style.contribution(comparison.reference), *notes
    )


def scatter(
    comparison: Comparison,
    feature: Hashable,
    *,
    x: Hashable = None,
    output: Hashable = None,
    max_rows: int = 1000,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A feature's values against its own value, under each result that has it."""
    comparison = comparison.for_output(output)
    covers, results = _covers(comparison, prob), comparison.results
    holders = {label: each for label, each in results.items() if feature in each.players}
    first, sampled = plot_data.sample(next(iter((holders or results).values())), max_rows)
    cells = dependence.against(first, feature, x)
    colors = dict(zip(results, overview.palette(len(results)), strict=True))
    ax = style.axes(ax, 4.4)
    places = dependence.along(ax, cells)
    for label, result in holders.items():
        some, _ = plot_data.sample(result, max_rows)
        values = tables.cells(some)[some.feature_names.index(feature)]
        dependence.points(ax, values, places, to_rgba_array([colors[label]]), prob)
    style.legend(ax, [style.dot(colors[label]) for label in holders], holders)
    title = f"Shapley values of {words.label(feature)}"
    return dependence.finish(
        ax, dependence.ylabel(first, feature, cells), cells, title, covers, sampled
    )


def msev(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """MSEv of the conditional results, best first, with each one's paired gap to the best."""
    table = comparison.msev().sort_values("msev")
    if table.empty:
        raise ValueError(
            "MSEv can only rank two or more conditional results with the same predictor, groups "
            "and coalitions."
        )
    ax, y = style.lanes(ax, list(table.index), zero=False), np.arange(len(table))
    style.whiskers(ax, y, table["msev"] - table["gap_error"], table["msev"] + table["gap_error"])
    ax.plot(table["msev"], y, "o", color=style.NEGATIVE, zorder=4)
    ax.axvline(table["msev"].iloc[0], color=style.MUTED, linewidth=0.8)
    style.margin(ax, map(words.number, table["msev"]))
    note = "Lines are one standard error, over rows, of the paired gap to the best."
    return style.finish(ax, "Fit of the conditional distributions", "MSEv (lower is better)", note)


def sensitivity(
    cases: Sensitivity,
    row: Hashable,
    max_features: int,
    prob: float,
    sampling: Sampling,
    ax: Axes | None,
) -> Axes:
    comparison, sampling, averaged = _narrowed(cases.comparison, row, None, sampling)
    first, series = comparison.reference, list(_series(comparison, sampling).values())
    covers = style.covers(first, prob, "Lines are", sampling)
    order = plot_data.largest(np.max([abs(s.mean) for s in series], axis=0), max_features)
    means, main = np.array([s.mean[order] for s in series]), series[0][order]
    labels, y = _labels(comparison, averaged), np.arange(len(order))
    ax = style.lanes(ax, [labels[j] for j in order], lane=0.36)
    ax.barh(y, np.ptp(means, axis=0), 0.5, means.min(axis=0), color="#CFE4F2")
    ax.use_sticky_edges = False
    alike = same_kind(comparison)[1:]
    for mean, same in zip(means[1:], alike, strict=True):
        color, half = (style.NEGATIVE, 0.33) if same else (style.GREY, 0.25)
        ax.vlines(mean, y - half, y + half, color, linewidth=1)
    style.whiskers(ax, y, *main.bounds(prob))
    ax.plot(main.mean, y, "D", color=style.POSITIVE, markersize=5, zorder=2.5)
    key = [f"Diamonds: {next(iter(case_names(cases).values()))}."]
    if alike.any():
        comparable = Sensitivity(comparison.results).own_kind().comparison
        holds, flips = sign_shares(comparable, sampling).values()
        style.margin(ax, [_verdict(holds[j], flips[j], averaged) for j in order])
        key.append(f"Blue ticks: this kind under other assumptions ({alike.sum()}).")
        key.append(
            f"The {'shares of rows' if averaged else 'signs'} on the right count this kind only."
        )
    if not alike.all():
        key.append(f"Grey ticks: other kinds of value ({np.sum(~alike)}).")
    return style.finish(
        ax,
        _title("Range over assumptions and kinds", first, averaged),
        _xlabel(first, averaged),
        *key,
        covers,
        plot_data.left_out(len(order), len(labels)),
    )


def _verdict(holds: float, flips: float, averaged: bool) -> str:
    if averaged:
        return f"sign holds {words.share(holds)}, flips {words.share(flips)}"
    return "sign holds" if holds else "sign flips" if flips else "zero in some cases"


def _narrowed(
    comparison: Comparison, row: Hashable, output: Hashable, sampling: Sampling
) -> tuple[Comparison, Sampling, bool]:
    """One output, and one row if one is named; their sampling; and whether several are left."""
    comparison = comparison.for_output(output)
    if row is not None:
        position = find_row(comparison.reference, row)
        comparison = Comparison({k: each.take(position) for k, each in comparison.results.items()})
        sampling = read_sampling(comparison.reference)
    return comparison, sampling, len(comparison.reference) > 1


def _series(comparison: Comparison, sampling: Sampling) -> dict[str, PosteriorValues]:
    """Each result's means over the rows, for all features: NaN for those that it lacks."""
    series = {}
    for label, result in comparison.results.items():
        positions = {name: j for j, name in enumerate(result.players)}
        padded = averages.average(result, sampling, absolute=len(result) > 1).map(
            lambda array: np.concatenate([array, np.nan * array[..., :1]], axis=-1)
        )
        series[label] = padded[[positions.get(name, -1) for name in comparison.feature_names]]
    return series


def _labels(comparison: Comparison, averaged: bool) -> list[str]:
    read = plot_data.names if averaged else plot_data.named_values
    labels: dict[Hashable, str] = {}
    for result in comparison.results.values():
        labels |= dict(zip(result.players, read(result), strict=True))
    return [labels[name] for name in comparison.feature_names]


def _title(text: str, first: Explanation, averaged: bool) -> str:
    rows = words.rows(first) if averaged else f"row {words.label(first.table.index[0])}"
    return f"{text}, {rows}"


def _xlabel(first: Explanation, averaged: bool) -> str:
    return style.contribution(first, "Mean absolute contribution" if averaged else "Contribution")


def _covers(
    comparison: Comparison, prob: float, marks: str = "Lines are", sampling: Sampling | None = None
) -> str:
    """What the intervals cover, and what any reference rows or mediators assume."""
    each = sentences_by_result(comparison, lambda r: style.intervals(r, prob, marks, sampling))
    return " ".join([*each, *assumptions(comparison)])
