"""What the values show, in sentences and tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from probshap.plots import plot_data
from probshap.plots.bins import LEAST_ROWS
from probshap.report import elements
from probshap.report.elements import Element
from probshap.results import Explanation, averages, tables, words
from probshap.results.feature_values import as_levels, as_numbers, player_cells
from probshap.results.intervals import PosteriorValues
from probshap.results.probabilities import chances_ahead
from probshap.results.sampling import Sampling

_LEADING = 3
_STRONG_TREND = 0.7
_LEAST_ROWS_FOR_TREND = 20


def figures(values: PosteriorValues, prob: float, signed: bool = False) -> list[tuple[str, str]]:
    """Each quantity's mean and its interval, such as "1.13 to 1.28", with a plot's digits."""
    size = np.abs(values.mean).max()
    each = zip(values.mean, *values.bounds(prob), strict=True)
    texts = (words.estimate(*numbers, size, signed) for numbers in each)
    return [(mean, " to ".join(ends or ())) for mean, ends in texts]


def with_interval(figure: tuple[str, str], prob: float) -> str:
    """One of `figures`, for a sentence."""
    mean, ends = figure
    return f"{mean} ({words.level(prob)} interval {ends})" if ends else mean


class Findings:
    """The figures of one output, with the features in order of importance."""

    def __init__(self, result: Explanation, prob: float, sampling: Sampling) -> None:
        sizes = averages.average(result, sampling)
        self.result, self.prob, self.sampling = result, prob, sampling
        self.order = np.argsort(-sizes.mean, kind="stable")
        self.sizes = sizes[self.order]
        self.figures = figures(self.sizes, prob)
        self.labels = [result.feature_names[j] for j in self.order]
        self.names = [words.quoted(label) for label in self.labels]
        self.level = words.level(prob)

    def sentences(self) -> list[str]:
        if not self.sizes.mean.any():
            return [f"No feature moves the {words.quantity(self.result)} in these rows."]
        found = self._leaders(), self._trends(), self._flags(), self._indirect(), self._signs()
        return [*chain(*found), words.averaged_over(self.result, self.sampling)]

    def table(self) -> Element:
        total = self.sizes.mean.sum() or 1.0
        columns = {
            "Feature": list(map(words.label, self.labels)),
            "Mean absolute value": [mean for mean, _ in self.figures],
            f"{self.level} interval": [ends for _, ends in self.figures],
            "Share of all": [words.share(size / total) for size in self.sizes.mean],
            "Chance that it outranks the next": self._chances,
        }
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        return elements.table(list(columns), zip(*columns.values(), strict=True))

    @cached_property
    def _chances(self) -> list[str]:
        draws = self.sizes.draws
        if not self.result.has_posterior or draws is None:
            return []
        ahead = chances_ahead(self.sizes, float(tables.rounding(self.result).mean())).diagonal(1)
        return [*("" if np.isnan(p) else words.chance(p, len(draws)) for p in ahead), ""]

    def _leaders(self) -> Iterator[str]:
        mean, names = self.sizes.mean, self.names
        yield (
            f"{names[0]} matters most: on average it moves the {words.scale(self.result)} up or "
            f"down by {with_interval(self.figures[0], self.prob)}."
        )
        if len(names) > 1:
            text = f"Next comes {names[1]}, with {with_interval(self.figures[1], self.prob)}."
            chance = self._chances[0] if self._chances else ""
            yield f"{text} The chance of this order is {chance}." if chance else text
        if len(names) > _LEADING:
            share = words.share(mean[:_LEADING].sum() / mean.sum())
            yield f"Together, {words.series(names[:_LEADING])} get {share} of all the credit."

    def _trends(self) -> Iterator[str]:
        """The leading features whose Shapley value rises or falls steadily with the feature."""
        trends = {name: self._trend(j) for name, j in zip(self.names[:5], self.order, strict=False)}
        for sign, verb in ((1, "higher"), (-1, "lower")):
            if names := [name for name, trend in trends.items() if sign * trend > _STRONG_TREND]:
                yield f"Higher values of {words.series(names)} go with a {verb} contribution."

    def _trend(self, feature: int) -> float:
        cells = player_cells(self.result)[feature]
        if cells is None or as_levels(cells) is not None:
            return 0.0
        pairs = pd.DataFrame(np.c_[as_numbers(cells), self.result.values[:, feature]])
        return pairs.corr("spearman", min_periods=_LEAST_ROWS_FOR_TREND).to_numpy()[0, 1]

    def _flags(self) -> Iterator[str]:
        """The leading features with two categories, of which one has clearly higher values."""
        from scipy.stats import rankdata

        columns = player_cells(self.result)
        for name, j in zip(self.names[:5], self.order, strict=False):
            cells = columns[j]
            levels = None if cells is None else as_levels(cells)
            if levels is None or len(levels.categories) != 2:
                continue
            known = (levels.codes >= 0) & self.result.mask[:, j]
            second, owners = levels.codes[known] == 1, self.result.owners[known]
            if min(len(np.unique(owners[side])) for side in (second, ~second)) < LEAST_ROWS:
                continue
            ranks = rankdata(self.result.values[known, j]) / known.sum()
            trend = 2 * (ranks[second].mean() - ranks[~second].mean())  # Rank-biserial correlation.
            if abs(trend) > _STRONG_TREND:
                low, high = map(words.quoted, levels.categories[:: int(np.sign(trend))])
                yield f"For {name}, the category {high} gets a higher contribution than {low}."

    def _indirect(self) -> Iterator[str]:
        if self.result.direct is None or self.result.indirect is None:
            return
        direct, indirect = (
            averages.average(part, self.sampling).mean[self.order]
            for part in (self.result.direct, self.result.indirect)
        )
        notable = (indirect > direct) & (indirect > 0.05 * self.sizes.mean[0])
        if names := [name for name, flag in zip(self.names, notable, strict=True) if flag]:
            yield f"The credit of {words.series(names)} comes mostly through other features."
        else:
            yield "Every feature of note gets most of its credit directly."

    def _signs(self) -> Iterator[str]:
        if self.result.has_posterior:
            lower, upper = np.moveaxis(tables.bounds(self.result, self.prob), -1, 0)
            zero = tables.rounding(self.result)
            sure = words.share(((lower > zero) | (upper < -zero))[self.result.mask].mean())
            yield f"Over all rows and features, {sure} of the {self.level} intervals exclude zero."


def reasons_table(result: Explanation, prob: float) -> Element:
    """Each row's prediction and top reasons. Everything else here is averaged over rows."""
    numbered = replace(result, table=result.table.reset_index(drop=True))
    reasons = dict(list(numbered.top_reasons(_LEADING).groupby(level="row")))
    draws, lines = result.settings["draws"] or 0, []
    for i, label in enumerate(result.table.index):
        row = result.take(slice(i, i + 1))
        values = tables.cells(row).map(lambda array: array[..., 0, :])
        means = dict(zip(result.players, figures(values, prob, signed=True), strict=True))
        text, chance = "none", ""
        if i in reasons:
            top = reasons[i]
            text = ", ".join(f"{words.label(name)} ({means[name][0]})" for name in top["feature"])
            chance = words.chance(top["prob_order"].iloc[-1], draws) if result.has_posterior else ""
        prediction = plot_data.ends(row)[1]
        lower, upper = prediction.bounds(prob)
        size = np.abs(values.mean).max()
        lines.append(
            [label, text, words.estimate(row.predictions[0], lower[0], upper[0], size)[0], chance]
        )
    head = [
        "Row",
        "Strongest reasons",
        words.sum_name(result),
        "Chance of this order",
    ]
    head = head if result.has_posterior else head[:-1]
    return elements.table(head, (line[: len(head)] for line in lines), texts=2)
