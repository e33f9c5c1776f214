"""Games that differ only in which components are confounded, and so share work.

They run one compiled program, with the flags as data. A flag matters only to a coalition that
sets some but not all of its component, so most coalition values are shared too.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families import FeatureModel, Query, Step, Stream
from probshap.families.base import Params
from probshap.games.base import Request, Values
from probshap.games.metering import Meter
from probshap.games.sampled import SampledGame
from probshap.predictors import Predictor
from probshap.programs import ChainProgram

_MEMO_BYTES = 2**29


class SharedWork:
    """Makes games on one feature model, for one predictor, that pool what they can."""

    def __init__(self, features: FeatureModel, seed: int) -> None:
        self.features, self.seed = _Shielded(features), seed
        self.first: dict[tuple[Step, ...], SampledGame] = {}
        self.memo: dict[Any, Values] = {}
        self.held = 0

    def game(self, steps: Sequence[Step]) -> SampledGame:
        plain = tuple(replace(step, confounded=False) for step in steps)
        if plain not in self.first:
            self.first[plain] = SampledGame(ChainProgram(self.features, plain), self.seed)
        return _SharingGame(self, self.first[plain], steps)


class _SharingGame(SampledGame):
    def __init__(self, work: SharedWork, plain: SampledGame, steps: Sequence[Step]) -> None:
        super().__init__(plain.source, plain.seed)
        self.work, self.plain, self.steps = work, plain, steps
        self.staged = plain.staged  # type: ignore[method-assign]
        confounded = [j for step in steps if step.confounded for j in step.columns]
        self.shield = np.isin(np.arange(len(work.features.schema)), confounded)

    def parameters(self, request: Request) -> Params:
        return self.plain.parameters(request), np.tile(self.shield, (request.draw_count, 1))

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, meter: Meter
    ) -> Values:
        keys, memo = self._keys(predictor, rows, request), self.work.memo
        known = np.array([key in memo for key in keys])
        meter.tick(len(rows) * self.predictions(request.take(known), predictor))
        found = {}
        if len(new := np.flatnonzero(~known)):
            values = super().evaluate(predictor, rows, request.take(new), meter)
            found = {keys[c]: values.take(slice(i, i + 1)) for i, c in enumerate(new)}
            if (held := self.work.held + values.mean.nbytes + values.noise.nbytes) <= _MEMO_BYTES:
                self.work.held = held
                memo.update(found)
        return Values.join([found.get(key) or memo[key] for key in keys], len(rows))

    def _keys(self, predictor: Predictor, rows: np.ndarray, request: Request) -> list[Any]:
        """For each coalition, everything that decides its values."""
        present = request.present & ~request.unseen
        shielded = np.zeros_like(present)
        for step in self.steps:
            own = present[:, step.columns]
            shielded[:, step.columns] = own & ~own.all(axis=1, keepdims=True) & step.confounded
        common = (
            self.plain,
            predictor.outputs,
            hashlib.sha256(rows.tobytes()).digest(),
            None if request.draws is None else request.draws.tobytes(),
            request.frozen,
            request.schedule,
        )
        each = np.c_[request.present, request.shown, shielded, request.start, request.stop]
        return [(common, entry.tobytes()) for entry in each]


class _Shielded(FeatureModel):
    """Draws take a further parameter: a mask of the set columns that inform no sibling."""

    def __init__(self, inner: FeatureModel) -> None:
        self.inner, self.schema, self.training = inner, inner.schema, inner.training
        self.name, self.effort = inner.name, inner.effort
        self.factorises, self.additive = inner.factorises, inner.additive

    @property
    def constants(self) -> dict[int, float]:
        return self.inner.constants

    def draws(self, count: int, seed: int) -> Params:
        return self.inner.draws(count, seed)

    def plug_in(self) -> Params:
        return self.inner.plug_in()

    def uniforms(self, step: Step) -> int:
        return self.inner.uniforms(step)

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        own, shield = params
        if len(query.step.columns) > 1:
            fixed = query.fixed & ~shield[query.step.columns[0]]
            query = replace(query, fixed=fixed, values=jnp.where(fixed, query.values, 0))
        return self.inner.draw(own, query, stream)
