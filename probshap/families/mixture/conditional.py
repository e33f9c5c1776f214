"""Draw some columns of a mixture given others, in one compiled loop over all samples.

Neighbouring samples mostly share their mask, and often their given values. The loop redoes only
what has changed, which array code cannot do: a missing parent changes the mask of one sample.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from probshap.families.mixture.components import (
    SAFE_FACTORS,
    Mixtures,
    Workspace,
    choose,
    draw_score,
    factorise,
    kernel,
    rescale,
    step,
    weigh,
)
from probshap.families.mixture.lanes import LANES, either, item, load, store
from probshap.families.mixture.layout import Layout
from probshap.families.mixture.margins import Rounding

# A member's role. A given column's role is replaced by its state, which is never negative.
GIVEN, WANTED, UNUSED = 0, -1, -2
_NONE = -3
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


class _Known(NamedTuple):
    """The last query, by place in `columns`; and for each level, how many states contradict it."""

    values: np.ndarray
    scores: np.ndarray
    states: np.ndarray
    places: np.ndarray  # Of each entry in `Workspace.order`.
    slots: np.ndarray  # The reverse, for given columns.
    misses: np.ndarray
    fewest: np.ndarray  # The fewest misses in each factor; for a factor of one column, its level.
    drawn: np.ndarray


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
    known = _Known(
        *np.zeros((2, len(columns))),
        *np.full((3, len(columns)), _NONE),
        np.zeros(layout.level_start[-1], np.int64),
        *np.zeros((2, len(layout.level_start) - 1), np.int64),
    )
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


@kernel
def _draw_all(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    queries: Queries,
    entries: np.ndarray,
    strides: np.ndarray,
    known: _Known,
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
        change = np.intp(_MASK if mixture != which else _NOTHING)
        which = mixture
        for m in range(members):
            role, value = int(queries.roles[at_roles, m]), queries.values[at_values, m]
            change = max(change, _read(layout, columns, m, role, value, known))
        start = np.intp(0) if change else given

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
                _weigh_states(layout, columns, mixtures, which, known, work)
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
                out[run, sample, m] = _value(layout, item(columns, m), score, centre * (given > 0))
            if len(known.drawn):
                chances, u = mixtures.levels[which], queries.uniforms[at_uniforms]
                _draw_states(layout, columns, chances, k, u, known, out[run, sample])
            at_parents += strides[1]
            at_normals += strides[4]
            at_uniforms += strides[5]


@step
def _read(
    layout: Layout, columns: np.ndarray, p: int, role: int, value: float, known: _Known
) -> int:
    """Take note of one column, and say how much that changes."""
    j, before = item(columns, p), item(known.states, p)
    state = role
    if role == GIVEN:
        if before >= 0 and value == item(known.values, p):
            return _NOTHING
        known.values[p], state = value, _state(layout, j, value)
        if state == _atom_count(layout, j):
            known.scores[p] = _score(layout, j, value)
    if state == before:
        return _VALUE if state == _atom_count(layout, j) else _NOTHING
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
def _atom_count(layout: Layout, j: int) -> int:
    return item(layout.atom_start, j + 1) - item(layout.atom_start, j)


@step
def _below(values: np.ndarray, start: int, size: int, target: float) -> int:
    """The last of `size` sorted values that does not exceed `target`, or else the first."""
    while size > 1:
        half = size >> 1
        start = either(item(values, start + half) <= target, start + half, start)
        size -= half
    return start


@step
def _state(layout: Layout, j: int, value: float) -> int:
    """A column that has no scale takes a new number for the nearest that it knows."""
    start, size = item(layout.atom_start, j), _atom_count(layout, j)
    if size == 0 or np.isnan(value):
        return max(size - 1, 0)
    at = _below(layout.atoms, start, size, value)
    if layout.coordinate[j] >= 0:
        return at - start if layout.atoms[at] == value else size
    if at + 1 < start + size and layout.atoms[at + 1] - value < value - layout.atoms[at]:
        at += 1
    return at - start


@step
def _score(layout: Layout, j: int, value: float) -> float:
    values, scores, slopes = layout.knots[0], layout.knots[1], layout.knots[3]
    first, last = item(layout.knot_start, j), item(layout.knot_start, j + 1) - 1
    at = _below(values, first, last - first, value)
    return min(max(item(scores, at) + (value - item(values, at)) / item(slopes, at), -1e6), 1e6)


@step
def _value(layout: Layout, j: int, score: float, centre: float) -> float:
    """Samples leave the training range only as far as their conditional mean takes them."""
    values, scores, slopes = layout.knots[0], layout.knots[1], layout.knots[3]
    first, last = item(layout.knot_start, j), item(layout.knot_start, j + 1) - 1
    rounding = item(layout.rounding, j)
    if rounding == Rounding.TO_KNOT:
        return item(values, _below(layout.knots[2], first, last + 1 - first, score))
    low, high = item(values, first), item(values, last)
    if centre < item(scores, first):
        low = max(low + 2 * (centre - scores[first]) * slopes[first], layout.limits[j, 0])
    elif centre > item(scores, last):
        high = min(high + 2 * (centre - scores[last]) * slopes[last - 1], layout.limits[j, 1])
    at = _below(scores, first, last - first, score)
    value = min(max(item(values, at) + (score - item(scores, at)) * item(slopes, at), low), high)
    return np.floor(value + 0.5) if rounding == Rounding.TO_INTEGER else value


@step
def _arrange(
    layout: Layout, columns: np.ndarray, known: _Known, work: Workspace
) -> tuple[int, int]:
    """List the coordinates that are given, then those to draw. A given atom is neither."""
    given = total = 0
    for wanted in range(2):
        given = total
        for p in range(len(columns)):
            j = columns[p]
            if not wanted:
                known.slots[p] = total
            state = WANTED if wanted else _atom_count(layout, j)
            if layout.coordinate[j] >= 0 and known.states[p] == state:
                work.order[total], known.places[total] = layout.coordinate[j], p
                total += 1
    return given, total


@step
def _weigh_states(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    which: int,
    known: _Known,
    work: Workspace,
) -> None:
    """Set `chance` from the given states.

    An intervention can set states that no level combines. The levels closest to them stand in.
    """
    count, misses, starts = len(work.chance), known.misses, layout.level_start
    for f in range(len(known.fewest)):
        known.fewest[f] = _NONE
    for p in range(len(columns)):
        f, state = layout.factor[columns[p]], known.states[p]
        if f >= 0 and state >= 0:
            if not layout.tied[f]:
                known.fewest[f] = state
                continue
            offset, again = layout.state_start[columns[p]] - starts[f], known.fewest[f] != _NONE
            fewest = len(columns)
            for level in range(starts[f], starts[f + 1]):
                misses[level] = again * misses[level] + (layout.states[offset + level] != state)
                fewest = min(fewest, misses[level])
            known.fewest[f] = fewest

    for k in range(0, count, LANES):
        store(work.chance, k, load(work.height, k))
    for f in range(len(known.fewest)):
        fewest, tied = known.fewest[f], layout.tied[f]
        if fewest != _NONE:
            first = starts[f] if tied else starts[f] + fewest
            for k in range(0, count, LANES):
                store(work.running, k, 0.0)
            for level in range(first, starts[f + 1] if tied else first + 1):
                if not tied or misses[level] == fewest:
                    at = (which * len(misses) + level) * count
                    for k in range(0, count, LANES):
                        total = load(work.running, k) + load(mixtures.levels, at + k)
                        store(work.running, k, total)
            for k in range(0, count, LANES):
                store(work.chance, k, load(work.chance, k) * load(work.running, k))
        if f % SAFE_FACTORS == SAFE_FACTORS - 1:
            rescale(work.chance)


@step
def _draw_states(
    layout: Layout,
    columns: np.ndarray,
    chances: np.ndarray,
    k: int,
    uniforms: np.ndarray,
    known: _Known,
    out: np.ndarray,
) -> None:
    """Draw each factor's level once, and write the atoms that it holds over `out`."""
    spare = len(out)
    for f in range(len(known.drawn)):
        known.drawn[f] = _NONE
    for m in range(len(out)):
        j = columns[m]
        f, scaled = layout.factor[j], layout.coordinate[j] >= 0
        spare += f >= 0 and scaled
        if f < 0 or known.states[m] != WANTED:
            continue
        if known.drawn[f] == _NONE:
            u = uniforms[spare if scaled else m]
            known.drawn[f] = _draw_level(layout, f, chances, k, u, known)
        state = layout.states[layout.state_start[j] + known.drawn[f] - layout.level_start[f]]
        if state < _atom_count(layout, j):
            out[m] = layout.atoms[layout.atom_start[j] + state]


@step
def _draw_level(
    layout: Layout, f: int, chances: np.ndarray, k: int, u: float, known: _Known
) -> int:
    first, stop, fewest = layout.level_start[f], layout.level_start[f + 1], known.fewest[f]
    if fewest != _NONE:
        total = 0.0
        for level in range(first, stop):
            total += chances[level, k] * (known.misses[level] == fewest)
        u *= total
    drawn = first
    for level in range(first, stop):
        if fewest == _NONE or known.misses[level] == fewest:
            drawn, u = level, u - chances[level, k]
            if u < 0:
                break
    return drawn
