"""Choose and order the features and rows that a plot shows."""

from collections.abc import Hashable

import numpy as np

from probshap.common.checks import require_count
from probshap.plots import style
from probshap.results import Explanation, averages, tables, words
from probshap.results.feature_values import player_cells
from probshap.results.intervals import Posterior
from probshap.results.selecting import find_row


def one_row(result: Explanation, row: Hashable, output: Hashable) -> Explanation:
    """One row and one output of a result."""
    return result.for_output(output).take(find_row(result, row))


def base(result: Explanation) -> Posterior:
    """The base values, as rows by one column."""
    error = result.base_mc_error
    error = np.zeros_like(result.base_values) if error is None else error
    return Posterior(result.base_values, result.base_draw_array, error).map(lambda a: a[..., None])


def ends(one: Explanation) -> tuple[Posterior, Posterior]:
    """The base value and the prediction, which has draws if the predictor has."""
    start, values = base(one).map(lambda array: array[..., 0]), tables.cells(one)
    exact = np.zeros_like(one.predictions)
    if start.draws is None or values.draws is None:
        return start, Posterior(one.predictions, None, exact)
    return start, Posterior(one.predictions, start.draws + values.draws.sum(axis=-1), exact)


def largest(sizes: np.ndarray, max_features: int) -> np.ndarray:
    """The positions of the largest sizes, largest first."""
    return np.argsort(-sizes, kind="stable")[: require_count("max_features", max_features)]


def most_important(result: Explanation, max_features: int) -> np.ndarray:
    sizes = averages.quick_sizes(result) if len(result) > 1 else np.abs(result.values[0])
    return largest(sizes, max_features)


def left_out(shown: int, total: int) -> str:
    """A caption's sentence, if some features are not shown."""
    return f"The {shown} largest of {total} features are shown." if shown < total else ""


def fold(values: Posterior, labels: list[str], order: np.ndarray) -> tuple[Posterior, list[str]]:
    """The features in `order`, with the last place given to the sum of the rest if any are left."""
    if len(order) == len(labels):
        return values[order], [labels[j] for j in order]
    kept = order[:-1]
    rest = np.delete(np.arange(len(labels)), kept)

    def folded(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array[..., kept], array[..., rest].sum(-1, keepdims=True)], -1)

    return values.map(folded), [*(labels[j] for j in kept), f"{len(rest)} other features"]


def names(result: Explanation) -> list[str]:
    return [words.label(name) for name in result.players]


def named_values(row: Explanation) -> list[str]:
    """For one row, such as "age = 31". A group has its name alone."""
    return [
        name if own is None else f"{name} = {style.cell(own.iloc[0])}"
        for name, own in zip(names(row), player_cells(row), strict=True)
    ]


def sample(result: Explanation, max_rows: int) -> tuple[Explanation, str]:
    """At most `max_rows` rows, the same ones each time, and a caption's sentence if not all."""
    if len(result) <= require_count("max_rows", max_rows):
        return result, ""
    rows = np.sort(np.random.default_rng(0).choice(len(result), max_rows, replace=False))
    return result.take(rows), f"A random {max_rows:,} of {len(result):,} rows are shown."


def unsure(values: Posterior, prob: float, size: float) -> np.ndarray:
    """Where an interval reaches to both sides of zero, by more than rounding at this size."""
    lower, upper = values.bounds(prob)
    return (lower < -1e-10 * size) & (upper > 1e-10 * size)
