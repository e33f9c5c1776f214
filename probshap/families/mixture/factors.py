"""Compiled steps for the categorical part of a sample: condition on states, and draw the rest."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.cells import atom_count
from probshap.families.mixture.components import SAFE_FACTORS, Mixtures, Workspace, rescale, step
from probshap.families.mixture.lanes import LANES, load, store
from probshap.families.mixture.layout import Layout

# A member's role. A given column's role is replaced by its state, which is never negative.
GIVEN, WANTED, UNUSED = 0, -1, -2
_NONE = -3


class Known(NamedTuple):
    """The last query, by place in `columns`; and for each level, how many states contradict it."""

    values: np.ndarray
    scores: np.ndarray
    states: np.ndarray
    places: np.ndarray  # Of each entry in `Workspace.order`.
    slots: np.ndarray  # The reverse, for given columns.
    misses: np.ndarray
    fewest: np.ndarray  # The fewest misses in each factor; for a factor of one column, its level.
    drawn: np.ndarray

    @classmethod
    def sized(cls, layout: Layout, columns: int) -> "Known":
        values, scores = np.zeros((2, columns))
        states, places, slots = np.full((3, columns), _NONE)
        fewest, drawn = np.zeros((2, len(layout.tied)), np.int64)
        misses = np.zeros(layout.level_start[-1], np.int64)
        return cls(values, scores, states, places, slots, misses, fewest, drawn)


@step
def weigh_states(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    which: int,
    known: Known,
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
def draw_states(
    layout: Layout,
    columns: np.ndarray,
    chances: np.ndarray,
    k: int,
    uniforms: np.ndarray,
    known: Known,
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
        if state < atom_count(layout, j):
            out[m] = layout.atoms[layout.atom_start[j] + state]


@step
def _draw_level(layout: Layout, f: int, chances: np.ndarray, k: int, u: float, known: Known) -> int:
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
