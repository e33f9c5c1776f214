"""Ancestral sampling under interventions: one compiled loop over the columns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr

from probshap.families.mechanisms import correction
from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms.choices import CHOICES
from probshap.families.mechanisms.declared import Formula
from probshap.families.mechanisms.evaluation import (
    Evaluator,
    Registers,
    interpolate,
    locate,
    lookup,
    row,
    store,
    unfused,
)

type _Recorded = tuple[Registers, jax.Array | None]


class PreparedSlots(NamedTuple):
    """What all rows share.

    Attributes
    ----------
    base
        (runs, 1): where each run's posterior draw starts in the parameters. A run is some slots of
        one draw. If masks choose among variants, it is one slot.
    present
        (columns + 1, runs, slots of a run). The last column is never set.
    z
        (uniforms, slots, samples): normal numbers.
    slopes, sd
        (members, slots, columns) and (members, slots, 1): the linear correction, if there is one.
    """

    base: jax.Array
    present: jax.Array
    z: jax.Array
    slopes: jax.Array | None
    sd: jax.Array | None


class State(NamedTuple):
    """`values` are the natural ones. `scores` is (slots, columns, samples), or None."""

    registers: Registers
    values: jax.Array
    scores: jax.Array | None


@partial(jax.jit, static_argnames="run")
def prepare(
    layout: ly.Layout,
    parameters: jax.Array,
    draws: jax.Array,
    present: jax.Array,
    u: jax.Array,
    run: int = 1,
) -> PreparedSlots:
    """`parameters` is draws by size, `present` slots by columns, and `u` like `PreparedSlots.z`."""
    centred = jnp.clip(2 * u - 1, -1 + 1e-7, 1 - 1e-7).astype(jnp.float32)
    z = 2**0.5 * lax.erf_inv(unfused(centred))
    base = (draws[::run] * parameters.shape[1]).astype(jnp.int32)[:, None]
    masks = jnp.pad(present, [(0, 0), (0, 1)]).T.reshape(-1, len(base), run)
    slots = PreparedSlots(base, masks, z, None, None)
    if not layout.corrections:
        return slots
    slopes = jnp.zeros((len(layout.members.column), *present.shape), jnp.float32)
    sd = jnp.ones((*slopes.shape[:2], 1), jnp.float32)
    for component in layout.corrections:
        mechanisms = jax.vmap(lambda i: variant(layout, row(layout.members, i), slots))(
            component.members
        )
        offsets = base + lookup(layout.mechanisms.covariance_offset, mechanisms)
        covariances = lookup(parameters.ravel(), offsets + jnp.arange(len(component.members)))
        solve = jax.vmap(partial(correction.regression, component), (0, 1), 1)
        found, left = solve(present, covariances)
        whole = found @ jnp.asarray(component.residuals, jnp.float32)
        slopes, sd = (
            slopes.at[component.members].set(whole),
            sd.at[component.members].set(left[..., None]),
        )
    return slots._replace(slopes=slopes, sd=sd)


@partial(jax.jit, static_argnums=0)
def sample(
    abilities: ly.Abilities,
    layout: ly.Layout,
    parameters: jax.Array,
    slots: PreparedSlots,
    rows: jax.Array,
    span: tuple[int, int],
) -> jax.Array:
    """Samples (columns, slots, rows, samples) in which the members of `span` have been drawn.

    `rows` is rows by columns. It supplies the set columns, and those that are not drawn. An array
    like the samples supplies them for each sample.
    """
    run = Run(abilities, Evaluator(layout, parameters.ravel(), slots.base), slots, rows)
    state = lax.fori_loop(span[0], span[1], run.turn, run.start())
    values = state.values.reshape(len(state.values), -1, *run.shape[2:])
    cells = rows.T[:, None, :, None] if rows.ndim == 2 else rows
    return jnp.where(lax.collapse(slots.present[:-1], 1)[..., None, None], cells, values)


def variant(layout: ly.Layout, member: ly.MemberRow, slots: PreparedSlots) -> jax.Array:
    return _variant(layout, member, lookup(slots.present, member.watched))


def _variant(layout: ly.Layout, member: ly.MemberRow, watched: jax.Array) -> jax.Array:
    """The mechanism for each mask of the member's `watched` columns, which lie along axis 0."""
    digits = 1 << jnp.arange(len(member.watched), dtype=jnp.int32)[:, None, None]
    number = (watched * digits).sum(axis=0, dtype=jnp.int32)
    return lookup(layout.variants, member.first_variant + number)


def locate_all(layout: ly.Layout, cells: jax.Array) -> Registers:
    """The registers of whole rows, whose columns lie along the first axis."""
    located = jax.vmap(locate)(layout.registers, lookup(cells, layout.registers.column))
    return located.write(CHOICES, Registers(*jnp.array([0, 0, 1])))


def column_scores(layout: ly.Layout, registers: Registers) -> jax.Array:
    known = layout.registers
    each = jax.vmap(score)(known.scores, registers) * (known.period == 0)[:, None, None]
    return jax.ops.segment_sum(each[1:], known.column[1:], len(layout.members.column))


class Run:
    """One call's constants. All the samples of a run lie along one axis."""

    def __init__(
        self, abilities: ly.Abilities, evaluator: Evaluator, slots: PreparedSlots, rows: jax.Array
    ) -> None:
        self.abilities, self.evaluator, self.slots = abilities, evaluator, slots
        self.layout = layout = evaluator.layout
        self.by_row, runs = rows.ndim == 2, slots.present.shape[1]
        self.cells = rows.T[:, None] if self.by_row else rows.reshape(len(rows), runs, -1)
        count = len(rows) if self.by_row else rows.shape[2]
        self.shape = (*slots.present.shape[1:], count, slots.z.shape[-1])
        self.located = locate_all(layout, self.cells)

    def spread(self, by_row: jax.Array) -> jax.Array:
        """(..., 1, rows) -> (..., runs, samples of a run), unless cells are that already."""
        if not self.by_row:
            return by_row
        whole = jnp.broadcast_to(by_row[..., None, :, None], (*by_row.shape[:-2], *self.shape))
        return lax.collapse(whole, -3)

    def is_set(self, column: jax.Array | int) -> jax.Array:
        on = lookup(self.slots.present, column)[..., None, None]
        return lax.collapse(jnp.broadcast_to(on, self.shape), 1)

    def of_slots(self, array: jax.Array, index: jax.Array) -> jax.Array:
        """Some lines of an array whose second axis is the slots."""
        return lookup(array, index)

    def shift(self, i: jax.Array, slopes: jax.Array, scores: jax.Array) -> jax.Array:
        """The mean of member `i`'s normal number under the linear correction."""
        return (lookup(slopes, i)[:, None] @ scores)[:, 0]

    def cell(self, j: int, natural: bool, state: State) -> jax.Array:
        """Column `j` as a stated mechanism reads it."""
        is_set = False if natural else self.is_set(j)
        return jnp.where(is_set, self.spread(self.cells[j]), state.values[j])

    def noise(self, uniform: jax.Array) -> jax.Array:
        z = self.of_slots(self.slots.z, jnp.minimum(uniform, len(self.slots.z) - 1))
        z = z.reshape(*self.shape[:2], 1, -1)
        return unfused(lax.collapse(jnp.broadcast_to(z, self.shape), 1))

    def start(self) -> State:
        registers, scores = Registers(*map(self.spread, self.located)), None
        if self.layout.corrections:
            scores = self.spread(column_scores(self.layout, self.located)).swapaxes(0, 1)
        return State(registers, self.spread(self.cells), scores)

    def draw_member(self, i: jax.Array, state: State) -> tuple[jax.Array, Any]:
        """Member `i`'s natural values, and the registers after its choices."""
        layout, evaluator, member = self.layout, self.evaluator, row(self.layout.members, i)
        which = lookup(layout.variants, member.first_variant)
        if self.abilities.variants:
            which = _variant(layout, member, self.of_slots(self.slots.present, member.watched))
        mechanism, shift = row(layout.mechanisms, which), None
        if self.slots.slopes is not None and self.slots.sd is not None and state.scores is not None:
            shift = self.shift(i, self.slots.slopes, state.scores)
            sd = self.of_slots(self.slots.sd, i)

        def noise(k: jax.Array, last: jax.Array | bool) -> jax.Array:
            z = self.noise(member.uniform + k)
            return z if shift is None else jnp.where(last, shift + sd * z, z)

        def choose(k: jax.Array, registers: Registers) -> Registers:
            choice = jnp.where(k < mechanism.choices, mechanism.first_choice + k, 0)
            z = noise(k, ~mechanism.has_number & (k == mechanism.choices - 1))
            return registers.with_choices(evaluator.choose(choice, registers, z))

        registers = state.registers.with_choices(jnp.int32(0))
        registers = lax.fori_loop(jnp.int32(0), member.depth, choose, registers)
        number = evaluator.number(mechanism, registers, noise(member.depth, True))
        if self.abilities.formulas:
            stated = [
                partial(self.stated, *formula, member, state) for formula in self.abilities.formulas
            ]
            number = lax.switch(member.formula, [lambda: number, *stated])
        chosen = lookup(layout.values, mechanism.values + registers.choices)
        return unfused(self.value(i, chosen, number, state)), registers

    def turn(self, i: jax.Array, state: State) -> State:
        """Draw member `i`, and record its values for the later members."""
        member, (drawn, registers) = row(self.layout.members, i), self.draw_member(i, state)
        values = store(state.values, member.column, drawn)
        both = lax.fori_loop(
            member.encoded[0],
            member.encoded[1],
            partial(self._encode, drawn),
            (registers, state.scores),
        )
        first, end = member.overwritten
        registers, scores = lax.fori_loop(first, end, self._overwrite, both)
        return State(registers, values, scores)

    def value(self, i: jax.Array, chosen: jax.Array, number: jax.Array, state: State) -> jax.Array:
        """Member `i`'s value. Its choices give infinity where they call for the drawn number."""
        return jnp.where(chosen == jnp.inf, number, chosen)

    def _encode(self, drawn: jax.Array, place: jax.Array, both: _Recorded) -> _Recorded:
        register = lookup(self.layout.updates, place)
        return self._write(both, register, locate(row(self.layout.registers, register), drawn))

    def _overwrite(self, place: jax.Array, both: _Recorded) -> _Recorded:
        register = lookup(self.layout.updates, place)
        on = self.is_set(lookup(self.layout.registers.column, register))
        pairs = zip(self.located.read(register), both[0].read(register), strict=True)
        entry = Registers(*(jnp.where(on, self.spread(a), b) for a, b in pairs))
        return self._write(both, register, unfused(entry))

    def _write(self, both: _Recorded, register: jax.Array, entry: Registers) -> _Recorded:
        registers, scores = both
        registers = registers.write(register, entry)
        if scores is not None:
            described = row(self.layout.registers, register)
            old = lax.dynamic_index_in_dim(scores, described.column, 1, keepdims=False)
            new = jnp.where(described.period > 0, old, score(described.scores, entry))
            scores = lax.dynamic_update_index_in_dim(scores, new, described.column, 1)
        return registers, scores

    def stated(
        self, formula: Formula, natural: frozenset[int], member: ly.MemberRow, state: State
    ) -> jax.Array:
        cells = [self.cell(j, j in natural, state) for j in formula.reads]
        u = ndtr(self.noise(member.uniform + member.depth).astype(float))
        parameters = self.evaluator.table(member.formula_offset, jnp.arange(formula.size))
        draw: Callable[..., jax.Array] = jax.vmap(jax.vmap(formula.draw, (None, 0, 0)))
        return draw(parameters.astype(float), cells, u)


def score(table: jax.Array, place: Registers) -> jax.Array:
    return interpolate(table, jnp.minimum(place.entry, len(table) - 2), place.fraction)
