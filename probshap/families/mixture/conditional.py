"""Draw some columns of a mixture given others.

NumPy converts cells to states and scores and back. One compiled loop does the rest. It repeats a
computation only when its inputs differ from those of the previous sample.
"""

from typing import NamedTuple

import numpy as np

from probshap.common.kernels import kernel
from probshap.families.host_callback import read_only
from probshap.families.mixture.components import (
    MAX_PRODUCT_TERMS,
    Mixtures,
    accumulate,
    cholesky,
    choose,
    conditional_terms,
    flush_to_logs,
    log_peak_densities,
    whiten,
)
from probshap.families.mixture.encoding import Factors, MixtureLayout

# The role of a column in one sample.
UNUSED, GIVEN, WANTED = range(3)
# A squared Mahalanobis distance above this plus 2 per coordinate has probability below 1/50,000.
_OUTLIER_DISTANCE = 20.0
# The assumed size of a slope that the data cannot determine, in standard deviations.
_PLAUSIBLE_SLOPE = 0.5


class _NormalPart(NamedTuple):
    """Arrays of samples by coordinates.

    The wanted `scores` start as standard normal numbers. The loop replaces them with the drawn
    scores, and writes their conditional means to `centres`.
    """

    roles: np.ndarray
    scores: np.ndarray
    centres: np.ndarray


class _CategoricalPart(NamedTuple):
    """The categorical side of a batch of samples.

    `states` is samples by `columns`, and holds the given states or -1. `levels` is samples by
    factors, and the loop fills it wherever `uniforms` is not NaN.
    """

    columns: np.ndarray
    states: np.ndarray
    uniforms: np.ndarray
    levels: np.ndarray


def uniforms_needed(layout: MixtureLayout, members: np.ndarray) -> int:
    """One for each member, one for the component, and one more for a numeric member with atoms."""
    with_both = (layout.coordinate[members] >= 0) & (layout.factors.of_column[members] >= 0)
    return len(members) + 1 + int(with_both.sum())


def draw_batch(
    layout: MixtureLayout,
    columns: np.ndarray,
    axis: np.ndarray,
    out: np.ndarray,
    mixtures: Mixtures,
    draws: np.ndarray,
    values: np.ndarray,
    roles: np.ndarray,
    normals: np.ndarray,
    uniforms: np.ndarray,
) -> None:
    """Fill `out` with samples of a step's members. The signature is the one that `on_host` calls.

    `columns` lists the members and then the parents, as do `values` and `roles`. A uniform number
    chooses among the components, sorted by the projection of their means and level probabilities on
    `axis`. Close numbers then choose similar components, which makes Sobol points effective.
    """
    mixtures = Mixtures(*(read_only(part, float) for part in mixtures))
    values, members, factors = values.astype(float), out.shape[1], layout.factors
    normal = _read_scores(layout, columns, values, roles, normals)
    categorical = _read_states(layout, columns, values, roles, uniforms, members)
    locations = np.concatenate([mixtures.mean, mixtures.levels], axis=1)
    rankings = np.argsort(axis @ locations, kind="stable")
    # Missing parents change the mask from one sample to the next; sorting saves factorisations.
    order = np.lexsort([*np.packbits(normal.roles == GIVEN, axis=1).T, draws])
    order = order[(roles[:, :members] == WANTED).any(axis=1)[order]]
    choices = read_only(uniforms[:, members], float)
    model = mixtures, rankings, layout.noise, layout.size, factors
    _draw_all(*model, order, read_only(draws), choices, normal, categorical)

    out[:] = 0
    for m, j in enumerate(columns[:members]):
        margin, c, f = layout.margins[j], layout.coordinate[j], factors.of_column[j]
        wanted = np.flatnonzero(roles[:, m] == WANTED)
        if c >= 0:
            out[wanted, m] = margin.value(normal.scores[wanted, c], normal.centres[wanted, c])
        if f >= 0:
            states = factors.states[factors.state_start[j] + categorical.levels[wanted, f]]
            at_atom = states < len(margin.atoms)
            out[wanted[at_atom], m] = margin.atoms[states[at_atom]]


def _read_scores(
    layout: MixtureLayout,
    columns: np.ndarray,
    values: np.ndarray,
    roles: np.ndarray,
    normals: np.ndarray,
) -> _NormalPart:
    """Convert given values to scores. An atom has no score, so its coordinate is marginalised."""
    shape = len(values), len(layout.noise)
    part = _NormalPart(np.full(shape, UNUSED, np.int8), np.zeros(shape), np.zeros(shape))
    for p, j in enumerate(columns):
        c = layout.coordinate[j]
        if c < 0:
            continue
        part.roles[:, c] = roles[:, p]
        if p < normals.shape[1]:
            part.scores[:, c] = normals[:, p]
        given = np.flatnonzero(roles[:, p] == GIVEN)
        part.scores[given, c] = scores = layout.margins[j].score(values[given, p])
        part.roles[given[np.isnan(scores)], c] = UNUSED
    return part


def _read_states(
    layout: MixtureLayout,
    columns: np.ndarray,
    values: np.ndarray,
    roles: np.ndarray,
    uniforms: np.ndarray,
    members: int,
) -> _CategoricalPart:
    """Convert given values to states. A factor uses the uniform of its first wanted member."""
    factor_of, shape = layout.factors.of_column, (len(values), len(layout.factors.level_start) - 1)
    positions = np.flatnonzero(factor_of[columns] >= 0)
    states, u = np.full((len(values), len(positions)), -1), np.full(shape, np.nan)
    extra_uniforms = iter(range(members + 1, uniforms.shape[1]))
    for i, p in enumerate(positions):
        j, given = columns[p], np.flatnonzero(roles[:, p] == GIVEN)
        states[given, i] = layout.margins[j].states(values[given, p])
        if p < members:
            first = (roles[:, p] == WANTED) & np.isnan(u[:, factor_of[j]])
            # A numeric member's own uniform number draws its score, so its state needs another.
            source = next(extra_uniforms) if layout.coordinate[j] >= 0 else p
            u[first, factor_of[j]] = uniforms[first, source]
    return _CategoricalPart(columns[positions], states, u, np.zeros(shape, np.int64))


@kernel
def _draw_all(
    mixtures: Mixtures,
    rankings: np.ndarray,
    noise: np.ndarray,
    size: float,
    factors: Factors,
    samples: np.ndarray,
    draws: np.ndarray,
    choices: np.ndarray,
    normal: _NormalPart,
    categorical: _CategoricalPart,
) -> None:
    """Visit `samples` in order, and fill in `normal` and `categorical`."""
    roles, all_scores, centres = normal
    columns, states, uniforms, levels = categorical
    width, components = mixtures.mean.shape[1:]
    root, residuals = np.empty((width, width, components)), np.empty((width, components))
    log_peaks, log_prior = np.empty(components), np.empty(components)
    distance, cumulative = np.empty(components), np.empty(components)
    scores, z, order = np.zeros(width), np.empty(width), np.empty(width, np.int64)
    possible = np.ones(factors.level_start[-1], np.bool_)
    weight, mean, probabilities = mixtures.weight[0], mixtures.mean[0], mixtures.levels[0]
    ranking, given, total = rankings[0], np.intp(0), np.intp(0)
    for turn in range(len(samples)):
        sample, previous = samples[turn], samples[turn - 1]
        draw = draws[sample]
        changed = turn == 0 or draw != draws[previous] or _rows_differ(roles, sample, previous)
        if changed:
            weight, mean, ranking = mixtures.weight[draw], mixtures.mean[draw], rankings[draw]
            probabilities = mixtures.levels[draw]
            given, total = _given_first(roles[sample], order)
            cholesky(mixtures.cov[draw], noise, order[:total], given, root)
            log_peaks = log_peak_densities(weight, root, given)
        states_changed = changed or _rows_differ(states, sample, previous)
        if states_changed:
            log_prior = _add_state_likelihood(
                log_peaks, probabilities, factors, columns, states[sample], possible
            )
        for i in range(given):
            changed |= scores[order[i]] != all_scores[sample, order[i]]
            scores[order[i]] = all_scores[sample, order[i]]
        if changed:
            whiten(scores, mean, root, order, given, residuals, distance)
        if changed or states_changed:
            accumulate(log_prior, distance, ranking, cumulative)

        k = ranking[choose(cumulative, choices[sample])]
        damping = 0.0
        if distance[k] > 2 * given + _OUTLIER_DISTANCE:
            damping = _slope_damping(scores, mean, order[:given], k, distance[k], weight[k] * size)
        for i in range(given, total):
            c = order[i]
            z[i] = all_scores[sample, c]
            regression, deviation, variance = conditional_terms(root, residuals, z, given, i, k)
            centre = mean[c, k] + regression / np.sqrt(1 + damping * variance)
            all_scores[sample, c], centres[sample, c] = centre + deviation, centre if given else 0.0
        for f in range(levels.shape[1]):
            u = uniforms[sample, f]
            if not np.isnan(u):
                start, stop = factors.level_start[f], factors.level_start[f + 1]
                levels[sample, f] = _draw_level(probabilities, possible, start, stop, k, u)


@kernel
def _rows_differ(array: np.ndarray, first: int, second: int) -> bool:
    differ = False
    for i in range(array.shape[1]):
        differ |= array[first, i] != array[second, i]
    return differ


@kernel
def _given_first(roles: np.ndarray, order: np.ndarray) -> tuple[int, int]:
    """List the given coordinates and then the wanted ones. Returns where each list ends."""
    given = total = 0
    for role in (GIVEN, WANTED):
        given = total
        for c in range(len(roles)):
            if roles[c] == role:
                order[total] = c
                total += 1
    return given, total


@kernel
def _add_state_likelihood(
    log_peaks: np.ndarray,
    probabilities: np.ndarray,
    factors: Factors,
    columns: np.ndarray,
    states: np.ndarray,
    possible: np.ndarray,
) -> np.ndarray:
    """Return `log_peaks` plus the log probability of the given states in each component.

    The levels that agree with those states are marked in `possible`. An intervention can set a
    combination of states that no level has; the levels with the fewest mismatches are then used.
    """
    starts, components = factors.level_start, len(log_peaks)
    mismatches, observed = np.zeros(len(possible), np.int64), np.zeros(len(starts) - 1, np.bool_)
    for p in range(len(columns)):
        if states[p] >= 0:
            f, offset = factors.of_column[columns[p]], factors.state_start[columns[p]]
            observed[f] = True
            for level in range(starts[f + 1] - starts[f]):
                mismatches[starts[f] + level] += factors.states[offset + level] != states[p]

    logs, product, mass, terms = log_peaks.copy(), np.ones(components), np.zeros(components), 0
    for f in range(len(observed)):
        fewest = len(columns)
        for level in range(starts[f], starts[f + 1]):
            fewest = min(fewest, mismatches[level])
        for level in range(starts[f], starts[f + 1]):
            possible[level] = mismatches[level] == fewest
            if possible[level] and observed[f]:
                for k in range(components):
                    mass[k] += probabilities[level, k]
        if observed[f]:
            for k in range(components):
                product[k], mass[k] = product[k] * mass[k], 0.0
            terms += 1
            if terms % MAX_PRODUCT_TERMS == 0:
                flush_to_logs(product, logs)
    if terms % MAX_PRODUCT_TERMS:
        flush_to_logs(product, logs)
    return logs


@kernel
def _draw_level(
    probabilities: np.ndarray, possible: np.ndarray, start: int, stop: int, k: int, u: float
) -> int:
    """One of a factor's possible levels, counted from `start`, at quantile `u` in component `k`."""
    total = 0.0
    for level in range(start, stop):
        total += probabilities[level, k] * possible[level]
    target, drawn = u * total, start
    for level in range(start, stop):
        if possible[level]:
            target, drawn = target - probabilities[level, k], level
            if target < 0:
                break
    return drawn - start


@kernel
def _slope_damping(
    scores: np.ndarray, mean: np.ndarray, given: np.ndarray, k: int, distance: float, rows: float
) -> float:
    """The sampling variance of component `k`'s slopes, relative to that of plausible slopes.

    It is used only far from the component. There, if two parents are nearly collinear, the slopes'
    sampling error would be magnified a hundredfold.
    """
    euclidean = 0.0
    for c in given:
        euclidean += (scores[c] - mean[c, k]) ** 2
    excess = distance - 2 * len(given) - _OUTLIER_DISTANCE
    return excess / ((rows + 2) * euclidean * _PLAUSIBLE_SLOPE**2)
