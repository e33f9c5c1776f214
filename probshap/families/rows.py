"""The empirical distribution of a table's rows, for marginal values."""

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.tables import Training


class TableRows(FeatureModel):
    """Draws whole rows and conditions on nothing. Parameters are the rows' cumulative weights."""

    name = "the table's rows"
    inference = "Bayesian bootstrap"
    conditions = False
    effort = 4  # Different weights select different rows, so little noise cancels between draws.
    training: Training

    def __init__(self, training: Training) -> None:
        self.schema, self.training, self.notes = training.schema, training, training.notes

    def plug_in(self) -> Params:
        return np.cumsum(self.training.weights)

    def draws(self, count: int, seed: int) -> Params:
        units = self.training.units
        gamma = np.random.default_rng(seed).exponential(size=(count, units.max() + 1))
        return np.cumsum(gamma[:, units] * self.training.weights, axis=1)

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        return self.training.cautions

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        row = jnp.searchsorted(params, stream.u[0] * params[-1])
        return jnp.asarray(self.training.matrix[:, query.step.columns])[row]
