"""Heskes' formula over the default family's mechanisms."""

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from probshap.common.arithmetic import any_linked, ceil_div
from probshap.families.base import Params
from probshap.families.mechanisms import Mechanisms, sampler, tiled_sampler
from probshap.families.mechanisms.distribution import ColumnDistribution, ColumnSpec
from probshap.families.mechanisms.layout import Layout
from probshap.programs.chain import ChainProgram
from probshap.programs.handlers import TRACING, interventions
from probshap.programs.sampling import Block, InterventionSampler, Notes

# Draws are made in batches of this many, so that calls with similar numbers share a compilation.
_DRAWS_AT_ONCE = 128
_MOST_PARAMETERS = 2**30


class MechanismProgram(ChainProgram):
    """A chain graph of mechanisms, as a numpyro model with a `sample` site for each column.

    A category appears as its code. Call it with one posterior draw, or with nothing for the
    posterior mode. For blocks of samples, the same mechanisms run in one compiled loop.
    """

    features: Mechanisms
    chunk = 2**14
    shares_columns = True
    slot_size = 64

    def __call__(self, params: Params = None) -> dict[str, jax.Array]:
        schema, width = self.features.schema, len(self.sites)
        params = self._mode if params is None else params
        settings = interventions(dict(zip(self.sites, schema.columns, strict=True)))
        cells, present = zip(
            *(settings.get(site, (0.0, False)) for site in self.sites), strict=True
        )
        x: dict[int, Any] = dict(enumerate(cells))
        for j in self.undrawn:
            x[j] = numpyro.deterministic(self.sites[j], jnp.asarray(self.default(j)))
        turns, on = iter(self._turns), jnp.stack(jnp.broadcast_arrays(*present), -1)
        for component in self.features.components:
            read = dict(x)
            for member in component.members:
                row = jnp.stack(jnp.broadcast_arrays(*(read[k] for k in range(width))), -1)
                j, site = member.column, self.sites[member.column]
                distribution = ColumnDistribution(next(turns), params, row.astype(float), on)
                x[j] = read[j] = numpyro.sample(site, distribution)
                if (
                    site in settings
                    and component.step.confounded
                    and member is not component.members[-1]
                ):
                    read[j] = _natural(site, distribution, x[j], present[j])
        return {self.sites[j]: jnp.asarray(x[j]) for j in schema.table_order}

    def prepare(self, block: Block) -> tuple[jax.Array, sampler.PreparedSlots, tiled_sampler.Tiles]:
        needed = self._drawn_columns(block.present)
        tiles = tiled_sampler.make_tiles(
            self.mechanism_inputs, block.labels(), block.present, needed
        )
        return *self.prepare_slots(block), tiles

    def prepare_slots(self, block: Block) -> tuple[jax.Array, sampler.PreparedSlots]:
        """The parameters of all draws, and what the block's rows share."""
        layout, parameters = self._layout, self._parameters(block)
        # Spare uniforms keep the shape, and so the compilation, when a refit changes a form.
        u = np.empty((max(self.uniforms, 2 * len(self.sites)), *block.u.shape[:2]))
        u[: self.uniforms], u[self.uniforms :] = np.moveaxis(block.u, -1, 0), 0.5
        run = 1 if self.features.assembly.abilities.variants else block.run
        slots = sampler.prepare(layout, parameters, block.draws + 1, block.present, u, run)
        return parameters, slots

    def draw_block(self, state: Any, rows: np.ndarray) -> tuple[jax.Array, Notes]:
        assembly, (parameters, slots, tiles) = self.features.assembly, state
        arguments = assembly.abilities, self._layout, parameters, slots
        # The user's functions may use numpyro's handlers.
        with TRACING if assembly.abilities.formulas else nullcontext():
            if rows.ndim == 2:
                return tiled_sampler.sample(*arguments, tiles, self._with_constants(rows)), {}
            return sampler.sample(*arguments, rows, (0, len(self.mechanism_inputs.columns))), {}

    def _with_constants(self, rows: np.ndarray) -> np.ndarray:
        """The sampler takes the columns that it does not draw from the rows."""
        rows = rows.copy()
        rows[:, self.undrawn] = [self.default(j) for j in self.undrawn]
        return rows

    def coupled(self) -> InterventionSampler:
        return self

    def informing(self, present: np.ndarray) -> np.ndarray:
        """A mechanism reads only the parents that have a term in it."""
        return present & any_linked(~present, self._dependence[0])

    def in_use(self, present: np.ndarray) -> np.ndarray:
        return self._drawn_columns(present)[:, self.features.assembly.owners]

    def _drawn_columns(self, present: np.ndarray) -> np.ndarray:
        """A set member of a confounded component is drawn all the same, for later ones to read."""
        return ~present | any_linked(~present, self._dependence[1])

    @cached_property
    def mechanism_inputs(self) -> tiled_sampler.Dependence:
        steps = [(c.step, member) for c in self.features.components for member in c.members]
        reads, natural = np.zeros((2, len(steps), len(self.sites)), bool)
        for i, (step, member) in enumerate(steps):
            corrected = member.informants != member.watched
            reads[i, [*step.parents, *step.columns] if corrected else list(member.reads)] = True
            reads[i, member.column] = False
            natural[i, list(step.columns)] = step.confounded
        columns = np.array([member.column for _, member in steps], int)
        return tiled_sampler.Dependence(columns, reads, natural)

    @cached_property
    def _dependence(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks whose entry (j, k) says that j depends on the set or the natural value of k."""
        on_set, on_natural = np.zeros((2, len(self.sites), len(self.sites)), bool)
        for j, reads, natural in zip(*self.mechanism_inputs, strict=True):
            on_set[j] = (reads & ~natural) | on_set[reads & natural].any(axis=0)
            on_natural[j] = (reads & natural) | on_natural[reads & natural].any(axis=0)
        return on_set, on_natural

    @cached_property
    def _turns(self) -> list[ColumnSpec]:
        members = (member for component in self.features.components for member in component.members)
        return [ColumnSpec(self.features.assembly, i, member) for i, member in enumerate(members)]

    @cached_property
    def _mode(self) -> Params:
        return self.features.plug_in()

    @cached_property
    def _layout(self) -> Layout:
        return jax.device_put(self.features.assembly.layout)

    def _parameters(self, block: Block) -> jax.Array:
        """The mode, and then enough draws, kept on the device."""
        needed, assembly = max(int(block.draws.max()) + 1, block.draw_count), self.features.assembly
        with TRACING:
            seed, count, stack = self._drawn
            if stack is None or seed != block.seed or count < needed:
                count = max(ceil_div(needed, _DRAWS_AT_ONCE), 1) * _DRAWS_AT_ONCE
                if (count + 1) * assembly.size > _MOST_PARAMETERS:
                    most = _MOST_PARAMETERS // assembly.size - _DRAWS_AT_ONCE
                    raise ValueError(f"`draws={needed}` is past this fit's limit of {most:,}.")
                stack = jax.device_put(assembly.parameters(count, block.seed))
                self._drawn = block.seed, count, stack
        return stack

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("_layout", "_turns")}


def _natural(site: str, distribution: ColumnDistribution, value: Any, on: Any) -> jax.Array:
    """What a set member of a confounded component would have been, which the later ones follow."""
    if on is True:
        return jnp.asarray(numpyro.sample(f"natural {site}", distribution))
    if on is False:
        return value
    if (key := numpyro.prng_key()) is None:
        raise ValueError(f"Setting {site!r} by a traced switch needs `numpyro.handlers.seed`.")
    return jnp.where(on, distribution.icdf(jax.random.uniform(key, jnp.shape(value))), value)
