"""What the families share whose samples are whole rows of a table, picked in compiled loops."""

from abc import abstractmethod
from collections import defaultdict
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.memo import Memo
from probshap.tables import Schema

kernel = partial(numba.njit, cache=True, nogil=True, error_model="numpy")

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
        # Unlike `pure_callback`, this copies nothing and keeps float64 on XLA's own threads.
        call = buffer_callback(partial(self._pick_all, step), out, vmap_method="expand_dims")
        return jnp.asarray(self.table[:, step.columns])[call(masks, params, x, stream.u[0])]

    def _pick_all(self, step: Step, _: Any, out: Any, *buffers: Any) -> None:
        out = np.asarray(out)
        out[...] = 0
        arrays = [np.asarray(buffer) for buffer in buffers]
        at = _entries(out.shape, *(array.shape[: out.ndim] for array in arrays))
        types = (bool, self.weights.dtype, np.float64, np.float64)
        masks, weights, x, u = (_flat(a, out.ndim, t) for a, t in zip(arrays, types, strict=True))
        groups = defaultdict(list)
        for i, mask in enumerate(masks):
            groups[mask.tobytes()].append(i)
        for mask, own in groups.items():
            given, wanted, places = _read_mask(step, mask)
            if wanted:
                samples = np.concatenate([at[i] for i in own], axis=1) if own[1:] else at[own[0]]
                self.pick(given, wanted, Batch(weights, x, places, u, out.reshape(-1), samples))


@lru_cache(maxsize=8192)
def _read_mask(step: Step, mask: bytes) -> tuple[tuple[int, ...], tuple[int, ...], np.ndarray]:
    fixed, absent = np.frombuffer(mask, dtype=bool).reshape(2, -1)
    known = np.array([*step.parents, *step.columns])
    places = np.flatnonzero(np.concatenate([np.ones(len(step.parents), bool), fixed]))
    places = places[np.argsort(known[places])]
    wanted = np.sort(np.array(step.columns)[absent])
    return tuple(known[places].tolist()), tuple(wanted.tolist()), places


def _flat(array: np.ndarray, axes: int, dtype: Any) -> np.ndarray:
    """A read-only view with the leading `axes` as one, so that one compiled signature serves."""
    flat = np.ascontiguousarray(array, dtype).reshape(prod(array.shape[:axes]), *array.shape[axes:])
    flat.flags.writeable = False
    return flat


@lru_cache(maxsize=16)
def _entries(batch: tuple[int, ...], masks: tuple[int, ...], *shapes: Any) -> np.ndarray:
    """(masks, arrays, samples): each sample's entry in arrays that broadcast to `batch`."""
    order = np.argsort(np.array(masks, dtype=int) == 1, kind="stable")
    numbered = (
        np.arange(prod(shape), dtype=np.uint32).reshape(shape) for shape in (*shapes, batch)
    )
    spread = [np.broadcast_to(a, batch).transpose(order).reshape(prod(masks), -1) for a in numbered]
    return np.ascontiguousarray(np.stack(spread, axis=1))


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
