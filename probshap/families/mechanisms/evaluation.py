"""Evaluate the terms of fitted mechanisms in JAX, on arrays of runs by samples.

A run has one posterior draw and one variant of each mechanism. What is the same for all runs
stays a scalar, which XLA reads faster.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms.choices import CHOICES
from probshap.families.mechanisms.inputs import MOST_KNOTS
from probshap.families.mechanisms.residuals import NORMAL_GRID
from probshap.families.mechanisms.transforms import LOG, LOGIT

type Index = jax.Array | int


class Registers(NamedTuple):
    """Each input's entry, fraction towards the next, and line: (registers, runs, samples).

    The line of the choices is 1, so that a product of two lines can also stand for one.
    """

    entry: jax.Array
    fraction: jax.Array
    line: jax.Array

    @property
    def choices(self) -> jax.Array:
        """The state of the present member's choices."""
        return self.entry[CHOICES]

    def read(self, register: jax.Array) -> "Registers":
        if not jnp.ndim(register):
            return Registers(*(lookup(array, register) for array in self))
        runs = self.entry.shape[1]
        place = register[:, 0] * runs + jnp.arange(runs, dtype=register.dtype)
        return Registers(*(lookup(lax.collapse(array, 0, 2), place) for array in self))

    def write(self, register: Index, entry: "Registers") -> "Registers":
        return Registers(*(store(a, register, new) for a, new in zip(self, entry, strict=True)))

    def with_choices(self, state: jax.Array) -> "Registers":
        return self._replace(entry=store(self.entry, CHOICES, state))


def unfused[T](arrays: T) -> T:
    """Keep XLA from fusing arithmetic with table look-ups, which stops it from vectorising."""
    return lax.optimization_barrier(arrays)


def lookup(array: Any, place: Any) -> jax.Array:
    """`array[place]`, for places that are known to lie inside it."""
    return jnp.asarray(array).at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)


def store(array: jax.Array, place: Index, entry: jax.Array) -> jax.Array:
    entry = jnp.broadcast_to(entry, array.shape[1:]).astype(array.dtype)
    return lax.dynamic_update_index_in_dim(array, entry, place, 0, allow_negative_indices=False)


def row[T](table: T, place: Any) -> T:
    """One row of a table of arrays. A trailing axis of a field comes first, to be unpacked."""

    def field(array: Any) -> jax.Array:
        found = lookup(array, place)
        return jnp.moveaxis(found, -1, 0) if jnp.ndim(array) > 1 else found

    return jax.tree.map(field, table)


def locate(register: ly.RegisterRow, cells: jax.Array) -> Registers:
    """Where some values of one input lie among its knots."""
    cycles = jnp.floor(cells / jnp.where(register.period > 0, register.period, 1))
    place = (cells - cycles * register.period - register.centre) * register.inverse_spread
    place = unfused(jnp.where(register.is_category, cells, place).astype(jnp.float32))
    passed = sum((place >= register.bounds[k]).astype(jnp.int32) for k in range(1, MOST_KNOTS))
    code = jnp.clip(place.astype(jnp.int32), 0, register.missing_entry - 1)
    index = jnp.where(register.is_category, code, passed)
    index = unfused(jnp.where(jnp.isnan(place), register.missing_entry, index))
    knot = jnp.minimum(index, MOST_KNOTS - 2)
    fraction = (place - lookup(register.knots, knot)) * lookup(register.slopes, knot)
    fraction = unfused(jnp.where(jnp.isnan(place) | register.is_category, 0, fraction))
    return Registers(index, fraction, unfused(interpolate(register.line, knot, fraction)))


def interpolate(table: jax.Array, index: jax.Array, fraction: jax.Array) -> jax.Array:
    low = lookup(table, index)
    return low + fraction * (lookup(table, index + 1) - low)


@dataclass(frozen=True)
class Evaluator:
    """`parameters` holds all draws end to end, and `base` is where each run's draw starts.

    Given the `most_terms` of each kind, it takes all terms at once. That compiles faster than a
    loop over them, and suits few samples.
    """

    layout: ly.Layout
    parameters: jax.Array
    base: jax.Array
    most_terms: tuple[int, ...] | None = None

    def table(self, offset: Index, index: Index = 0) -> jax.Array:
        return lookup(self.parameters, (self.base + offset) + index)

    def predictor(self, which: jax.Array, registers: Registers) -> jax.Array:
        predictor = row(self.layout.predictors, which)

        def curve(offset: jax.Array, register: jax.Array) -> jax.Array:
            index, fraction, _ = registers.read(register)
            return interpolate(self.parameters, (self.base + offset) + index, fraction)

        def lines(term: ly.TermRow) -> jax.Array:
            first, second = (registers.read(term.registers[i]).line for i in range(2))
            return unfused(self.table(term.offset)) * first * second

        def single(term: ly.TermRow) -> jax.Array:
            return curve(term.offset, term.registers[0])

        def by_level(term: ly.TermRow) -> jax.Array:
            level = registers.read(term.registers[1]).entry
            return curve(term.offset + level * term.strides[0], term.registers[0])

        def product(term: ly.TermRow) -> jax.Array:
            return single(term) * curve(term.second_offset, term.registers[1])

        def cells(term: ly.TermRow) -> jax.Array:
            each = (registers.read(term.registers[i]) for i in range(ly.CELL_INPUTS))
            entries = (index + (fraction > 0.5) for index, fraction, _ in each)
            return self.table(term.offset, sum(e * term.strides[i] for i, e in enumerate(entries)))

        total = jnp.broadcast_to(self.table(predictor.intercept_offset), registers.choices.shape)
        for kind, evaluate in enumerate((lines, single, by_level, product, cells)):

            def add(
                t: jax.Array, total: jax.Array, kind: int = kind, evaluate: Any = evaluate
            ) -> Any:
                place = jnp.where(t < predictor.counts[kind], predictor.starts[kind] + t, 0)
                return total + evaluate(row(self.layout.terms, place))

            if self.most_terms is None:
                total = lax.fori_loop(jnp.int32(0), predictor.counts[kind].max(), add, total)
            elif most := self.most_terms[kind]:
                total += jax.vmap(add, (0, None))(jnp.arange(most), 0 * total).sum(axis=0)
        return total

    def quantile(self, offset: jax.Array, z: jax.Array) -> jax.Array:
        """A tabulated quantile function at normal scores."""
        place = (z - float(NORMAL_GRID[0])) / float(NORMAL_GRID[1] - NORMAL_GRID[0])
        index = jnp.clip(place.astype(jnp.int32), 0, len(NORMAL_GRID) - 2)
        index, fraction = unfused(((self.base + offset) + index, place - index))
        return unfused(interpolate(self.parameters, index, fraction))

    def choose(self, which: jax.Array, registers: Registers, z: jax.Array) -> jax.Array:
        """The state after one more choice."""
        choice = row(self.layout.choices, which)
        latent = self.predictor(choice.predictor, registers) + self.quantile(choice.noise_offset, z)

        def count(k: jax.Array, place: jax.Array) -> jax.Array:
            cutpoint = self.table(choice.cutpoint_offset, jnp.minimum(k, choice.cutpoints))
            return place + (latent > jnp.where(k < choice.cutpoints, cutpoint, jnp.inf))

        place = choice.following + registers.choices * (choice.cutpoints + 1)
        place = lax.fori_loop(jnp.int32(0), choice.cutpoints.max(), count, place)
        return lookup(self.layout.following, place)

    def moments(
        self, mechanism: ly.MechanismRow, registers: Registers
    ) -> tuple[jax.Array, jax.Array]:
        """The mean and the scale of the drawn number, on its transformed scale."""
        log_scale = self.predictor(mechanism.log_scale, registers)
        low, high = mechanism.ranges[:2].astype(log_scale.dtype)
        return self.predictor(mechanism.mean, registers), jnp.exp(jnp.clip(log_scale, low, high))

    def number(self, mechanism: ly.MechanismRow, registers: Registers, z: jax.Array) -> jax.Array:
        mean, scale = self.moments(mechanism, registers)
        return untransform(mechanism, mean + scale * self.quantile(mechanism.noise_offset, z))


def untransform(mechanism: ly.MechanismRow, t: jax.Array) -> jax.Array:
    origin, unit, centre, spread = mechanism.transform
    low, high, step, per = mechanism.support
    least, most = mechanism.ranges[2:].astype(t.dtype)
    t = centre.astype(t.dtype) + spread.astype(t.dtype) * jnp.clip(t, least, most)
    grown = jnp.exp(jnp.minimum(t, 80))
    share = jnp.where(mechanism.link == LOGIT, grown / (1 + grown), t)
    values = origin + unit * unfused(jnp.where(mechanism.link == LOG, grown, share))
    values = jnp.clip(values, low, high)
    rounded = jnp.rint(values * (per / jnp.maximum(step, 1))) * step / per
    return unfused(jnp.where(step > 0, rounded, values))
