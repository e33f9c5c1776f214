"""The fitted mixture."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.scipy.special import ndtri

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.mixture.average import condense, in_sampling_order
from probshap.families.mixture.components import Mixtures, components_last
from probshap.families.mixture.conditional import GIVEN, UNUSED, WANTED, Queries, draw_batch
from probshap.families.mixture.layout import Layout
from probshap.families.mixture.parameters import Prior, State, predictive, update
from probshap.tables import Schema


class MixturePosterior(FeatureModel):
    """States of Gibbs chains. A draw is one more update of the parameters from one of them.

    Attributes
    ----------
    convergence
        Whether the chains "converged", and the figures that this was judged by.
    """

    name = "mixture"
    inference = "MCMC"

    def __init__(
        self,
        schema: Schema,
        layout: Layout,
        prior: Prior,
        states: State,
        convergence: dict[str, float | bool],
    ) -> None:
        self.schema, self.layout, self.convergence = schema, layout, convergence
        self._prior, self._states = prior, states
        # The first principal axis, with a sign that does not depend on the LAPACK in use.
        self._direction = np.linalg.eigh(prior.cov)[1][:, -1:].sum(axis=1)
        self._direction *= np.copysign(1, self._direction @ np.sqrt(np.arange(len(prior.cov)) + 2))
        average = condense(predictive(prior, states), 2 * states.mean.shape[1])
        self._average = self._arranged(average)

    def draws(self, count: int, seed: int) -> Params:
        return self._arranged(self._draws(count, seed))

    def plug_in(self) -> Params:
        return Mixtures(*(part[0] for part in self._average))

    def uniforms(self, step: Step) -> int:
        own = list(step.columns)
        with_atoms = (self.layout.coordinate[own] >= 0) & (self.layout.factor[own] >= 0)
        return len(own) + 1 + int(with_atoms.sum())

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        step, size = query.step, len(query.step.columns)
        roles = jnp.where(query.fixed, GIVEN, jnp.where(query.absent, WANTED, UNUSED)).astype(float)
        queries = Queries(
            query.parent_values, query.values, roles, ndtri(stream.u[:size]), stream.u
        )
        callback = partial(draw_batch, self.layout, np.array([*step.columns, *step.parents]))
        # Unlike `pure_callback`, this copies nothing and keeps float64 on XLA's own threads.
        return buffer_callback(callback, roles, vmap_method="expand_dims")(params, queries)

    def _draws(self, count: int, seed: int) -> Mixtures:
        """Whole passes through the states, so that early draws do not depend on `count`."""
        rng, kept = np.random.default_rng(seed), len(self._states.freedom)
        passes = [update(self._prior, self._states, rng)[1] for _ in range(0, count, kept)]
        return Mixtures(*(np.concatenate(parts)[:count] for parts in zip(*passes, strict=True)))

    def _arranged(self, draws: Mixtures) -> Mixtures:
        return components_last(in_sampling_order(draws, self._direction))
