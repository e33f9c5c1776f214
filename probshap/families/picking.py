"""Pick rows of a table in compiled loops, for all the samples that share a mask at once."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.kernels import kernel
from probshap.families.base import Query, Step

# The rows of `Batch.at`.
DRAW, QUERY, UNIFORM, OUT = range(4)


class Batch(NamedTuple):
    """Samples that share a mask.

    Attributes
    ----------
    given, wanted
        The columns to condition on and to draw, in order.
    places, x
        Where the given columns stand among a step's parents and members, and the values of those.
    weights
        (draws, table rows).
    at
        For each sample, its entry in `weights`, `x`, `u` and `out`. Neighbours mostly agree.
    """

    given: np.ndarray
    wanted: np.ndarray
    places: np.ndarray
    weights: np.ndarray
    x: np.ndarray
    u: np.ndarray
    out: np.ndarray
    at: np.ndarray

    @property
    def key(self) -> tuple[bytes, bytes]:
        return self.given.tobytes(), self.wanted.tobytes()


def question(query: Query) -> tuple[jax.Array, jax.Array]:
    """The `masks` and `x` of `batches`."""
    masks = jnp.stack([query.fixed, query.absent])
    return masks, jnp.concatenate([query.parent_values, query.values])


def batches(step: Step, out: np.ndarray, at: np.ndarray, *arrays: np.ndarray) -> Iterator[Batch]:
    """Sort out what `on_host` passes. `arrays` are `masks`, `weights`, `x` and `u`."""
    masks, weights, x, u = arrays
    groups = defaultdict(list)
    for i, mask in enumerate(masks):
        groups[mask.tobytes()].append(i)
    for mask, own in groups.items():
        given, wanted, places = _read_mask(step, mask)
        if len(wanted):
            samples = np.concatenate([at[i] for i in own], axis=1) if own[1:] else at[own[0]]
            yield Batch(given, wanted, places, weights, x, u, out, samples)


@lru_cache(maxsize=8192)
def _read_mask(step: Step, mask: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    fixed, absent = np.frombuffer(mask, dtype=bool).reshape(2, -1)
    known = np.array([*step.parents, *step.columns])
    places = np.flatnonzero(np.concatenate([np.ones(len(step.parents), bool), fixed]))
    places = places[np.argsort(known[places])]
    return known[places], np.sort(np.array(step.columns)[absent]), places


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
