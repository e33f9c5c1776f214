"""Put a report's sections together, and write the page."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from matplotlib.axes import Axes

from probshap.common.checks import require_share
from probshap.common.files import replacing
from probshap.plots import Plots, plot_data
from probshap.plots.bins import LEAST_ROWS, can_profile
from probshap.report import counterfactuals, elements, findings, interactions, mediation
from probshap.report.analysis import Analysis
from probshap.report.assumptions import assumptions
from probshap.report.diagnostics import diagnostics, uncertainty
from probshap.report.disclosure import WITHHELD, Disclosure
from probshap.report.elements import Element
from probshap.report.groups import GroupSection, choose_groups
from probshap.report.methods import methods
from probshap.report.sensitivity import SensitivitySection
from probshap.results import Explanation, Sensitivity, descriptions, words
from probshap.results.feature_values import player_cells
from probshap.results.sampling import PerRow, read_groups

_PLOTTED_FEATURES = 6
_PLOTTED_ROWS = 6
_LISTED_ROWS = 200
_RARE = f"Left out, as fewer than {LEAST_ROWS} sequences reach them: the last {{}} steps or cells."


def write_report(
    analysis: Analysis,
    path: str | os.PathLike[str],
    rows: bool | Iterable[Hashable],
    title: str | None,
    prob: float,
    by: PerRow | None,
    against: Hashable,
) -> None:
    result, sampling = analysis.result, analysis.sampling
    disclosure, prob = Disclosure.read(result, sampling, rows), require_share("prob", prob)
    groups = None
    if by is not None:
        found = read_groups(result, by)
        chosen = choose_groups(found, against, sampling, disclosure.hidden_owners)
        groups = GroupSection(found, chosen, sampling, prob)
    elif against is not None:
        raise ValueError("`against` names one of the groups of `by`; pass `by` too.")
    page = _Page(analysis, disclosure, prob, groups)
    versions = ", ".join(f"{name} {number}" for name, number in result.versions.items())
    with replacing(path) as draft:
        html = elements.render(
            "report.html",
            title=_title(result) if title is None else title,
            subtitle=[descriptions.heading(result), disclosure.statement],
            sections={name: content for name, content in page.sections().items() if content},
            footer=f"Computed with {versions}.",
        )
        draft.write_text(html, encoding="utf-8")


def _title(result: Explanation) -> str:
    quantity = words.quantity(result)
    plain = quantity in ("prediction", "probability", "log-odds")
    return f"What drives the model's {'predictions' if plain else quantity}"


def _same_question(a: Explanation, b: Explanation) -> bool:
    """Whether two results estimate the same values, and can differ only by their effort."""
    names = ("kind", "asymmetric", "part", "graph", "family", "training_hash", "predictor")
    alike = all(a.settings.get(k) == b.settings.get(k) for k in (*names, "reference_hash"))
    return alike and a.players == b.players and a.table.equals(b.table)


@dataclass(frozen=True)
class _Page:
    analysis: Analysis
    disclosure: Disclosure
    prob: float
    groups: GroupSection | None

    def sections(self) -> dict[str, list[Element]]:
        analysis, disclosure = self.analysis, self.disclosure
        result, averaged = analysis.result, disclosure.allows_averages
        if averaged and not disclosure.everyone:
            result = result.widely_shared(disclosure.unnamed, LEAST_ROWS)
        found = self._per_output(self._findings, result) if averaged else [WITHHELD]
        if hidden := len(analysis.result.players) - len(result.players):
            found.append(elements.paragraph(_RARE.format(hidden)))
        cautions = elements.bullets(descriptions.cautions(result, for_code=False), "cautions")
        found.insert(1 if len(result.outputs) == 1 else 0, cautions)
        return {
            "Findings": found,
            "Groups": self._groups_section(result) if averaged else [],
            "Assumptions": list(assumptions(result)),
            "Plots": self._per_output(self._plots, result) if averaged else [],
            "Mediators": self._mediators_section(result) if averaged else [],
            "Interactions": self._interactions_section(result) if averaged else [],
            "Counterfactuals": list(self._counterfactuals_section()),
            "Rows": self._per_output(self._rows, analysis.result),
            "Sensitivity": self._sensitivity_section(),
            "Uncertainty": list(uncertainty(result, analysis.sampling)) if averaged else [],
            "Diagnostics": list(diagnostics(result)) if averaged else [],
            "Methods": list(methods(analysis, self.groups is not None)),
        }

    def _per_output(
        self, section: Callable[[Explanation], Iterator[Element]], result: Explanation
    ) -> list[Element]:
        shown = []
        for output in result.outputs:
            one = result.for_output(output)
            content = list(section(one))
            if content and len(result.outputs) > 1:
                content.insert(0, elements.heading(words.capital(words.scale(one))))
            shown += content
        return shown

    @cached_property
    def _shown_sensitivity(self) -> Sensitivity | None:
        """The sensitivity analysis, unless its averages would reveal a row."""
        cases = self.analysis.sensitivity
        if cases and self.disclosure.allows_averages_of(cases.comparison.reference.table.index):
            return cases
        return None

    def _sensitivity_of(self, one: Explanation) -> SensitivitySection | None:
        if self._shown_sensitivity is None:
            return None
        cases = self._shown_sensitivity.for_output(one.outputs[0])
        label, first = next(iter(cases.results.items()))
        if _same_question(one, first):  # Otherwise the report would give one value twice.
            cases = Sensitivity(cases.results | {label: one})
        return SensitivitySection(cases, self.prob, self.analysis.sampling_of(first, "sensitivity"))

    def _findings(self, one: Explanation) -> Iterator[Element]:
        found = findings.Findings(one, self.prob, self.analysis.sampling)
        cases = self._sensitivity_of(one)
        yield elements.bullets(found.sentences() + ([cases.headline()] if cases else []))
        yield self._average("Each feature's mean absolute value", Plots(one).bar)
        yield found.table()

    def _groups_section(self, result: Explanation) -> list[Element]:
        if self.groups is None:
            return []
        return [*self.groups.lead(), *self._per_output(self.groups.of_output, result)]

    def _plots(self, one: Explanation) -> Iterator[Element]:
        if one.indirect is not None and one.indirect.values.any():
            yield self._average("Direct and indirect parts", Plots(one).direct_indirect)
        if self.disclosure.everyone and len(one) > 1:
            yield self._picture("Every row's values, by feature", Plots(one).beeswarm)
            yield self._picture("Every row's values, as colours", Plots(one).heatmap)
        most = (
            _PLOTTED_FEATURES if len(self.analysis.result.outputs) == 1 else _PLOTTED_FEATURES // 3
        )
        named, columns = list(one.table.index[self.disclosure.named]), player_cells(one)
        for j in plot_data.most_important(one, most):
            name, cells = one.feature_names[j], columns[j]
            label = f"The values of {words.label(name)} against the feature itself"
            if cells is None or len(one) == 1 or not one.values[:, j].any():
                continue
            unnamed = self.disclosure.unnamed[one.mask[self.disclosure.unnamed, j]]
            if self.disclosure.everyone:
                yield self._picture(label, Plots(one).scatter, name)
            elif can_profile(cells.iloc[unnamed], one.owners[unnamed]):
                yield self._average(label, Plots(one).profile, name, without=named)

    def _mediators_section(self, result: Explanation) -> list[Element]:
        if not result.mediators:
            return []
        section = partial(mediation.of_output, prob=self.prob, sampling=self.analysis.sampling)
        return [*mediation.introduction(result), *self._per_output(section, result)]

    def _interactions_section(self, result: Explanation) -> list[Element]:
        if not result.has_interactions:
            return []
        section = partial(
            interactions.of_output,
            prob=self.prob,
            sampling=self.analysis.sampling,
            with_rows=self.disclosure.everyone,
        )
        return [interactions.INTRODUCTION, *self._per_output(section, result)]

    def _counterfactuals_section(self) -> Iterator[Element]:
        outputs = self.analysis.result.outputs
        for each in self.analysis.counterfactuals:
            sampling = self.analysis.sampling_of(each, "counterfactuals")
            yield from counterfactuals.section(each, outputs, self.prob, sampling, self.disclosure)

    def _rows(self, one: Explanation) -> Iterator[Element]:
        listed = plotted = self.disclosure.named
        if self.disclosure.everyone:
            listed = plotted = list(range(min(len(one), _LISTED_ROWS)))
        if self.disclosure.everyone and len(one) > _PLOTTED_ROWS:
            plotted = np.argsort(one.predictions)[[-1, len(one) // 2, 0]].tolist()
            yield elements.paragraph(
                "The rows with the highest, the middle and the lowest prediction:"
            )
        for position in plotted:
            label = f"The values of row {words.label(one.table.index[position])}"
            yield self._picture(label, Plots(one.take(position)).waterfall)
        if self.disclosure.everyone and len(one) > _LISTED_ROWS:
            yield elements.paragraph(f"The first {_LISTED_ROWS} of {len(one):,} rows:")
        if listed:
            yield findings.reasons_table(one.take(listed), self.prob)

    def _sensitivity_section(self) -> list[Element]:
        if self.analysis.sensitivity is None:
            return []
        if self._shown_sensitivity is None:
            return [WITHHELD]
        rows = words.rows(self._shown_sensitivity.comparison.reference)
        lead = elements.paragraph(
            f"Data cannot settle causal assumptions, so the values of {rows} were also computed "
            "under others. A sign holds if every case gives the same one, and flips if two give "
            "opposite ones; a value that is zero within numerical error has neither sign."
        )
        return [lead, *self._per_output(self._sensitivity, self.analysis.result)]

    def _sensitivity(self, one: Explanation) -> Iterator[Element]:
        if found := self._sensitivity_of(one):
            yield elements.bullets(found.sentences())
            label = "Each feature's range over the assumptions"
            yield self._picture(label, found.cases.plot, **found.sampling.arguments)
            yield from found.tables()

    def _average(
        self, label: str, plot: Callable[..., Axes], *args: object, **options: object
    ) -> Element:
        return self._picture(label, plot, *args, **options, **self.analysis.sampling.arguments)

    def _picture(
        self, label: str, plot: Callable[..., Axes], *args: object, **options: object
    ) -> Element:
        return elements.picture(label, plot, *args, prob=self.prob, **options)
