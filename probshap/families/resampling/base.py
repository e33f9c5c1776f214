"""The base class of the families that resample training rows near the given values."""

from abc import abstractmethod
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from probshap.common.cache import LRUCache
from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.host_callback import on_host
from probshap.families.resampling.bias_correction import BiasCorrection
from probshap.families.resampling.row_order import RowOrder
from probshap.families.resampling.weighted_row_sampling import (
    MaskGroup,
    group_by_mask,
    masks_and_values,
)
from probshap.tables import Training


class ResamplingParams(NamedTuple):
    """One posterior draw, in float32. Each field is a separate source of uncertainty.

    Attributes
    ----------
    weights
        Bayesian bootstrap weights of the rows.
    smoothing
        What decides which rows are near: a choice of kernel width, or weights of the trees.
    noise
        Standard normal numbers for the regression coefficients of the bias correction.
    """

    weights: np.ndarray
    smoothing: np.ndarray
    noise: np.ndarray


class ResampledRows(FeatureModel):
    """A sample is a training row, chosen by a subclass and then corrected for bias."""

    inference = "Bayesian bootstrap"
    effort = 2.5  # Different weights select different rows, so little noise cancels between draws.

    def __init__(self, training: Training, shift: bool) -> None:
        self.schema, self.table = training.schema, training.matrix
        self.weights = training.weights.astype(np.float32)
        self.row_order, self.cache = RowOrder(training), LRUCache()
        self.correction = BiasCorrection(training, shift, self.cache)

    @abstractmethod
    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        """One draw of `ResamplingParams.smoothing`, or the plug-in value if `rng` is None."""

    @abstractmethod
    def choose_rows(self, group: MaskGroup, smoothing: np.ndarray) -> None:
        """Write each sample's row to `group.out`."""

    def plug_in(self) -> Params:
        noise = np.zeros(self.correction.noise_size, np.float32)
        return ResamplingParams(self.weights, self.smoothing(None).astype(np.float32), noise)

    def draws(self, count: int, seed: int) -> Params:
        weight_rng, smoothing_rng, noise_rng = np.random.default_rng(seed).spawn(3)
        return ResamplingParams(
            weight_rng.standard_exponential((count, len(self.weights)), np.float32) * self.weights,
            np.array([self.smoothing(smoothing_rng) for _ in range(count)], np.float32),
            noise_rng.standard_normal((count, self.correction.noise_size), np.float32),
        )

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        masks, x = masks_and_values(query)
        out = jax.ShapeDtypeStruct(query.values.shape, x.dtype)
        return on_host(partial(self._fill, query.step), out, params, masks, x, stream.u[0])

    def _fill(
        self, step: Step, out: np.ndarray, params: ResamplingParams, *arrays: np.ndarray
    ) -> None:
        weights, smoothing, noise = params
        out[:] = 0
        for group in group_by_mask(step, np.empty(len(out), np.int32), weights, *arrays):
            self.choose_rows(group, smoothing)
            self.correction.write_rows(group, step.columns, noise, out)
