"""What the families share whose samples are copied from training rows near the given values."""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from probshap.common.cache import LRUCache
from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.embedding import Lineup
from probshap.families.host_callback import on_host
from probshap.families.resampling.bias_correction import Shift
from probshap.families.resampling.weighted_row_sampling import MaskGroup, batches, question
from probshap.tables import Training


class Draw(NamedTuple):
    """All three sources of doubt, in float32.

    Attributes
    ----------
    weights
        A Bayesian bootstrap of the rows.
    smoothing
        Which rows count as near: a kernel's width, or a choice of trees.
    noise
        Standard normal numbers for the regressions that shift the copies.
    """

    weights: np.ndarray
    smoothing: np.ndarray
    noise: np.ndarray


class CopiedRows(FeatureModel):
    """A sample is a training row that a subclass picks, shifted towards the given values."""

    inference = "Bayesian bootstrap"
    effort = 2.5  # Other weights pick other rows, so little noise cancels between draws.

    def __init__(self, training: Training, shift: bool) -> None:
        self.schema, self.table = training.schema, training.matrix
        self.weights = training.weights.astype(np.float32)
        self.lineup, self.cache = Lineup(training), LRUCache()
        self.shift = Shift(training, shift, self.cache)

    @abstractmethod
    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        """One draw's `Draw.smoothing`, or with None the plug-in's."""

    @abstractmethod
    def pick(self, batch: MaskGroup, smoothing: np.ndarray) -> None:
        """Write each sample's row to `batch.out`."""

    def plug_in(self) -> Params:
        noise = np.zeros(self.shift.noise_size, np.float32)
        return Draw(self.weights, self.smoothing(None).astype(np.float32), noise)

    def draws(self, count: int, seed: int) -> Params:
        first, second, third = np.random.default_rng(seed).spawn(3)
        return Draw(
            first.standard_exponential((count, len(self.weights)), np.float32) * self.weights,
            np.array([self.smoothing(second) for _ in range(count)], np.float32),
            third.standard_normal((count, self.shift.noise_size), np.float32),
        )

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        masks, x = question(query)
        out = jax.ShapeDtypeStruct(query.values.shape, x.dtype)
        return on_host(partial(self._fill, query.step), out, params, masks, x, stream.u[0])

    def _fill(self, step: Step, out: np.ndarray, params: Draw, *arrays: np.ndarray) -> None:
        weights, smoothing, noise = params
        out[:] = 0
        for batch in batches(step, np.empty(len(out), np.int32), weights, *arrays):
            self.pick(batch, smoothing)
            self.shift.copy(batch, step.columns, noise, out)
