"""Time as the causal order: one step's chain graph, and its repetition along a sequence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families import FeatureModel, Query, Step, Stream
from probshap.families.base import Params
from probshap.programs import ChainProgram, InterventionSampler
from probshap.programs.sampling import Notes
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
        self.impute_unseen = _UnseenImputer(model.features)
        # If the step is one confounded component, drawing its set members too avoids factorising a
        # covariance for each mask.
        alone = len(self.steps) == 1 and self.steps[0].confounded
        self.draws_all = alone and model.features.factorises

    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[list[jax.Array], Notes]:
        step = np.s_[self.now : -1]
        drawn = self.advance(params, row[: self.now], row[step], present[step], stream)
        return [*jnp.unstack(row[: self.now]), *jnp.unstack(drawn), row[-1]], {}

    def advance(
        self,
        params: Params,
        history: jax.Array,
        cells: jax.Array,
        is_set: jax.Array,
        stream: Stream,
    ) -> jax.Array:
        """The step after `history`, where the features in the mask `is_set` take their `cells`."""
        carried = self.model.carried
        if carried.any():
            cells = jnp.where(carried & ~is_set, history[-self.width :], cells)
            is_set = is_set | carried
        window = self.impute_unseen(jnp.concatenate([history, cells, jnp.zeros(1)]))
        mask = carried if self.draws_all else is_set
        present = jnp.concatenate([np.ones(self.now, bool), mask, np.ones(1, bool)])
        sample, _ = super().intervene(params, window, present, stream)
        drawn = jnp.stack(sample[self.now : -1])
        return jnp.where(is_set, cells, jnp.where(self.model.always_missing, jnp.nan, drawn))

    def in_use(self, present: np.ndarray) -> np.ndarray:
        used = super().in_use(present)
        return used | (used.any(axis=1, keepdims=True) & self.draws_all)


class _UnseenImputer:
    """Puts a typical value in place of a category or missing cell unseen at that lag in training.

    For example, an event that only ever ends a sequence never occurs in a lagged column.
    """

    def __init__(self, features: FeatureModel) -> None:
        assert features.training is not None
        columns = features.schema.columns
        self.has_levels = np.array([column.has_levels for column in columns])
        codes = np.r_[np.arange(max(len(column.levels) for column in columns) + 1), np.nan]
        self.unseen = features.unseen(np.repeat(codes[:, None], len(columns), axis=1))
        cells = features.training.matrix
        self.typical = np.nanquantile(cells, 0.5, axis=0, method="lower")
        for j in np.flatnonzero(self.has_levels):
            self.typical[j] = np.bincount(cells[~np.isnan(cells[:, j]), j].astype(int)).argmax()

    def __call__(self, window: jax.Array) -> jax.Array:
        unseen: jax.Array | bool = False
        if self.has_levels.any():
            codes = jnp.clip(window, 0, len(self.unseen) - 2).astype(int)
            unseen = jnp.asarray(self.unseen)[codes, np.arange(len(codes))] & self.has_levels
        return jnp.where(
            jnp.where(jnp.isnan(window), self.unseen[-1], unseen), self.typical, window
        )


class Rollout(InterventionSampler):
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
        cells, is_set = row.reshape(self.length, -1), self._set_cells(present)

        def advance(depth: int, history: jax.Array, step: tuple) -> tuple[jax.Array, jax.Array]:
            t, cells, is_set, u = step
            step_stream = replace(stream, u=u, key=jax.random.fold_in(stream.key, t))
            drawn = self.programs[depth].advance(params[depth], history, cells, is_set, step_stream)
            return jnp.concatenate([history, drawn])[self.width :], drawn

        # The latest steps tend to matter most, so they take the first Sobol dimensions.
        history, opening, remaining = jnp.zeros(self.lags * self.width), [], self.uniforms
        for t, program in enumerate(self.programs[:-1]):
            u = stream.u[remaining - program.uniforms : remaining]
            remaining = remaining - program.uniforms
            history, drawn = advance(t, history, (t, cells[t], is_set[t], u))
            opening.append(drawn)
        times = jnp.arange(self.lags, self.length)
        u = stream.u[:remaining].reshape(len(times), self.programs[-1].uniforms)[::-1]
        steps = times, cells[self.lags :], is_set[self.lags :], u
        _, later = jax.lax.scan(partial(advance, self.lags), history, steps)
        return jnp.concatenate([*opening, later.ravel()]), {}

    def in_use(self, present: np.ndarray) -> np.ndarray:
        is_set, parts = self._set_cells(present), []
        for t in reversed(range(self.length)):
            program = self.programs[min(t, self.lags)]
            parts.append(program.in_use(np.pad(is_set[:, t], [(0, 0), (program.now, 1)])))
        return np.hstack(parts)

    def _set_cells[Mask: (np.ndarray, jax.Array)](self, present: Mask) -> Mask:
        """The cells that need no drawing: (..., steps, features)."""
        is_set = present.reshape(*present.shape[:-1], self.length, self.width)
        if self.causal:
            return is_set
        # Once all later cells are present, their samples are never used.
        open_steps = (~is_set.all(axis=-1))[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return is_set & (open_steps == 0)[..., None]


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
        """Separate fits get independent draws. Steps that share a fit also share its draws."""
        last = len(self.models) - 1
        return tuple(
            model.draws(count, seed + (last if model is self.models[-1] else depth))
            for depth, model in enumerate(self.models)
        )

    def plug_in(self) -> Params:
        return tuple(model.plug_in() for model in self.models)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        raise TypeError("A sequence is drawn step by step, by a `Rollout`.")
