"""Condition a member linearly on the set members that none of its mechanisms takes as inputs.

The standard normal noise of the member is taken to be jointly normal with the other columns' normal
scores. Conditioning shifts its mean and lowers its variance. For Gaussian data this is exact.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from probshap.families.mechanisms.column import Mechanism
from probshap.families.mechanisms.fitting import FittedComponent, Fitter, Member
from probshap.families.mechanisms.layout import Correction
from probshap.families.mechanisms.posterior import Randomness, Sample

_RIDGE = 1e-3
_LEAST_VARIANCE = 0.01


@dataclass(frozen=True, eq=False)
class ScoreCovariances:
    """The scores (columns, rows) of a component's parents and members, and their covariance."""

    columns: list[int]
    scores: np.ndarray
    matrix: np.ndarray
    sample: Sample
    parents: int

    @classmethod
    def of(cls, fitter: Fitter, component: FittedComponent) -> "ScoreCovariances | None":
        """None if every member's variants already condition on all of its informants."""
        if all(member.informants == member.watched for member in component.members):
            return None
        columns = [*component.step.parents, *(member.column for member in component.members)]
        scores = np.vstack([fitter.inputs[j][0].score.at(slice(None)) for j in columns])
        matrix = (scores * fitter.sample.weights) @ scores.T / fitter.sample.size
        matrix += _RIDGE * np.eye(len(columns))
        return cls(columns, scores, matrix, fitter.sample, len(component.step.parents))

    def correction(self, members: range, width: int) -> Correction:
        """The parents are always known, so they are regressed out once."""
        split, identity = self.parents, np.eye(width)[self.columns]
        slopes = np.linalg.solve(self.matrix[:split, :split], self.matrix[:split, split:])
        return Correction(
            np.array(members),
            np.array(self.columns),
            self.matrix[split:, split:] - self.matrix[split:, :split] @ slopes,
            identity[split:] - slopes.T @ identity[:split],
        )

    def applies_to(self, member: Member, mechanism: Mechanism) -> bool:
        return member.informants != member.watched and mechanism.innovation is not None

    def draws(self, member: Member, mechanism: Mechanism, randomness: Randomness) -> np.ndarray:
        """The covariance of each member's score with the mechanism's noise, given its inputs."""
        used = np.isin(self.columns, [regressor.column for regressor in mechanism.inputs])
        informing = np.isin(self.columns, member.informants) & ~used
        slopes = np.linalg.solve(
            self.matrix[np.ix_(used, used)], self.matrix[np.ix_(used, informing)]
        )
        residuals = self.scores[informing] - slopes.T @ self.scores[used]
        sample = self.sample
        sums = (sample.members * (sample.weights * mechanism.innovation)).tocsr() @ residuals.T
        weights = np.vstack([np.ones(sample.groups), randomness.weights])
        covariances = np.zeros((len(weights), len(self.columns)))
        covariances[:, informing] = (
            weights @ sums / (weights @ (sample.members @ sample.weights))[:, None]
        )
        return covariances[:, self.parents :]


def regression(
    correction: Correction, present: jax.Array, covariances: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """For one slot, each member's slopes on the members' residuals, and its residual sd.

    With the set members first, every member's known ones are a leading block of one Cholesky
    factor. `covariances` is members by members.
    """
    count = len(covariances)
    known = present[correction.columns[-count:]]
    order = jnp.argsort(~known, stable=True)
    place = jnp.argsort(order)
    matrix = jnp.asarray(correction.covariance, covariances.dtype)[order][:, order]
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    whitened = solve_triangular(root, covariances[:, order].T, lower=True)
    whitened *= jnp.arange(count)[:, None] < jnp.maximum(place, known.sum())
    explained = jnp.square(whitened).sum(axis=0)
    kept = jnp.sqrt(jnp.minimum((1 - _LEAST_VARIANCE) / (explained + 1e-30), 1))
    slopes = solve_triangular(root, whitened * kept, lower=True, trans=1)[place].T
    return slopes, jnp.sqrt(jnp.maximum(1 - explained, _LEAST_VARIANCE))
