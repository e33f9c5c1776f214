"""The half of a Gibbs sweep that visits the rows: choose each one's component, and add it up."""

from typing import NamedTuple

import numpy as np

from probshap.families.host import bare
from probshap.families.mixture.components import (
    SAFE_FACTORS,
    Mixtures,
    Workspace,
    choose,
    draw_score,
    factorise,
    rescale,
    step,
    weigh,
)
from probshap.families.mixture.lanes import LANES, load, store
from probshap.families.mixture.layout import Encoded


class Tallies(NamedTuple):
    """Sufficient statistics of each chain's components, and its log likelihood.

    `moments` holds the sums of `v v'` for `v = (scores, 1)`, below the diagonal.
    """

    moments: np.ndarray
    levels: np.ndarray
    likelihood: np.ndarray


class Randomness(NamedTuple):
    """A uniform for each row, a normal for each atom, and two more for each rounded cell."""

    choices: np.ndarray
    normals: np.ndarray
    depths: np.ndarray
    places: np.ndarray


@bare
def allocate(
    mixtures: Mixtures,
    precision: np.ndarray,
    chain: int,
    rows: Encoded,
    unrounded: np.ndarray,
    random: Randomness,
    tallies: Tallies,
    filled: np.ndarray,
    work: Workspace,
) -> None:
    """Add all rows to one chain's tallies, drawing their absent and `unrounded` scores."""
    scores, levels, weights = rows.scores, rows.levels, rows.weights
    width, count = scores.shape[1], len(work.chance)
    weight, mean, cov = mixtures.weight[chain], mixtures.mean[chain], mixtures.cov[chain]
    given = used = np.intp(0)
    shift = likelihood = 0.0
    for row in range(len(scores)):
        changed = row == 0
        for c in range(width):
            filled[c] = scores[row, c]
            changed |= np.isnan(scores[row, c]) != np.isnan(scores[row - 1, c])
        for r in range(len(rows.rounded)):
            filled[rows.rounded[r]] = unrounded[row, r]
        if changed:
            given = _arrange(filled, work.order)
            shift = factorise(weight, mean, cov, np.intp(0), given, width, work)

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
        density += weigh(np.intp(0), given, work)
        likelihood += weights[row] * (density + np.log(work.lane_totals[LANES]))

        k = choose(random.choices[row], work)
        for i in range(given, width):
            filled[work.order[i]] = draw_score(k, i, given, random.normals[used], 0.0, work)[0]
            used += 1
        for r in range(len(rows.rounded)):
            if not np.isnan(unrounded[row, r]):
                _slide(mean[:, k], precision[k], rows, row, r, random, filled)
                unrounded[row, r] = filled[rows.rounded[r]]

        for a in range(width + 1):
            weighted = weights[row] * filled[a]
            for b in range(a + 1):
                tallies.moments[chain, k, a, b] += weighted * filled[b]
        for f in range(levels.shape[1]):
            tallies.levels[chain, k, levels[row, f]] += weights[row]
    tallies.likelihood[chain] = likelihood


@step
def _arrange(scores: np.ndarray, order: np.ndarray) -> int:
    """List the scores that are given, then those to draw."""
    given, last = 0, len(order) - 1
    for c in range(len(order)):
        if np.isnan(scores[c]):
            order[last] = c
            last -= 1
        else:
            order[given] = c
            given += 1
    return given


@step
def _slide(
    mean: np.ndarray,
    precision: np.ndarray,
    rows: Encoded,
    row: int,
    r: int,
    random: Randomness,
    filled: np.ndarray,
) -> None:
    """Move a rounded score within its stretch, given the others, by one step of slice sampling."""
    c, pull = rows.rounded[r], 0.0
    for other in range(len(mean)):
        pull += precision[c, other] * (filled[other] - mean[other])
    variance = 1 / precision[c, c]
    centre = filled[c] - pull * variance
    reach = np.sqrt((pull * pull * variance + 2 * random.depths[row, r]) * variance)
    low = max(centre - reach, rows.stretches[row, r, 0])
    high = min(centre + reach, rows.stretches[row, r, 1])
    filled[c] = low + (high - low) * random.places[row, r]
