"""A Gaussian copula, whose margins and correlations are bootstrapped together."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Stream,
    refuse_column,
    require_rows,
    varying_columns,
)
from probshap.families.normal import condition, standard_normal
from probshap.families.normal_scores import Scales
from probshap.tables import Training

_LEAST_EIGENVALUE = 1e-6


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
    """Parameters are the margins, the latent correlations, and how much each score explains.

    A tied value only bounds its latent normal number. Its score is that number's mean, and
    counts as a noisy reading of it, so that ties neither weaken nor sharpen a dependence.
    """

    name = "copula"
    factorises = True
    inference = "Bayesian bootstrap"

    def __init__(self, training: Training) -> None:
        self.schema, self.weights = training.schema, training.weights
        self.scales = Scales(training)
        self.untied = np.array([len(own.values) == len(training) for own in self.scales.each])

    def plug_in(self) -> Params:
        return self._fit(self.weights)

    def draws(self, count: int, seed: int) -> Params:
        rng, rows = np.random.default_rng(seed), len(self.weights)
        each = [self._fit(self.weights * rng.exponential(size=rows)) for _ in range(count)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        prepared = self.prepare(params, query, stream.u[None])
        return self._members(params, prepared, query, query.parent_values[:, None])[:, 0]

    def prepare(self, params: Params, query: Query, u: jax.Array) -> Any:
        cov = params["correlation"] + jnp.diag((1 / params["explained"] - 1) * query.given)
        affine = condition(jnp.zeros(len(cov)), cov, query)
        return affine.without_noise(), affine.noise(standard_normal(u.T))

    def draw_block(self, params: Params, prepared: Any, query: Query, key: jax.Array) -> jax.Array:
        return self._members(params, prepared, query, query.parent_values)

    def _members(
        self, params: Params, prepared: Any, query: Query, parents: jax.Array
    ) -> jax.Array:
        step, margins, (affine, noise) = query.step, params["margins"], prepared

        def readings(columns: tuple[int, ...], values: jax.Array) -> jax.Array:
            scores = jax.vmap(partial(self.scales.scores, margins, columns), 1, 1)(values)
            return scores / params["explained"][np.array(columns, int), None]

        fixed = readings(step.columns, query.values[:, None])
        scores = affine.mean(readings(step.parents, parents), fixed) + noise
        return jax.vmap(partial(self.scales.values, margins, step.columns), 1, 1)(scores)

    def _fit(self, weights: np.ndarray) -> Params:
        margins, columns = self.scales.weigh(weights)
        scores = np.array(columns)
        cov = (scores * weights) @ scores.T / weights.sum()
        variance = np.where(np.diag(cov) > 1e-12, np.diag(cov), 1)
        # A column without ties falls short of variance 1 only by the size of the sample.
        explained = np.where(self.untied, 1, variance)
        gain = np.sqrt(variance * explained)
        correlation = cov / np.outer(gain, gain)
        np.fill_diagonal(correlation, 1)
        return {"margins": margins, "correlation": _definite(correlation), "explained": explained}


def _definite(correlation: np.ndarray) -> np.ndarray:
    """A nearby correlation matrix that is positive definite."""
    values, vectors = np.linalg.eigh(correlation)
    cov = (vectors * np.maximum(values, _LEAST_EIGENVALUE)) @ vectors.T
    return cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
