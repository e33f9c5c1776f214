"""Draw some columns of a mixture given others, in one compiled loop over all samples.

Neighbouring samples mostly share their mask, and often their given values. The loop redoes only
what has changed, which array code cannot do: a missing parent changes the mask of one sample.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from probshap.families.host import bare
from probshap.families.mixture.cells import atom_count, score_of, state_of, value_of
from probshap.families.mixture.components import (
    Mixtures,
    Workspace,
    choose,
    draw_score,
    step,
    weigh,
)
from probshap.families.mixture.factorisations import Factorisations, begin, recall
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
    layout: Layout, columns: np.ndarray, out: np.ndarray, at: np.ndarray, *arguments: Any
) -> None:
    """For `on_host`, whose `arguments` are `Mixtures` and then the fields of `Queries`.

    `columns` lists a step's members, then its parents.
    """
    if out.dtype != np.float64:  # A user's own call of the program.
        wide, *arguments = jax.tree.map(lambda a: np.asarray(a, np.float64), (out, *arguments))
        draw_batch(layout, columns, wide, at, *arguments)
        out[...] = wide
        return
    mixtures, queries = arguments[0], Queries(*arguments[1:])
    coordinates = int((layout.coordinate[columns] >= 0).sum())
    work = Workspace.sized(coordinates, mixtures.weight.shape[1], layout.noise)
    known, kept = (
        Known.sized(layout, len(columns)),
        Factorisations.of(layout, columns, out.shape[1], work),
    )
    _draw_all(layout, columns, mixtures, queries, at, known, kept, work, out)


@bare
def _draw_all(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    queries: Queries,
    at: np.ndarray,
    known: Known,
    kept: Factorisations,
    work: Workspace,
    out: np.ndarray,
) -> None:
    """One mixture after another, so that its parameters stay in the processor's cache."""
    members = out.shape[1]
    parents, uniforms = len(columns) - members, queries.uniforms.shape[1]
    given: Any = np.intp(0)
    total = start = given
    wanted = False
    for which in range(len(at)):
        begin(mixtures, which, kept, layout.noise)
        change: Any = np.intp(_MASK)
        last_values = last_roles = np.intp(-1)
        for sample in range(at.shape[2]):
            at_values, at_roles = np.intp(at[which, 1, sample]), np.intp(at[which, 2, sample])
            if at_values != last_values or at_roles != last_roles:
                last_values, last_roles, wanted = at_values, at_roles, False
                for m in range(members):
                    role = np.intp(item(queries.roles, at_roles * members + m))
                    value = item(queries.values, at_values * members + m)
                    wanted |= role == WANTED
                    news = _read(layout, columns, m, role, value, known)
                    if news != _NOTHING:
                        change, start = max(change, news), 0
            if not wanted:
                continue

            at_parents = np.intp(at[which, 0, sample]) * parents - members
            for p in range(members, len(columns)):
                value = item(queries.parent_values, at_parents + p)
                news = _read(layout, columns, p, np.intp(GIVEN), value, known)
                if news != _NOTHING:
                    change, start = max(change, news), min(start, item(known.slots, p))
            if change == _MASK:
                given, total = _arrange(layout, columns, kept.steady, known, work)
                work, start = recall(mixtures, which, given, total, kept, work), 0
            if change >= _STATE:
                weigh_states(layout, columns, mixtures, which, known, work)
            if change:
                for i in range(start, given):
                    work.scores[i] = item(known.scores, item(known.places, i))
                weigh(start, given, work)
            change, start = _NOTHING, given

            at_normals, at_uniforms = np.intp(at[which, 3, sample]), np.intp(at[which, 4, sample])
            own = out[at[which, 5, sample]]
            k = choose(item(queries.uniforms, at_uniforms * uniforms + members), work)
            doubt = _doubt(mixtures.weight[which, k] * layout.size, k, given, work)
            for i in range(given, total):
                m = item(known.places, i)
                normal = item(queries.normals, at_normals * members + m)
                score, centre = draw_score(k, i, given, normal, doubt, work)
                own[m] = value_of(layout, item(columns, m), score, centre * (given > 0))
            if len(known.drawn):
                chances, u = mixtures.levels[which], queries.uniforms[at_uniforms]
                draw_states(layout, columns, chances, k, u, known, own)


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
def _arrange(
    layout: Layout, columns: np.ndarray, steady: np.ndarray, known: Known, work: Workspace
) -> tuple[int, int]:
    """List the steady coordinates, the other given ones, and those to draw. An atom is neither."""
    given = total = 0
    for turn in range(3):
        given = total
        for p in range(len(columns)):
            if steady[p] != (turn == 0):
                continue
            j = columns[p]
            if turn < 2:
                known.slots[p] = total
            state = WANTED if turn == 2 else atom_count(layout, j)
            if layout.coordinate[j] >= 0 and known.states[p] == state:
                work.order[total], known.places[total] = layout.coordinate[j], p
                total += 1
    return given, total
