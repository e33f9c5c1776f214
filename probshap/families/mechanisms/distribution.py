"""One column's mechanism as a numpyro distribution, given the values of the other columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr, logsumexp, ndtr, ndtri
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from probshap.families.mechanisms import sampler
from probshap.families.mechanisms.assembly import Assembly
from probshap.families.mechanisms.evaluation import (
    Evaluator,
    Registers,
    lookup,
    row,
    unfused,
    untransform,
)
from probshap.families.mechanisms.fitting import Member
from probshap.families.mechanisms.layout import MechanismRow
from probshap.families.mechanisms.residuals import NORMAL_GRID
from probshap.families.mechanisms.transforms import IDENTITY, LOG, LOGIT


@dataclass(frozen=True, eq=False)
class ColumnSpec:
    """The parts of a column's distribution that no draw changes. `place` is its layout row."""

    assembly: Assembly
    place: int
    member: Member

    @cached_property
    def values(self) -> np.ndarray:
        """The values of all the final states of its choices, in every variant."""
        return np.concatenate([m.form.values for m in dict.fromkeys(self.member.variants)])

    @cached_property
    def sizes(self) -> tuple[int, int, tuple[int, ...]]:
        """The most states, cutpoints and terms of each kind, over its variants."""
        layout, start = self.assembly.layout, self.assembly.layout.members.first_variant[self.place]
        variants = layout.variants[start : start + len(self.member.variants)]
        first, count = layout.mechanisms.first_choice[variants], layout.mechanisms.choices[variants]
        choices = [c for a, n in zip(first, count, strict=True) for c in range(a, a + n)]
        predictors = [*layout.choices.predictor[choices], *layout.mechanisms.mean[variants]]
        counts = layout.predictors.counts[[*predictors, *layout.mechanisms.log_scale[variants]]]
        states = max(len(mechanism.form.values) for mechanism in self.member.variants)
        cutpoints = int(layout.choices.cutpoints[choices].max(initial=0))
        return states, cutpoints, tuple(counts.max(axis=0).tolist())

    @cached_property
    def support(self) -> Any:
        if (self.values == np.rint(self.values)).all() and np.isfinite(self.values).all():
            return constraints.integer_interval(int(self.values.min()), int(self.values.max()))
        return constraints.real


class _States(NamedTuple):
    """For each final state of the choices: its probability, its value, and its number's moments."""

    probability: jax.Array
    values: jax.Array
    mean: jax.Array
    scale: jax.Array
    mechanism: Any
    quantiles: jax.Array
    shift: jax.Array
    sd: jax.Array


class ColumnDistribution(dist.Distribution):
    """The distribution of a column given rows of `cells`, in which the `present` ones are set.

    `log_prob` is a log probability at a level, a point mass, a missing cell or a rounded value, and
    a log density elsewhere.
    """

    pytree_data_fields = ("parameters", "cells", "present")
    pytree_aux_fields = ("spec",)

    def __init__(
        self, spec: ColumnSpec, parameters: Any, cells: jax.Array, present: jax.Array
    ) -> None:
        self.spec, self.parameters, self.cells, self.present = spec, parameters, cells, present
        shape = jnp.broadcast_shapes(cells.shape[:-1], present.shape[:-1])
        super().__init__(shape, validate_args=False)

    @constraints.dependent_property
    def support(self) -> Any:
        return self.spec.support

    @property
    def has_atoms(self) -> bool:
        """Whether it has point masses or missing cells beside a density."""
        return not self.support.is_discrete and bool((self.spec.values != np.inf).any())

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        values = self.icdf(jax.random.uniform(key, self.shape(sample_shape)))
        return values.astype(int) if self.support.is_discrete else values

    def icdf(self, q: Any) -> jax.Array:
        """A sample from a uniform number. It rises with `q` within each state of the choices."""
        return _mapped(_from_uniform, self.spec, self.parameters, self.cells, self.present, q)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        value = jnp.asarray(value, float)
        return _mapped(_log_prob, self.spec, self.parameters, self.cells, self.present, value)


def _mapped(function: Any, spec: ColumnSpec, parameters: Any, *arguments: Any) -> jax.Array:
    def one(cells: jax.Array, present: jax.Array, x: jax.Array) -> jax.Array:
        states, formula = _states(spec, parameters, cells, present), None
        if (declared := spec.member.declared) is not None:
            start = spec.assembly.layout.members.formula_offset[spec.place]
            stated = jnp.asarray(parameters[start : start + declared.formula.size], float)
            formula = declared.formula, stated, [cells[j] for j in declared.reads]
        return function(states, formula, x)

    return jax.jit(jnp.vectorize(one, signature="(c),(c),()->()"))(*arguments)


def _states(spec: ColumnSpec, parameters: Any, cells: jax.Array, present: jax.Array) -> _States:
    # The layout is copied, since JAX caches an array's conversion in either precision.
    layout = jax.tree.map(lambda array: jnp.asarray(np.array(array)), spec.assembly.layout)
    count, cutpoints, most_terms = spec.sizes
    parameters, state = jnp.asarray(parameters, jnp.float32), jnp.arange(count, dtype=jnp.int32)
    evaluator = Evaluator(layout, parameters, jnp.zeros((1, 1), jnp.int32), most_terms)
    is_corrected = spec.member.informants != spec.member.watched
    layout = layout if is_corrected else layout._replace(corrections=())
    slots = sampler.prepare(layout, parameters[None], jnp.zeros(1, int), present[None], cells[:0])
    member, located = (
        row(layout.members, spec.place),
        sampler.locate_all(layout, cells[:, None, None]),
    )
    mechanism = row(layout.mechanisms, sampler.variant(layout, member, slots)[0, 0])
    registers = Registers(*(jnp.repeat(array, count, axis=2) for array in located))
    shift, sd = jnp.float32(0), jnp.float32(1)
    if slots.slopes is not None and slots.sd is not None:
        shift = slots.slopes[spec.place, 0] @ sampler.column_scores(layout, located)[:, 0, 0]
        sd = slots.sd[spec.place, 0, 0]

    def noise_table(offset: jax.Array) -> jax.Array:
        return evaluator.table(offset, jnp.arange(len(NORMAL_GRID)))[0]

    def choose(k: jax.Array, probability: jax.Array) -> jax.Array:
        choice = row(
            layout.choices, jnp.where(k < mechanism.choices, mechanism.first_choice + k, 0)
        )
        possible = jnp.where(probability > 0, state, 0)
        predictor = evaluator.predictor(choice.predictor, registers.with_choices(possible))[0]
        outcome = jnp.arange(cutpoints + 1)
        edges = evaluator.table(choice.cutpoint_offset, jnp.minimum(outcome, choice.cutpoints))[0]
        noise = noise_table(jnp.maximum(choice.noise_offset, spec.assembly.noise_offsets[0]))
        z = normal_score(partial(lookup, noise), edges - predictor[:, None])[0]
        last = ~mechanism.has_number & (k == mechanism.choices - 1)
        below = jnp.where(outcome < choice.cutpoints, ndtr(jnp.where(last, (z - shift) / sd, z)), 1)
        place = possible[:, None] * (choice.cutpoints + 1) + jnp.minimum(outcome, choice.cutpoints)
        shares = probability[:, None] * jnp.diff(below, prepend=0, axis=1)
        return (0 * probability).at[lookup(layout.following, choice.following + place)].add(shares)

    probability = (state == 0).astype(jnp.float32)
    if depth := int(spec.assembly.layout.members.depth[spec.place]):
        probability = jax.lax.fori_loop(0, depth, choose, probability)
    possible = jnp.where(probability > 0, state, 0)
    mean, scale = evaluator.moments(mechanism, registers.with_choices(possible))
    offset = jnp.maximum(mechanism.noise_offset, spec.assembly.noise_offsets[0])
    values = lookup(layout.values, mechanism.values + possible)
    return _States(
        probability, values, mean[0], scale[0], mechanism, noise_table(offset), shift, sd
    )


def normal_score(
    quantile: Callable[[jax.Array], jax.Array], x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Invert a tabulated quantile function: the normal score at `x`, and its slope there.

    `quantile` looks up entries of the table, which has one for each point of `NORMAL_GRID`.
    """
    index, last = jnp.zeros(jnp.shape(x), jnp.int32), len(NORMAL_GRID) - 2
    for bit in reversed(range(last.bit_length())):
        further = jnp.minimum(index + 2**bit, last)
        index = unfused(jnp.where(x >= quantile(further), further, index))
    low, step = quantile(index), float(NORMAL_GRID[1] - NORMAL_GRID[0])
    slope = step / jnp.maximum(quantile(index + 1) - low, 1e-12)
    return float(NORMAL_GRID[0]) + index.astype(low.dtype) * step + (x - low) * slope, slope


def transform(mechanism: MechanismRow, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A number on the scale of its regression, and the log of that map's slope."""
    origin, unit, centre, spread = mechanism.transform
    link, share = mechanism.link, (value - origin) / unit
    inner = jnp.clip(share, 1e-30, jnp.where(link == LOGIT, 1 - 1e-7, jnp.inf))
    other = jnp.where(link == LOG, 0, jnp.log1p(-jnp.minimum(inner, 1 - 1e-7)))
    linked = jnp.where(link == IDENTITY, share, jnp.log(inner) - other)
    log_slope = jnp.where(link == IDENTITY, 0, -jnp.log(inner) - other)
    return (linked - centre) / spread, log_slope - jnp.log(jnp.abs(unit) * spread)


def _from_uniform(states: _States, formula: Any, u: jax.Array) -> jax.Array:
    above = jnp.cumsum(states.probability)
    u = jnp.minimum(u * above[-1], above[-1] * (1 - 1e-7))
    state = jnp.argmax(above > u)
    left = jnp.clip(1 - (above[state] - u) / states.probability[state], 1e-7, 1 - 1e-7)
    if formula is None:
        z = (states.shift + states.sd * ndtri(left)).astype(jnp.float32)
        grid = jnp.asarray(NORMAL_GRID.tolist(), jnp.float32)
        noise = jnp.interp(z, grid, states.quantiles, "extrapolate", "extrapolate")
        number = untransform(states.mechanism, states.mean[state] + states.scale[state] * noise)
    else:
        number = formula[0].draw(*formula[1:], left)
    return jnp.where(states.values[state] == jnp.inf, number, states.values[state])


def _log_prob(states: _States, formula: Any, value: jax.Array) -> jax.Array:
    listed = (states.values == value) | (jnp.isnan(states.values) & jnp.isnan(value))
    listed &= states.probability > 0
    number = jnp.where(listed.any() | jnp.isnan(value), 0, value)
    density = (
        _log_number(states, number)
        if formula is None
        else formula[0].log_prob(*formula[1:], number)
    )
    drawn = (
        (states.values == jnp.inf) & (states.probability > 0) & ~listed.any() & ~jnp.isnan(value)
    )
    log_probability = jnp.log(jnp.where(states.probability > 0, states.probability, 1))
    return logsumexp(log_probability + jnp.where(listed, 0, jnp.where(drawn, density, -jnp.inf)))


def _log_number(states: _States, value: jax.Array) -> jax.Array:
    """For each state, the log density of a number, or the log probability of rounding to it."""
    low, high, step, per = states.mechanism.support
    score = partial(_score_of_value, states)
    z, log_slope = score(value)
    half = jnp.maximum(step, 1e-30) / per / 2
    lower = jnp.where(value - half < low, -30, score(value - half)[0])
    upper = jnp.where(value + half > high, 30, score(value + half)[0])
    # Work in the lower tail, where the normal distribution function keeps its precision.
    upper_tail = lower + upper > 0
    lower, upper = jnp.where(upper_tail, -upper, lower), jnp.where(upper_tail, -lower, upper)
    gap = jnp.minimum(log_ndtr(lower) - log_ndtr(upper), -1e-20)
    mass, density = log_ndtr(upper) + jnp.log(-jnp.expm1(gap)), norm.logpdf(z) + log_slope
    mass = jnp.where(upper - lower < 1e-2, density + jnp.log(2 * half), mass)
    inside = (value >= low - half) & (value <= high + half)
    # Outside its range the density falls steeply and stays finite, so that NUTS can find it.
    return jnp.where(step > 0, mass, density) - jnp.where(inside, 0, 1e3)


def _score_of_value(states: _States, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The normal number that gives a value in each state, and the log of its slope in the value."""
    transformed, log_slope = transform(states.mechanism, value)
    residual = (transformed - states.mean) / states.scale
    z, slope = normal_score(partial(lookup, states.quantiles), residual)
    return (z - states.shift) / states.sd, log_slope + jnp.log(slope / (states.scale * states.sd))
