"""Draw some columns of a mixture given others, in one compiled loop over all samples.

Neighbouring samples mostly share their mask, and often their given values. The loop redoes only
what has changed, which array code cannot do: a missing parent changes the mask of one sample.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from probshap.families.mixture.components import (
    SAFE_FACTORS,
    Mixtures,
    Workspace,
    choose,
    deviation,
    expected_score,
    factorise,
    kernel,
    rescale,
    step,
    weigh,
)
from probshap.families.mixture.lanes import LANES, load, store
from probshap.families.mixture.layout import Layout
from probshap.families.mixture.margins import Rounding

# A member's role. A given column's role is replaced by its state, which is never negative.
GIVEN, WANTED, UNUSED = 0, -1, -2
_NONE = -3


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
    places: np.ndarray
    misses: np.ndarray
    fewest: np.ndarray
    drawn: np.ndarray


def draw_batch(
    layout: Layout, columns: np.ndarray, _: Any, out: Any, mixtures: Mixtures, queries: Queries
) -> None:
    """The callback. `columns` lists parents, then members; the buffers broadcast to `out`."""
    out = np.asarray(out)
    batch = out.shape[:-1]
    steps = np.array([_steps(array.shape[: len(batch)]) for array in (mixtures.weight, *queries)])
    mixtures = Mixtures(*(_flat(array, len(batch)) for array in mixtures))
    queries = Queries(*(_flat(array, len(batch)) for array in queries))
    known = _Known(
        *np.zeros((2, len(columns))),
        *np.full((2, len(columns)), _NONE),
        np.zeros(layout.level_start[-1], np.int64),
        *np.zeros((2, len(layout.level_start) - 1), np.int64),
    )
    work = Workspace.sized(len(columns), mixtures.weight.shape[1], layout.noise)
    samples = out if out.dtype == np.float64 else np.empty(out.shape)
    cursor = np.array((1, *batch)), steps, np.zeros(len(steps), np.int64)
    flat = samples.reshape(-1, out.shape[-1])
    _draw_all(layout, columns, mixtures, queries, *cursor, known, work, flat)
    if samples is not out:
        out[...] = samples


def _flat(buffer: Any, axes: int) -> np.ndarray:
    """A read-only float64 view with the leading `axes` as one, so that one signature serves."""
    array = np.asarray(buffer).astype(np.float64, order="C", copy=False)
    array = array.reshape(prod(array.shape[:axes]), *array.shape[axes:])
    array.flags.writeable = False
    return array


def _steps(shape: tuple[int, ...]) -> list[int]:
    """How far each batch axis, after one of length 1, moves through an array that broadcasts."""
    steps, size = [], 1
    for length in reversed((1, *shape)):
        steps.append(size if length > 1 else 0)
        size *= length
    return steps[::-1]


@kernel
def _draw_all(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    queries: Queries,
    shape: np.ndarray,
    steps: np.ndarray,
    at: np.ndarray,
    known: _Known,
    work: Workspace,
    out: np.ndarray,
) -> None:
    parents, members = queries.parent_values.shape[1], out.shape[1]
    given = total = which = np.intp(-1)
    for sample in range(len(out)):
        _advance(sample, shape, steps, at)
        free = 0
        for m in range(members):
            free += queries.roles[at[3], m] == WANTED
            out[sample, m] = 0.0
        if free == 0:
            continue

        new_mask = which != at[0]
        new_states = new_values = new_mask
        which = at[0]
        for p in range(len(columns)):
            own, value = p >= parents, 0.0
            state = int(queries.roles[at[3], p - parents]) if own else GIVEN
            if state == GIVEN:
                value = (
                    queries.values[at[2], p - parents] if own else queries.parent_values[at[1], p]
                )
                if known.states[p] >= 0 and value == known.values[p]:
                    continue
                state, new_values = _state(layout, columns[p], value), True
                if state == _atom_count(layout, columns[p]):
                    known.scores[p] = _score(layout, columns[p], value)
            if state != known.states[p]:
                new_mask |= layout.coordinate[columns[p]] >= 0
                new_states = new_values = True
            known.states[p], known.values[p] = state, value

        if new_mask:
            given, total = _arrange(layout, columns, known, work)
            factorise(mixtures, which, given, total, work)
        if new_states:
            _weigh_states(layout, columns, mixtures, which, known, work)
        if new_values:
            for i in range(given):
                work.scores[i] = known.scores[known.places[i]]
            weigh(mixtures, which, given, work)

        k = choose(queries.uniforms[at[5], members], work)
        for i in range(given, total):
            p = known.places[i]
            work.scores[i] = queries.normals[at[4], p - parents]
            centre = expected_score(mixtures, which, k, i, given, work)
            score = centre + deviation(k, i, given, work)
            out[sample, p - parents] = _value(layout, columns[p], score, centre if given else 0.0)
        if len(known.drawn):
            uniforms = queries.uniforms[at[5]]
            _draw_states(layout, columns, mixtures.levels[which], k, uniforms, known, out[sample])


@step
def _advance(sample: int, shape: np.ndarray, steps: np.ndarray, at: np.ndarray) -> None:
    """Point `at` to this sample's entry in each argument, using `steps[:, 0]` to count down."""
    last = len(shape) - 1
    if steps[0, 0] > 0:
        steps[0, 0] -= 1
        for a in range(len(at)):
            at[a] += steps[a, last]
        return
    steps[0, 0] = shape[last] - 1
    for a in range(len(at)):
        at[a] = 0
    for axis in range(last, 0, -1):
        sample, index = divmod(sample, shape[axis])
        for a in range(len(at)):
            at[a] += index * steps[a, axis]


@step
def _atom_count(layout: Layout, j: int) -> int:
    return layout.atom_start[j + 1] - layout.atom_start[j]


@step
def _below(values: np.ndarray, start: int, size: int, target: float) -> int:
    """The last of `size` sorted values that does not exceed `target`, or else the first."""
    while size > 1:
        half = size >> 1
        start += half * (values[np.uintp(start + half)] <= target)
        size -= half
    return start


@step
def _state(layout: Layout, j: int, value: float) -> int:
    """A column that has no scale takes a new number for the nearest that it knows."""
    start, size = layout.atom_start[j], _atom_count(layout, j)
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
    values, scores, start = layout.knots[0], layout.knots[1], layout.knot_start[j]
    at = _below(values, start, layout.knot_start[j + 1] - start - 1, value)
    slope = (scores[at + 1] - scores[at]) / (values[at + 1] - values[at])
    return min(max(scores[at] + (value - values[at]) * slope, -1e6), 1e6)


@step
def _value(layout: Layout, j: int, score: float, centre: float) -> float:
    """Samples leave the training range only as far as their conditional mean takes them."""
    values, scores = layout.knots[0], layout.knots[1]
    first, last = layout.knot_start[j], layout.knot_start[j + 1] - 1
    if layout.rounding[j] == Rounding.TO_KNOT:
        return values[_below(layout.knots[2], first, last + 1 - first, score)]
    low, high = scores[first], scores[last]
    score = min(max(score, min(low, 2 * centre - low)), max(high, 2 * centre - high))
    at = _below(scores, first, last - first, score)
    share = (score - scores[at]) / (scores[at + 1] - scores[at])
    value = values[at + 1] if share == 1 else values[at] + share * (values[at + 1] - values[at])
    value = min(max(value, layout.limits[j, 0]), layout.limits[j, 1])
    return np.floor(value + 0.5) if layout.rounding[j] == Rounding.TO_INTEGER else value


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
    for k in range(0, count, LANES):
        store(work.chance, k, load(work.height, k))
    for f in range(len(known.fewest)):
        known.fewest[f] = _NONE
    for p in range(len(columns)):
        f, state = layout.factor[columns[p]], known.states[p]
        if f >= 0 and state >= 0:
            offset, again = layout.state_start[columns[p]] - starts[f], known.fewest[f] != _NONE
            fewest = len(columns)
            for level in range(starts[f], starts[f + 1]):
                misses[level] = again * misses[level] + (layout.states[offset + level] != state)
                fewest = min(fewest, misses[level])
            known.fewest[f] = fewest
    for f in range(len(known.fewest)):
        if known.fewest[f] != _NONE:
            for k in range(0, count, LANES):
                store(work.running, k, 0.0)
            for level in range(starts[f], starts[f + 1]):
                if misses[level] == known.fewest[f]:
                    at = (which * len(misses) + level) * count
                    for k in range(0, count, LANES):
                        store(
                            work.running, k, load(work.running, k) + load(mixtures.levels, at + k)
                        )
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
    parents, spare = len(columns) - len(out), len(out)
    for f in range(len(known.drawn)):
        known.drawn[f] = _NONE
    for m in range(len(out)):
        j = columns[parents + m]
        f, scaled = layout.factor[j], layout.coordinate[j] >= 0
        spare += f >= 0 and scaled
        if f < 0 or known.states[parents + m] != WANTED:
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
