"""Heskes' formula for a block of samples at a time, through a family's own block methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families import Query, Step
from probshap.families.base import Params
from probshap.families.gaussian import Normal
from probshap.families.normal import Affine, condition, standard_normal, take
from probshap.programs.chain import ChainProgram
from probshap.programs.component import query_for
from probshap.programs.sampling import Block, InterventionSampler, Notes, over_slots


class _BlockProgram(ChainProgram):
    """A chain program with a faster way to draw blocks, in which samples share their set values."""

    def coupled(self) -> InterventionSampler:
        return ChainProgram(self.features, self.steps).coupled()


class FamilyProgram(_BlockProgram):
    """Walks the components, and asks the family for each one's block."""

    def prepare_slot(self, params: Params, present: jax.Array, u: jax.Array) -> Any:
        ends = np.cumsum([self.features.uniforms(step) for step in self.steps], dtype=int)
        prepared = [
            self.features.prepare(params, _without_values(step, present), uniforms)
            for step, uniforms in zip(self.steps, jnp.split(u, ends, axis=1), strict=False)
        ]
        return prepared, u[:, :0]  # The second only tells the number of samples.

    def draw_slot(
        self, params: Params, prepared: Any, present: jax.Array, key: jax.Array, row: jax.Array
    ) -> tuple[jax.Array, Notes]:
        states, count = prepared[0], len(prepared[1])
        x = {
            j: jnp.full(count, jnp.where(present[j], row[j], self.default(j))) for j in self.undrawn
        }
        for i, (step, state) in enumerate(zip(self.steps, states, strict=True), start=1):
            on, values = (take(array, np.array(step.columns)) for array in (present, row))
            parents = jnp.array([x[j] for j in step.parents]).reshape(-1, count)
            query = query_for(step, parents, values, on, len(row))
            drawn = self.features.draw_block(params, state, query, jax.random.fold_in(key, i))
            # Without the barrier, XLA draws the component anew for each column that reads it.
            members = jax.lax.optimization_barrier(jnp.where(on[:, None], values[:, None], drawn))
            x |= zip(step.columns, jnp.unstack(members), strict=True)
        return jnp.stack([x[j] for j in range(len(row))]), {}


class NormalProgram(_BlockProgram):
    """A chain of normal components, in which a sample is the sum of two terms.

    Its mean depends on the row, and its deviation on the random numbers, so rows share the
    deviations. The compiled functions hold no data, and serve every fit with the same graph.
    """

    features: Normal
    fewest_per_draw = 2048  # Its samples cost next to nothing beside their predictions.

    def prepare(self, block: Block) -> Any:
        moments = self.features.moments(self.parameters(block))
        arrays = block.by_run(block.present), block.by_run(block.u)
        defaults = np.array([self.default(j) for j in range(len(self.sites))])
        return _prepare_normal(self.steps, moments, *arrays), jax.device_put(defaults)

    def draw_block(self, state: Any, rows: np.ndarray) -> tuple[jax.Array, Notes]:
        return _draw_normal(self.steps, *state, rows), {}


def _without_values(step: Step, present: jax.Array) -> Query:
    on = take(present, np.array(step.columns))
    return query_for(step, jnp.zeros(len(step.parents)), jnp.zeros(len(on)), on, len(present))


def _through_chain(
    steps: tuple[Step, ...],
    present: jax.Array,
    start: jax.Array,
    members: Callable[[int, jax.Array], jax.Array],
) -> jax.Array:
    """`start` (columns, ...) with each step's absent columns taken from `members(i, parents)`."""
    known = np.setdiff1d(np.arange(len(start)), [j for step in steps for j in step.columns])
    x = take(start, known)
    for i, step in enumerate(steps):
        columns, place = np.array(step.columns), {j: k for k, j in enumerate(known.tolist())}
        drawn = members(i, take(x, np.array([place[j] for j in step.parents], dtype=int)))
        drawn = jnp.where(take(present, columns)[:, None], take(start, columns), drawn)
        x, known = jnp.concatenate([x, jax.lax.optimization_barrier(drawn)]), np.r_[known, columns]
    return take(x, np.argsort(known))


@partial(jax.jit, static_argnums=0)
def _prepare_normal(steps: tuple[Step, ...], moments: Any, present: jax.Array, u: jax.Array) -> Any:
    """For each slot its mask and its components' conditionals, and all the deviations."""
    ends = np.cumsum([0, *(len(step.columns) for step in steps)])

    def slot(moments: Any, present: jax.Array, z: jax.Array) -> Any:
        each = [condition(moments[0], moments[1], _without_values(step, present)) for step in steps]

        def deviation(i: int, parents: jax.Array) -> jax.Array:
            return each[i].noise(z.T[ends[i] : ends[i + 1]]) + each[i].inherited(parents)

        deviations = _through_chain(steps, present, jnp.zeros((len(present), len(z))), deviation)
        return present, [affine.without_noise() for affine in each], deviations

    found = over_slots(slot, 2)(moments, present, standard_normal(u))
    present, each, deviations = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), found)
    return present, each, deviations.swapaxes(0, 1)


@partial(jax.jit, static_argnums=0)
def _draw_normal(
    steps: tuple[Step, ...], prepared: Any, defaults: jax.Array, rows: jax.Array
) -> jax.Array:
    def slot(present: jax.Array, each: list[Affine]) -> jax.Array:
        start = jnp.where(present[:, None], rows.T, defaults[:, None])

        def mean(i: int, parents: jax.Array) -> jax.Array:
            return each[i].mean(parents, take(start, np.array(steps[i].columns)))

        return _through_chain(steps, present, start, mean)

    present, each, deviations = prepared
    means = jax.lax.optimization_barrier(jax.vmap(slot, out_axes=1)(present, each))
    return means[..., None] + deviations[:, :, None]
