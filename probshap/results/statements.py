"""Posterior probabilities of statements about the values: shares of the draws."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_choice, require_count
from probshap.results import tables
from probshap.results.selecting import find_feature

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "size": np.abs,
    "positive": np.positive,
    "negative": np.negative,
}


def prob_positive(result: "Explanation") -> pd.DataFrame:
    draws, zero = _draws(result), tables.rounding(result)
    shares = [(block > zero[rows]).mean(axis=0) for rows, block in tables.blocks(draws)]
    features = tables.flat_index(result.feature_names, "feature")
    return pd.DataFrame(np.concatenate(shares), result.table.index, features)


def prob_outranks(result: "Explanation", a: Hashable, b: Hashable, by: str) -> pd.Series:
    require_choice("by", by, _SCORES)
    i, j = find_feature(result, a, "a"), find_feature(result, b, "b")
    score, zero = _SCORES[by], tables.rounding(result)[:, 0]
    shares = [
        (score(block[..., i]) - score(block[..., j]) > zero[rows]).mean(axis=0)
        for rows, block in tables.blocks(_draws(result))
    ]
    return pd.Series(np.concatenate(shares), result.table.index, name="probability")


def prob_more_important(result: "Explanation") -> pd.DataFrame:
    _draws(result)
    sizes = tables.mean_over_rows(result, absolute=True)
    order = np.argsort(-sizes.mean, kind="stable")
    draws = sizes[order].draws
    assert draws is not None
    zero = tables.rounding(result).mean()
    ahead = [(own[:, None] - draws > zero).mean(axis=0) for own in draws.T]
    names = tables.flat_index(result.feature_names, "feature")[order]
    return pd.DataFrame(np.array(ahead), names, names.rename("than"))


def top_reasons(result: "Explanation", count: int, by: str) -> pd.DataFrame:
    require_choice("by", by, _SCORES)
    count, score = min(require_count("count", count), len(result.players)), _SCORES[by]
    strength = score(result.values) * np.abs(tables.signs(result))
    order = np.argsort(-strength, axis=1, kind="stable")
    top, zero = order[:, :count], tables.rounding(result)
    shares = np.full((3, *top.shape), np.nan)
    if result.has_posterior:
        for rows, block in tables.blocks(_draws(result)):
            ranked = block.transpose(1, 2, 0)[np.arange(block.shape[1])[:, None], order[rows]]
            shares[:, rows] = _chances(score(ranked), count, zero[rows, :, None])

    def of_top(cells: np.ndarray) -> np.ndarray:
        return np.take_along_axis(cells, top, axis=1).ravel()

    names = tables.flat_index(result.feature_names, "feature")
    levels = [tables.flat_index(result.table.index, "row"), pd.Index(range(1, count + 1))]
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
