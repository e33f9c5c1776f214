"""A mixture's parameters, and the compiled steps that choose a component given some values.

Sampling and fitting share these steps. Components lie along the last axis of every array, and
their number is a multiple of `LANES`.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from probshap.families.mixture.lanes import (
    LANES,
    ROUNDER,
    either,
    item,
    largest,
    load,
    maximum,
    scaled,
    sqrt,
    store,
)

# A step is only ever compiled into a kernel.
_BARE: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
step: Any = numba.njit(error_model="numpy", forceinline=True, **_BARE)

# Products of this many probabilities or precisions are safe from underflow and overflow.
SAFE_FACTORS = 8


class Mixtures(NamedTuple):
    """Parameters, for several mixtures along a first axis or for one without it."""

    weight: Any
    mean: Any
    cov: Any
    levels: Any


def components_last(mixtures: Mixtures) -> Mixtures:
    """Stacked mixtures whose components come second, as the kernels take them."""
    return Mixtures(*(np.ascontiguousarray(np.moveaxis(part, 1, -1)) for part in mixtures))


class Workspace(NamedTuple):
    """Scratch arrays. `order` lists the given coordinates, seen with `noise`, then the wanted."""

    noise: np.ndarray
    order: np.ndarray
    scores: np.ndarray
    lane_totals: np.ndarray
    root: np.ndarray
    means: np.ndarray
    residuals: np.ndarray
    exponents: np.ndarray  # Minus the sum of squared residuals, before each coordinate.
    height: np.ndarray
    chance: np.ndarray
    running: np.ndarray

    @classmethod
    def sized(cls, coordinates: int, components: int, noise: np.ndarray) -> "Workspace":
        rows = [coordinates * (coordinates + 1) // 2, *[coordinates + 1] * 3, 1, 1, 1]
        arrays = aligned([count * components for count in rows])
        order = np.zeros(coordinates, np.int64)
        return cls(noise, order, np.zeros(coordinates), np.zeros(LANES + 1), *arrays)


def aligned(sizes: list[int]) -> list[np.ndarray]:
    """Arrays of zeros in which no lanes straddle a cache line."""
    memory = np.zeros(sum(sizes) + LANES)
    return np.split(memory[-memory.ctypes.data // 8 % LANES :], np.cumsum(sizes))[:-1]


@step
def factorise(
    weight: np.ndarray,
    mean: np.ndarray,
    cov: np.ndarray,
    done: int,
    given: int,
    total: int,
    work: Workspace,
) -> float:
    """Fill `root` with Cholesky factors of the coordinates in `order`, diagonals inverted.

    The first `done` have been through `eliminate`. `height` becomes each component's weight times
    its density at its mean, up to a common factor whose logarithm is returned.
    """
    root, order, height = work.root, work.order, work.height
    width, count = mean.shape
    for k in range(0, count, LANES):
        store(height, k, load(weight, k))
    shift, row = 0.0, 0
    for i in range(total):
        c, above = item(order, i), done * (done + 1) // 2 * count
        noise = item(work.noise, c) if i < given else 0.0
        for j in range(min(i + 1, done)):
            source = (c * width + item(order, j)) * count
            for k in range(0, count, LANES):
                store(root, row + j * count + k, load(cov, source + k))
        for j in range(done, i + 1):
            source = (c * width + item(order, j)) * count
            for k in range(0, count, LANES):
                entry, at = load(cov, source + k), done * count + k
                for _ in range(done, j):
                    entry = entry - load(root, row + at) * load(root, above + at)
                    at += count
                entry = entry * load(root, above + at) if j < i else _inverse_root(entry + noise)
                store(root, row + at, entry)
            above += (j + 1) * count
        for k in range(0, count * (i < given), LANES):
            store(height, k, load(height, k) * load(root, row + i * count + k))
        for k in range(0, count, LANES):
            store(work.means, i * count + k, load(mean, c * count + k))
        row += (i + 1) * count
        if i % SAFE_FACTORS == SAFE_FACTORS - 1:
            shift += rescale(height)
    return shift


@step
def eliminate(cov: np.ndarray, order: np.ndarray, done: int, noise: np.ndarray) -> None:
    """Take the first `done` steps of `factorise` in place, for all orders that begin alike."""
    width, count = cov.shape[1:]
    for t in range(done):
        pivot = order[t]
        for k in range(0, count, LANES):
            at = (pivot * width + pivot) * count + k
            scale = _inverse_root(load(cov, at) + noise[pivot])
            store(cov, at, scale)
            for i in range(t + 1, len(order)):
                row = order[i] * width * count + k
                slope = load(cov, row + pivot * count) * scale
                store(cov, row + pivot * count, slope)
                for j in range(t + 1, i + 1):
                    above = order[j] * width * count + k
                    entry = load(cov, row + order[j] * count) - slope * load(
                        cov, above + pivot * count
                    )
                    store(cov, row + order[j] * count, entry)
                    store(cov, above + order[i] * count, entry)


@step
def _inverse_root(variance: Any) -> Any:
    return 1.0 / sqrt(maximum(variance, 1e-12))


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
def weigh(start: int, given: int, work: Workspace) -> float:
    """Prepare `choose` for the given `scores`, of which those from `start` on are new.

    `chance` is the components' prior. The total weight, `lane_totals[-1]`, is short of a factor
    whose logarithm is returned.
    """
    root, residuals, exponents, count = work.root, work.residuals, work.exponents, len(work.chance)
    row = start * (start + 1) // 2 * count
    for i in range(start, given):
        score, own = item(work.scores, i), i * count
        for k in range(0, count, LANES):
            residual, at = score - load(work.means, own + k), k
            for _ in range(i):
                residual = residual - load(root, row + at) * load(residuals, at)
                at += count
            residual = residual * load(root, row + at)
            store(residuals, at, residual)
            store(exponents, at + count, load(exponents, at) - residual * residual)
        row += own + count

    last = given * count
    top = load(exponents, last)
    for k in range(LANES, count, LANES):
        top = maximum(top, load(exponents, last + k))
    peak, total = largest(top), load(exponents, 0)
    for k in range(0, count, LANES):
        total = total + load(work.chance, k) * _half_exp(load(exponents, last + k) - peak)
        store(work.running, k, total)
    so_far = 0.0
    for lane in range(LANES):
        so_far += item(work.running, count - LANES + lane)
        work.lane_totals[lane + 1] = so_far
    return peak / 2


@step
def choose(u: float, work: Workspace) -> int:
    """The component at quantile `u`, counting through one lane after another."""
    totals, running = work.lane_totals, work.running
    target, lane = u * totals[LANES], 0
    for other in range(1, LANES):
        lane += totals[other] < target
    target -= item(totals, lane)
    k = other = lane
    while other < len(running) - LANES:
        k = either(item(running, other) < target, k + LANES, k)
        other += LANES
    return k


@step
def draw_score(
    k: int, i: int, given: int, normal: float, doubt: float, work: Workspace
) -> tuple[float, float]:
    """Draw the `i`-th coordinate in `order` from component `k`, after those before it.

    Also returns its mean given the given coordinates alone, whose pull is damped by `doubt`.
    """
    root, count = work.root, len(work.chance)
    pull, row, at = 0.0, i * (i + 1) // 2 * count, k
    for _ in range(given):
        pull += item(root, row + at) * item(work.residuals, at)
        at += count
    spread = 1 / item(root, row + i * count + k)
    deviation, variance = spread * normal, spread * spread
    for j in range(given, i):
        deviation += item(root, row + at) * item(work.scores, j)
        variance += item(root, row + at) ** 2
        at += count
    work.scores[i] = normal
    if doubt > 0:
        pull /= np.sqrt(1 + doubt * variance)
    centre = item(work.means, i * count + k) + pull
    return centre + deviation, centre


@step
def _half_exp(x: Any) -> Any:
    """exp(x / 2) for x <= 0, to six digits, and never below 2**-400."""
    power = maximum(x * (0.5 / np.log(2)), -400.0)
    shifted = power + ROUNDER
    r = power - (shifted - ROUNDER)
    series = 0.2402224 + r * (0.0555033 + r * (0.0096713 + r * 0.0013400))
    return scaled(1.0 + r * (0.6931472 + r * series), shifted)
