"""Put a report together, and decide what it may show of the rows."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probshap.common.checks import require_share
from probshap.common.files import replacing
from probshap.plots import Plots, plot_data
from probshap.plots.bins import LEAST_ROWS, can_profile
from probshap.report import background, elements, findings
from probshap.report.elements import Element
from probshap.report.groups import GroupSection, choose_groups
from probshap.report.methods import methods
from probshap.report.sensitivity import SensitivitySection
from probshap.results import Explanation, Sensitivity, descriptions, words
from probshap.results.comparison import same_quantity
from probshap.results.feature_values import player_cells
from probshap.results.sampling import Sampling, read_groups, read_sampling
from probshap.results.selecting import as_list, find_row

_PLOTTED_FEATURES = 6
_PLOTTED_ROWS = 6
_LISTED_ROWS = 200
_RARE = f"Left out, as fewer than {LEAST_ROWS} sequences reach them: the last {{}} steps or cells."
_WITHHELD = (
    f"The values are left out: an average over fewer than {LEAST_ROWS} rows would give those rows "
    "away. Write the report with rows=True to include them."
)


def write_report(
    result: Explanation,
    path: str | os.PathLike[str],
    rows: bool | Iterable[Hashable],
    sensitivity: Sensitivity | None,
    title: str | None,
    prob: float,
    sampling: Sampling,
    by: Any,
    against: Hashable,
) -> None:
    everyone = isinstance(rows, bool | np.bool_) and bool(rows)
    named, prob, groups = _named(result, rows), require_share("prob", prob), None
    if by is not None:
        hidden = np.where(everyone | np.isin(range(len(result)), named), -1, result.owners)
        found = read_groups(result, by)
        groups = GroupSection(
            found, choose_groups(found, against, sampling, hidden), sampling, prob
        )
    elif against is not None:
        raise ValueError("`against` names one of the groups of `by`; pass `by` too.")
    page = _Page(result, named, everyone, sensitivity, prob, sampling, groups)
    page.check_sensitivity()
    versions = ", ".join(f"{name} {number}" for name, number in result.versions.items())
    with replacing(path) as draft:
        html = elements.render(
            "report.html",
            title=_title(result) if title is None else title,
            subtitle=[descriptions.heading(result), page.disclosure()],
            sections={name: own for name, own in page.sections().items() if own},
            footer=f"Computed with {versions}.",
        )
        draft.write_text(html, encoding="utf-8")


def _title(result: Explanation) -> str:
    quantity = words.quantity(result)
    plain = quantity in ("prediction", "probability", "log-odds")
    return f"What drives the model's {'predictions' if plain else quantity}"


def _named(result: Explanation, rows: Any) -> list[int]:
    """The positions of the rows that the user asked for by label."""
    if isinstance(rows, bool | np.bool_):
        return []
    labels = as_list(rows)
    if any(isinstance(label, bool | np.bool_) or label is None for label in labels):
        raise TypeError("`rows` must be True, False or a list of row labels, not None or a mask.")
    return list(dict.fromkeys(find_row(result, label, "rows") for label in labels))


def _same_question(a: Explanation, b: Explanation) -> bool:
    """Whether two results estimate the same values, and can differ only by their effort."""
    names = ("kind", "asymmetric", "part", "graph", "family", "training_hash", "predictor")
    alike = all(a.settings.get(name) == b.settings.get(name) for name in names)
    return alike and a.players == b.players and a.table.equals(b.table)


@dataclass(frozen=True)
class _Page:
    """`named` holds the positions of the rows to show, and `everyone` allows all of them."""

    result: Explanation
    named: list[int]
    everyone: bool
    sensitivity: Sensitivity | None
    prob: float
    sampling: Sampling
    groups: GroupSection | None

    def check_sensitivity(self) -> None:
        if self.sensitivity is None:
            return
        if not isinstance(self.sensitivity, Sensitivity):
            raise TypeError(
                "`sensitivity` must be what `explainer.sensitivity(X)` returns, not "
                f"{type(self.sensitivity).__name__}."
            )
        own = self.sensitivity.comparison.reference
        alike = same_quantity(own, self.result) and {*self.result.outputs} <= {*own.outputs}
        if own.players.keys() != self.result.players.keys() or not alike:
            raise ValueError(
                "`sensitivity` has other features, outputs or another scale than this result; get "
                "both from the same explainer."
            )

    def disclosure(self) -> str:
        if self.everyone:
            return "This report shows individual rows."
        if self.named:
            return f"This report shows {words.count(len(self.named), 'individual row')}."
        return "This report shows no individual rows."

    def sections(self) -> dict[str, list[Element]]:
        result, averaged = self.result, self._averaged
        if averaged and not self.everyone:
            result = result.widely_shared(self._unnamed, LEAST_ROWS)
        found = (
            self._per_output(self._findings, result)
            if averaged
            else [elements.paragraph(_WITHHELD)]
        )
        cautions = elements.bullets(descriptions.cautions(result, for_code=False), "cautions")
        if hidden := len(self.result.players) - len(result.players):
            found.append(elements.paragraph(_RARE.format(hidden)))
        found.insert(int(len(result.outputs) == 1), cautions)
        return {
            "Findings": found,
            "Groups": self._groups_section(result) if averaged else [],
            "Assumptions": list(background.assumptions(result)),
            "Plots": self._per_output(self._plots, result) if averaged else [],
            "Rows": self._per_output(self._rows, self.result),
            "Sensitivity": self._sensitivity_section(),
            "Uncertainty": list(background.uncertainty(result, self.sampling)) if averaged else [],
            "Diagnostics": list(background.diagnostics(result)) if averaged else [],
            "Methods": list(
                methods(result, self.sampling, self.sensitivity, self.groups is not None)
            ),
        }

    def _safe(self, unnamed: int) -> bool:
        """Whether averages may be shown from which one over this many other rows follows."""
        return self.everyone or not 0 < unnamed < LEAST_ROWS

    @property
    def _averaged(self) -> bool:
        return self._safe(int(np.count_nonzero(np.bincount(self.result.owners[self._unnamed]))))

    @cached_property
    def _unnamed(self) -> np.ndarray:
        """The rows that count in averages, and that the user did not name."""
        return np.setdiff1d(np.flatnonzero(self.sampling.weights), self.named, assume_unique=True)

    @cached_property
    def _sensitivity_sampling(self) -> Sampling:
        """The weights and clusters of the sensitivity's rows."""
        assert self.sensitivity is not None
        reference, sampling = self.sensitivity.comparison.reference, self.sampling
        ours, theirs = self.result.table.index, reference.table.index
        if ours.equals(theirs):
            return sampling
        if not sampling.is_weighted and np.array_equal(sampling.clusters, self.result.owners):
            return read_sampling(reference, population=sampling.population)
        if not ours.is_unique or not theirs.isin(ours).all():
            raise ValueError(
                "With `weights` or `clusters`, each row of `sensitivity` must be a row of this "
                "result, under a label that no other row has."
            )
        some = sampling.take(ours.get_indexer(theirs))
        return replace(some, population=some.population and some.cluster_count > 1)

    @cached_property
    def _sensitivity_is_safe(self) -> bool:
        """It may have other rows, and the gap between its averages and ours must tell of none."""
        assert self.sensitivity is not None
        ours, theirs = self.result.table.index, self.sensitivity.comparison.reference.table.index
        ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
        hidden = [index[~index.isin(ours[self.named])] for index in (ours, theirs)]
        apart = sum(np.count_nonzero(~a.isin(b)) for a, b in (hidden, hidden[::-1]))
        return self._safe(len(hidden[1])) and self._safe(int(apart))

    def _per_output(
        self, section: Callable[[Explanation], Iterator[Element]], result: Explanation
    ) -> list[Element]:
        shown = []
        for output in result.outputs:
            one = result.for_output(output)
            if (own := list(section(one))) and len(self.result.outputs) > 1:
                own.insert(0, elements.heading(words.capital(words.scale(one))))
            shown += own
        return shown

    def _robustness(self, one: Explanation) -> SensitivitySection | None:
        if self.sensitivity is None or not self._sensitivity_is_safe:
            return None
        cases = self.sensitivity.for_output(one.outputs[0])
        label, own = next(iter(cases.results.items()))
        if _same_question(one, own):  # A second run would put two values on one figure.
            cases = Sensitivity(cases.results | {label: one})
        return SensitivitySection(cases, self.prob, self._sensitivity_sampling)

    def _findings(self, one: Explanation) -> Iterator[Element]:
        found, robustness = findings.Findings(one, self.prob, self.sampling), self._robustness(one)
        yield elements.bullets(found.sentences() + ([robustness.headline()] if robustness else []))
        yield self._average("Each feature's mean absolute value", Plots(one).bar)
        yield found.table()

    def _groups_section(self, result: Explanation) -> list[Element]:
        if self.groups is None:
            return []
        return [*self.groups.lead(), *self._per_output(self.groups.of_output, result)]

    def _plots(self, one: Explanation) -> Iterator[Element]:
        if one.indirect is not None and one.indirect.values.any():
            yield self._average("Direct and indirect parts", Plots(one).direct_indirect)
        if self.everyone and len(one) > 1:
            yield self._picture("Every row's values, by feature", Plots(one).beeswarm)
            yield self._picture("Every row's values, as colours", Plots(one).heatmap)
        most = _PLOTTED_FEATURES if len(self.result.outputs) == 1 else _PLOTTED_FEATURES // 3
        named, columns = list(one.table.index[self.named]), player_cells(one)
        for j in plot_data.most_important(one, most):
            name, cells = one.feature_names[j], columns[j]
            label = f"The values of {words.label(name)} against the feature itself"
            if cells is None or len(one) == 1 or not one.values[:, j].any():
                continue
            unnamed = self._unnamed[one.mask[self._unnamed, j]]
            if self.everyone:
                yield self._picture(label, Plots(one).scatter, name)
            elif can_profile(cells.iloc[unnamed], one.owners[unnamed]):
                yield self._average(label, Plots(one).profile, name, without=named)

    def _rows(self, one: Explanation) -> Iterator[Element]:
        listed = plotted = self.named
        if self.everyone:
            listed = plotted = list(range(min(len(one), _LISTED_ROWS)))
        if self.everyone and len(one) > _PLOTTED_ROWS:
            plotted = np.argsort(one.predictions)[[-1, len(one) // 2, 0]].tolist()
            yield elements.paragraph(
                "The rows with the highest, the middle and the lowest prediction:"
            )
        for position in plotted:
            label = f"The values of row {words.label(one.table.index[position])}"
            yield self._picture(label, Plots(one.take(position)).waterfall)
        if self.everyone and len(one) > _LISTED_ROWS:
            yield elements.paragraph(f"The first {_LISTED_ROWS} of {len(one):,} rows:")
        if listed:
            yield findings.reasons_table(one.take(listed), self.prob)

    def _sensitivity_section(self) -> list[Element]:
        if self.sensitivity is None:
            return []
        if not self._sensitivity_is_safe:
            return [elements.paragraph(_WITHHELD)]
        rows = words.rows(self.sensitivity.comparison.reference)
        lead = elements.paragraph(
            f"Data cannot settle causal assumptions, so the values of {rows} were also computed "
            "under others. A sign holds if every case gives the same one, and flips if two give "
            "opposite ones; a value that is zero within numerical error has neither sign."
        )
        return [lead, *self._per_output(self._sensitivity, self.result)]

    def _sensitivity(self, one: Explanation) -> Iterator[Element]:
        if (found := self._robustness(one)) is not None:
            yield elements.bullets(found.sentences())
            label = "Each feature's range over the assumptions"
            yield self._picture(label, found.cases.plot, **found.sampling.arguments)
            yield from found.tables()

    def _average(self, label: str, plot: Callable[..., Any], *args: Any, **options: Any) -> Element:
        return self._picture(label, plot, *args, **options, **self.sampling.arguments)

    def _picture(self, label: str, plot: Callable[..., Any], *args: Any, **options: Any) -> Element:
        return elements.picture(label, plot, *args, prob=self.prob, **options)
