"""A Gaussian copula, whose margins and correlations are bootstrapped together."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.types import PyTree
from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Stream,
    refuse_column,
    require_rows,
    varying_columns,
)
from probshap.families.normal import Affine, condition, standard_normal
from probshap.families.normal_scores import NormalScores
from probshap.tables import Training

_MIN_EIGENVALUE = 1e-6


@dataclass(frozen=True)
class CopulaFamily:
    """Each column keeps its own distribution, and their normal scores are jointly normal.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).lognormal(size=(100, 3)), "copula")
    <FeatureModel 'copula' over 3 columns, Bayesian bootstrap posterior>
    """

    def fit(self, training: Training, seed: int) -> FeatureModel:
        for j in varying_columns(training):
            column = training.schema.columns[j]
            if training.has_missing[j]:
                refuse_column("copula", column, "has missing cells")
            if column.kind == "categorical" and len(np.unique(training.matrix[:, j])) > 2:
                refuse_column("copula", column, "has more than two categories, in no order")
        require_rows(training)
        return Copula(training)


class Copula(FeatureModel):
    """Parameters are the margins, the latent correlations, and the variance each score explains.

    A tied value only bounds its latent normal variable. Its score is that variable's conditional
    mean, and is treated as a noisy measurement of it, so that ties neither weaken nor strengthen a
    dependence.
    """

    name = "copula"
    factorises = True
    inference = "Bayesian bootstrap"

    def __init__(self, training: Training) -> None:
        self.schema, self.weights = training.schema, training.weights
        self.normal_scores = NormalScores(training)
        self.untied = np.array(
            [len(scale.values) == len(training) for scale in self.normal_scores.columns]
        )

    def plug_in(self) -> Params:
        return self._fit(self.weights)

    def draws(self, count: int, seed: int) -> Params:
        rng, rows = np.random.default_rng(seed), len(self.weights)
        fits = [self._fit(self.weights * rng.exponential(size=rows)) for _ in range(count)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        prepared = self.prepare(params, query, stream.u[None])
        return self._draw_members(params, prepared, query, query.parent_values[:, None])[:, 0]

    def prepare(self, params: Params, query: Query, u: jax.Array) -> tuple[Affine, jax.Array]:
        cov = params["correlation"] + jnp.diag((1 / params["explained"] - 1) * query.given)
        affine = condition(jnp.zeros(len(cov)), cov, query)
        return affine.without_noise(), affine.noise(standard_normal(u.T))

    def draw_block(
        self, params: Params, prepared: PyTree, query: Query, key: jax.Array
    ) -> jax.Array:
        return self._draw_members(params, prepared, query, query.parent_values)

    def _draw_members(
        self, params: Params, prepared: PyTree, query: Query, parents: jax.Array
    ) -> jax.Array:
        step, margins, (affine, noise) = query.step, params["margins"], prepared

        def measurements(columns: tuple[int, ...], values: jax.Array) -> jax.Array:
            scores = jax.vmap(partial(self.normal_scores.scores, margins, columns), 1, 1)(values)
            return scores / params["explained"][np.array(columns, int), None]

        fixed = measurements(step.columns, query.values[:, None])
        scores = affine.mean(measurements(step.parents, parents), fixed) + noise
        return jax.vmap(partial(self.normal_scores.values, margins, step.columns), 1, 1)(scores)

    def _fit(self, weights: np.ndarray) -> Params:
        margins, columns = self.normal_scores.fit_margins(weights)
        scores = np.array(columns)
        cov = (scores * weights) @ scores.T / weights.sum()
        variance = np.where(np.diag(cov) > 1e-12, np.diag(cov), 1)
        # Without ties, the scores' variance is below 1 only because the sample is finite.
        explained = np.where(self.untied, 1, variance)
        gain = np.sqrt(variance * explained)
        correlation = cov / np.outer(gain, gain)
        np.fill_diagonal(correlation, 1)
        return {
            "margins": margins,
            "correlation": _positive_definite(correlation),
            "explained": explained,
        }


def _positive_definite(correlation: np.ndarray) -> np.ndarray:
    """A nearby correlation matrix that is positive definite."""
    values, vectors = np.linalg.eigh(correlation)
    cov = (vectors * np.maximum(values, _MIN_EIGENVALUE)) @ vectors.T
    return cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
