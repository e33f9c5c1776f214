"""Time as the causal order: one step's chain graph, and its repetition along a sequence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families import FeatureModel, Query, Step, Stream
from probshap.families.base import Params
from probshap.programs import ChainProgram, Source
from probshap.programs.source import Notes
from probshap.sequences.transitions import StepModel, unrolled_columns
from probshap.tables import Schema, Training


class StepProgram(ChainProgram):
    """The chain graph of a window's last step. Every component also has the history as parents."""

    def __init__(self, model: StepModel, components: Sequence[Step]) -> None:
        self.model, self.width = model, len(model.carried)
        self.now = now = len(model.features.schema) - 1 - self.width

        def drawn(columns: Sequence[int]) -> tuple[int, ...]:
            return tuple(now + j for j in columns if not model.carried[j])

        carried = (now + np.flatnonzero(model.carried)).tolist()
        history = (*range(now - model.depth * self.width, now), *carried)
        shifted = [
            Step(drawn(s.columns), history + drawn(s.parents), s.confounded) for s in components
        ]
        super().__init__(model.features, shifted)
        self.stand_ins = _StandIns(model.features)
        # Set members of a confounded component are drawn all the same, if that is cheaper than to
        # factorise a covariance for each mask.
        alone = len(self.steps) == 1 and self.steps[0].confounded
        self.draws_all = alone and model.features.factorises

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[list[jax.Array], Notes]:
        step = np.s_[self.now : -1]
        drawn = self.advance(params, row[: self.now], row[step], present[step], stream)
        return [*jnp.unstack(row[: self.now]), *jnp.unstack(drawn), row[-1]], {}

    def advance(
        self, params: Params, history: jax.Array, cells: jax.Array, on: jax.Array, stream: Stream
    ) -> jax.Array:
        """The step after `history`, with the features that are `on` set to `cells`."""
        if (carried := self.model.carried).any():
            cells, on = jnp.where(carried & ~on, history[-self.width :], cells), on | carried
        window = self.stand_ins(jnp.concatenate([history, cells, jnp.zeros(1)]))
        mask = carried if self.draws_all else on
        present = jnp.concatenate([np.ones(self.now, bool), mask, np.ones(1, bool)])
        sample, _ = super().intervene(params, window, present, stream)
        drawn = jnp.stack(sample[self.now : -1])
        return jnp.where(on, cells, jnp.where(self.model.blank, jnp.nan, drawn))

    def in_use(self, present: np.ndarray) -> np.ndarray:
        used = super().in_use(present)
        return used | (used.any(axis=1, keepdims=True) & self.draws_all)


class _StandIns:
    """Puts a typical value in place of a category or blank that a window's column never held.

    An event that only ever ends a sequence, for one, has never been a parent.
    """

    def __init__(self, features: FeatureModel) -> None:
        assert features.training is not None
        columns = features.schema.columns
        self.levelled = np.array([column.has_levels for column in columns])
        codes = np.r_[np.arange(max(len(column.levels) for column in columns) + 1), np.nan]
        self.unseen = features.unseen(np.repeat(codes[:, None], len(columns), axis=1))
        cells = features.training.matrix
        self.typical = np.nanquantile(cells, 0.5, axis=0, method="lower")
        for j in np.flatnonzero(self.levelled):
            self.typical[j] = np.bincount(cells[~np.isnan(cells[:, j]), j].astype(int)).argmax()

    def __call__(self, window: jax.Array) -> jax.Array:
        unseen: Any = False
        if self.levelled.any():
            codes = jnp.clip(window, 0, len(self.unseen) - 2).astype(int)
            unseen = jnp.asarray(self.unseen)[codes, np.arange(len(codes))] & self.levelled
        return jnp.where(
            jnp.where(jnp.isnan(window), self.unseen[-1], unseen), self.typical, window
        )


class Rollout(Source):
    """Whole sequences of `length` steps, drawn one step after another.

    If it is not `causal`, set cells have no effect on the others.
    """

    least_block = 2

    def __init__(
        self, programs: Sequence[StepProgram], steps: Training, length: int, causal: bool
    ) -> None:
        self.programs, self.length, self.causal = tuple(programs), length, causal
        self.lags, self.width = len(programs) - 1, len(steps.schema)
        self.features = _Unrolled([program.features for program in programs], steps, length)
        later = programs[-1].uniforms * (length - self.lags)
        self.uniforms = later + sum(program.uniforms for program in programs[:-1])

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[jax.Array, Notes]:
        cells, on = row.reshape(self.length, -1), self._set_cells(present)

        def advance(depth: int, history: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
            t, cells, on, u = step
            own = replace(stream, u=u, key=jax.random.fold_in(stream.key, t))
            drawn = self.programs[depth].advance(params[depth], history, cells, on, own)
            return jnp.concatenate([history, drawn])[self.width :], drawn

        # The latest steps tend to matter most, so they take the first and most even uniforms.
        history, opening, left = jnp.zeros(self.lags * self.width), [], self.uniforms
        for t, program in enumerate(self.programs[:-1]):
            u, left = stream.u[left - program.uniforms : left], left - program.uniforms
            history, drawn = advance(t, history, (t, cells[t], on[t], u))
            opening.append(drawn)
        times = jnp.arange(self.lags, self.length)
        u = stream.u[:left].reshape(len(times), self.programs[-1].uniforms)[::-1]
        steps = times, cells[self.lags :], on[self.lags :], u
        _, later = jax.lax.scan(lambda *both: advance(self.lags, *both), history, steps)
        return jnp.concatenate([*opening, later.ravel()]), {}

    def in_use(self, present: np.ndarray) -> np.ndarray:
        on, parts = self._set_cells(present), []
        for t in reversed(range(self.length)):
            program = self.programs[min(t, self.lags)]
            parts.append(program.in_use(np.pad(on[:, t], [(0, 0), (program.now, 1)])))
        return np.hstack(parts)

    def _set_cells(self, present: Any) -> Any:
        """The cells that need no drawing: (..., steps, features)."""
        on = present.reshape(*present.shape[:-1], self.length, self.width)
        if self.causal:
            return on
        # Once all later cells are present, no sample of them is ever seen.
        open_steps = (~on.all(axis=-1))[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return on & (open_steps == 0)[..., None]


class _Unrolled(FeatureModel):
    """The columns of a whole sequence, and the parameters of all its steps' models."""

    def __init__(self, models: Sequence[FeatureModel], steps: Training, length: int) -> None:
        self.models, self.name, self.inference = models, models[-1].name, models[-1].inference
        columns = unrolled_columns(steps.schema, range(length))
        self.schema = Schema(columns, tuple(column.name for column in columns))
        self._missing = np.tile(steps.has_missing, length)

    @property
    def may_be_missing(self) -> np.ndarray:
        return self._missing

    def draws(self, count: int, seed: int) -> Params:
        """Separate fits are drawn independently, and one that serves twice is drawn alike."""
        last = len(self.models) - 1
        return tuple(
            model.draws(count, seed + (last if model is self.models[-1] else depth))
            for depth, model in enumerate(self.models)
        )

    def plug_in(self) -> Params:
        return tuple(model.plug_in() for model in self.models)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        raise TypeError("A sequence is drawn step by step, by a `Rollout`.")
