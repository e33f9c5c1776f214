"""The fitted mixture."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.host_callback import on_host
from probshap.families.linear_algebra import with_fixed_sign
from probshap.families.mixture.averaging import condense
from probshap.families.mixture.components import Mixtures, components_last
from probshap.families.mixture.conditional import (
    GIVEN,
    UNUSED,
    WANTED,
    draw_batch,
    uniforms_needed,
)
from probshap.families.mixture.encoding import MixtureLayout
from probshap.families.mixture.parameters import GibbsState, MixturePrior, predictive, update
from probshap.families.normal import standard_normal
from probshap.tables import Schema


class MixturePosterior(FeatureModel):
    """The stored states of the Gibbs chains. A draw is one more parameter update from a state.

    Attributes
    ----------
    misfit
        Cautions about dependences that the fit has lost, which every result repeats.
    """

    name = "mixture"
    inference = "MCMC"
    effort = 2  # The components' labels switch between draws, so little noise cancels.

    def __init__(
        self,
        schema: Schema,
        layout: MixtureLayout,
        prior: MixturePrior,
        states: GibbsState,
        convergence: dict[str, float | bool],
    ) -> None:
        self.schema, self.layout, self.convergence = schema, layout, convergence
        self.misfit: list[str] = []
        self._prior, self._states = prior, states
        average = condense(predictive(prior, states), 2 * states.mean.shape[1])
        self._average = Mixtures(*(part[0] for part in components_last(average)))

    def draws(self, count: int, seed: int) -> Params:
        # Whole passes through the states, so that early draws do not depend on `count`.
        rng, kept = np.random.default_rng(seed), len(self._states.df)
        passes = [update(self._prior, self._states, rng)[1] for _ in range(0, count, kept)]
        parts = (np.concatenate(part)[:count] for part in zip(*passes, strict=True))
        return components_last(Mixtures(*parts))

    def plug_in(self) -> Params:
        return self._average

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        return [*super().cautions(diagnostics), *self.misfit]

    def uniforms(self, step: Step) -> int:
        return uniforms_needed(self.layout, np.array(step.columns))

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        step = query.step
        roles = jnp.where(query.fixed, GIVEN, jnp.where(query.absent, WANTED, UNUSED))
        roles = jnp.concatenate([roles, jnp.full(len(step.parents), GIVEN)]).astype(jnp.int8)
        values = jnp.concatenate([query.values, query.parent_values]).astype(float)
        normals = standard_normal(stream.u[: len(step.columns)])
        columns, axis = np.array([*step.columns, *step.parents]), self._main_axis(step)
        out = jax.ShapeDtypeStruct((len(step.columns),), values.dtype)
        callback = partial(draw_batch, self.layout, columns, axis)
        return on_host(callback, out, params, values, roles, normals, stream.u)

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        """As `FeatureModel.typical_rows`, but without compiling a JAX program."""
        width, constants = len(self.schema), self.constants
        step = Step(tuple(range(width)))
        u = np.random.default_rng(seed).uniform(1e-12, 1, (count, self.uniforms(step)))
        rows, roles = np.empty((count, width)), np.full((count, width), WANTED)
        model = Mixtures(*(part[None] for part in self._average)), np.zeros(count, np.int64)
        samples = np.zeros(rows.shape), roles, ndtri(u[:, :width]), u
        draw_batch(self.layout, np.arange(width), self._main_axis(step), rows, *model, *samples)
        rows[:, list(constants)] = list(constants.values())
        return rows

    def _main_axis(self, step: Step) -> np.ndarray:
        """The direction in which the components' means and level probabilities differ most."""
        layout, members, weight = self.layout, list(step.columns), self._average.weight
        sizes = np.diff(layout.factors.level_start)
        in_step = np.concatenate(
            [
                np.isin(np.arange(len(layout.noise)), layout.coordinate[members]),
                np.isin(np.arange(len(sizes)), layout.factors.of_column[members]).repeat(sizes),
            ]
        )
        if not len(in_step):
            return np.zeros(0)
        locations = np.concatenate([self._average.mean, self._average.levels]) * in_step[:, None]
        spread = (locations - (locations @ weight)[:, None]) * np.sqrt(weight)
        return with_fixed_sign(np.linalg.svd(spread, full_matrices=False)[0][:, 0])
