"""Ancestral sampling of a block in which each column is drawn only where it differs.

The samples of each column lie in a pool. Place 0 holds the rows' own values, and the others the
distinct samples, which are drawn a tile of slots at a time. See `shared_columns`.
"""

from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probshap.common.arithmetic import ceil_div
from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms import sampler
from probshap.families.mechanisms.choices import CHOICES
from probshap.families.mechanisms.evaluation import (
    Evaluator,
    Registers,
    locate,
    lookup,
    row,
    unfused,
)

TILES_PER_COLUMN = 8


class Dependence(NamedTuple):
    """For each member in turn, as `shared_columns.plan_tiles` takes them."""

    columns: np.ndarray
    reads: np.ndarray
    reads_natural: np.ndarray


class Tiles(NamedTuple):
    """The work of one block.

    Attributes
    ----------
    slots, members, firsts
        For each of the first `total` tiles: its slots, its member, and its first place in the pool.
    places
        Where each slot finds each column, and then each column's natural value, in its pool:
        (2 x columns, slots).
    lines
        (members, columns): the line of `places` from which each member reads each column.
    """

    slots: jax.Array
    members: jax.Array
    firsts: jax.Array
    total: jax.Array
    places: jax.Array
    lines: jax.Array


def make_tiles(
    dependence: Dependence, labels: np.ndarray, present: np.ndarray, needed: np.ndarray
) -> Tiles:
    """`present` and `needed` are masks of slots by columns."""
    from probshap.families.mechanisms.shared_columns import plan_tiles

    count, width = present.shape
    length, most = ceil_div(count, TILES_PER_COLUMN), TILES_PER_COLUMN * width
    slots, members = np.zeros((most, length), np.int32), np.full(most, width, np.int32)
    places, masks = np.zeros((width, count), np.int32), (present.T.copy(), needed.T.copy())
    total = plan_tiles(labels, *masks, *dependence, places, slots, members)
    firsts = 1 + length * (np.arange(most) - np.searchsorted(members, members))
    lines = np.arange(width) + width * np.resize(dependence.reads_natural, (width, width))
    places = np.vstack([np.where(present.T, 0, places), places])
    arrays = slots, members, firsts, total, places, lines
    return Tiles(*jax.device_put([np.asarray(array, np.int32) for array in arrays]))


class _PooledRegisters(NamedTuple):
    """The registers of the `chosen` slots. Each register has one of `lines` of `places`."""

    pool: Registers
    places: jax.Array
    lines: jax.Array
    chosen: jax.Array

    @property
    def choices(self) -> jax.Array:
        return self.pool.entry[CHOICES, 1 : 1 + len(self.chosen)]

    def read(self, register: jax.Array) -> Registers:
        register = register[:, 0] if jnp.ndim(register) else register
        places = lookup(self.places, (lookup(self.lines, register), self.chosen))
        places = jnp.where(
            register == CHOICES, 1 + jnp.arange(len(places), dtype=jnp.int32), places
        )
        places += register * self.pool.entry.shape[1]
        return Registers(*(lookup(lax.collapse(array, 0, 2), places) for array in self.pool))

    def with_choices(self, state: jax.Array) -> "_PooledRegisters":
        state = jnp.broadcast_to(state, self.choices.shape)
        entry = _put(self.pool.entry, CHOICES, 1, state)
        return self._replace(pool=self.pool._replace(entry=entry))


class _TileRun(sampler.Run):
    """One member's turn, on the slots of one tile."""

    def __init__(
        self, whole: sampler.Run, tiles: Tiles, member: jax.Array, chosen: jax.Array
    ) -> None:
        self.abilities, self.layout, self.slots = whole.abilities, whole.layout, whole.slots
        base = lookup(whole.slots.base, chosen)
        self.evaluator = Evaluator(self.layout, whole.evaluator.parameters, base)
        self.shape = (len(chosen), 1, *whole.shape[2:])
        self.chosen, self.places, self.lines = chosen, tiles.places, lookup(tiles.lines, member)

    def of_slots(self, array: jax.Array, index: jax.Array) -> jax.Array:
        return lookup(array, (index[..., None], self.chosen))

    def shift(self, i: jax.Array, slopes: jax.Array, scores: jax.Array) -> jax.Array:
        total = jnp.zeros((len(self.chosen), scores.shape[2]), jnp.float32)
        for component in self.layout.corrections:

            def add(
                k: jax.Array, total: jax.Array, columns: jax.Array = component.columns
            ) -> jax.Array:
                j = lookup(columns, k)
                places = self.of_slots(self.places, lookup(self.lines, j)) + j * scores.shape[1]
                slope = unfused(lookup(slopes, (i, self.chosen, j)))
                return total + slope[:, None] * lookup(lax.collapse(scores, 0, 2), unfused(places))

            count = jnp.where((component.members == i).any(), len(component.columns), 0)
            total = lax.fori_loop(jnp.int32(0), count.astype(jnp.int32), add, total)
        return total

    def cell(self, j: int, natural: bool, state: sampler.State) -> jax.Array:
        return lookup(state.values, (j, self.of_slots(self.places, self.lines[j])))

    def draw_tile(self, i: jax.Array, state: sampler.State) -> tuple[jax.Array, Registers]:
        """Member `i`'s natural values, and the pool of registers after its choices."""
        lines = lookup(self.lines, self.layout.registers.column)
        pooled = _PooledRegisters(state.registers, self.places, lines, self.chosen)
        drawn, pooled = self.draw_member(i, state._replace(registers=cast(Registers, pooled)))
        return drawn, pooled.pool


@partial(jax.jit, static_argnums=0)
def sample(
    abilities: ly.Abilities,
    layout: ly.Layout,
    parameters: jax.Array,
    slots: sampler.PreparedSlots,
    tiles: Tiles,
    rows: jax.Array,
) -> jax.Array:
    """Samples (columns, slots, rows, samples) for `rows`, which is rows by columns."""
    run = slots.present.shape[2]
    slots = slots._replace(
        base=slots.base.repeat(run, axis=0), present=lax.collapse(slots.present, 1)[..., None]
    )
    whole = sampler.Run(abilities, Evaluator(layout, parameters.ravel(), slots.base), slots, rows)
    size, samples = 1 + TILES_PER_COLUMN * tiles.slots.shape[1], whole.shape[3]

    def pool(of_rows: jax.Array) -> jax.Array:
        return jnp.pad(of_rows.repeat(samples, axis=-1), [(0, 0), (0, size - 1), (0, 0)])

    def fill_tile(t: jax.Array, state: sampler.State) -> sampler.State:
        i, first = lookup(tiles.members, t), lookup(tiles.firsts, t)
        tile, member = _TileRun(whole, tiles, i, lookup(tiles.slots, t)), row(layout.members, i)
        drawn, registers = tile.draw_tile(i, state)

        def encode(place: jax.Array, state: sampler.State) -> sampler.State:
            number = lookup(layout.updates, place)
            register = row(layout.registers, number)
            located, scores = locate(register, drawn), state.scores
            if scores is not None:  # A periodic input's scores go to a spare column.
                column = jnp.where(register.period > 0, len(scores) - 1, register.column)
                scores = _put(scores, column, first, sampler.score(register.scores, located))
            each = zip(state.registers, located, strict=True)
            pools = Registers(*(_put(array, number, first, new) for array, new in each))
            return state._replace(registers=pools, scores=scores)

        values = _put(state.values, member.column, first, drawn)
        state = sampler.State(registers, values, state.scores)
        return lax.fori_loop(member.encoded[0], member.encoded[1], encode, state)

    registers, scores = Registers(*map(pool, whole.located)), None
    registers = registers._replace(line=registers.line.at[CHOICES].set(1))
    if layout.corrections:
        scores = pool(
            jnp.pad(sampler.column_scores(layout, whole.located), [(0, 1), (0, 0), (0, 0)])
        )
    state = sampler.State(registers, pool(whole.cells), scores)
    values = lax.fori_loop(jnp.int32(0), tiles.total, fill_tile, state).values
    places = tiles.places[: len(values)]
    found = lookup(values, (jnp.arange(len(values))[:, None], places))
    return found.reshape(*places.shape, len(rows), samples)


def _put(
    pool: jax.Array, index: jax.Array | int, first: jax.Array | int, tile: jax.Array
) -> jax.Array:
    corner = jnp.int32(index), jnp.int32(first), jnp.int32(0)
    return lax.dynamic_update_slice(
        pool, tile[None].astype(pool.dtype), corner, allow_negative_indices=False
    )
