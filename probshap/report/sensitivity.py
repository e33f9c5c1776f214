"""The report's section on a sensitivity analysis of one output."""

from collections.abc import Hashable

from probshap.report import elements, findings
from probshap.report.elements import Element
from probshap.results import Explanation, Sensitivity, averages, words
from probshap.results.sampling import Sampling
from probshap.results.sensitivity import case_names, confounded_sets, summarise


class SensitivitySection:
    """The headline and the table of features count only the cases of the user's own kind.

    Other kinds answer other questions, so they would overstate how fragile a value is.
    """

    def __init__(self, cases: Sensitivity, prob: float, sampling: Sampling) -> None:
        self.cases, self.alike, self.names = cases, cases.own_kind(), case_names(cases)
        self.prob, self.sampling = prob, sampling
        self.rows = words.rows(cases.comparison.reference)
        self.summary = summarise(self.alike, prob, sampling)
        self.figures = {label: self._figures(case) for label, case in cases.results.items()}

    def _figures(self, case: Explanation) -> dict[Hashable, str]:
        texts = findings.figures(averages.average(case, self.sampling), self.prob)
        return {name: mean for name, (mean, _) in zip(case.players, texts, strict=True)}

    def headline(self) -> str:
        table, count = self.summary, len(self.alike.results)
        if count == 1:
            return "No other causal assumptions were tried for this kind of value."
        worst = table["worst_rank"].iloc[0]
        rank = "stays the most important" if worst == 1 else f"falls as low as rank {worst}"
        return (
            f"Across {words.count(count, 'set')} of causal assumptions, tried on {self.rows}, "
            f"{words.quoted(table.index[0])} {rank}. Of those rows' values, "
            f"{words.share(table['sign_holds'].mean())} keep their sign, and "
            f"{words.share(table['sign_flips'].mean())} flip it."
        )

    def sentences(self) -> list[str]:
        found = [self.headline()]
        if len(self.alike.results) > 1:
            found.append(f"Among them, {self._widest(self.alike)}")
        if others := len(self.cases.results) - len(self.alike.results):
            found.append(
                "Other kinds of value answer other questions, and are not counted above. With the "
                f"{words.count(others, 'case')} of other kinds too, {self._widest(self.cases)}"
            )
        return found

    def _widest(self, cases: Sensitivity) -> str:
        table = summarise(cases, self.prob, self.sampling)
        place = (table["highest"] - table["lowest"]).to_numpy().argmax()
        name, line = table.index[place], table.iloc[place]
        lowest, highest = (
            f"{self.figures[label][name]} ({self.names[label]})"
            for label in (line["lowest_under"], line["highest_under"])
        )
        return (
            f"{words.quoted(name)} varies most: its mean absolute value runs from {lowest} to "
            f"{highest}."
        )

    def tables(self) -> list[Element]:
        """One table by feature, if there are cases of the user's own kind, and one by case."""
        by_feature = [self._by_feature()] if len(self.alike.results) > 1 else []
        return [*by_feature, self._by_case()] if len(self.cases.results) > 1 else []

    def _by_feature(self) -> Element:
        main, lines = next(iter(self.figures.values())), []
        for line in self.summary.itertuples():
            ends = (self.figures[k][line.Index] for k in (line.lowest_under, line.highest_under))
            ranks = map(str, sorted({line.best_rank, line.worst_rank}))
            signs = map(words.share, (line.sign_holds, line.sign_flips))
            span = " to ".join(dict.fromkeys(ends))
            lines.append([line.Index, main[line.Index], span, " to ".join(ranks), *signs])
        head = [
            "Feature",
            f"Mean absolute value in these {self.rows}",
            "Range in this kind",
            "Rank",
        ]
        return elements.table([*head, "Rows where the sign holds", "Rows where it flips"], lines)

    def _by_case(self) -> Element:
        table, size = self.cases.comparison.summary().iloc[1:], self.summary["highest"].max()
        lines = [
            [
                self.names[line.Index],
                "this kind" if line.Index in self.alike.results else "another kind",
                _confounded(self.cases.results[line.Index]),
                words.number(line.difference, size),
                words.share(line.sign_flips),
                line.rank_changes,
            ]
            for line in table.itertuples()
        ]
        lines.sort(key=lambda line: line[1] != "this kind")
        head = [
            "Other case",
            "Kind of value",
            "Sharing a hidden cause",
            "Typical change in a value",
        ]
        return elements.table(
            [*head, "Values that change sign", "Features that change rank"], lines, 3
        )


def _confounded(case: Explanation) -> str:
    if case.settings["kind"] != "causal" or not case.settings.get("graph"):
        return ""
    return "; ".join(confounded_sets(case)) or "none"
