"""Pick rows of a table in compiled loops, for all the samples that share a mask at once."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.kernels import kernel
from probshap.families.base import Query, Step


class MaskGroup(NamedTuple):
    """Samples that share a mask.

    Attributes
    ----------
    given, wanted
        The columns to condition on and to draw, in order.
    places, x
        Where the given columns stand among a step's parents and members, and the values of those.
    weights
        (draws, table rows).
    samples
        This batch's entries in `draws`, `x`, `u` and `out`. Neighbours mostly have the same draw
        and the same values.
    """

    given: np.ndarray
    wanted: np.ndarray
    places: np.ndarray
    weights: np.ndarray
    draws: np.ndarray
    x: np.ndarray
    u: np.ndarray
    out: np.ndarray
    samples: np.ndarray

    @property
    def key(self) -> tuple[bytes, bytes]:
        return self.given.tobytes(), self.wanted.tobytes()


def question(query: Query) -> tuple[jax.Array, jax.Array]:
    """The `masks` and `x` of `batches`."""
    masks = jnp.stack([query.fixed, query.absent])
    return masks, jnp.concatenate([query.parent_values, query.values])


def batches(step: Step, out: np.ndarray, *arrays: np.ndarray) -> Iterator[MaskGroup]:
    """Group the samples of `on_host` by mask. `arrays` are weights, draws, masks, `x` and `u`."""
    weights, draws, masks, x, u = arrays
    masks = masks.reshape(len(masks), -1)
    keys = masks.view(f"S{masks.shape[1]}")[:, 0]
    changes = (np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()
    groups = defaultdict(list)
    for start, stop in pairwise([0, *changes, len(masks)]):
        groups[masks[start].tobytes()].append(np.arange(start, stop))
    for mask, runs in groups.items():
        given, wanted, places = _read_mask(step, mask)
        if len(wanted):
            yield MaskGroup(given, wanted, places, weights, draws, x, u, out, np.concatenate(runs))


@lru_cache(maxsize=8192)
def _read_mask(step: Step, mask: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    fixed, absent = np.frombuffer(mask, dtype=bool).reshape(2, -1)
    known = np.array([*step.parents, *step.columns])
    places = np.flatnonzero(np.concatenate([np.ones(len(step.parents), bool), fixed]))
    places = places[np.argsort(known[places])]
    return known[places], np.sort(np.array(step.columns)[absent]), places


@kernel(inline="always")
def update_given(given: np.ndarray, x: np.ndarray, sample: int, places: np.ndarray) -> bool:
    """Copy a sample's given values into `given`, and say whether any of them changed."""
    changed = False
    for i in range(len(places)):
        value = x[sample, places[i]]
        changed |= value != given[i] and not (np.isnan(value) and np.isnan(given[i]))
        given[i] = value
    return changed


@kernel
def pick_in_groups(
    batch: MaskGroup,
    group: np.ndarray,
    u: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    logs: bool,
) -> None:
    """Pick from each sample's group, which is `rows[start[group]:start[group + 1]]`.

    A group's weights are added up only when a sample needs them. With `logs` they are logarithms.
    """
    weights, draws, out = batch.weights, batch.draws, batch.out
    total, summed_for = np.empty(len(rows)), np.full(len(start), -1, np.int32)
    for turn, sample in enumerate(batch.samples):
        draw, own = draws[sample], group[turn]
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
        target, size = min(u[turn], 1 - 1e-12) * total[high - 1], high - low
        while size > 1:
            half = size >> 1
            low += half * (total[low + half - 1] <= target)
            size -= half
        out[sample] = rows[low]
