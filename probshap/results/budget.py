"""The budget of uncertainty: each source's share of the variance."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.results import averages, tables
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, read_sampling

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_POSTERIOR = ("features", "predictor", "graph")


def budget(
    result: "Explanation",
    *,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> pd.DataFrame:
    """Each source's share of the variance, summed over all `values` and over `importance`.

    The sources are features, predictor, graph, rows and numerical error. One that is not
    included has NaN. The arguments are as in `importance`.
    """
    sampling = read_sampling(result, weights, clusters, population)
    return variance_shares(result, averages.average(result, sampling))


def variance_shares(result: "Explanation", means: PosteriorValues) -> pd.DataFrame:
    """The variance budget, given the importances `means`."""
    mask = tables.cell_mask(result)
    variance = np.nan_to_num(result.sd) ** 2 * mask
    by_feature = np.maximum(variance.sum(axis=0), np.finfo(float).tiny)
    lines = {}
    for source, share in _split(result).items():
        part = (share * variance).sum(axis=0)
        lines[source] = part.sum(), np.sum(part / by_feature * means.draw_variance)
    lines["rows"] = np.nan, np.nansum(means.row_variance) if means.influence is not None else np.nan
    lines["numerical error"] = np.sum(result.mc_error**2 * mask), np.sum(means.error**2)
    table = pd.DataFrame(lines.values(), pd.Index(lines, name="source"), ["values", "importance"])
    totals = table.sum()
    return table / totals.where(totals > 0, 1)


def _split(result: "Explanation") -> dict[str, np.ndarray | float]:
    """Each source's share of each posterior variance, or NaN if the draws do not cover it.

    Sources that the run did not tell apart have one entry, under their joined names.
    """
    covered = [name for name in _POSTERIOR if name in result.settings["covers"]]
    stored = {"predictor": result.predictor_share, "graph": result.graph_share}
    known = {name: share for name, share in stored.items() if name in covered and share is not None}
    rest = [name for name in covered if name not in known]
    shares: dict[str, np.ndarray | float] = {}
    for name in _POSTERIOR:
        if name not in rest:
            shares[name] = known.get(name, np.nan)
        elif name == rest[0]:
            shares[" and ".join(rest)] = np.maximum(1 - sum(known.values()), 0)
    return shares
