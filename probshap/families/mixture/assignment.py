"""The row step of a Gibbs sweep: assign rows to components, and compute sufficient statistics."""

import numpy as np
from numpy.random import Generator

from probshap.common.kernels import kernel
from probshap.families.mixture.components import (
    Mixtures,
    accumulate,
    cholesky,
    choose,
    conditional_terms,
    log_peak_densities,
    whiten,
)
from probshap.families.mixture.encoding import EncodedRows


def assign_rows(
    mixture: Mixtures, precision: np.ndarray, rows: EncodedRows, latent: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Draw each row's component and missing scores, and redraw its `latent` rounded scores.

    Returns each component's sums of `v v'` for `v = (scores, 1)`, its counts of the levels, and the
    mean log density of the rows, without the constant in 2 pi.
    """
    width, components = mixture.mean.shape
    moments = np.zeros((components, width + 1, width + 1))
    counts = np.zeros((components, len(mixture.levels)))
    random = (
        rng.random(len(latent)),
        rng.standard_normal(np.count_nonzero(np.isnan(rows.scores))),
        rng.standard_exponential(latent.shape),
        rng.random(latent.shape),
    )
    log_levels = np.log(mixture.levels)
    total = _assign_rows(mixture, log_levels, precision, rows, latent, random, moments, counts)
    return moments + np.tril(moments, -1).mT, counts, total / rows.weights.sum()


@kernel
def _assign_rows(
    mixture: Mixtures,
    log_levels: np.ndarray,
    precision: np.ndarray,
    rows: EncodedRows,
    latent: np.ndarray,
    random: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    moments: np.ndarray,
    counts: np.ndarray,
) -> float:
    """Consecutive rows with the same missing scores share a Cholesky factorisation."""
    scores, levels, weights, intervals, rounded = rows
    choices, normals, slice_depths, slice_uniforms = random
    mean, (width, components) = mixture.mean, mixture.mean.shape
    root, residuals = np.empty((width, width, components)), np.empty((width, components))
    log_peaks, log_prior = np.empty(components), np.empty(components)
    distance, cumulative = np.empty(components), np.empty(components)
    completed, z, no_noise = np.ones(width + 1), np.empty(width), np.zeros(width)
    order, ranking = np.arange(width), np.arange(components)
    given, normals_used, total = np.intp(0), 0, 0.0
    for row in range(len(scores)):
        changed = row == 0
        for c in range(width):
            completed[c] = scores[row, c]
            changed |= np.isnan(scores[row, c]) != np.isnan(scores[row - 1, c])
        for r in range(len(rounded)):
            completed[rounded[r]] = latent[row, r]
        if changed:
            given = _observed_first(completed, order)
            cholesky(mixture.cov, no_noise, order, given, root)
            log_peaks = log_peak_densities(mixture.weight, root, given)

        for k in range(components):
            log_prior[k] = log_peaks[k]
        for f in range(levels.shape[1]):
            level = levels[row, f]
            for k in range(components):
                log_prior[k] += log_levels[level, k]
        whiten(completed, mean, root, order, given, residuals, distance)
        peak = accumulate(log_prior, distance, ranking, cumulative)
        total += weights[row] * (peak + np.log(cumulative[-1]))

        k = choose(cumulative, choices[row])
        for i in range(given, width):
            z[i], normals_used = normals[normals_used], normals_used + 1
            regression, deviation, _ = conditional_terms(root, residuals, z, given, i, k)
            completed[order[i]] = mean[order[i], k] + regression + deviation
        for r in range(len(rounded)):
            if not np.isnan(latent[row, r]):
                low, high = _slice(mean, precision, k, completed, rounded[r], slice_depths[row, r])
                low, high = max(low, intervals[row, r, 0]), min(high, intervals[row, r, 1])
                latent[row, r] = completed[rounded[r]] = low + (high - low) * slice_uniforms[row, r]

        for a in range(width + 1):
            weighted = weights[row] * completed[a]
            for b in range(a + 1):
                moments[k, a, b] += weighted * completed[b]
        for f in range(levels.shape[1]):
            counts[k, levels[row, f]] += weights[row]
    return total


@kernel
def _observed_first(scores: np.ndarray, order: np.ndarray) -> int:
    """Fill `order` with the observed coordinates, then the missing. Return the number observed."""
    given, last = 0, len(order) - 1
    for c in range(len(order)):
        if np.isnan(scores[c]):
            order[last] = c
            last -= 1
        else:
            order[given] = c
            given += 1
    return given


@kernel
def _slice(
    mean: np.ndarray, precision: np.ndarray, k: int, scores: np.ndarray, c: int, depth: float
) -> tuple[float, float]:
    """The slice for score `c`: where its log density is at most `depth` below its current value."""
    gradient = 0.0
    for other in range(len(mean)):
        gradient += precision[k, c, other] * (scores[other] - mean[other, k])
    variance = 1 / precision[k, c, c]
    centre = scores[c] - gradient * variance
    half_width = np.sqrt((gradient**2 * variance + 2 * depth) * variance)
    return centre - half_width, centre + half_width
