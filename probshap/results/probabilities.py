"""Probabilities of statements about the values. They allow for numerical error."""

import zlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_choice, require_count
from probshap.results import averages, tables
from probshap.results.datatree import flat_index
from probshap.results.intervals import PosteriorValues, chance_above
from probshap.results.sampling import PerRow, read_sampling
from probshap.results.selecting import find_feature

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "size": np.abs,
    "positive": np.positive,
    "negative": np.negative,
}


def prob_positive(result: "Explanation", *, output: Hashable = None) -> pd.DataFrame:
    """The posterior probability that each value is above zero, as rows by features."""
    result = result.for_output(output)
    zero = tables.rounding(result)
    shares = tables.by_rows(
        lambda rows, draws: chance_above(draws, zero[rows], result.mc_error[rows]),
        _required_draws(result),
    )
    return pd.DataFrame(shares, result.table.index, flat_index(result.feature_names, "feature"))


def prob_outranks(
    result: "Explanation", a: Hashable, b: Hashable, *, by: str = "size", output: Hashable = None
) -> pd.Series:
    """For each row, the posterior probability that feature `a` counts for more than `b`.

    `by` is "size" (absolute value), "positive" (raises it more) or "negative" (lowers it more).
    """
    result = result.for_output(output)
    require_choice("by", by, _SCORES)
    pair = [find_feature(result, a, "a"), find_feature(result, b, "b")]
    zero, normals = tables.rounding(result)[:, 0], _normal_scores(result)[..., pair]

    def share(rows: slice, draws: np.ndarray) -> np.ndarray:
        scores = _SCORES[by](draws[..., pair] + normals * result.mc_error[rows][:, pair])
        return (scores[..., 0] - scores[..., 1] > zero[rows]).mean(axis=0)

    return pd.Series(
        tables.by_rows(share, _required_draws(result)), result.table.index, name="probability"
    )


def prob_more_important(
    result: "Explanation",
    *,
    output: Hashable = None,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> pd.DataFrame:
    """The probability that each line's feature has a larger `importance` than each column's."""
    sampling = read_sampling(result, weights, clusters, population)
    result = result.for_output(output)
    _required_draws(result)
    sizes = averages.average(result, sampling)
    order = np.argsort(-sizes.mean, kind="stable")
    names = flat_index(result.feature_names, "feature")[order]
    ahead = chances_ahead(sizes[order], float(tables.rounding(result).mean()))
    return pd.DataFrame(ahead, names, names.rename("than"))


def chances_ahead(sizes: PosteriorValues, zero: float) -> np.ndarray:
    """For each pair of averages, the probability that the first is the larger."""
    assert sizes.draws is not None
    variance, degrees_of_freedom = np.add.outer(sizes.error**2, sizes.error**2), None
    if sizes.influence is not None:
        covariance, each = sizes.influence.T @ sizes.influence, sizes.row_variance
        variance += np.maximum(np.add.outer(each, each) - 2 * covariance, 0)
        degrees_of_freedom = np.minimum.outer(sizes.degrees_of_freedom, sizes.degrees_of_freedom)
    error = np.sqrt(variance)
    error[error <= zero] = 0
    ahead = chance_above(
        sizes.draws[:, :, None] - sizes.draws[:, None], zero, error, degrees_of_freedom
    )
    np.fill_diagonal(ahead, 0)
    return ahead


def _normal_scores(result: "Explanation") -> np.ndarray:
    """Standard normal errors for the draws, as (draws, 1, features), to be scaled by `mc_error`.

    They are evenly spaced quantiles, shuffled by the feature's name, so that a row's probabilities
    depend neither on other rows nor on the order of the columns.
    """
    from scipy import special

    count = len(_required_draws(result))
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    seeds = (zlib.crc32(ascii(str(name)).encode()) for name in result.players)
    return np.stack([np.random.default_rng(s).permutation(scores) for s in seeds], -1)[:, None]


def top_reasons(
    result: "Explanation", count: int = 3, *, by: str = "size", output: Hashable = None
) -> pd.DataFrame:
    """Each row's `count` strongest features, by `row` and `rank`, and how sure their order is.

    `by` is as in `prob_outranks`. A value that points the other way, or is within three
    `mc_error`s of zero, is not a reason, so a row may have fewer. `prob_top` is the probability
    that the feature is among the row's top `count`, `prob_rank` that it has this very rank,
    and `prob_order` that the list is right down to here. They are NaN without a posterior.
    `data` is the row's own value of the feature.
    """
    result = result.for_output(output)
    require_choice("by", by, _SCORES)
    count, score = min(require_count("count", count), len(result.players)), _SCORES[by]
    strength = score(result.values) * np.abs(tables.signs(result))
    order = np.argsort(-strength, axis=1, kind="stable")
    top, zero = order[:, :count], tables.rounding(result)
    shares = np.full((3, *top.shape), np.nan)
    if result.has_posterior:
        normals = _normal_scores(result)
        for rows, block in tables.blocks(_required_draws(result)):
            block = block + normals * result.mc_error[rows]
            ranked = block.transpose(1, 2, 0)[np.arange(block.shape[1])[:, None], order[rows]]
            shares[:, rows] = _chances(score(ranked), count, zero[rows, :, None])

    def of_top(cells: np.ndarray) -> np.ndarray:
        return np.take_along_axis(cells, top, axis=1).ravel()

    names = flat_index(result.feature_names, "feature")
    levels = [flat_index(result.table.index, "row"), pd.Index(range(1, count + 1))]
    columns = {"feature": names[top.ravel()], "mean": of_top(result.values)}
    columns |= zip(("prob_top", "prob_rank", "prob_order"), shares.reshape(3, -1), strict=True)
    columns |= {"mc_error": of_top(result.mc_error), "data": of_top(result.data)}
    table = pd.DataFrame(columns, pd.MultiIndex.from_product(levels, names=["row", "rank"]))
    return table[of_top(strength) > 0]


def _chances(scores: np.ndarray, count: int, zero: np.ndarray) -> np.ndarray:
    """The three probabilities of `top_reasons`, from `scores` as (rows, features, draws).

    Each row's features come strongest first, and a tie keeps that order. A feature whose score is
    not positive does not count as a reason in that draw.
    """
    places = np.empty((len(scores), count, scores.shape[2]), dtype=np.int32)
    for k in range(count):
        score = scores[:, k, None]
        ahead = (scores[:, :k] >= score - zero).sum(axis=1, dtype=np.int32)
        places[:, k] = ahead + (scores[:, k + 1 :] > score + zero).sum(axis=1, dtype=np.int32)
    places[scores[:, :count] <= zero] = count
    in_place = places == np.arange(count)[:, None]
    events = (places < count, in_place, np.logical_and.accumulate(in_place, axis=1))
    return np.array([event.mean(axis=2) for event in events])


def _required_draws(result: "Explanation") -> np.ndarray:
    if result.draw_array is None:
        raise ValueError(
            "A plug-in estimate gives no probabilities; explain with `posterior=True`."
        )
    if not result.has_posterior:
        raise ValueError(
            "The feature distribution and the predictor are known, so there is no posterior to "
            "give probabilities. Compare `.values` with `.mc_error` instead."
        )
    return result.draw_array
