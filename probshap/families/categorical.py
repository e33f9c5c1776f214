"""A joint table of discrete columns, with an exact Dirichlet posterior."""

from dataclasses import dataclass
from functools import partial, reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import null_space

from probshap.common.cache import LRUCache
from probshap.common.checks import require_positive
from probshap.common.kernels import kernel
from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.host_callback import on_host
from probshap.families.resampling.weighted_row_sampling import (
    MaskGroup,
    group_by_mask,
    masks_and_values,
    sample_within_strata,
)
from probshap.tables import Training

MAX_CELLS = 100_000
MAX_DISTINCT_NUMBERS = 32
# From this many rows on, the prior keeps constraints such as "these columns add up to 1".
_MIN_ROWS_FOR_CONSTRAINTS = 50


@dataclass(frozen=True, kw_only=True)
class CategoricalFamily:
    """A probability for every combination of values, under a Dirichlet prior.

    Parameters
    ----------
    prior
        How many rows the prior is worth. It spreads them as if the columns were independent.

    Examples
    --------
    >>> import pandas as pd, probshap as ps
    >>> table = pd.DataFrame({"a": list("xyxy"), "b": [0, 1, 1, 1]})
    >>> ps.fit(table, CategoricalFamily(prior=2))
    <FeatureModel 'categorical' over 2 columns, exact posterior>
    """

    prior: float = 1.0

    def __post_init__(self) -> None:
        require_positive("prior", self.prior)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        levels = [np.unique(cells) for cells in training.matrix.T]
        for column, values in zip(training.schema.columns, levels, strict=True):
            if not column.has_levels and len(values) > MAX_DISTINCT_NUMBERS:
                raise ValueError(
                    f"The 'categorical' family cannot take column {column.name!r}, which holds "
                    f"{len(values)} different numbers. Bin it, or use the default family."
                )
        if (cells := prod(map(len, levels))) > MAX_CELLS:
            raise ValueError(
                f"The 'categorical' family cannot take these columns, whose joint table has "
                f"{cells:,} cells; the limit is {MAX_CELLS:,}. Use the default family."
            )
        return JointTable(training, levels, self.prior)


class JointTable(FeatureModel):
    """`table` lists every combination, and the parameters are their log probabilities."""

    name = "categorical"
    effort = 2.5  # Different draws select different cells, so little noise cancels between them.

    def __init__(self, training: Training, levels: list[np.ndarray], prior: float) -> None:
        self.levels, self.sizes = levels, np.array([len(column) for column in levels])
        self.strides = np.cumulative_prod(self.sizes[::-1], include_initial=True)[-2::-1]
        codes = np.array(list(map(np.searchsorted, levels, training.matrix.T)))
        weights = training.weights / len(training)
        margins = (np.bincount(column, weights) for column in codes)
        base = reduce(np.kron, margins)
        cells = np.arange(len(base)) // self.strides[:, None] % self.sizes[:, None]
        if training.effective_size >= _MIN_ROWS_FOR_CONSTRAINTS:
            allowed = _satisfies_linear_constraints(cells.T, np.unique(codes, axis=1).T)
            base *= np.where(allowed, 1, 1e-12)
        counts = np.bincount(self.strides @ codes, weights, len(base)) * training.effective_size
        self.concentration = counts + prior * base / base.sum()
        self.table = np.column_stack(list(map(np.take, levels, cells)))
        self.schema, self.cache = training.schema, LRUCache()

    def plug_in(self) -> Params:
        return np.log(self.concentration / self.concentration.sum())

    def draws(self, count: int, seed: int) -> Params:
        # Gamma(a) is Gamma(a + 1) * Uniform**(1 / a), whose logarithm is finite for tiny `a`.
        gamma_rng, uniform_rng = np.random.default_rng(seed).spawn(2)
        a, shape = self.concentration, (count, len(self.concentration))
        logs = np.log(gamma_rng.gamma(a + 1, size=shape)) - uniform_rng.exponential(size=shape) / a
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        known = np.column_stack(list(map(np.isin, matrix.T, self.levels)))
        return np.where(np.isnan(matrix), super().unseen(matrix), ~known)

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        masks, x = masks_and_values(query)
        out = jax.ShapeDtypeStruct((), jnp.int32)
        row = on_host(partial(self._sample_cells, query.step), out, params, masks, x, stream.u[0])
        return jnp.asarray(self.table[:, query.step.columns])[row]

    def _sample_cells(self, step: Step, out: np.ndarray, *arrays: np.ndarray) -> None:
        out[:] = 0
        for group in group_by_mask(step, out, *arrays):
            tables = partial(self._conditional_tables, group.given)
            levels, sizes, start, rows = self.cache.get(group.given.tobytes(), tables)
            combination = _number_combinations(group, levels, sizes)
            sample_within_strata(
                group, combination, group.u[group.samples], start, rows, log_weights=True
            )

    def _conditional_tables(self, given: np.ndarray) -> tuple[np.ndarray, ...]:
        """The given columns' levels, and the cells grouped by their combination of those levels."""
        cells = np.arange(len(self.table))
        levels, key = np.full((len(given), self.sizes.max()), np.nan), np.zeros_like(cells)
        for i, j in enumerate(given):
            levels[i, : self.sizes[j]] = self.levels[j]
            key = key * self.sizes[j] + cells // self.strides[j] % self.sizes[j]
        start = np.arange(0, len(cells) + 1, len(cells) // self.sizes[given].prod(), dtype=np.int32)
        return levels, self.sizes[given], start, np.argsort(key, kind="stable").astype(np.int32)


def _satisfies_linear_constraints(cells: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Which cells satisfy every linear identity of the observed ones, such as a one-hot code's."""
    shifted = (observed - observed[0]).astype(float)
    constraints = null_space(shifted.T @ shifted, rcond=1e-13)
    return (np.abs((cells - observed[0]) @ constraints) < 1e-6).all(axis=1)


@kernel
def _number_combinations(group: MaskGroup, levels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Number each sample's combination of given values. Missing is a column's last level."""
    x, positions, samples = group.x, group.positions, group.samples
    combination = np.zeros(len(samples), np.int32)
    for turn, sample in enumerate(samples):
        for i in range(len(positions)):
            value, code = x[sample, positions[i]], 0
            for level in range(1, sizes[i]):
                code += value > (levels[i, level - 1] + levels[i, level]) / 2
            if np.isnan(value):
                code = sizes[i] - 1
            combination[turn] = combination[turn] * sizes[i] + code
    return combination
