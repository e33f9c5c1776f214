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
    batches,
    pick_in_groups,
    question,
)
from probshap.tables import Training

MOST_CELLS = 100_000
MOST_NUMBERS = 32
# A rule such as "these columns add up to 1" is believed once this many rows obey it.
_ROWS_FOR_A_RULE = 50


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
        for column, own in zip(training.schema.columns, levels, strict=True):
            if not column.has_levels and len(own) > MOST_NUMBERS:
                raise ValueError(
                    f"The 'categorical' family cannot take column {column.name!r}, which holds "
                    f"{len(own)} different numbers. Bin it, or use the default family."
                )
        if (cells := prod(map(len, levels))) > MOST_CELLS:
            raise ValueError(
                f"The 'categorical' family cannot take these columns, whose joint table has "
                f"{cells:,} cells; the most is {MOST_CELLS:,}. Use the default family."
            )
        return JointTable(training, levels, self.prior)


class JointTable(FeatureModel):
    """`table` lists every combination, and the parameters are their log probabilities."""

    name = "categorical"
    effort = 2.5  # Other probabilities pick other cells, so little noise cancels between draws.

    def __init__(self, training: Training, levels: list[np.ndarray], prior: float) -> None:
        self.levels, self.sizes = levels, np.array([len(own) for own in levels])
        self.strides = np.cumulative_prod(self.sizes[::-1], include_initial=True)[-2::-1]
        codes = np.array(list(map(np.searchsorted, levels, training.matrix.T)))
        weights = training.weights / len(training)
        margins = (np.bincount(own, weights) for own in codes)
        base = reduce(np.kron, margins)
        cells = np.arange(len(base)) // self.strides[:, None] % self.sizes[:, None]
        if training.effective_size >= _ROWS_FOR_A_RULE:
            base *= np.where(_obeys_linear_rules(cells.T, np.unique(codes, axis=1).T), 1, 1e-12)
        counts = np.bincount(self.strides @ codes, weights, len(base)) * training.effective_size
        self.concentration = counts + prior * base / base.sum()
        self.table = np.column_stack(list(map(np.take, levels, cells)))
        self.schema, self.cache = training.schema, LRUCache()

    def plug_in(self) -> Params:
        return np.log(self.concentration / self.concentration.sum())

    def draws(self, count: int, seed: int) -> Params:
        # Gamma(a) is Gamma(a + 1) * Uniform**(1 / a), whose logarithm survives a tiny `a`.
        first, second = np.random.default_rng(seed).spawn(2)
        a, shape = self.concentration, (count, len(self.concentration))
        logs = np.log(first.gamma(a + 1, size=shape)) - second.exponential(size=shape) / a
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        known = np.column_stack(list(map(np.isin, matrix.T, self.levels)))
        return np.where(np.isnan(matrix), super().unseen(matrix), ~known)

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        (masks, x), out = question(query), jax.ShapeDtypeStruct((), jnp.int32)
        row = on_host(partial(self._pick, query.step), out, params, masks, x, stream.u[0])
        return jnp.asarray(self.table[:, query.step.columns])[row]

    def _pick(self, step: Step, out: np.ndarray, *arrays: np.ndarray) -> None:
        out[:] = 0
        for batch in batches(step, out, *arrays):
            groups = partial(self._groups, batch.given)
            levels, sizes, start, rows = self.cache.get(batch.given.tobytes(), groups)
            group = _locate(batch, levels, sizes)
            pick_in_groups(batch, group, batch.u[batch.samples], start, rows, True)

    def _groups(self, given: np.ndarray) -> tuple[np.ndarray, ...]:
        """The given columns' values, and the cells in the order of those."""
        cells = np.arange(len(self.table))
        levels, key = np.full((len(given), self.sizes.max()), np.nan), np.zeros_like(cells)
        for i, j in enumerate(given):
            levels[i, : self.sizes[j]] = self.levels[j]
            key = key * self.sizes[j] + cells // self.strides[j] % self.sizes[j]
        start = np.arange(0, len(cells) + 1, len(cells) // self.sizes[given].prod(), dtype=np.int32)
        return levels, self.sizes[given], start, np.argsort(key, kind="stable").astype(np.int32)


def _obeys_linear_rules(cells: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Which cells keep every linear identity of the seen ones, as one-hot columns and copies do."""
    shifted = (seen - seen[0]).astype(float)
    rules = null_space(shifted.T @ shifted, rcond=1e-13)
    return (np.abs((cells - seen[0]) @ rules) < 1e-6).all(axis=1)


@kernel
def _locate(batch: MaskGroup, levels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Number each sample's combination of given values. A blank is its column's last level."""
    x, places, queries = batch.x, batch.places, batch.samples
    group = np.zeros(len(queries), np.int32)
    for sample, query in enumerate(queries):
        for i in range(len(places)):
            value, code = x[query, places[i]], 0
            for level in range(1, sizes[i]):
                code += value > (levels[i, level - 1] + levels[i, level]) / 2
            group[sample] = group[sample] * sizes[i] + (sizes[i] - 1 if np.isnan(value) else code)
    return group
