"""Counterfactuals of the default family: its own sampler, run on the noise of a row."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from numpyro.distributions import Distribution

from probshap.common.arithmetic import ceil_div
from probshap.common.precision import float64
from probshap.families import Step
from probshap.families.mechanisms import Mechanisms, sampler
from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms.column import Form
from probshap.families.mechanisms.declared import Formula
from probshap.families.mechanisms.evaluation import Evaluator, lookup, unfused
from probshap.families.mechanisms.fitting import Member
from probshap.programs.handlers import TRACING
from probshap.programs.mechanisms import MechanismProgram
from probshap.programs.quantiles import NO_QUANTILE, noise_given, quantile, unwrap
from probshap.programs.sampling import Block, Notes
from probshap.programs.structural.base import StructuralEquations, as_samples, differs
from probshap.programs.structural.mechanism_noise import (
    InferredNoise,
    Paths,
    Traversal,
    infer_noise,
)

_BITS = 32


class MechanismEquations(StructuralEquations):
    """The fitted mechanisms along some steps.

    An absent member of an interacting component keeps its rank given the parents, the set members
    and the earlier absent ones. For normal data this is the equilibrium of `NormalEquations`.

    Attributes
    ----------
    drawn
        The places, among all members, of those that the sampler must go through.
    """

    features: Mechanisms
    program: MechanismProgram

    def __init__(
        self, features: Mechanisms, steps: Sequence[Step], changed: Sequence[int] | None
    ) -> None:
        super().__init__(MechanismProgram(features, steps), changed)
        self.uniforms = self.program.uniforms
        self.members = [member for c in self.features.components for member in c.members]
        is_drawn = self.movable | (changed is None)
        for component in self.features.components:
            columns = list(component.step.columns)
            if component.step.confounded and self.movable[columns].any():
                # Later members read a set one's natural value, and the last restores set values.
                is_drawn[columns] |= self.always_set[columns]
                is_drawn[component.members[-1].column] = True
        self.drawn = [i for i, member in enumerate(self.members) if is_drawn[member.column]]
        for member in self._moving:
            if member.declared and not _is_invertible(member.declared.formula):
                raise ValueError(
                    f"The mechanism of {features.schema.names[member.column]!r} returns a "
                    "distribution without a CDF, so a row's noise cannot be inferred. State "
                    "another distribution, or leave the column to be fitted."
                )

    def observe(self, rows: np.ndarray) -> np.ndarray:
        forms = max((len(paths) for paths in self._paths.values()), default=1)
        # Spare columns keep the shape, and so the compilation, when a refit changes a form.
        outcomes = np.zeros((len(rows), max(self.uniforms, 2 * rows.shape[1]), forms))
        for i, by_form in self._paths.items():
            first = self.features.assembly.layout.members.uniform[i]
            for form, paths in enumerate(by_form):
                found = paths.to(rows[:, self.members[i].column])
                outcomes[:, first : first + found.shape[1], form] = found
        return np.hstack([rows, outcomes.reshape(len(rows), -1)])

    def abduct(self, block: Block, observed: np.ndarray) -> tuple[Any, Notes]:
        abilities, (layout, traversal, _) = self.features.assembly.abilities, self._arrays
        parameters, slots = self.program.prepare_slots(block)
        noise = infer_noise(abilities, layout, traversal, parameters, slots, observed)
        return (parameters, slots, noise), {}

    def predict(self, noise: Any, rows: np.ndarray) -> jax.Array:
        return _predict(self.features.assembly.abilities, *self._arrays, *noise, rows)

    def is_random(self, rows: np.ndarray) -> np.ndarray:
        """A number at an end of its range may have been clipped, which leaves its noise open."""
        random = np.full(len(rows), self.open_uniforms().any())
        for member in self._moving:
            supports = [variant.numeric.support for variant in member.variants if variant.numeric]
            random |= np.isin(rows[:, member.column], [(s.low, s.high) for s in supports])
        return random

    def open_uniforms(self) -> np.ndarray:
        columns = [member.column for member in self._moving if _leaves_noise_open(member)]
        return np.isin(self.features.assembly.owners, columns)

    @cached_property
    def _moving(self) -> list[Member]:
        """The movable members, and the set ones whose natural values those read."""
        moving, dependence = self.movable.copy(), self.program.mechanism_inputs
        for j, reads, natural in reversed(list(zip(*dependence, strict=True))):
            if moving[j]:
                moving |= reads & natural & self.always_set
        return [member for member in self.members if moving[member.column]]

    @cached_property
    def _paths(self) -> dict[int, list[Paths]]:
        """For each drawn member, the paths of each of its forms."""
        members, matrix = self.members, self.features.training.matrix
        return {
            i: [Paths.of(form, matrix[:, members[i].column]) for form in _forms(members[i])]
            for i in self.drawn
        }

    @cached_property
    def _arrays(self) -> tuple[ly.Layout, Traversal, jax.Array]:
        """The layout, the drawn members, and the members that read each column.

        The last is (2, columns, words), with a bit for each member: first for the readers of a
        column's set value, and then for those of its natural value.
        """
        layout, width = self.features.assembly.layout, len(self.features.schema)
        readers = np.zeros((2, width, ceil_div(width, _BITS)), np.uint32)
        _, reads, natural = self.program.mechanism_inputs
        for i, j in np.argwhere(reads).tolist():
            readers[int(natural[i, j]), j, i // _BITS] |= np.uint32(1 << i % _BITS)
        forms = np.zeros(len(layout.mechanisms.values), np.int32)
        for member, first in zip(self.members, layout.members.first_variant, strict=False):
            places, listed = layout.variants[first : first + len(member.variants)], _forms(member)
            forms[places] = [listed.index(variant.form) for variant in member.variants]
        order = np.resize(np.array(self.drawn, np.int32), width)
        traversal = Traversal(*jax.device_put((order, np.int32(len(self.drawn)), forms)))
        return jax.device_put((layout, traversal, readers))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arrays"}


def _forms(member: Member) -> list[Form]:
    return list(dict.fromkeys(variant.form for variant in member.variants))


def _leaves_noise_open(member: Member) -> bool:
    if member.declared and member.declared.is_random:
        return True
    return any(v.choices or (v.numeric and v.numeric.support.step) for v in member.variants)


@partial(jax.jit, static_argnums=0)
def _predict(
    abilities: ly.Abilities,
    layout: ly.Layout,
    traversal: Traversal,
    readers: jax.Array,
    parameters: jax.Array,
    slots: sampler.PreparedSlots,
    noise: InferredNoise,
    rows: jax.Array,
) -> jax.Array:
    if rows.ndim == 2:
        rows = jnp.broadcast_to(rows, (max(len(rows), noise.z.shape[2]), rows.shape[1]))
    evaluator = Evaluator(layout, parameters.ravel(), slots.base)
    run = _CounterfactualRun(abilities, evaluator, slots, rows, noise)
    with TRACING:  # The user's functions may use numpyro's handlers.
        values = run.draw(traversal, readers)
    present = lax.collapse(slots.present[:-1], 1)[..., None, None]
    return jnp.where(present, as_samples(rows), values.reshape(len(values), -1, *run.shape[2:]))


class _CounterfactualRun(sampler.Run):
    """The sampler with inferred noise. A cell whose inputs have not changed keeps its value."""

    inputs_changed: jax.Array

    def __init__(
        self,
        abilities: ly.Abilities,
        evaluator: Evaluator,
        slots: sampler.PreparedSlots,
        rows: jax.Array,
        inferred: InferredNoise,
    ) -> None:
        super().__init__(abilities, evaluator, slots, rows)
        self.inferred = inferred

    def draw(self, traversal: Traversal, readers: jax.Array) -> jax.Array:
        """The natural values: (columns, runs, samples of a run).

        `moved` has a bit for each member and sample, which says that one of its inputs changed.
        """

        def mark(moved: jax.Array, changed: jax.Array, kind: int, column: jax.Array) -> jax.Array:
            return moved | jnp.where(changed, lookup(readers[kind], column)[:, None, None], 0)

        def mark_set(column: jax.Array, moved: jax.Array) -> jax.Array:
            changed = differs(self.spread(lookup(self.cells, column)), self.factual(column))
            return mark(moved, self.is_set(column) & changed, 0, column)

        def turn(k: jax.Array, both: tuple[sampler.State, jax.Array]) -> tuple:
            state, moved = both
            i = lookup(traversal.order, k)
            word = lookup(moved, i // _BITS)
            self.inputs_changed = (word >> (i % _BITS).astype(jnp.uint32)) & 1 == 1
            state, column = self.turn(i, state), lookup(self.layout.members.column, i)
            changed = differs(lookup(state.values, column), self.factual(column))
            moved = mark(moved, changed & ~self.is_set(column), 0, column)
            return state, mark(moved, changed, 1, column)

        start = self.start()._replace(values=self.per_sample(self.inferred.cells))
        moved = jnp.zeros((readers.shape[2], *start.values.shape[1:]), jnp.uint32)
        moved = lax.fori_loop(0, len(self.cells), mark_set, moved)
        return lax.fori_loop(0, traversal.length, turn, (start, moved))[0].values

    def per_sample(self, array: jax.Array) -> jax.Array:
        """(..., slots, rows, samples) -> (..., runs, samples of a run)."""
        runs, run, rows, samples = self.shape
        whole = jnp.broadcast_to(array, (*array.shape[:-3], runs * run, rows, samples))
        return whole.reshape(*array.shape[:-3], runs, -1)

    def factual(self, column: Any) -> jax.Array:
        return self.per_sample(lookup(self.inferred.cells, column))

    def noise(self, uniform: jax.Array) -> jax.Array:
        return unfused(self.per_sample(lookup(self.inferred.z, uniform)))

    def value(
        self, i: jax.Array, chosen: jax.Array, number: jax.Array, state: sampler.State
    ) -> jax.Array:
        column = lookup(self.layout.members.column, i)
        nearest = self.per_sample(lookup(self.inferred.nearest, column))
        offset = self.per_sample(lookup(self.inferred.offsets, column))
        changed = self.inputs_changed & (super().value(i, chosen, number, state) != nearest)
        moved = super().value(i, chosen, number + offset, state)
        return jnp.where(changed, moved, self.factual(column))

    def stated(
        self, formula: Any, natural: frozenset[int], member: ly.MemberRow, state: sampler.State
    ) -> jax.Array:
        if not _is_invertible(formula):  # It cannot move, or it would have been refused.
            return self.factual(member.column)
        before = [self.factual(j) for j in formula.reads]
        after = [self.cell(j, j in natural, state) for j in formula.reads]
        u = ndtr(self.noise(member.uniform + member.depth).astype(float))
        parameters = self.evaluator.table(member.formula_offset, jnp.arange(formula.size))
        each = jax.vmap(jax.vmap(partial(_stated_value, formula), (None, 0, 0, 0, 0)))
        return each(parameters.astype(float), before, after, self.factual(member.column), u)


def _stated_value(
    formula: Formula,
    parameters: jax.Array,
    before: Sequence[jax.Array],
    after: Sequence[jax.Array],
    cell: jax.Array,
    u: jax.Array,
) -> jax.Array:
    """The counterfactual of one cell under a stated mechanism, whose inputs went to `after`."""
    result = formula.evaluate(parameters, after)
    if isinstance(result, Distribution):
        factual, x = unwrap(formula.evaluate(parameters, before)), formula.decode(cell)
        is_rounded = formula.schema.columns[formula.column].kind == "integer"
        if is_rounded and not factual.support.is_discrete:
            x = jnp.where(factual.support(x + u - 0.5), x + u - 0.5, x + 0.5 - u)
        result = quantile(unwrap(result), *noise_given(factual, x, u), search=True)
    return formula.encode(jnp.asarray(result, float).reshape(()))


def _is_invertible(formula: Formula) -> bool:
    with TRACING, float64():
        number, parameters = (jax.ShapeDtypeStruct(shape, float) for shape in ((), (formula.size,)))
        cells = [number] * len(formula.reads)
        try:
            jax.eval_shape(
                partial(_stated_value, formula), parameters, cells, cells, number, number
            )
        except NO_QUANTILE:
            return False
    return True
