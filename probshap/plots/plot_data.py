"""The rows, features and labels that a plot shows, chosen and ordered."""

from collections.abc import Hashable

import numpy as np

from probshap.common.checks import require_count
from probshap.results import Explanation, averages, tables, words
from probshap.results.base import Result
from probshap.results.feature_values import player_cells
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, Sampling, read_sampling
from probshap.results.selecting import find_row, random_rows


def one_row(result: Explanation, row: Hashable, output: Hashable) -> Explanation:
    """One row and one output of a result."""
    return result.for_output(output).take(find_row(result, row))


def rows_to_average(
    result: Explanation,
    row: Hashable,
    output: Hashable,
    weights: PerRow | None,
    clusters: PerRow | None,
    population: bool,
) -> tuple[Explanation, Sampling]:
    """One output, of all rows or else of the named `row`, and how those rows were sampled."""
    if row is None and len(result) > 1:
        return result.for_output(output), read_sampling(result, weights, clusters, population)
    one = one_row(result, row, output)
    return one, read_sampling(one)


def base(result: Explanation) -> PosteriorValues:
    """The base values, as rows by one column."""
    error = result.base_mc_error
    error = np.zeros_like(result.base_values) if error is None else error
    return PosteriorValues(result.base_values, result.base_draw_array, error).map(
        lambda a: a[..., None]
    )


def ends(one: Explanation) -> tuple[PosteriorValues, PosteriorValues]:
    """The base value and the prediction, which has draws if the predictor has."""
    start, values = base(one).map(lambda array: array[..., 0]), tables.cells(one)
    exact = np.zeros_like(one.predictions)
    if start.draws is None or values.draws is None:
        return start, PosteriorValues(one.predictions, None, exact)
    return start, PosteriorValues(one.predictions, start.draws + values.draws.sum(axis=-1), exact)


def largest(sizes: np.ndarray, max_features: int) -> np.ndarray:
    """The positions of the largest sizes, largest first."""
    return np.argsort(-sizes, kind="stable")[: require_count("max_features", max_features)]


def most_important(result: Explanation, max_features: int) -> np.ndarray:
    sizes = averages.sizes(result, draws=False) if len(result) > 1 else np.abs(result.values[0])
    return largest(sizes, max_features)


def left_out(shown: int, total: int, noun: str = "features") -> str:
    """A caption's sentence, if some features are not shown."""
    return f"The {shown} largest of {total:,} {noun} are shown." if shown < total else ""


def fold(
    values: PosteriorValues, labels: list[str], order: np.ndarray
) -> tuple[PosteriorValues, list[str]]:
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
        name if cells is None else f"{name} = {words.feature_value(cells.iloc[0])}"
        for name, cells in zip(names(row), player_cells(row), strict=True)
    ]


def sample[R: Result](result: R, max_rows: int) -> tuple[R, str]:
    """At most `max_rows` rows, the same ones each time, and a caption's sentence if not all."""
    if len(result) <= require_count("max_rows", max_rows):
        return result, ""
    rows = random_rows(len(result), max_rows)
    return result.take(rows), f"A random {max_rows:,} of {len(result):,} rows are shown."


def unsure(values: PosteriorValues, prob: float, size: float) -> np.ndarray:
    """Which intervals extend to both sides of zero, by more than rounding error at this size."""
    lower, upper = values.bounds(prob)
    return (lower < -1e-10 * size) & (upper > 1e-10 * size)
