"""What the engine needs of a program: blocks of samples under interventions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.hashing import splitmix
from probshap.families import FeatureModel, Stream
from probshap.families.base import Params, repeat
from probshap.programs.handlers import TRACING

type Notes = dict[str, jax.Array]


@dataclass(frozen=True)
class Block:
    """The interventions of one call. A slot is one mask and one posterior draw.

    Attributes
    ----------
    present
        (slots, columns): the columns that are set.
    draws
        (slots,): each slot's posterior draw, or -1 in all slots for the plug-in distribution.
    u
        (slots, samples, uniforms): numbers in (0, 1).
    keys
        (slots, 2): the data of a JAX key for each slot.
    seed
        The seed of the posterior draws.
    run
        Slots come in runs of this length, each of which has one draw.
    draw_count
        How many posterior draws the whole call uses, so that a sampler can make them at once.
    held_under
        For parts through mediators, (slots, columns): the columns that are set in the samples from
        which the mediators take their values.
    """

    present: np.ndarray
    draws: np.ndarray
    u: np.ndarray
    keys: np.ndarray
    seed: int
    run: int = 1
    draw_count: int = 0
    held_under: np.ndarray | None = None

    def labels(self) -> np.ndarray:
        """A hash that is the same for slots with the same random numbers and posterior draw."""
        numbers = np.ascontiguousarray(self.u[:, 0]).view(np.uint64)
        multipliers = splitmix(np.uint64(0), np.arange(numbers.shape[1])) | np.uint64(1)
        return splitmix((numbers >> np.uint64(20)) @ multipliers, self.draws + 1)

    def by_run(self, array: np.ndarray) -> np.ndarray:
        """(slots, ...) -> (runs, slots of a run, ...)."""
        return array.reshape(len(array) // self.run, self.run, *array.shape[1:])


class InterventionSampler:
    """A program that can be run with some columns set.

    The engine calls `prepare` once for a block, and `draw_block` for each few rows, from several
    threads and in float64. By default they map `intervene`, which makes one sample.

    Attributes
    ----------
    features
        Supplies the schema and the parameters.
    uniforms
        How many uniform numbers one sample takes.
    chunk
        How many samples one compiled call should make, at most. Lower it if samples are expensive.
    least_block
        The fewest samples that may share a slot, and so a key.
    slot_size
        How many samples a slot needs, over all the rows of a call, to be drawn efficiently.
    fewest_per_draw
        The fewest samples that a row's posterior draw gets by default, however small the game.
    shares_columns
        Whether it saves work on slots with the same random numbers and draw, so that those should
        lie in one block.
    """

    features: FeatureModel
    uniforms: int
    chunk: int = 2**14
    least_block: int = 1
    slot_size: int = 16
    fewest_per_draw: int = 1024
    shares_columns: bool = False
    _drawn: tuple[int, int, Params] = (0, 0, None)

    @property
    def may_be_missing(self) -> np.ndarray:
        """A mask of the columns in which a sample may be NaN."""
        return self.features.may_be_missing

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[Sequence[jax.Array] | jax.Array, Notes]:
        """One sample of each column with the `present` ones set to `row`, and notes for `review`.

        It is traced once, with all arguments as data. A sampler that overrides both `prepare` and
        `draw_block` can do without it.
        """
        raise NotImplementedError

    def prepare(self, block: Block) -> Any:
        """Do the work that all rows share."""
        arrays = map(block.by_run, (block.present, block.u, block.keys))
        params, present, u, keys = jax.device_put((self.parameters(block), *arrays))
        return params, self._compiled[0](params, present, u), present, keys

    def draw_block(self, state: Any, rows: np.ndarray) -> tuple[jax.Array, Notes]:
        """Samples (columns, slots, rows, samples), and notes (rows, slots, samples, ...).

        `rows` is (rows, columns). A `coupled` sampler also takes an array like the samples, which
        gives each sample its own values for the set columns.
        """
        return self._compiled[1](*state, rows)

    def coupled(self) -> "InterventionSampler":
        """A sampler whose samples keep their noise whichever columns are set."""
        return self

    def interacting_columns(self) -> list[tuple[int, ...]]:
        """The sets of columns in which the absent members are drawn given the set ones."""
        return []

    def prepare_slot(self, params: Params, present: jax.Array, u: jax.Array) -> Any:
        """The part of `prepare` for one slot. It is traced."""
        return u

    def draw_slot(
        self, params: Params, prepared: Any, present: jax.Array, key: jax.Array, row: jax.Array
    ) -> tuple[jax.Array, Notes]:
        """The part of `draw_block` for one slot and row: (columns, samples). It is traced."""

        def one(row: jax.Array, u: jax.Array, index: jax.Array) -> tuple[Any, Notes]:
            return self.intervene(params, row, present, Stream(u, key, index, len(prepared)))

        axes = 0 if row.ndim > 1 else None, 0, 0
        columns, notes = jax.vmap(one, axes)(row, prepared, jnp.arange(len(prepared)))
        return columns.T if isinstance(columns, jax.Array) else jnp.stack(columns), notes

    def informing(self, present: np.ndarray) -> np.ndarray:
        """For masks (coalitions, columns), the set columns that can change an absent one.

        Samples drawn with these alone set, and then overwritten in all the present columns, must
        be right for the whole mask.
        """
        return present

    def in_use(self, present: np.ndarray) -> np.ndarray:
        """For masks (coalitions, columns), which uniforms matter: (coalitions, uniforms)."""
        return np.ones((len(present), self.uniforms), dtype=bool)

    def review(self, notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Diagnostics, of which larger is worse and the worst is kept.

        Each note is (rows, slots, 1, 1, samples, ...), and each diagnostic is (rows, slots).
        """
        return {}

    def parameters(self, block: Block) -> Params:
        """The feature model's parameters for each of a block's runs."""
        draws = block.draws[:: block.run]
        with TRACING:
            if draws[0] < 0:
                return repeat(self.features.plug_in(), len(draws))
            seed, count, stack = self._drawn
            if seed != block.seed or count <= draws.max():
                count = max(int(draws.max()) + 1, block.draw_count)
                stack = jax.tree.map(np.asarray, self.features.draws(count, block.seed))
                self._drawn = block.seed, count, stack
        return jax.tree.map(lambda leaf: leaf[draws], stack)

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if name not in ("_compiled", "_drawn")}

    @cached_property
    def _compiled(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        def prepare(params: Params, present: jax.Array, u: jax.Array) -> Any:
            with TRACING:
                return over_slots(self.prepare_slot, 2)(params, present, u)

        def draw(params: Params, prepared: Any, present: Any, keys: Any, rows: jax.Array) -> Any:
            keys = jax.random.wrap_key_data(keys, impl="threefry2x32")

            def for_row(row: jax.Array) -> Any:
                if row.ndim == 1:
                    slot = over_slots(partial(self.draw_slot, row=row), 3)
                    found = slot(params, prepared, present, keys)
                else:
                    cells = row.reshape(*keys.shape, *row.shape[1:])
                    found = over_slots(self.draw_slot, 4)(params, prepared, present, keys, cells)
                return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), found)

            with TRACING:
                samples, notes = jax.vmap(for_row)(
                    rows if rows.ndim == 2 else rows.transpose(2, 1, 3, 0)
                )
            return samples.astype(float).transpose(2, 1, 0, 3), notes

        return jax.jit(prepare), jax.jit(draw)


def over_slots(function: Callable[..., Any], arguments: int) -> Callable[..., Any]:
    """Map `function(params, *arguments)` over runs, and within a run over all but `params`."""
    return jax.vmap(jax.vmap(function, (None, *[0] * arguments)))
