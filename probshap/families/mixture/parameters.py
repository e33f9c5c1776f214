"""The model, and the Gibbs step that draws its parameters given the sufficient statistics.

    weights ~ Dirichlet(concentration)
    mean[k] ~ Normal(0, S), where S is the covariance of all scores
    cov[k] ~ InverseWishart(df, df * shape), shape ~ Wishart(width + 1, S / (width + 1))
    levels[k] ~ Dirichlet(strength * base), for each factor

The degrees of freedom `df` and the Dirichlet `strength` control how similar the components are,
and are learnt too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import digamma, gammaln

from probshap.families.linear_algebra import bartlett_factor
from probshap.families.mixture.components import Mixtures
from probshap.families.mixture.encoding import EncodedRows, MixtureLayout

# This variance is added for each row, so that no component collapses onto a copied column.
_JITTER = 1e-4


class GibbsState(NamedTuple):
    """Everything that the next update depends on. The first axes are chains and components."""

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
    def of(cls, layout: MixtureLayout, rows: EncodedRows, components: int) -> "MixturePrior":
        size = rows.weights.sum()
        filled = np.nan_to_num(rows.scores) * np.sqrt(rows.weights)[:, None]
        cov = filled.T @ filled / size
        # Shrink towards independence for small tables and for pairs that are seldom both observed.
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


def update(prior: MixturePrior, state: GibbsState, rng: Generator) -> tuple[GibbsState, Mixtures]:
    """Draw all parameters given the sufficient statistics."""
    sizes = state.moments[..., -1, -1]
    weight = rng.standard_gamma(prior.concentration + sizes) + 1e-12
    state, cov = _update_normals(prior, state, rng)
    state, levels = _update_levels(prior, state, rng)
    return state, Mixtures(weight / weight.sum(axis=1, keepdims=True), state.mean, cov, levels)


def predictive(prior: MixturePrior, state: GibbsState) -> Mixtures:
    """Each component's posterior predictive moments, weighted by its number of rows."""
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


def _scatter(state: GibbsState, centre: np.ndarray) -> np.ndarray:
    """Each component's sums of products about a centre."""
    sizes, sums = state.moments[..., -1, -1, None], state.moments[..., :-1, -1]
    cross = centre[..., None] * (sums - sizes * centre / 2)[..., None, :]
    jitter = sizes[..., None] * _JITTER * np.eye(centre.shape[-1])
    return state.moments[..., :-1, :-1] - cross - cross.mT + jitter


def _update_normals(
    prior: MixturePrior, state: GibbsState, rng: Generator
) -> tuple[GibbsState, np.ndarray]:
    sizes, sums = state.moments[..., -1, -1], state.moments[..., :-1, -1]
    components, width = state.mean.shape[1:]
    df, root = _update_df(state, _scatter(state, state.mean), rng)
    factor = np.linalg.solve(root.mT, _wishart_factor(df[:, None] + sizes, width, rng))
    precision = factor @ factor.mT

    prior_precision = np.linalg.inv(prior.cov)
    mean_precision = prior_precision + sizes[..., None, None] * precision
    noise = np.matvec(np.linalg.cholesky(prior_precision), rng.standard_normal(sums.shape))
    noise += np.sqrt(sizes)[..., None] * np.matvec(factor, rng.standard_normal(sums.shape))
    mean = np.linalg.solve(mean_precision, (np.matvec(precision, sums) + noise)[..., None])[..., 0]

    pooled = np.linalg.cholesky(
        (width + 1) * prior_precision + df[:, None, None] * precision.sum(axis=1)
    )
    factor = np.linalg.solve(pooled.mT, _wishart_factor(width + 1 + components * df, width, rng))
    state = state._replace(mean=mean, precision=precision, shape=factor @ factor.mT, df=df)
    return state, np.linalg.inv(precision)


def _wishart_factor(df: np.ndarray, width: int, rng: Generator) -> np.ndarray:
    """Cholesky factors of standard Wishart matrices."""
    normals = rng.standard_normal((*df.shape, width * (width - 1) // 2))
    return bartlett_factor(df, width, normals, rng)


def _update_df(
    state: GibbsState, scatter: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A Metropolis step for the degrees of freedom, with the covariances integrated out.

    Also returns the Cholesky factors of the covariances' posterior scale matrices.
    """
    sizes, width = state.moments[..., -1, -1], state.mean.shape[2]
    min_df = width + 2
    excess = state.df - min_df
    candidates = min_df + np.stack([excess, excess * np.exp(rng.normal(0, 0.4, excess.shape))])
    roots = np.linalg.cholesky(candidates[..., None, None, None] * state.shape[:, None] + scatter)
    prior_half, posterior_half = candidates[..., None] / 2, (candidates[..., None] + sizes) / 2
    offsets = np.arange(width) / 2
    log_posterior = (
        (
            gammaln(posterior_half[..., None] - offsets) - gammaln(prior_half[..., None] - offsets)
        ).sum(axis=-1)
        + prior_half * (width * np.log(candidates) + np.linalg.slogdet(state.shape)[1])[..., None]
        - 2 * posterior_half * np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1)
    ).sum(axis=-1) + _log_prior(candidates - min_df, min_df)
    chosen = _accept(log_posterior, rng).astype(int), np.arange(len(sizes))
    return candidates[chosen], roots[chosen]


def _update_levels(
    prior: MixturePrior, state: GibbsState, rng: Generator
) -> tuple[GibbsState, np.ndarray]:
    """Update the Dirichlet strength (by Metropolis), the base, and the level probabilities."""
    counts, sizes = state.counts, state.moments[..., -1, -1, None]
    if not counts.size:
        return state, counts
    candidates = np.stack(
        [state.strength, state.strength * np.exp(rng.normal(0, 0.3, state.strength.shape))]
    )
    expected = (prior.by_level(candidates) * state.base)[:, :, None]
    log_posterior = prior.by_factor((gammaln(expected + counts) - gammaln(expected)).sum(axis=2))
    log_posterior += (
        gammaln(candidates[:, :, None]) - gammaln(candidates[:, :, None] + sizes)
    ).sum(axis=2)
    log_posterior += _log_prior(candidates, np.diff(prior.level_start))
    strength = np.where(_accept(log_posterior, rng), candidates[1], candidates[0])

    # The expected table counts of the Chinese restaurant process: the rows drawn from the base.
    expected = (prior.by_level(strength) * state.base)[:, None]
    tables = expected * (digamma(expected + counts) - digamma(expected))
    base = prior.normalised(rng.standard_gamma(0.5 + tables.sum(axis=1)))
    probabilities = rng.standard_gamma((prior.by_level(strength) * base)[:, None] + counts)
    return state._replace(base=base, strength=strength), prior.normalised(probabilities)


def _log_prior(value: np.ndarray, median: np.ndarray | float) -> np.ndarray:
    """The log density of a wide normal prior on log(value), up to a constant."""
    return -np.square(np.log(value / median) / 2) / 2


def _accept(log_density: np.ndarray, rng: Generator) -> np.ndarray:
    """The Metropolis decision, given the stacked log densities of the state and the proposal."""
    return log_density[0] - log_density[1] < rng.standard_exponential(log_density.shape[1:])
