"""The fitted mixture."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.host import on_host
from probshap.families.mixture.average import condense
from probshap.families.mixture.components import Mixtures, components_last
from probshap.families.mixture.conditional import Queries, draw_batch
from probshap.families.mixture.factors import GIVEN, UNUSED, WANTED
from probshap.families.mixture.lanes import LANES
from probshap.families.mixture.layout import Layout
from probshap.families.mixture.parameters import Prior, State, predictive, update
from probshap.families.normal import standard_normal
from probshap.tables import Schema

# Sorting copies the parameters for each step, which does not pay for more numbers than this.
_MOST_SORTED = 2**15


class MixturePosterior(FeatureModel):
    """States of Gibbs chains. A draw is one more update of the parameters from one of them."""

    name = "mixture"
    inference = "MCMC"
    effort = 4  # Components change places between draws, so little noise cancels.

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
        average = condense(predictive(prior, states), 2 * states.mean.shape[1])
        self._average = Mixtures(*(part[0] for part in components_last(average)))

    def draws(self, count: int, seed: int) -> Params:
        # Whole passes through the states, so that early draws do not depend on `count`.
        rng, kept = np.random.default_rng(seed), len(self._states.freedom)
        passes = [update(self._prior, self._states, rng)[1] for _ in range(0, count, kept)]
        parts = (np.concatenate(part)[:count] for part in zip(*passes, strict=True))
        return components_last(Mixtures(*parts))

    def plug_in(self) -> Params:
        return self._average

    def uniforms(self, step: Step) -> int:
        own = list(step.columns)
        with_atoms = (self.layout.coordinate[own] >= 0) & (self.layout.factor[own] >= 0)
        return len(own) + 1 + int(with_atoms.sum())

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        step = query.step
        roles = jnp.where(query.fixed, GIVEN, jnp.where(query.absent, WANTED, UNUSED)).astype(float)
        normals = standard_normal(stream.u[: len(step.columns)])
        queries = Queries(query.parent_values, query.values, roles, normals, stream.u)
        callback = partial(draw_batch, self.layout, np.array([*step.columns, *step.parents]))
        out = jax.ShapeDtypeStruct(roles.shape, roles.dtype)
        return on_host(callback, out, self._sorted(params, step), *queries)

    def _sorted(self, params: Mixtures, step: Step) -> Mixtures:
        """Line the components up along the axis on which they differ most in a step's columns.

        Close uniforms then choose similar components, which is what Sobol points need.
        """
        if params.cov.size + params.levels.size > _MOST_SORTED:
            return params
        layout, own, weight = self.layout, list(step.columns), self._average.weight
        factors = np.repeat(np.arange(len(layout.level_start) - 1), np.diff(layout.level_start))
        in_step = np.concatenate(
            [
                np.isin(np.arange(len(layout.noise)), layout.coordinate[own]),
                np.isin(factors, layout.factor[own]),
            ]
        )
        traits = np.concatenate([self._average.mean, self._average.levels]) * in_step[:, None]
        spread = (traits - (traits @ weight)[:, None]) * np.sqrt(weight)
        axis = np.linalg.svd(spread, full_matrices=False)[0][:, 0]
        axis *= np.copysign(1, axis @ np.sqrt(np.arange(len(axis)) + 2))  # LAPACKs differ in sign.
        order = jnp.argsort(axis @ jnp.concatenate([params.mean, params.levels]))
        order = order.reshape(LANES, -1).T.ravel()  # `choose` counts lane by lane.
        return Mixtures(*(jnp.take(part, order, axis=-1, mode="clip") for part in params))
