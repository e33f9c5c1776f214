"""The report's section on counterfactuals."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from probshap.report import elements, findings
from probshap.report.disclosure import WITHHELD, Disclosure
from probshap.report.elements import Element
from probshap.results import Counterfactual, descriptions, words
from probshap.results.feature_values import as_levels, as_numbers
from probshap.results.sampling import Sampling


def section(
    result: Counterfactual,
    outputs: Sequence[Hashable],
    prob: float,
    sampling: Sampling,
    disclosure: Disclosure,
) -> Iterator[Element]:
    """One counterfactual: its mean effects, and the rows that the report may show."""
    yield elements.heading(f"With {result.condition}")
    yield elements.paragraph(descriptions.COUNTERFACTUAL)
    yield elements.bullets(result.settings.get("cautions", []), "cautions")
    shown = disclosure.shown(result.table.index)
    changed = {name: _changed(result.factual[name], result.table[name]) for name in result.table}

    def may_average(rows: np.ndarray) -> bool:
        """A mean change is a sum over the rows that changed, so there must be enough of them."""
        hidden = result.owners[rows & ~shown & (sampling.weights > 0)]
        return disclosure.allows(len(np.unique(hidden)))

    each = [result.for_output(output) for output in outputs]
    any_change = np.logical_or.reduce(list(changed.values()))
    if disclosure.allows_averages_of(result.table.index) and may_average(any_change):
        sentences = [_mean_effect(one, prob, sampling) for one in each]
        yield elements.bullets([*sentences, words.averaged_over(result, sampling)])
        listed = {name: rows for name, rows in changed.items() if rows.any() and may_average(rows)}
        if listed:
            yield _feature_table(result, listed, sampling.weights)
    else:
        yield WITHHELD
    if shown.any():
        for one in each:
            label = f"Rows' factual and counterfactual {words.scale(one)}"
            yield elements.picture(label, one.take(shown).plot, prob=prob)


def _mean_effect(one: Counterfactual, prob: float, sampling: Sampling) -> str:
    (figure,) = findings.figures(one.mean_difference(sampling), prob, signed=True)
    factual = words.number(np.average(one.predictions, weights=sampling.weights))
    return (
        f"The mean {words.scale(one)}, which is {factual}, would change by "
        f"{findings.with_interval(figure, prob)}."
    )


def _changed(factual: pd.Series, counterfactual: pd.Series) -> np.ndarray:
    """A mask of the rows in which a column differs, by more than rounding."""
    both = pd.concat([factual, counterfactual], ignore_index=True)
    before, after = as_numbers(both).reshape(2, -1)
    return np.asarray(~np.isclose(before, after, rtol=1e-9, atol=0, equal_nan=True))


def _feature_table(
    result: Counterfactual, changed: dict[Hashable, np.ndarray], weights: np.ndarray
) -> Element:
    """For each feature that changes: in how many rows, and for a number by how much on average."""
    lines = []
    for name, rows in changed.items():
        mean = ""
        if as_levels(result.factual[name]) is None:
            gaps = as_numbers(result.table[name]) - as_numbers(result.factual[name])
            counted = weights * ~np.isnan(gaps)
            if counted.any():
                mean = words.number(np.average(np.nan_to_num(gaps), weights=counted), signed=True)
        lines.append([name, words.share(np.average(rows, weights=weights)), mean])
    return elements.table(["Feature", "Rows in which it changes", "Mean change"], lines)
