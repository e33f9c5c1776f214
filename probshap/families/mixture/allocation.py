"""The half of a Gibbs sweep that visits the rows: choose each one's component, and add it up."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.components import (
    SAFE_FACTORS,
    Mixtures,
    Workspace,
    choose,
    deviation,
    expected_score,
    factorise,
    kernel,
    rescale,
    step,
    weigh,
)
from probshap.families.mixture.lanes import LANES, load, store


class Tallies(NamedTuple):
    """Sufficient statistics of each chain's components, and its log likelihood.

    `moments` holds the sums of `v v'` for `v = (scores, 1)`, below the diagonal.
    """

    moments: np.ndarray
    levels: np.ndarray
    likelihood: np.ndarray


@kernel
def allocate(
    mixtures: Mixtures,
    chain: int,
    noise: np.ndarray,
    scores: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    uniforms: np.ndarray,
    normals: np.ndarray,
    tallies: Tallies,
    filled: np.ndarray,
    work: Workspace,
) -> None:
    """Add all rows to one chain's tallies, drawing their absent and rounded scores."""
    width, count = scores.shape[1], len(work.chance)
    given = total = used = np.intp(0)
    shift = likelihood = 0.0
    for row in range(len(scores)):
        changed = row == 0
        for c in range(width):
            filled[c] = scores[row, c]
            changed |= np.isnan(scores[row, c]) != np.isnan(scores[row - 1, c])
        if changed:
            given, total = _arrange(filled, noise, work.order)
            shift = factorise(mixtures, chain, noise, given, total, work)

        density = shift
        for k in range(0, count, LANES):
            store(work.chance, k, load(work.height, k))
        for f in range(levels.shape[1]):
            at = (chain * mixtures.levels.shape[1] + levels[row, f]) * count
            for k in range(0, count, LANES):
                store(work.chance, k, load(work.chance, k) * load(mixtures.levels, at + k))
            if f % SAFE_FACTORS == SAFE_FACTORS - 1:
                density += rescale(work.chance)
        for i in range(given):
            work.scores[i] = filled[work.order[i]]
        density += weigh(mixtures, chain, given, work)
        likelihood += weights[row] * (density + np.log(work.lane_totals[LANES - 1]))

        k = choose(uniforms[row], work)
        for i in range(given, total):
            work.scores[i] = normals[used]
            used += 1
            centre = expected_score(mixtures, chain, k, i, given, work)
            filled[work.order[i]] = centre + deviation(k, i, given, work)
        for a in range(width + 1):
            weighted = weights[row] * filled[a]
            for b in range(a + 1):
                tallies.moments[chain, k, a, b] += weighted * filled[b]
        for f in range(levels.shape[1]):
            tallies.levels[chain, k, levels[row, f]] += weights[row]
    tallies.likelihood[chain] = likelihood


@step
def _arrange(scores: np.ndarray, noise: np.ndarray, order: np.ndarray) -> tuple[int, int]:
    """List the scores that are given, then those to draw. A rounded one is both."""
    total = 0
    for c in range(len(noise)):
        if not np.isnan(scores[c]):
            order[total] = c
            total += 1
    given = total
    for c in range(len(noise)):
        if np.isnan(scores[c]) or noise[c] > 0:
            order[total] = c
            total += 1
    return given, total
