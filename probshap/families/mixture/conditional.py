"""Draw some columns of a mixture given others, in one compiled loop over all samples.

Neighbouring samples mostly share their mask, and often their given values. The loop redoes only
what has changed, which array code cannot do: a missing parent changes the mask of one sample.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from probshap.families.host import bare
from probshap.families.mixture.cells import atom_count, score_of, state_of, value_of
from probshap.families.mixture.components import (
    Mixtures,
    Workspace,
    choose,
    draw_score,
    factorise,
    step,
    weigh,
)
from probshap.families.mixture.factors import GIVEN, WANTED, Known, draw_states, weigh_states
from probshap.families.mixture.lanes import item
from probshap.families.mixture.layout import Layout

# What differs from the last sample. Each means redoing more than the one before.
_NOTHING, _VALUE, _STATE, _MASK = range(4)
# A squared Mahalanobis distance of this, plus two a coordinate, has a chance below 1 in 50,000.
_FAR = 20.0
# The size, in standard deviations, that a slope is taken to have if the data cannot show it.
_PLAUSIBLE_SLOPE = 0.5


class Queries(NamedTuple):
    """What differs between samples. Uniforms are for the members, the component and the atoms."""

    parent_values: Any
    values: Any
    roles: Any
    normals: Any
    uniforms: Any


def draw_batch(
    layout: Layout, columns: np.ndarray, _: Any, out: Any, mixtures: Mixtures, queries: Queries
) -> None:
    """The callback. `columns` lists members, then parents; the buffers broadcast to `out`."""
    out = np.asarray(out)
    batch, members = out.shape[:-1], out.shape[-1]
    shapes = tuple(array.shape[: len(batch)] for array in (mixtures.weight, *queries))
    entries, strides = _runs(shapes)
    mixtures = Mixtures(*(_flat(array, len(batch)) for array in mixtures))
    queries = Queries(*(_flat(array, len(batch)) for array in queries))
    known = Known.sized(layout, len(columns))
    work = Workspace.sized(len(columns), mixtures.weight.shape[1], layout.noise)
    samples = out if out.dtype == np.float64 else np.zeros(out.shape)
    runs = samples.reshape(len(entries), -1, members)
    _draw_all(layout, columns, mixtures, queries, entries, strides, known, work, runs)
    if samples is not out:
        out[...] = samples


def _flat(buffer: Any, axes: int) -> np.ndarray:
    """A read-only float64 view with the leading `axes` as one, so that one signature serves."""
    array = np.asarray(buffer).astype(np.float64, order="C", copy=False)
    array = array.reshape(prod(array.shape[:axes]), *array.shape[axes:])
    array.flags.writeable = False
    return array


@lru_cache(maxsize=16)
def _runs(shapes: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, np.ndarray]:
    """Cut a batch into runs that share their mixture, values and roles.

    Returns the entry of each argument at which each run starts, and its stride within runs.
    """
    mixture, _, values, roles, *_ = shapes
    if any(shape[-1:] != (1,) for shape in (mixture, values, roles)):
        shapes = tuple((*shape, 1) for shape in shapes)
    firsts = (np.arange(0, prod(shape), shape[-1]).reshape(shape[:-1]) for shape in shapes)
    entries = np.stack(np.broadcast_arrays(*firsts), axis=-1).reshape(-1, len(shapes))
    return np.ascontiguousarray(entries), np.array([int(shape[-1] > 1) for shape in shapes])


@bare
def _draw_all(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    queries: Queries,
    entries: np.ndarray,
    strides: np.ndarray,
    known: Known,
    work: Workspace,
    out: np.ndarray,
) -> None:
    """A run of samples starts at `entries` of each argument, and moves on by `strides`."""
    runs, length, members = out.shape
    parents, uniforms = len(columns) - members, queries.uniforms.shape[1]
    given = total = which = np.intp(-1)
    for run in range(runs):
        mixture, at_parents, at_values, at_roles, at_normals, at_uniforms = entries[run]
        wanted = False
        for m in range(members):
            wanted |= queries.roles[at_roles, m] == WANTED
        if not wanted:
            continue
        change: Any = np.intp(_MASK if mixture != which else _NOTHING)
        which = mixture
        for m in range(members):
            role, value = int(queries.roles[at_roles, m]), queries.values[at_values, m]
            change = max(change, _read(layout, columns, m, role, value, known))
        start: Any = np.intp(0) if change else given

        for sample in range(length):
            for p in range(members, len(columns)):
                value = item(queries.parent_values, at_parents * parents + p - members)
                news = _read(layout, columns, p, np.intp(GIVEN), value, known)
                if news != _NOTHING:
                    change, start = max(change, news), min(start, item(known.slots, p))
            if change == _MASK:
                given, total = _arrange(layout, columns, known, work)
                factorise(mixtures, which, given, total, work)
                start = 0
            if change >= _STATE:
                weigh_states(layout, columns, mixtures, which, known, work)
            if change:
                for i in range(start, given):
                    work.scores[i] = item(known.scores, item(known.places, i))
                weigh(start, given, work)
            change, start = _NOTHING, given

            k = choose(item(queries.uniforms, at_uniforms * uniforms + members), work)
            doubt = _doubt(mixtures.weight[which, k] * layout.size, k, given, work)
            for i in range(given, total):
                m = item(known.places, i)
                normal = item(queries.normals, at_normals * members + m)
                score, centre = draw_score(k, i, given, normal, doubt, work)
                out[run, sample, m] = value_of(
                    layout, item(columns, m), score, centre * (given > 0)
                )
            if len(known.drawn):
                chances, u = mixtures.levels[which], queries.uniforms[at_uniforms]
                draw_states(layout, columns, chances, k, u, known, out[run, sample])
            at_parents += strides[1]
            at_normals += strides[4]
            at_uniforms += strides[5]


@step
def _read(
    layout: Layout, columns: np.ndarray, p: int, role: int, value: float, known: Known
) -> int:
    """Take note of one column, and say how much that changes."""
    j, before = item(columns, p), item(known.states, p)
    state = role
    if role == GIVEN:
        if before >= 0 and value == item(known.values, p):
            return _NOTHING
        known.values[p], state = value, state_of(layout, j, value)
        if state == atom_count(layout, j):
            known.scores[p] = score_of(layout, j, value)
    if state == before:
        return _VALUE if state == atom_count(layout, j) else _NOTHING
    known.states[p] = state
    return _MASK if item(layout.coordinate, j) >= 0 else _STATE


@step
def _doubt(rows: float, k: int, given: int, work: Workspace) -> float:
    """How far sampling error in component `k`'s slopes outweighs what slopes can plausibly do.

    It is zero unless the given values lie where the component has next to no mass. There, when two
    parents nearly copy each other, undamped slopes are noise magnified a hundredfold.
    """
    count = len(work.chance)
    excess = -item(work.exponents, given * count + k) - (2 * given + _FAR)
    if excess <= 0:
        return 0.0
    distance = 0.0
    for i in range(given):
        distance += (item(work.scores, i) - item(work.means, i * count + k)) ** 2
    return excess / ((rows + 2) * distance * _PLAUSIBLE_SLOPE**2)


@step
def _arrange(layout: Layout, columns: np.ndarray, known: Known, work: Workspace) -> tuple[int, int]:
    """List the coordinates that are given, then those to draw. A given atom is neither."""
    given = total = 0
    for wanted in range(2):
        given = total
        for p in range(len(columns)):
            j = columns[p]
            if not wanted:
                known.slots[p] = total
            state = WANTED if wanted else atom_count(layout, j)
            if layout.coordinate[j] >= 0 and known.states[p] == state:
                work.order[total], known.places[total] = layout.coordinate[j], p
                total += 1
    return given, total
