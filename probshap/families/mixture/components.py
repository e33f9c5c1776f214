"""A mixture's parameters, and the compiled steps that choose a component given some values.

Sampling and fitting share these steps. Components lie along the last axis of every array, and
their number is a multiple of `LANES`.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from probshap.families.mixture.lanes import LANES, largest, load, maximum, sqrt, store

# Kernels allocate nothing, so they can do without reference counts, which would double their time.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
step = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)

# Products of this many probabilities or precisions are safe from underflow and overflow.
SAFE_FACTORS = 8


class Mixtures(NamedTuple):
    """Parameters, for several mixtures along a first axis or for one without it."""

    weight: Any
    mean: Any
    cov: Any
    levels: Any


class Workspace(NamedTuple):
    """Scratch arrays. `order` lists the given coordinates, seen with `noise`, then the wanted."""

    noise: np.ndarray
    order: np.ndarray
    scores: np.ndarray
    root: np.ndarray
    residuals: np.ndarray
    height: np.ndarray
    chance: np.ndarray
    running: np.ndarray
    lane_totals: np.ndarray

    @classmethod
    def sized(cls, coordinates: int, components: int, noise: np.ndarray) -> "Workspace":
        return cls(
            noise,
            np.zeros(coordinates, np.int64),
            np.zeros(coordinates),
            np.empty((coordinates * (coordinates + 1) // 2, components)),
            np.empty((coordinates, components)),
            *np.empty((3, components)),
            np.empty(LANES),
        )


@step
def factorise(
    mixtures: Mixtures, which: int, given: int, total: int, work: Workspace
) -> float:
    """Fill `root` with Cholesky factors of the coordinates in `order`, diagonals inverted.

    `height` becomes each component's weight times its density at its mean, up to a common factor
    whose logarithm is returned.
    """
    cov, root, order, height = mixtures.cov, work.root, work.order, work.height
    width, count = cov.shape[2], cov.shape[3]
    for k in range(0, count, LANES):
        store(height, k, load(mixtures.weight, which * count + k))
    shift = 0.0
    for i in range(total):
        row, source = i * (i + 1) // 2 * count, (which * width + order[i]) * width
        for j in range(i + 1):
            above = j * (j + 1) // 2 * count
            for k in range(0, count, LANES):
                entry = load(cov, (source + order[j]) * count + k)
                for t in range(j):
                    entry = entry - load(root, row + t * count + k) * load(
                        root, above + t * count + k
                    )
                if j < i:
                    entry = entry * load(root, above + j * count + k)
                elif i < given:
                    entry = 1.0 / sqrt(maximum(entry + work.noise[order[i]], 1e-12))
                    store(height, k, load(height, k) * entry)
                else:
                    entry = 1.0 / sqrt(maximum(entry, 1e-12))
                store(root, row + j * count + k, entry)
        if i % SAFE_FACTORS == SAFE_FACTORS - 1:
            shift += rescale(height)
    return shift


@step
def rescale(values: np.ndarray) -> float:
    """Divide by the largest value, and return its logarithm."""
    top = load(values, 0)
    for k in range(LANES, len(values), LANES):
        top = maximum(top, load(values, k))
    divisor = largest(top)
    for k in range(0, len(values), LANES):
        store(values, k, maximum(load(values, k) * (1 / divisor), 1e-80))
    return np.log(divisor)


@step
def weigh(mixtures: Mixtures, which: int, given: int, work: Workspace) -> float:
    """Prepare `choose` for the given `scores`, with `chance` as the prior of the components.

    The total weight, `lane_totals[-1]`, is short of a factor whose logarithm is returned.
    """
    mean, root, residuals, running = mixtures.mean, work.root, work.residuals, work.running
    width, count = mean.shape[1], mean.shape[2]
    top = load(work.chance, 0) * 0.0 - np.inf
    for k in range(0, count, LANES):
        exponent, at = load(work.chance, k) * 0.0, k
        for i in range(given):
            residual = work.scores[i] - load(mean, (which * width + work.order[i]) * count + k)
            for j in range(i):
                residual = residual - load(root, at) * load(residuals, j * count + k)
                at += count
            residual = residual * load(root, at)
            at += count
            store(residuals, i * count + k, residual)
            exponent = exponent - residual * residual
        store(running, k, exponent)
        top = maximum(top, exponent)
    peak, total = largest(top), load(work.chance, 0) * 0.0
    for k in range(0, count, LANES):
        total = total + load(work.chance, k) * _exp((load(running, k) - peak) * 0.5)
        store(running, k, total)
    so_far = 0.0
    for lane in range(LANES):
        so_far += running[count - LANES + lane]
        work.lane_totals[lane] = so_far
    return peak / 2


@step
def choose(u: float, work: Workspace) -> int:
    """The component at quantile `u`, counting through one lane after another."""
    totals, running = work.lane_totals, work.running
    target, lane = u * totals[LANES - 1], 0
    for other in range(LANES - 1):
        lane += totals[other] < target
    target -= totals[lane] - running[len(running) - LANES + lane]
    k = lane
    for other in range(lane, len(running) - LANES, LANES):
        k += LANES * (running[other] < target)
    return k


@step
def expected_score(
    mixtures: Mixtures, which: int, k: int, i: int, given: int, work: Workspace
) -> float:
    """The mean of the `i`-th coordinate in `order`, in component `k`, given the given ones."""
    score, row = mixtures.mean[which, work.order[i], k], i * (i + 1) // 2
    for j in range(given):
        score += work.root[row + j, k] * work.residuals[j, k]
    return score


@step
def deviation(k: int, i: int, given: int, work: Workspace) -> float:
    """Its distance from that mean, if `scores[given:]` holds standard normal numbers."""
    row = i * (i + 1) // 2
    distance = work.scores[i] / work.root[row + i, k]
    for j in range(given, i):
        distance += work.root[row + j, k] * work.scores[j]
    return distance


@step
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, as exp(x / 256) ** 256: good to 1e-7 above -20, and never below 1e-112."""
    x = maximum(x, -256.0) * (1 / 256)
    y = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(8):
        y = y * y
    return y
