"""Blocked Gibbs sampling of the mixture, in many short chains that advance together.

    weights ~ Dirichlet(CONCENTRATION)
    mean[k] ~ Normal(0, S), where S is the covariance of all scores
    cov[k] ~ InverseWishart(freedom, freedom * shape), shape ~ Wishart about S
    levels[k] ~ Dirichlet(strength * base), for each factor

`freedom` and `strength` say how alike the components are, and are learnt with the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from probshap.families.mixture.allocation import Randomness, Tallies, allocate
from probshap.families.mixture.components import Mixtures, Workspace
from probshap.families.mixture.layout import Encoded, Layout

CONCENTRATION = 1.0
# Each row counts as blurred by this variance, so that no component collapses onto a copied column.
BLUR = 1e-4
BAGGING = 0.5
LEARN = True
INIT = 20
LEAST = 2
EXCESS = 4.0


class State(NamedTuple):
    """All that the next parameters depend on. Axes are chains, then components."""

    moments: np.ndarray
    counts: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    shape: np.ndarray
    freedom: np.ndarray
    base: np.ndarray
    strength: np.ndarray


@dataclass(frozen=True)
class Prior:
    """The covariance of all scores, and where each factor's levels start."""

    cov: np.ndarray
    level_start: np.ndarray

    @classmethod
    def of(cls, layout: Layout, rows: Encoded) -> "Prior":
        filled = np.nan_to_num(rows.scores) * np.sqrt(rows.weights)[:, None]
        cov = filled.T @ filled / rows.weights.sum()
        # Pairs that are seldom seen together, and tables with few rows, shrink to independence.
        share = len(cov) / (len(cov) + rows.weights.sum())
        cov = (1 - share) * cov
        np.fill_diagonal(cov, 1 + BLUR)
        return cls(cov, layout.level_start)

    def by_factor(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.level_start[:-1], axis=-1)

    def by_level(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(self.level_start), axis=-1)

    def normalised(self, chances: np.ndarray) -> np.ndarray:
        chances = chances + 1e-12
        return chances / self.by_level(self.by_factor(chances))


class Sampler:
    """Chains in progress, on the rows last given to `meet`."""

    def __init__(
        self, layout: Layout, rows: Encoded, chains: int, components: int, rng: Generator
    ) -> None:
        self.prior, self.rng = Prior.of(layout, rows), rng
        self.state, self._mixtures = _start(self.prior, rows, chains, components, rng)

    def meet(self, rows: Encoded) -> None:
        self._rows = rows
        inside = np.clip(rows.scores[:, rows.rounded], *np.moveaxis(rows.stretches, -1, 0))
        self._unrounded = [inside.copy() for _ in self.state.freedom]
        # A row's weights average 1 over the chains, so they widen the posterior but do not move it.
        shares = self.rng.standard_gamma(1 / BAGGING, (len(self._unrounded), len(inside)))
        self._weights = rows.weights * shares / shares.mean(axis=0)

    def sweep(self, count: int) -> np.ndarray:
        """Advance, and return the log likelihood per row, for each sweep and chain."""
        fits = []
        for _ in range(count):
            tallies = self._tally()
            state = self.state._replace(moments=tallies.moments, counts=tallies.levels)
            self.state, self._mixtures = update(self.prior, state, self.rng)
            fits.append(tallies.likelihood / self._weights.sum(axis=1))
        return np.array(fits)

    def _tally(self) -> Tallies:
        """Give every row a component, in every chain."""
        rows, rng, state = self._rows, self.rng, self.state
        chains, components, width = state.mean.shape
        tallies = Tallies(*map(np.zeros, (state.moments.shape, state.counts.shape, chains)))
        mixtures, gaps = components_last(self._mixtures), np.count_nonzero(np.isnan(rows.scores))
        precision = state.precision
        work, filled = Workspace.sized(width, components, np.zeros(width)), np.ones(width + 1)
        for chain, unrounded in enumerate(self._unrounded):
            random = Randomness(
                rng.random(len(unrounded)),
                rng.standard_normal(gaps),
                rng.standard_exponential(unrounded.shape),
                rng.random(unrounded.shape),
            )
            own = rows._replace(weights=self._weights[chain])
            allocate(mixtures, precision[chain], chain, own, unrounded, random, tallies, filled, work)
        tallies.moments[...] += np.tril(tallies.moments, -1).mT
        return tallies


def _start(
    prior: Prior, rows: Encoded, chains: int, components: int, rng: Generator
) -> tuple[State, Mixtures]:
    """Broad components around rows picked at random."""
    width, levels = len(prior.cov), prior.level_start[-1]
    picked = rng.choice(
        len(rows.weights), (chains, components), p=rows.weights / rows.weights.sum()
    )
    totals = np.bincount(rows.levels.ravel(), rows.weights.repeat(rows.levels.shape[1]), levels)
    base = np.tile(prior.normalised(totals), (chains, 1))
    chances = np.repeat(base[:, None], components, axis=1)
    np.put_along_axis(chances, rows.levels[picked], 1.0, axis=2)
    state = State(
        moments=np.zeros((chains, components, width + 1, width + 1)),
        counts=np.zeros((chains, components, levels)),
        mean=np.nan_to_num(rows.scores[picked]),
        precision=np.tile(np.linalg.inv(prior.cov / INIT), (chains, components, 1, 1)),
        shape=np.tile(prior.cov / INIT, (chains, 1, 1)),
        freedom=np.full(chains, 2.0 * width + EXCESS),
        base=base,
        strength=np.tile(np.diff(prior.level_start).astype(float), (chains, 1)),
    )
    cov = np.repeat(state.shape[:, None], components, axis=1)
    weight = np.full((chains, components), 1 / components)
    return state, Mixtures(weight, state.mean, cov, prior.normalised(chances))


def components_last(mixtures: Mixtures) -> Mixtures:
    """Stacked mixtures as the kernels take them."""
    return Mixtures(*(np.ascontiguousarray(np.moveaxis(part, 1, -1)) for part in mixtures))


def update(prior: Prior, state: State, rng: Generator) -> tuple[State, Mixtures]:
    """Draw all parameters given the tallies."""
    sizes = state.moments[..., -1, -1]
    weight = rng.standard_gamma(CONCENTRATION + sizes) + 1e-12
    state, cov = _update_normals(prior, state, rng)
    state, levels = _update_levels(prior, state, rng)
    return state, Mixtures(weight / weight.sum(axis=1, keepdims=True), state.mean, cov, levels)


def _update_normals(prior: Prior, state: State, rng: Generator) -> tuple[State, np.ndarray]:
    sizes, sums = state.moments[..., -1, -1], state.moments[..., :-1, -1]
    components, width = state.mean.shape[1:]
    cross = state.mean[..., None] * (sums - sizes[..., None] * state.mean / 2)[..., None, :]
    scatter = state.moments[..., :-1, :-1] - cross - cross.mT
    scatter += sizes[..., None, None] * BLUR * np.eye(width)

    freedom, root = _update_freedom(state, scatter, rng)
    half = np.linalg.solve(root.mT, _bartlett(freedom[:, None] + sizes, width, rng))
    precision = half @ half.mT

    vague = np.linalg.inv(prior.cov)
    certainty = vague + sizes[..., None, None] * precision
    noise = np.matvec(np.linalg.cholesky(vague), rng.standard_normal(sums.shape))
    noise += np.sqrt(sizes)[..., None] * np.matvec(half, rng.standard_normal(sums.shape))
    mean = np.linalg.solve(certainty, (np.matvec(precision, sums) + noise)[..., None])[..., 0]

    pooled = np.linalg.cholesky(
        (width + 1) * vague + freedom[:, None, None] * precision.sum(axis=1)
    )
    half = np.linalg.solve(pooled.mT, _bartlett(width + 1 + components * freedom, width, rng))
    return state._replace(mean=mean, precision=precision, shape=half @ half.mT, freedom=freedom), np.linalg.inv(
        precision
    )


def _bartlett(freedom: np.ndarray, width: int, rng: Generator) -> np.ndarray:
    """Cholesky factors of standard Wishart matrices."""
    root = np.zeros((*freedom.shape, width, width))
    root[..., *np.tril_indices(width, -1)] = rng.standard_normal(
        (*freedom.shape, width * (width - 1) // 2)
    )
    root[..., *np.diag_indices(width)] = np.sqrt(
        rng.chisquare(freedom[..., None] - np.arange(width))
    )
    return root


def _update_freedom(
    state: State, scatter: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A Metropolis step with the covariances summed out; also roots of their posterior scales."""
    sizes, width = state.moments[..., -1, -1], state.mean.shape[2]
    least = width + LEAST
    excess = state.freedom - least
    both = least + np.stack([excess, excess * np.exp(LEARN * rng.normal(0, 0.4, excess.shape))])
    roots = np.linalg.cholesky(both[..., None, None, None] * state.shape[:, None] + scatter)
    before, after = both[..., None] / 2, (both[..., None] + sizes) / 2
    halves = np.arange(width) / 2
    evidence = (
        (gammaln(after[..., None] - halves) - gammaln(before[..., None] - halves)).sum(axis=-1)
        + before * (width * np.log(both) + np.linalg.slogdet(state.shape)[1])[..., None]
        - 2 * after * np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)
    ).sum(axis=-1) + _log_prior(both - least, least)
    taken = _accept(evidence, rng).astype(int), np.arange(len(sizes))
    return both[taken], roots[taken]


def _update_levels(prior: Prior, state: State, rng: Generator) -> tuple[State, np.ndarray]:
    counts, sizes = state.counts, state.moments[..., -1, -1, None]
    if not counts.size:
        return state, counts
    both = np.stack(
        [state.strength, state.strength * np.exp(rng.normal(0, 0.3, state.strength.shape))]
    )
    expected = (prior.by_level(both) * state.base)[:, :, None]
    evidence = prior.by_factor((gammaln(expected + counts) - gammaln(expected)).sum(axis=2))
    evidence += (gammaln(both[:, :, None]) - gammaln(both[:, :, None] + sizes)).sum(axis=2)
    evidence += _log_prior(both, np.diff(prior.level_start))
    strength = np.where(_accept(evidence, rng), both[1], both[0])

    # How many rows took their level from the base: the tables of a Chinese restaurant, on average.
    expected = (prior.by_level(strength) * state.base)[:, None]
    tables = expected * (digamma(expected + counts) - digamma(expected))
    base = prior.normalised(rng.standard_gamma(0.5 + tables.sum(axis=1)))
    chances = rng.standard_gamma((prior.by_level(strength) * base)[:, None] + counts)
    return state._replace(base=base, strength=strength), prior.normalised(chances)


def _log_prior(value: np.ndarray, median: np.ndarray | float) -> np.ndarray:
    """The density of log(value), which is normal and wide."""
    return -np.square(np.log(value / median) / 2) / 2


def _accept(log_density: np.ndarray, rng: Generator) -> np.ndarray:
    """Whether to move from the first of two stacked points to the second."""
    return log_density[0] - log_density[1] < rng.standard_exponential(log_density.shape[1:])
