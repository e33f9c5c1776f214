"""Infer the noise of the default family's mechanisms from a row.

A mechanism makes some choices and may then draw a number, and each of these steps takes one normal
number. Given the row, each of those lies in an interval: between two cutpoints for a choice, within
the rounding for a rounded number, at one point for an exact number, and anywhere if its step was
not taken.

A member of an interacting component has a mechanism for each set of present members. Its noise is
inferred under the one that the intervention will use, at the row's own values of those members.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr

from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms import sampler
from probshap.families.mechanisms.column import DRAWN, Form
from probshap.families.mechanisms.distribution import normal_score, transform
from probshap.families.mechanisms.evaluation import (
    Evaluator,
    Registers,
    lookup,
    row,
    store,
    unfused,
    untransform,
)
from probshap.programs.structural.base import truncated_normal

# A cell this close to a value that its mechanism can give is that value, in single precision.
_SINGLE_PRECISION = 1e-6
_ANYWHERE = np.array([-np.inf, np.inf], np.float32)[:, None, None]


class InferredNoise(NamedTuple):
    """Arrays whose last axes are slots, rows and samples, any of which may have the length 1.

    Attributes
    ----------
    z
        The normal numbers, with a first axis of uniforms. The other arrays have one of columns.
    cells
        The factual rows.
    nearest
        For each cell, the nearest value that its mechanism can give.
    offsets
        How far a number lies from that value, because it is off the grid or outside the range.
    """

    z: jax.Array
    cells: jax.Array
    nearest: jax.Array
    offsets: jax.Array


@dataclass(frozen=True)
class Paths:
    """The outcomes of the choices that lead to each value of one column.

    Attributes
    ----------
    states, edges
        Final states in the order of their values, and the values that separate them.
    exact
        The states that take priority for one value: point masses, and missing cells.
    outcomes
        Final states by choices.
    """

    states: np.ndarray
    edges: np.ndarray
    exact: dict[int, float]
    outcomes: np.ndarray

    @classmethod
    def of(cls, form: Form, training_cells: np.ndarray) -> "Paths":
        drawn = form.values == DRAWN
        states = np.flatnonzero(drawn if drawn.any() else np.isfinite(form.values))
        tops = np.full(len(form.values), -np.inf)
        np.fmax.at(tops, form.state, training_cells)
        states = states[np.argsort(tops[states])]
        edges = tops[states[:-1]] if drawn.any() else (tops[states[:-1]] + tops[states[1:]]) / 2
        exact = np.setdiff1d(np.arange(len(form.values)), states)

        state = np.arange(len(form.values))
        outcomes = np.zeros((len(state), len(form.stages)), int)
        for k, stage in reversed(list(enumerate(form.stages))):
            first_way = np.unique(stage.following, return_index=True)[1]
            state, outcomes[:, k] = np.divmod(first_way[state], stage.following.shape[1])
        return cls(states, edges, {int(s): form.values[s] for s in exact}, outcomes)

    def to(self, cells: np.ndarray) -> np.ndarray:
        """The outcomes for each cell: (cells, choices)."""
        state = self.states[np.searchsorted(self.edges, cells)]
        for special, value in self.exact.items():
            state[np.isnan(cells) if np.isnan(value) else cells == value] = special
        return self.outcomes[state]


class Traversal(NamedTuple):
    """Which members a counterfactual goes through.

    Attributes
    ----------
    order, length
        The first `length` entries of `order` are their places among all members.
    forms
        For each mechanism of the layout, the number of its form among those of its member.
    """

    order: jax.Array
    length: jax.Array
    forms: jax.Array


@partial(jax.jit, static_argnums=0)
def infer_noise(
    abilities: ly.Abilities,
    layout: ly.Layout,
    traversal: Traversal,
    parameters: jax.Array,
    slots: sampler.PreparedSlots,
    observed: jax.Array,
) -> InferredNoise:
    """The noise of the traversed members, given the rows.

    `observed` is (slots, rows, samples, ...). It holds the cells, and then for each uniform number
    and form the outcome of its choice. The slots' own normal numbers pick from each interval.
    """
    evaluator = Evaluator(layout, parameters.ravel(), slots.base)
    cells, outcomes = jnp.split(jnp.moveaxis(observed, -1, 0), [len(slots.present) - 1])
    outcomes = outcomes.reshape(len(slots.z), -1, *cells.shape[1:])
    shape = slots.z.shape[1], *cells.shape[2:]
    located = sampler.locate_all(layout, cells.reshape(len(cells), 1, -1))

    def by_run(array: jax.Array) -> jax.Array:
        """(..., slots, rows, samples) -> (..., runs, cells of a run)."""
        whole = jnp.broadcast_to(array, (*array.shape[:-3], *shape))
        return whole.reshape(*array.shape[:-3], len(slots.base), -1)

    def uncorrected(i: jax.Array, bounds: jax.Array) -> jax.Array:
        """Undo the linear correction of member `i`'s last normal number."""
        if slots.slopes is None or slots.sd is None:
            return bounds
        scores = by_run(sampler.column_scores(layout, located).reshape(cells.shape))
        shift = jnp.einsum("sc,csn->sn", lookup(slots.slopes, i), scores)
        return (bounds - shift) / lookup(slots.sd, i)

    def drawn_between(z: jax.Array, uniform: jax.Array, bounds: jax.Array) -> jax.Array:
        fresh = lookup(slots.z, jnp.minimum(uniform, len(slots.z) - 1))[:, None]
        low, high = unfused(bounds.astype(z.dtype)).reshape(2, *shape)
        return store(z, uniform, truncated_normal(low, high, ndtr(fresh)))

    def turn(
        k: jax.Array, carried: tuple[Registers, InferredNoise]
    ) -> tuple[Registers, InferredNoise]:
        (registers, noise), i = carried, lookup(traversal.order, k)
        member = row(layout.members, i)
        which = lookup(layout.variants, member.first_variant)
        if abilities.variants:
            which = sampler.variant(layout, member, slots)
        mechanism, form = row(layout.mechanisms, which), lookup(traversal.forms, which)

        def choose(depth: jax.Array, both: tuple[Registers, jax.Array]) -> tuple:
            registers, z = both
            by_form = by_run(lookup(outcomes, member.uniform + depth)).astype(jnp.int32)
            outcome = jnp.choose(form, list(by_form), mode="clip")
            place = jnp.where(depth < mechanism.choices, mechanism.first_choice + depth, 0)
            choice = row(layout.choices, place)
            state, bounds = _choice_bounds(evaluator, choice, registers, outcome)
            is_last = ~mechanism.has_number & (depth == mechanism.choices - 1)
            bounds = jnp.where(is_last, uncorrected(i, bounds), bounds)
            return registers.with_choices(state), drawn_between(z, member.uniform + depth, bounds)

        start = registers.with_choices(jnp.int32(0)), noise.z
        registers, z = lax.fori_loop(jnp.int32(0), member.depth, choose, start)
        cell = by_run(lookup(cells, member.column))
        chosen = lookup(layout.values, mechanism.values + registers.choices)
        number, edges, is_censored = unfused(_rounding_interval(mechanism, cell))
        bounds = uncorrected(i, _number_bounds(evaluator, mechanism, registers, edges))
        is_number = (chosen == DRAWN) & mechanism.has_number
        bounds = jnp.where(is_number & ~is_censored, bounds, _ANYWHERE)
        nearest = jnp.where(is_number, number, jnp.where(chosen == DRAWN, cell, chosen))
        is_off = is_number & (jnp.abs(cell - number) > _SINGLE_PRECISION * jnp.abs(cell))
        return registers, InferredNoise(
            # Without a number this is the next member's first uniform, which its turn overwrites.
            drawn_between(z, member.uniform + member.depth, bounds),
            cells,
            store(noise.nearest, member.column, nearest.reshape(shape)),
            store(noise.offsets, member.column, jnp.where(is_off, cell - number, 0).reshape(shape)),
        )

    registers = Registers(*(by_run(array.reshape(-1, *cells.shape[1:])) for array in located))
    z = jnp.zeros((len(slots.z) + 1, *shape[:2], slots.z.shape[2]), jnp.float32)
    zeros = jnp.zeros((len(cells), *shape))
    start = registers, InferredNoise(z, cells, zeros, zeros)
    return lax.fori_loop(0, traversal.length, turn, start)[1]


def _choice_bounds(
    evaluator: Evaluator, choice: ly.ChoiceRow, registers: Registers, outcome: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The state after an outcome, and the lowest and highest normal number that give it."""
    first = choice.following + registers.choices * (choice.cutpoints + 1)
    state = lookup(evaluator.layout.following, first + outcome)
    is_last = state == lookup(evaluator.layout.following, first + choice.cutpoints)
    around = jnp.clip(jnp.stack([outcome - 1, outcome]), 0, jnp.maximum(choice.cutpoints - 1, 0))
    latent = evaluator.table(choice.cutpoint_offset, around)
    latent -= evaluator.predictor(choice.predictor, registers)
    bounds, _ = normal_score(partial(evaluator.table, choice.noise_offset), unfused(latent))
    return state, jnp.where(jnp.stack([outcome == 0, is_last]), _ANYWHERE, bounds)


def _rounding_interval(
    mechanism: ly.MechanismRow, cell: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The nearest number that can be drawn, and the two transformed values that round to it.

    The last array says of each of the two whether it is censored: samples are clipped to the
    column's range, so a cell at one of its ends may stand for any value beyond.
    """
    _, _, step, per = mechanism.support
    rounded = jnp.where(step > 0, jnp.rint(cell * (per / jnp.maximum(step, 1))) * step / per, cell)
    ends = untransform(mechanism, jnp.asarray(_ANYWHERE))
    nearest = jnp.clip(rounded, ends.min(axis=0), ends.max(axis=0))
    half = jnp.sign(mechanism.transform[1]) * step / per / 2
    edges, _ = transform(mechanism, jnp.stack([nearest - half, nearest + half]))
    return nearest, edges, rounded == ends


def _number_bounds(
    evaluator: Evaluator, mechanism: ly.MechanismRow, registers: Registers, edges: jax.Array
) -> jax.Array:
    """The normal numbers that give some transformed values."""
    mean, scale = evaluator.moments(mechanism, registers)
    residuals = unfused(((edges - mean) / scale).astype(jnp.float32))
    return normal_score(partial(evaluator.table, mechanism.noise_offset), residuals)[0]
