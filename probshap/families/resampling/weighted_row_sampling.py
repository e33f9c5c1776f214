"""Weighted sampling of a table's rows, for all the samples that share a mask at once."""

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
    """The samples that condition on the same columns and draw the same columns.

    Attributes
    ----------
    given, wanted
        The columns to condition on and to draw, in increasing order.
    positions, x
        The positions of the given columns among a step's parents and members, and each sample's
        values of those parents and members.
    weights
        The weight of each row of the table: (draws, rows).
    draws, u, out
        Each sample's posterior draw, its uniform number, and the row that is chosen for it.
    samples
        This group's entries in `draws`, `x`, `u` and `out`. Consecutive samples usually have the
        same draw and the same values.
    """

    given: np.ndarray
    wanted: np.ndarray
    positions: np.ndarray
    weights: np.ndarray
    draws: np.ndarray
    x: np.ndarray
    u: np.ndarray
    out: np.ndarray
    samples: np.ndarray

    @property
    def key(self) -> tuple[bytes, bytes]:
        return self.given.tobytes(), self.wanted.tobytes()


def masks_and_values(query: Query) -> tuple[jax.Array, jax.Array]:
    """A query as the arrays `masks` and `x` that `group_by_mask` takes."""
    masks = jnp.stack([query.fixed, query.absent])
    return masks, jnp.concatenate([query.parent_values, query.values])


def group_by_mask(step: Step, out: np.ndarray, *arrays: np.ndarray) -> Iterator[MaskGroup]:
    """Group the samples of `on_host` by mask. `arrays` are weights, draws, masks, `x` and `u`."""
    weights, draws, masks, x, u = arrays
    masks = masks.reshape(len(masks), -1)
    keys = masks.view(f"S{masks.shape[1]}")[:, 0]
    changes = (np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()
    groups = defaultdict(list)
    for start, stop in pairwise([0, *changes, len(masks)]):
        groups[masks[start].tobytes()].append(np.arange(start, stop))
    for mask, runs in groups.items():
        given, wanted, positions = _read_mask(step, mask)
        if len(wanted):
            samples = np.concatenate(runs)
            yield MaskGroup(given, wanted, positions, weights, draws, x, u, out, samples)


@lru_cache(maxsize=8192)
def _read_mask(step: Step, mask: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `given`, `wanted` and `positions` of a `MaskGroup`."""
    fixed, absent = np.frombuffer(mask, dtype=bool).reshape(2, -1)
    known = np.array([*step.parents, *step.columns])
    positions = np.flatnonzero(np.concatenate([np.ones(len(step.parents), bool), fixed]))
    positions = positions[np.argsort(known[positions])]
    return known[positions], np.sort(np.array(step.columns)[absent]), positions


@kernel(inline="always")
def update_given(given: np.ndarray, x: np.ndarray, sample: int, positions: np.ndarray) -> bool:
    """Copy a sample's given values into `given`, and say whether any of them changed."""
    changed = False
    for i in range(len(positions)):
        value = x[sample, positions[i]]
        changed |= value != given[i] and not (np.isnan(value) and np.isnan(given[i]))
        given[i] = value
    return changed


@kernel
def sample_within_strata(
    group: MaskGroup,
    stratum: np.ndarray,
    u: np.ndarray,
    start: np.ndarray,
    rows: np.ndarray,
    log_weights: bool,
) -> None:
    """Draw a row for each sample from its stratum, `rows[start[stratum]:start[stratum + 1]]`.

    A stratum's cumulative weights are computed only when a sample needs them. With `log_weights`,
    the group's weights are logarithms.
    """
    weights, draws, out = group.weights, group.draws, group.out
    cumulative, summed_for_draw = np.empty(len(rows)), np.full(len(start), -1, np.int32)
    for turn, sample in enumerate(group.samples):
        draw, index = draws[sample], stratum[turn]
        low, high = start[index], start[index + 1]
        if summed_for_draw[index] != draw:
            summed_for_draw[index], running, largest = draw, 0.0, -np.inf
            if log_weights:
                for i in range(low, high):
                    largest = max(largest, weights[draw, rows[i]])
            for i in range(low, high):
                weight = weights[draw, rows[i]]
                if log_weights:
                    weight = np.exp(weight - largest) if weight > largest - 40 else 0.0
                running += weight
                cumulative[i] = running
        target, size = min(u[turn], 1 - 1e-12) * cumulative[high - 1], high - low
        while size > 1:
            half = size >> 1
            low += half * (cumulative[low + half - 1] <= target)
            size -= half
        out[sample] = rows[low]
