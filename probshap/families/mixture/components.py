"""A mixture's parameters, and the compiled steps that condition its normal components.

Fitting and sampling share these steps. Components lie along the last axis of every array, so that
the innermost loops run over them and the compiler can vectorise those.
"""

from typing import NamedTuple

import numpy as np

from probshap.common.kernels import kernel

# Products of this many probabilities or precisions are safe from underflow and overflow.
MAX_PRODUCT_TERMS = 8
# A component whose log probability is this far below the best one's is never chosen.
_NEGLIGIBLE_LOG_RATIO = 30.0
_MIN_VARIANCE = 1e-12


class Mixtures(NamedTuple):
    """The parameters of one mixture, or of several stacked along a first axis."""

    weight: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    levels: np.ndarray


def components_last(mixtures: Mixtures) -> Mixtures:
    """Move the components of stacked mixtures from the second axis to the last."""
    return Mixtures(*(np.ascontiguousarray(np.moveaxis(part, 1, -1)) for part in mixtures))


@kernel
def cholesky(
    cov: np.ndarray, noise: np.ndarray, order: np.ndarray, given: int, root: np.ndarray
) -> None:
    """Fill `root` with each component's Cholesky factor for the coordinates in `order`.

    The first `given` of them are observed with `noise`. The diagonal is stored inverted.
    """
    components = cov.shape[2]
    entry = np.empty(components)
    for i in range(len(order)):
        for j in range(i + 1):
            row, column = order[i], order[j]
            for k in range(components):
                entry[k] = cov[row, column, k]
            for earlier in range(j):
                for k in range(components):
                    entry[k] -= root[i, earlier, k] * root[j, earlier, k]
            if j < i:
                for k in range(components):
                    root[i, j, k] = entry[k] * root[j, j, k]
            else:
                extra = noise[row] if i < given else 0.0
                for k in range(components):
                    root[i, i, k] = 1 / np.sqrt(max(entry[k] + extra, _MIN_VARIANCE))


@kernel
def log_peak_densities(weight: np.ndarray, root: np.ndarray, given: int) -> np.ndarray:
    """The log of each component's weight times its peak density, without the constant in 2 pi."""
    logs, product = np.zeros(len(weight)), weight.copy()
    for i in range(given):
        for k in range(len(weight)):
            product[k] *= root[i, i, k]
        if i % MAX_PRODUCT_TERMS == MAX_PRODUCT_TERMS - 1:
            flush_to_logs(product, logs)
    flush_to_logs(product, logs)
    return logs


@kernel
def flush_to_logs(product: np.ndarray, logs: np.ndarray) -> None:
    """Add the logarithm of a running product to `logs`, and start the product again."""
    for k in range(len(logs)):
        logs[k] += np.log(product[k])
        product[k] = 1.0


@kernel
def whiten(
    scores: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    order: np.ndarray,
    given: int,
    residuals: np.ndarray,
    distance: np.ndarray,
) -> None:
    """Fill in the given scores' whitened residuals and their squared Mahalanobis distance."""
    components = len(distance)
    for k in range(components):
        distance[k] = 0.0
    for i in range(given):
        coordinate = order[i]
        score = scores[coordinate]
        for k in range(components):
            residuals[i, k] = score - mean[coordinate, k]
        for j in range(i):
            for k in range(components):
                residuals[i, k] -= root[i, j, k] * residuals[j, k]
        for k in range(components):
            residuals[i, k] *= root[i, i, k]
            distance[k] += residuals[i, k] ** 2


@kernel
def accumulate(
    log_prior: np.ndarray, distance: np.ndarray, ranking: np.ndarray, cumulative: np.ndarray
) -> float:
    """Fill in the components' cumulative probabilities, in the order of `ranking`.

    They are divided by the largest probability, whose logarithm is returned.
    """
    peak, total = -np.inf, 0.0
    for k in range(len(distance)):
        peak = max(peak, log_prior[k] - distance[k] / 2)
    for position in range(len(ranking)):
        k = ranking[position]
        exponent = log_prior[k] - distance[k] / 2 - peak
        if exponent > -_NEGLIGIBLE_LOG_RATIO:
            total += np.exp(exponent)
        cumulative[position] = total
    return peak


@kernel
def choose(cumulative: np.ndarray, u: float) -> int:
    """The position at quantile `u` of a distribution with these cumulative weights."""
    target, position = u * cumulative[-1], 0
    for other in range(len(cumulative) - 1):
        position += cumulative[other] < target
    return position


@kernel
def conditional_terms(
    root: np.ndarray, residuals: np.ndarray, normals: np.ndarray, given: int, i: int, k: int
) -> tuple[float, float, float]:
    """The `i`-th coordinate of component `k`, minus its mean, as a sum of two terms.

    Returns its regression on the given coordinates, its deviation from that under `normals` (which
    follow the order of `root`), and the variance of the deviation.
    """
    regression = 0.0
    for j in range(given):
        regression += root[i, j, k] * residuals[j, k]
    deviation, variance = normals[i] / root[i, i, k], 1 / root[i, i, k] ** 2
    for j in range(given, i):
        deviation += root[i, j, k] * normals[j]
        variance += root[i, j, k] ** 2
    return regression, deviation, variance
