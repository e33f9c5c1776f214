"""What the families share whose samples are whole rows of a table, picked in compiled loops."""

from abc import abstractmethod
from collections import defaultdict
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.host import on_host
from probshap.families.memo import Memo
from probshap.kernels import kernel
from probshap.tables import Schema

# The rows of `Batch.at`.
DRAW, QUERY, UNIFORM, OUT = range(4)


class Batch(NamedTuple):
    """Samples that share a mask.

    Attributes
    ----------
    weights
        (draws, table rows).
    x, places
        Values of a step's parents and members, and where the given ones stand among them.
    at
        For each sample, its entry in `weights`, `x`, `u` and `out`. Neighbours mostly agree.
    """

    weights: np.ndarray
    x: np.ndarray
    places: np.ndarray
    u: np.ndarray
    out: np.ndarray
    at: np.ndarray


class RowPicker(FeatureModel):
    """A sample is a row of `table`, and the parameters are a weight for each row."""

    inference = "Bayesian bootstrap"

    def __init__(self, schema: Schema, table: np.ndarray, weights: np.ndarray) -> None:
        self.schema, self.table, self.weights = schema, table, weights
        self.memo = Memo()

    @abstractmethod
    def pick(self, given: tuple[int, ...], wanted: tuple[int, ...], batch: Batch) -> None:
        """Write each sample's row to `batch.out`. Both lists of columns are sorted."""

    def plug_in(self) -> Params:
        return self.weights

    def draws(self, count: int, seed: int) -> Params:
        shape, rng = (count, len(self.weights)), np.random.default_rng(seed)
        return (rng.exponential(size=shape) * self.weights).astype(self.weights.dtype)

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        step = query.step
        x = jnp.concatenate([query.parent_values, query.values])
        masks = jnp.stack([query.fixed, query.absent])
        out = jax.ShapeDtypeStruct((), jnp.int32)
        row = on_host(partial(self._pick_all, step), out, masks, params, x, stream.u[0])
        return jnp.asarray(self.table[:, step.columns])[row]

    def _pick_all(self, step: Step, out: np.ndarray, at: np.ndarray, *arrays: np.ndarray) -> None:
        masks, weights, x, u = arrays
        out[:] = 0
        groups = defaultdict(list)
        for i, mask in enumerate(masks):
            groups[mask.tobytes()].append(i)
        for mask, own in groups.items():
            given, wanted, places = _read_mask(step, mask)
            if wanted:
                samples = np.concatenate([at[i] for i in own], axis=1) if own[1:] else at[own[0]]
                self.pick(given, wanted, Batch(weights, x, places, u, out, samples))


@lru_cache(maxsize=8192)
def _read_mask(step: Step, mask: bytes) -> tuple[tuple[int, ...], tuple[int, ...], np.ndarray]:
    fixed, absent = np.frombuffer(mask, dtype=bool).reshape(2, -1)
    known = np.array([*step.parents, *step.columns])
    places = np.flatnonzero(np.concatenate([np.ones(len(step.parents), bool), fixed]))
    places = places[np.argsort(known[places])]
    wanted = np.sort(np.array(step.columns)[absent])
    return tuple(known[places].tolist()), tuple(wanted.tolist()), places


@kernel
def pick_in_groups(
    batch: Batch, group: np.ndarray, u: np.ndarray, start: np.ndarray, rows: np.ndarray, logs: bool
) -> None:
    """Pick from each sample's group, which is `rows[start[group]:start[group + 1]]`.

    A group's weights are added up only when a sample needs them. With `logs` they are logarithms.
    """
    weights, at, out = batch.weights, batch.at, batch.out
    total, summed_for = np.empty(len(rows)), np.full(len(start), -1, np.int32)
    for sample in range(len(group)):
        draw, own = at[DRAW, sample], group[sample]
        low, high = start[own], start[own + 1]
        if summed_for[own] != draw:
            summed_for[own], running, top = draw, 0.0, -np.inf
            if logs:
                for i in range(low, high):
                    top = max(top, weights[draw, rows[i]])
            for i in range(low, high):
                weight = weights[draw, rows[i]]
                if logs:
                    weight = np.exp(weight - top) if weight > top - 40 else 0.0
                running += weight
                total[i] = running
        target, size = min(u[sample], 1 - 1e-12) * total[high - 1], high - low
        while size > 1:
            half = size >> 1
            low += half * (total[low + half - 1] <= target)
            size -= half
        out[at[OUT, sample]] = rows[low]
