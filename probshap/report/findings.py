"""What the values show, in sentences and tables."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from probshap.plots import picking
from probshap.report import blocks
from probshap.report.blocks import Block
from probshap.results import Comparison, Explanation, Sensitivity, tables, words
from probshap.results.cells import as_levels, as_numbers, player_cells
from probshap.results.sensitivity import own_kind
from probshap.results.steps import components

_LEADING = 3
_STRONG_TREND = 0.7
_LEAST_ROWS_FOR_TREND = 20


class Findings:
    """The figures of one output, with the features in order of importance."""

    def __init__(self, result: Explanation, prob: float) -> None:
        sizes = picking.averaged(result, absolute=True)
        self.result, self.prob = result, prob
        self.order = np.argsort(-sizes.mean, kind="stable")
        self.sizes = sizes[self.order]
        self.row_errors = tables.error_over_rows(result)[self.order]
        self.labels = [result.feature_names[j] for j in self.order]
        self.names = [words.quoted(label) for label in self.labels]
        self.level = words.level(prob)

    def sentences(self, sensitivity: Sensitivity | None) -> list[str]:
        if not self.sizes.mean.any():
            return ["No feature moves the prediction in these rows."]
        robust = [] if sensitivity is None else sensitivity_sentences(sensitivity)[:1]
        found = self._leaders(), self._other_rows(), self._trends(), self._indirect(), self._signs()
        return [*chain(*found), *robust]

    def table(self) -> Block:
        mean, total = self.sizes.mean, self.sizes.mean.sum() or 1.0
        errors = self.row_errors[~np.isnan(self.row_errors)]
        columns = {
            "Feature": self.labels,
            "Mean absolute value": [self._number(size) for size in mean],
            f"{self.level} interval": self._intervals(),
            "Standard error over rows": list(map(self._number, errors)),
            "Share of all": [words.share(size / total) for size in mean],
            "Chance that it outranks the next in these rows": self._chances(),
        }
        columns = {name: cells for name, cells in columns.items() if cells}
        return blocks.table(list(columns), zip(*columns.values(), strict=True))

    def _number(self, value: float) -> str:
        return words.number(value, self.sizes.mean[0])

    def _intervals(self) -> list[str]:
        if self.sizes.draws is None:
            return []
        bounds = zip(*self.sizes.bounds(self.prob), strict=True)
        return [f"{self._number(lower)} to {self._number(upper)}" for lower, upper in bounds]

    def _chances(self) -> list[str]:
        if (draws := self.sizes.draws) is None:
            return []
        ahead = (-np.diff(draws, axis=1) > tables.rounding(self.result).mean()).mean(axis=0)
        return [*(words.chance(share, len(draws)) for share in ahead), ""]

    def _leaders(self) -> Iterator[str]:
        mean, names = self.sizes.mean, self.names
        within = "".join(f" ({self.level} interval {text})" for text in self._intervals()[:1])
        yield (
            f"{names[0]} matters most: on average it moves the {words.scale(self.result)} up or "
            f"down by {self._number(mean[0])}{within}."
        )
        if len(names) > 1:
            chance = "".join(
                f" In these rows, the chance of this order is {c}." for c in self._chances()[:1]
            )
            yield f"Next comes {names[1]}, with {self._number(mean[1])}.{chance}"
        if len(names) > _LEADING:
            share = words.share(mean[:_LEADING].sum() / mean.sum())
            yield f"Together, {words.series(names[:_LEADING])} get {share} of all the credit."

    def _other_rows(self) -> Iterator[str]:
        if not np.isnan(error := self.row_errors[0]):
            yield (
                f"{words.these_rows(self.result)} If they are a random sample, the figure for "
                f"{self.names[0]} in the whole population has a further standard error of "
                f"{self._number(error)}."
            )

    def _trends(self) -> Iterator[str]:
        """Among the leaders, those whose value rises or falls steadily with the feature's own."""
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

    def _indirect(self) -> Iterator[str]:
        if self.result.direct is None or self.result.indirect is None:
            return
        direct, indirect = (
            tables.row_mean(part, np.abs(part.values))[self.order]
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


def sensitivity_sentences(sensitivity: Sensitivity) -> list[str]:
    """The main conclusion first. The sensitivity has one output."""
    table, cases = sensitivity.summary(), len(sensitivity.results)
    names, worst = [words.quoted(name) for name in table.index], table["worst_rank"].iloc[0]
    rank = "stays the most important" if worst == 1 else f"falls as low as rank {worst}"
    rows = words.rows(sensitivity.comparison.reference)
    spread = (table["highest"] - table["lowest"]).to_numpy().argmax()
    line = table.iloc[spread]
    lowest, highest = (words.number(line[end], line["highest"]) for end in ("lowest", "highest"))
    return [
        f"Across {words.count(cases, 'set')} of causal assumptions, tried on {rows}, {names[0]} "
        f"{rank}. Of those rows' values, {words.share(table['sign_holds'].mean())} keep their "
        f"sign, and {words.share(table['sign_flips'].mean())} flip it.",
        f"{names[spread]} depends most on the assumptions: its mean absolute value runs from "
        f"{lowest} ({line['lowest_under']}) to {highest} ({line['highest_under']}).",
        *_within_kind(sensitivity.comparison, line["highest"]),
    ]


def _within_kind(cases: Comparison, size: float) -> Iterator[str]:
    """Other kinds answer other questions, so they can overstate how fragile a value is."""
    if 1 < (alike := own_kind(cases)).sum() < len(alike):
        sizes = cases.sizes()[alike]
        yield (
            f"Among the {alike.sum()} cases of this report's own kind of value, no mean absolute "
            f"value moves by more than {words.number(np.abs(sizes - sizes[0]).max(), size)}."
        )


def sensitivity_tables(sensitivity: Sensitivity) -> list[Block]:
    """One table by feature and one by case."""
    table = sensitivity.summary()
    size = table["highest"].max()
    features = [
        [
            line.Index,
            words.number(line.importance, size),
            f"{words.number(line.lowest, size)} to {words.number(line.highest, size)}",
            " to ".join(map(str, sorted({line.best_rank, line.worst_rank}))),
            *map(words.share, (line.sign_holds, line.sign_flips)),
        ]
        for line in table.itertuples()
    ]
    cases = [
        [
            line.Index,
            _confounded(sensitivity.results[line.Index]),
            words.number(line.difference, size),
            words.share(line.sign_flips),
            line.rank_changes,
        ]
        for line in sensitivity.comparison.summary().iloc[1:].itertuples()
    ]
    signs = ["Rows where the sign holds", "Rows where it flips"]
    changes = ["Typical change in a value", "Values that change sign", "Features that change rank"]
    return [
        blocks.table(["Feature", "Mean absolute value", "Range", "Rank", *signs], features),
        blocks.table(["Other assumptions", "Sharing a hidden cause", *changes], cases, texts=2),
    ]


def _confounded(case: Explanation) -> str:
    """Which features a causal case takes to share a hidden cause."""
    if case.settings["kind"] != "causal" or not case.settings.get("graph"):
        return ""
    parts = components(case.settings["graph"])
    shared = [words.series(members) for members, flag, _ in parts if flag and len(members) > 1]
    return "; ".join(shared) or "none"


def reasons_table(result: Explanation) -> Block:
    """Each row's prediction and top reasons. Everything else here is averaged over rows."""
    numbered = replace(result, table=result.table.reset_index(drop=True))
    reasons = dict(list(numbered.top_reasons(_LEADING).groupby(level="row")))
    size, draws, lines = np.abs(result.values).max(), result.settings["draws"], []
    for i, (label, prediction) in enumerate(
        zip(result.table.index, result.predictions, strict=True)
    ):
        text, chance = "none", ""
        if (own := reasons.get(i)) is not None:
            means = (words.number(mean, size, signed=True) for mean in own["mean"])
            text = ", ".join(map("{} ({})".format, map(words.label, own["feature"]), means))
            chance = words.chance(own["prob_order"].iloc[-1], draws) if result.has_posterior else ""
        lines.append([label, text, words.number(prediction, size), chance])
    head = ["Row", "Strongest reasons", "Prediction", "Chance of this order"]
    head = head if result.has_posterior else head[:-1]
    return blocks.table(head, (line[: len(head)] for line in lines), texts=2)
