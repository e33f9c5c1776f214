"""The report's section on groups: their importances, and what carries the gaps between them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probshap.common.checks import shown
from probshap.plots import Plots
from probshap.plots.bins import LEAST_ROWS
from probshap.report import elements, findings
from probshap.report.elements import Element
from probshap.results import Explanation, averages, tables, words
from probshap.results.sampling import Groups, Sampling

_MOST_GROUPS = 8


@dataclass(frozen=True)
class GroupSection:
    """`shown` holds the positions of the groups to show, with the one to compare against first."""

    groups: Groups
    shown: list[int]
    sampling: Sampling
    prob: float

    def lead(self) -> Iterator[Element]:
        """Which groups are compared."""
        sizes = np.bincount(self.groups.codes[self.sampling.weights > 0])
        hidden = np.count_nonzero(sizes) - len(self.shown)
        if len(self.shown) < 2:
            yield elements.paragraph(
                f"There are not two groups of at least {LEAST_ROWS} rows that can be compared."
            )
            return
        named = (f"{self._name(k)} ({words.count(sizes[k], 'row')})" for k in self.shown)
        text = f"The groups are {words.series(named)}."
        if self.groups.name is not None:
            text = f"The rows are grouped by {words.quoted(self.groups.name)}. {text}"
        if len(self.shown) > 2:
            text += f" Each of the others is compared with {self._name(self.shown[0])}."
        if hidden:
            text += (
                f" That leaves out {words.count(hidden, 'smaller group')}: at most {_MOST_GROUPS} "
                f"are shown, and none from which an average over fewer than {LEAST_ROWS} rows "
                "follows."
            )
        yield elements.paragraph(text)

    def of_output(self, one: Explanation) -> Iterator[Element]:
        if len(self.shown) < 2:
            return
        labels = self.groups.labels.take(self.groups.codes)
        by = pd.Series(labels.to_numpy(), one.table.index, object, self.groups.name)
        kept = self.sampling.only(np.isin(self.groups.codes, self.shown))
        options = kept.arguments | {"prob": self.prob}
        against, *others = self.shown
        for group in others:
            sides = [self.sampling.only(self.groups.codes == k) for k in (group, against)]
            pair = self.groups.labels[group], self.groups.labels[against]
            label = f"What carries the gap between {self._name(group)} and {self._name(against)}"
            sentences, table = self._contrast(one, (sides[0], sides[1]), group)
            yield elements.bullets(sentences)
            yield elements.picture(label, Plots(one).contrast, by, *pair, **options)
            yield table
        yield elements.picture("Importance in each group", Plots(one).bar, by=by, **options)

    def _contrast(
        self, one: Explanation, sides: tuple[Sampling, Sampling], group: int
    ) -> tuple[list[str], Element]:
        gaps = averages.gap(one, sides, absolute=False)
        order = np.argsort(-np.abs(gaps.mean), kind="stable")
        gaps, names = gaps[order], [one.feature_names[j] for j in order]
        figures = findings.figures(gaps, self.prob, signed=True)
        (total,) = findings.figures(averages.prediction_gap(one, sides), self.prob, signed=True)
        first, second = self._name(group), self._name(self.shown[0])
        sentences = [
            f"The mean {words.scale(one)} for {first} less that for {second} is "
            f"{findings.with_interval(total, self.prob)}.",
            f"{words.quoted(names[0])} makes the largest difference, of "
            f"{findings.with_interval(figures[0], self.prob)}.",
        ]
        head, lines = ["Feature", f"Mean value, {first} less {second}"], []
        if gaps.has_interval:
            (lower, upper), zero = gaps.bounds(self.prob), tables.rounding(one).mean()
            sure, level = (lower > zero) | (upper < -zero), words.level(self.prob)
            head.append(f"{level} interval")
            sentences.append(
                f"The interval excludes zero for {sure.sum()} of "
                f"{words.count(len(names), 'feature')}. For a feature that does not differ, that "
                f"happens by chance {words.level(1 - self.prob)} of the time."
            )
        for name, figure in zip(names, figures, strict=True):
            lines.append([name, *figure][: len(head)])
        return sentences, elements.table(head, lines)

    def _name(self, group: int) -> str:
        label, column = self.groups.text(group), self.groups.name
        is_clear = column is None or isinstance(self.groups.labels[group], str)
        return words.quoted(label if is_clear else f"{words.label(column)} = {words.label(label)}")


def choose_groups(
    groups: Groups, against: Hashable, sampling: Sampling, hidden_owners: np.ndarray
) -> list[int]:
    """The largest groups that reveal no individual, with the one to compare against first.

    `hidden_owners` has each row's individual, or -1 for a row that may be shown. The groups that
    are left out must together be large enough as well, since their mean follows from the others'.
    """
    counted = sampling.weights > 0

    def is_safe(positions: list[int]) -> bool:
        owners = hidden_owners[np.isin(groups.codes, positions) & counted]
        return not 0 < len(np.unique(owners[owners >= 0])) < LEAST_ROWS

    sizes = np.bincount(groups.codes[counted])
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    if against is not None:
        first = int(groups.codes[groups.rows(against, "against")][0])
        if first not in ranked or not is_safe([first]):
            raise ValueError(
                f"`against` cannot be {shown(against)}, since that group has fewer than "
                f"{LEAST_ROWS} rows. Name a larger one, or pass `rows=True`."
            )
        ranked = [first, *(k for k in ranked if k != first)]
    chosen = [k for k in ranked if is_safe([k])][:_MOST_GROUPS]
    while chosen and not is_safe([k for k in ranked if k not in chosen]):
        chosen.pop()
    return chosen[:1] + sorted(chosen[1:])
