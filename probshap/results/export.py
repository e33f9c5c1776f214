"""An explanation's report and its methods section. `report/` is imported on first use."""

import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from probshap.results.counterfactual import Counterfactual
from probshap.results.sampling import PerRow, read_sampling

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation
    from probshap.results.sensitivity import Sensitivity


def report(
    result: "Explanation",
    path: str | os.PathLike[str],
    *,
    rows: bool | Iterable[Hashable] = False,
    sensitivity: "Sensitivity | None" = None,
    counterfactuals: Counterfactual | Iterable[Counterfactual] = (),
    title: str | None = None,
    prob: float = 0.95,
    by: PerRow | None = None,
    against: Hashable = None,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> None:
    """Write one HTML file that needs nothing else: findings, assumptions, plots and methods.

    Parts through mediators and interactions have their own sections, if they were computed.

    Parameters
    ----------
    path
        Where to write it.
    rows
        By default the report holds only averages over at least five rows. A list of labels
        adds those rows, and no others. True adds plots and a table of all rows.
    sensitivity
        What `explainer.sensitivity` gave for these rows, or for some of them.
    counterfactuals
        A list of what `explainer.counterfactual` gave for these rows, or for some of them.
    title
        The page's heading.
    prob
        The probability of each interval.
    by, against
        Groups, as in `importance`, for a section that compares each with the group `against`.
        By default that is the largest.
    weights, clusters, population
        For all averages in the report, as in `importance`.
    """
    from probshap.report.analysis import Analysis
    from probshap.report.page import write_report

    sampling = read_sampling(result, weights, clusters, population)
    analysis = Analysis.read(result, sampling, sensitivity, counterfactuals)
    write_report(analysis, path, rows, title, prob, by, against)


def methods(
    result: "Explanation",
    *,
    sensitivity: "Sensitivity | None" = None,
    counterfactuals: Counterfactual | Iterable[Counterfactual] = (),
    contrasts: bool = False,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> str:
    """The report's methods section and its references, as plain text for a paper.

    `contrasts` adds how groups were compared. The other arguments are those of `report`.
    """
    from probshap.report.analysis import Analysis
    from probshap.report.methods import methods_text

    sampling = read_sampling(result, weights, clusters, population)
    return methods_text(Analysis.read(result, sampling, sensitivity, counterfactuals), contrasts)
