"""Probabilities of statements about the values. They allow for numerical error."""

import zlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_choice, require_count
from probshap.results import averages, tables
from probshap.results.datatree import flat_index
from probshap.results.intervals import Posterior, chance_above
from probshap.results.sampling import Sampling
from probshap.results.selecting import find_feature

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "size": np.abs,
    "positive": np.positive,
    "negative": np.negative,
}


def prob_positive(result: "Explanation") -> pd.DataFrame:
    zero = tables.rounding(result)
    shares = tables.by_rows(
        lambda rows, draws: chance_above(draws, zero[rows], result.mc_error[rows]), _draws(result)
    )
    return pd.DataFrame(shares, result.table.index, flat_index(result.feature_names, "feature"))


def prob_outranks(result: "Explanation", a: Hashable, b: Hashable, by: str) -> pd.Series:
    require_choice("by", by, _SCORES)
    pair = [find_feature(result, a, "a"), find_feature(result, b, "b")]
    zero, normals = tables.rounding(result)[:, 0], _normal_scores(result)[..., pair]

    def share(rows: slice, draws: np.ndarray) -> np.ndarray:
        scores = _SCORES[by](draws[..., pair] + normals * result.mc_error[rows][:, pair])
        return (scores[..., 0] - scores[..., 1] > zero[rows]).mean(axis=0)

    return pd.Series(tables.by_rows(share, _draws(result)), result.table.index, name="probability")


def prob_more_important(result: "Explanation", sampling: Sampling) -> pd.DataFrame:
    _draws(result)
    sizes = averages.average(result, sampling)
    order = np.argsort(-sizes.mean, kind="stable")
    names = flat_index(result.feature_names, "feature")[order]
    ahead = chances_ahead(sizes[order], float(tables.rounding(result).mean()))
    return pd.DataFrame(ahead, names, names.rename("than"))


def chances_ahead(sizes: Posterior, zero: float) -> np.ndarray:
    """For each two of some averages, the probability that the first is the larger."""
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

    count = len(_draws(result))
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    seeds = (zlib.crc32(ascii(str(name)).encode()) for name in result.players)
    return np.stack([np.random.default_rng(s).permutation(scores) for s in seeds], -1)[:, None]


def top_reasons(result: "Explanation", count: int, by: str) -> pd.DataFrame:
    require_choice("by", by, _SCORES)
    count, score = min(require_count("count", count), len(result.players)), _SCORES[by]
    strength = score(result.values) * np.abs(tables.signs(result))
    order = np.argsort(-strength, axis=1, kind="stable")
    top, zero = order[:, :count], tables.rounding(result)
    shares = np.full((3, *top.shape), np.nan)
    if result.has_posterior:
        normals = _normal_scores(result)
        for rows, block in tables.blocks(_draws(result)):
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
    """`scores` is (rows, features, draws), with each row's features best first.

    A tie keeps that order. A feature whose score is not positive is no reason in that draw.
    """
    places = np.empty((len(scores), count, scores.shape[2]), dtype=np.int32)
    for k in range(count):
        own = scores[:, k, None]
        ahead = (scores[:, :k] >= own - zero).sum(axis=1, dtype=np.int32)
        places[:, k] = ahead + (scores[:, k + 1 :] > own + zero).sum(axis=1, dtype=np.int32)
    places[scores[:, :count] <= zero] = count
    in_place = places == np.arange(count)[:, None]
    events = (places < count, in_place, np.logical_and.accumulate(in_place, axis=1))
    return np.array([event.mean(axis=2) for event in events])


def _draws(result: "Explanation") -> np.ndarray:
    if result.draw_array is None:
        raise ValueError(
            "A plug-in estimate gives no probabilities; explain with `posterior=True`."
        )
    if not result.has_posterior:
        raise ValueError(
            "The feature distribution and the predictor are known, so there is no posterior to "
            "give probabilities. Set `.values` against `.mc_error` instead."
        )
    return result.draw_array
