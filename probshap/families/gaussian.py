"""The multivariate normal family, with known parameters or an exact conjugate posterior."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.checks import listing
from probshap.common.types import PyTree
from probshap.families.base import (
    FeatureModel,
    Params,
    Query,
    Step,
    Stream,
    refuse_column,
    repeat,
    require_rows,
    varying_columns,
)
from probshap.families.linear_algebra import bartlett_factor
from probshap.families.normal import Affine, condition, draw_normal, standard_normal
from probshap.tables import Column, Schema, Training
from probshap.tables.containers import Container

# The prior is worth this many rows, and is centred on the columns' means and variances. It keeps
# the posterior proper when one column copies another, and otherwise has a negligible effect.
PRIOR_ROWS = 0.01


class Normal(FeatureModel):
    """A multivariate normal, parametrised by the mean and covariance of standardised columns."""

    name = "gaussian"
    factorises = True
    centre: np.ndarray
    spread: np.ndarray

    @property
    def rounds(self) -> bool:
        """Whether some column holds whole numbers, so that samples are not quite normal."""
        return any(column.kind == "integer" for column in self.schema.columns)

    def moments(self, params: Params) -> tuple[jax.Array, jax.Array]:
        """The mean and covariance on the original scale, for one draw or a stack of draws."""
        scales = np.outer(self.spread, self.spread)
        return self.centre + self.spread * params["mean"], params["cov"] * scales

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        return self._rounded(draw_normal(*self.moments(params), query, stream.u), query.step)

    def prepare(self, params: Params, query: Query, u: jax.Array) -> tuple[Affine, jax.Array]:
        affine = condition(*self.moments(params), query)
        return affine.without_noise(), affine.noise(standard_normal(u.T))

    def draw_block(
        self, params: Params, prepared: PyTree, query: Query, key: jax.Array
    ) -> jax.Array:
        affine, noise = prepared
        x = affine.mean(query.parent_values, query.values[:, None]) + noise
        return self._rounded(x.T, query.step).T

    def _rounded(self, x: jax.Array, step: Step) -> jax.Array:
        columns = [self.schema.columns[j] for j in step.columns]
        is_integer = np.array([column.kind == "integer" for column in columns])
        if not is_integer.any():
            return x
        low, high = np.transpose([column.limits for column in columns])
        return jnp.where(is_integer, jnp.clip(jnp.rint(x), low, high), x)


class Gaussian(Normal):
    """A multivariate normal feature distribution with known parameters.

    Parameters
    ----------
    mean, cov
        A Series and a DataFrame, matched by name, or two arrays. The predictor then receives
        DataFrames or arrays.

    Examples
    --------
    >>> import probshap as ps
    >>> ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    <FeatureModel 'gaussian' over 2 columns, known parameters>
    """

    inference = None

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        names, mean, cov = _read_parameters(mean, cov)
        container = Container("array" if names is None else "pandas")
        self.schema = Schema.of(map(Column, names or range(len(mean))), container)
        order = np.argsort(self.schema.table_order)
        self.centre, cov = mean[order], cov[np.ix_(order, order)]
        self._variances = np.diag(cov)
        self.spread = np.sqrt(np.where(self._variances > 0, self._variances, 1))
        self._correlation = cov / np.outer(self.spread, self.spread)
        smallest = np.linalg.eigvalsh(self._correlation)[0]
        if smallest < -1e-8 or not np.allclose(self._correlation, self._correlation.T):
            raise ValueError("`cov` must be symmetric and positive semi-definite.")
        self._correlation += np.eye(len(mean)) * max(0, 1e-10 - smallest)

    @property
    def constants(self) -> dict[int, float]:
        return {int(j): self.centre[j] for j in np.flatnonzero(self._variances == 0)}

    def plug_in(self) -> Params:
        return {"mean": np.zeros(len(self.schema)), "cov": self._correlation}

    def draws(self, count: int, seed: int) -> Params:
        return repeat(self.plug_in(), count)

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        z = np.random.default_rng(seed).normal(size=(count, len(self.schema)))
        return self.centre + z @ np.linalg.cholesky(self._correlation).T * np.sqrt(self._variances)


class GaussianPosterior(Normal):
    """The normal-inverse-Wishart posterior of `GaussianPosterior.model`."""

    def __init__(self, training: Training) -> None:
        self.schema, self.size = training.schema, training.effective_size
        weights = training.weights / len(training)
        self.centre = weights @ training.matrix
        self.spread = np.sqrt(weights @ np.square(training.matrix - self.centre))
        self.spread[list(training.constants)] = 1
        z = (training.matrix - self.centre) / self.spread
        self.scatter = self.size * (z.T * weights) @ z + PRIOR_ROWS * np.eye(len(self.schema))

    @staticmethod
    def model(z: jax.Array) -> None:
        """The numpyro model of standardised rows `z` whose posterior this class holds."""
        rows, width = z.shape
        prior = dist.Wishart(width, scale_matrix=jnp.eye(width) / PRIOR_ROWS)
        precision = jnp.asarray(numpyro.sample("precision", prior))
        numpyro.deterministic("cov", jnp.linalg.inv(precision))
        vague = dist.MultivariateNormal(jnp.zeros(width), precision_matrix=PRIOR_ROWS * precision)
        mean = numpyro.sample("mean", vague)
        with numpyro.plate("row", rows):
            numpyro.sample("z", dist.MultivariateNormal(mean, precision_matrix=precision), obs=z)

    def plug_in(self) -> Params:
        return {"mean": np.zeros(len(self.schema)), "cov": self.scatter / (self.size - 1)}

    def draws(self, count: int, seed: int) -> Params:
        # Each array has its own random stream, so that the first draws do not depend on `count`.
        width = len(self.schema)
        below, diagonal, location = np.random.default_rng(seed).spawn(3)
        normals = below.normal(size=(count, width, width))[:, *np.tril_indices(width, -1)]
        bartlett = bartlett_factor(np.full(count, self.size + width), width, normals, diagonal)
        root = np.linalg.cholesky(self.scatter) @ np.linalg.inv(bartlett).mT
        mean = np.matvec(root, location.normal(size=(count, width)))
        return {"mean": mean / np.sqrt(self.size + PRIOR_ROWS), "cov": root @ root.mT}


@dataclass(frozen=True)
class GaussianFamily:
    """Multivariate normal features. Integer columns are rounded after they are drawn."""

    def fit(self, training: Training, seed: int) -> FeatureModel:
        for j in varying_columns(training):
            column = training.schema.columns[j]
            if column.has_levels:
                refuse_column("gaussian", column, "is categorical")
            if training.has_missing[j]:
                refuse_column("gaussian", column, "has missing cells")
        require_rows(training)
        return GaussianPosterior(training)


def _read_parameters(mean: ArrayLike, cov: ArrayLike) -> tuple[list | None, np.ndarray, np.ndarray]:
    names = None
    if isinstance(mean, pd.Series | dict):
        names, mean = list(mean.keys()), pd.Series(mean)
    if isinstance(cov, pd.DataFrame):
        names = names or list(cov.columns)
        if unmatched := (set(names) ^ set(cov.columns)) | (set(names) ^ set(cov.index)):
            raise ValueError(
                f"`mean` and `cov` must have the same names; see {listing(unmatched)}."
            )
        cov = cov.loc[names, names]
    if names and len(set(names)) < len(names):
        raise ValueError(f"`mean` repeats a name among {listing(names)}.")
    mean, cov = np.asarray(mean, dtype=np.float64), np.asarray(cov, dtype=np.float64)
    if mean.ndim != 1 or cov.shape != (len(mean), len(mean)):
        raise ValueError(
            f"`mean` must be a vector and `cov` a square matrix of its size; their shapes are "
            f"{mean.shape} and {cov.shape}."
        )
    if not (np.isfinite(mean).all() and np.isfinite(cov).all()):
        raise ValueError("`mean` and `cov` must be finite.")
    return names, mean, cov
