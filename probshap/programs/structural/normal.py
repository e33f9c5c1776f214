"""Counterfactuals of the Gaussian family: a row plus the change in its conditional means.

Members that interact are in the equilibrium of simultaneous linear equations, one for each member
given the others. Setting a member drops its equation, and the rest keep their noise. Over all
rows this gives the conditional distribution of Heskes' formula.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families import Step
from probshap.families.gaussian import Normal
from probshap.families.normal import Affine, condition
from probshap.programs.blocks import FamilyProgram
from probshap.programs.component import query_for
from probshap.programs.sampling import Block, Notes
from probshap.programs.structural.base import StructuralEquations, as_samples, truncated_normal


class NormalEquations(StructuralEquations):
    """A row fixes all its noise, apart from what rounding hides in a column of whole numbers."""

    features: Normal

    def __init__(
        self, features: Normal, steps: Sequence[Step], changed: Sequence[int] | None
    ) -> None:
        program = FamilyProgram(features, steps)
        super().__init__(program, changed)
        columns = features.schema.columns
        self.steps, self.uniforms = program.steps, len(columns)
        self.rounded = tuple(column.kind == "integer" for column in columns)
        self.limits = np.transpose([column.limits for column in columns])

    def abduct(self, block: Block, observed: np.ndarray) -> tuple[Any, Notes]:
        by_run = self.features.moments(self.program.parameters(block))
        moments = tuple(np.repeat(moment, block.run, axis=0) for moment in by_run)
        cells = np.broadcast_to(observed, (len(block.present), *observed.shape[1:]))
        return _abduct(self.steps, self.rounded, moments, block.present, cells, block.u), {}

    def predict(self, noise: Any, rows: np.ndarray) -> jax.Array:
        return _predict(self.steps, self.rounded, self.limits, noise, as_samples(rows))

    def is_random(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.open_uniforms().any())

    def open_uniforms(self) -> np.ndarray:
        return self.movable & self.rounded


def _conditional(moments: Any, step: Step, present: jax.Array) -> Affine:
    on = present[np.array(step.columns)]
    query = query_for(step, jnp.zeros(len(step.parents)), jnp.zeros(len(on)), on, len(present))
    return condition(moments[0], moments[1], query)


@partial(jax.jit, static_argnums=(0, 1))
def _abduct(
    steps: tuple[Step, ...],
    rounded: tuple[bool, ...],
    moments: Any,
    present: jax.Array,
    cells: jax.Array,
    u: jax.Array,
) -> Any:
    """For each slot its mask, slopes, cells and rounding errors: (columns, rows, samples)."""

    def slot(moments: Any, present: jax.Array, cells: jax.Array, u: jax.Array) -> Any:
        cells, slopes = jnp.moveaxis(cells, -1, 0), []
        errors = jnp.zeros((*cells.shape[:2], len(u)))
        for step in steps:
            affine = _conditional(moments, step, present).without_noise()
            slopes.append(replace(affine, intercept=0 * affine.intercept))
            if any(rounded[j] for j in step.columns):
                members = np.array(step.columns)
                errors = errors.at[members].set(
                    _rounding_errors(moments, step, cells, u.T[members])
                )
        return present, slopes, cells, errors

    return jax.vmap(slot)(moments, present, cells, u)


def _rounding_errors(moments: Any, step: Step, cells: jax.Array, u: jax.Array) -> jax.Array:
    """Each member before rounding, less its cell, given the cells of the parents and the rest."""
    affine = _conditional(moments, replace(step, confounded=True), jnp.zeros(len(cells), bool))
    flat = cells.reshape(len(cells), -1)
    members, parents = (flat[np.array(js, int)] for js in (step.columns, step.parents))
    assert affine.root is not None
    precision = jnp.linalg.inv(affine.root @ affine.root.T)
    variance = 1 / jnp.diag(precision)[:, None]
    mean = -variance * (precision @ (members - affine.mean(parents, members)))
    mean, sd = mean.reshape(-1, *cells.shape[1:]), jnp.sqrt(variance)[..., None]
    errors = mean + sd * truncated_normal((-0.5 - mean) / sd, (0.5 - mean) / sd, u[:, None])
    return jnp.clip(errors, -0.5 + 1e-6, 0.5 - 1e-6)


@partial(jax.jit, static_argnums=(0, 1))
def _predict(
    steps: tuple[Step, ...], rounded: tuple[bool, ...], limits: Any, noise: Any, rows: jax.Array
) -> jax.Array:
    whole = np.array(rounded)[:, None]

    def slot(noise: Any, rows: jax.Array) -> jax.Array:
        present, slopes, cells, errors = noise
        # Unless samples differ, each row's change is found once.
        arrays = jnp.broadcast_arrays(cells, rows, *([errors] if whole.any() else []))
        cells, rows, *rounding = (array.reshape(len(array), -1) for array in arrays)
        on = present[:, None]
        change = jnp.where(on, rows - cells, 0)
        for step, affine in zip(steps, slopes, strict=True):
            members, parents = np.array(step.columns), np.array(step.parents, int)
            shift = affine.mean(change[parents], change[members])
            if whole[members].any():
                low, high = limits[:, members, None] - cells[members]
                steps_taken = jnp.rint(shift + rounding[0][members])
                steps_taken = jnp.clip(steps_taken, jnp.minimum(low, 0), jnp.maximum(high, 0))
                shift = jnp.where(whole[members], steps_taken, shift)
            change = change.at[members].set(jnp.where(on[members], change[members], shift))
        samples = jnp.where(on, rows, cells + change).reshape(arrays[0].shape)
        return jnp.broadcast_to(samples, (*samples.shape[:2], errors.shape[2]))

    if rows.shape[1] == 1:
        return jax.vmap(slot, (0, None), 1)(noise, rows[:, 0])
    return jax.vmap(slot, (0, 1), 1)(noise, rows)
