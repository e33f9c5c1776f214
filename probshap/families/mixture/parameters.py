"""The model, and the half of a Gibbs sweep that draws its parameters given sufficient statistics.

    weights ~ Dirichlet(concentration)
    mean[k] ~ Normal(0, S), where S is the covariance of all scores
    cov[k] ~ InverseWishart(df, df * shape), shape ~ Wishart(width + 1, S / (width + 1))
    levels[k] ~ Dirichlet(strength * base), for each factor

The degrees of freedom `df` and the Dirichlet `strength` say how alike the components are, and are
learnt with the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from probshap.families.mixture.components import Mixtures
from probshap.families.mixture.encoding import Encoded, MixtureLayout

# This variance is added for each row, so that no component collapses onto a copied column.
_JITTER = 1e-4


class State(NamedTuple):
    """All that the next parameters depend on. Axes are chains, then components."""

    moments: np.ndarray
    counts: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    shape: np.ndarray
    df: np.ndarray
    base: np.ndarray
    strength: np.ndarray


@dataclass(frozen=True)
class MixturePrior:
    """The covariance of all scores, the weights' concentration, and where each factor starts."""

    cov: np.ndarray
    concentration: float
    level_start: np.ndarray

    @classmethod
    def of(cls, layout: MixtureLayout, rows: Encoded, components: int) -> "MixturePrior":
        size = rows.weights.sum()
        filled = np.nan_to_num(rows.scores) * np.sqrt(rows.weights)[:, None]
        cov = filled.T @ filled / size
        # Pairs that are seldom seen together, and tables with few rows, shrink to independence.
        shrunk = cov * size / (size + len(cov))
        np.fill_diagonal(shrunk, np.maximum(np.diag(cov), 1) + _JITTER)
        return cls(shrunk, min(2, size / components / 10), layout.factors.level_start)

    def by_factor(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.level_start[:-1], axis=-1)

    def by_level(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(self.level_start), axis=-1)

    def normalised(self, probabilities: np.ndarray) -> np.ndarray:
        probabilities = probabilities + 1e-12
        return probabilities / self.by_level(self.by_factor(probabilities))


def update(prior: MixturePrior, state: State, rng: Generator) -> tuple[State, Mixtures]:
    """Draw all parameters given the sufficient statistics."""
    sizes = state.moments[..., -1, -1]
    weight = rng.standard_gamma(prior.concentration + sizes) + 1e-12
    state, cov = _update_normals(prior, state, rng)
    state, levels = _update_levels(prior, state, rng)
    return state, Mixtures(weight / weight.sum(axis=1, keepdims=True), state.mean, cov, levels)


def predictive(prior: MixturePrior, state: State) -> Mixtures:
    """Each component's distribution for a new row, by its moments, and the rows that it holds."""
    sizes, sums = state.moments[..., -1, -1], state.moments[..., :-1, -1]
    df, width = state.df[:, None], len(prior.cov)
    scatter = _scatter(state, sums / (sizes[..., None] + 1e-12))
    scatter += (df[..., None] * state.shape)[:, None]
    cov = scatter / (df + sizes - width - 1)[..., None, None]
    precision = np.linalg.inv(cov)
    mean_cov = np.linalg.inv(np.linalg.inv(prior.cov) + sizes[..., None, None] * precision)
    levels = prior.normalised((prior.by_level(state.strength) * state.base)[:, None] + state.counts)
    return Mixtures(
        sizes + 1e-3, np.matvec(mean_cov, np.matvec(precision, sums)), cov + mean_cov, levels
    )


def _scatter(state: State, centre: np.ndarray) -> np.ndarray:
    """Each component's sums of products about a centre."""
    sizes, sums = state.moments[..., -1, -1, None], state.moments[..., :-1, -1]
    cross = centre[..., None] * (sums - sizes * centre / 2)[..., None, :]
    jitter = sizes[..., None] * _JITTER * np.eye(centre.shape[-1])
    return state.moments[..., :-1, :-1] - cross - cross.mT + jitter


def _update_normals(prior: MixturePrior, state: State, rng: Generator) -> tuple[State, np.ndarray]:
    sizes, sums = state.moments[..., -1, -1], state.moments[..., :-1, -1]
    components, width = state.mean.shape[1:]
    df, root = _update_df(state, _scatter(state, state.mean), rng)
    half = np.linalg.solve(root.mT, _bartlett(df[:, None] + sizes, width, rng))
    precision = half @ half.mT

    prior_precision = np.linalg.inv(prior.cov)
    mean_precision = prior_precision + sizes[..., None, None] * precision
    noise = np.matvec(np.linalg.cholesky(prior_precision), rng.standard_normal(sums.shape))
    noise += np.sqrt(sizes)[..., None] * np.matvec(half, rng.standard_normal(sums.shape))
    mean = np.linalg.solve(mean_precision, (np.matvec(precision, sums) + noise)[..., None])[..., 0]

    pooled = np.linalg.cholesky(
        (width + 1) * prior_precision + df[:, None, None] * precision.sum(axis=1)
    )
    half = np.linalg.solve(pooled.mT, _bartlett(width + 1 + components * df, width, rng))
    return state._replace(
        mean=mean, precision=precision, shape=half @ half.mT, df=df
    ), np.linalg.inv(precision)


def _bartlett(df: np.ndarray, width: int, rng: Generator) -> np.ndarray:
    """Cholesky factors of standard Wishart matrices."""
    root = np.zeros((*df.shape, width, width))
    root[..., *np.tril_indices(width, -1)] = rng.standard_normal(
        (*df.shape, width * (width - 1) // 2)
    )
    root[..., *np.diag_indices(width)] = np.sqrt(rng.chisquare(df[..., None] - np.arange(width)))
    return root


def _update_df(state: State, scatter: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A Metropolis step with the covariances summed out; also roots of their posterior scales."""
    sizes, width = state.moments[..., -1, -1], state.mean.shape[2]
    least = width + 2
    excess = state.df - least
    both = least + np.stack([excess, excess * np.exp(rng.normal(0, 0.4, excess.shape))])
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


def _update_levels(prior: MixturePrior, state: State, rng: Generator) -> tuple[State, np.ndarray]:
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
    probabilities = rng.standard_gamma((prior.by_level(strength) * base)[:, None] + counts)
    return state._replace(base=base, strength=strength), prior.normalised(probabilities)


def _log_prior(value: np.ndarray, median: np.ndarray | float) -> np.ndarray:
    """The density of log(value), which is normal and wide."""
    return -np.square(np.log(value / median) / 2) / 2


def _accept(log_density: np.ndarray, rng: Generator) -> np.ndarray:
    """Whether to move from the first of two stacked points to the second."""
    return log_density[0] - log_density[1] < rng.standard_exponential(log_density.shape[1:])
