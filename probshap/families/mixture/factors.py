"""Compiled steps for the categorical part of a sample: condition on states, and draw the rest."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.cells import atom_count
from probshap.families.mixture.components import SAFE_FACTORS, Mixtures, Workspace, rescale, step
from probshap.families.mixture.lanes import LANES, item, load, store
from probshap.families.mixture.layout import Layout

# A member's role. A given column's role is replaced by its state, which is never negative.
GIVEN, WANTED, UNUSED = 0, -1, -2
_NONE = -3


class Known(NamedTuple):
    """The last query, by place in `columns`, and the levels of each factor that agree with it."""

    values: np.ndarray
    scores: np.ndarray
    states: np.ndarray
    places: np.ndarray  # Of each entry in `Workspace.order`.
    slots: np.ndarray  # The reverse, for given columns.
    levels: np.ndarray  # From each factor's `level_start`: those that agree best.
    agreeing: np.ndarray  # How many they are; zero for a factor of which nothing is given.
    drawn: np.ndarray

    @classmethod
    def sized(cls, layout: Layout, columns: int) -> "Known":
        values, scores = np.zeros((2, columns))
        states, places, slots = np.full((3, columns), _NONE)
        agreeing, drawn = np.zeros((2, len(layout.tied)), np.int64)
        levels = np.zeros(layout.level_start[-1], np.int64)
        return cls(values, scores, states, places, slots, levels, agreeing, drawn)


@step
def weigh_states(
    layout: Layout,
    columns: np.ndarray,
    mixtures: Mixtures,
    which: int,
    known: Known,
    work: Workspace,
) -> None:
    """Set `chance` from the given states."""
    _find_levels(layout, columns, known)
    count, origin = len(work.chance), which * len(known.levels)
    for k in range(0, count, LANES):
        store(work.chance, k, load(work.height, k))
    for f in range(len(known.agreeing)):
        first, agreeing = item(layout.level_start, f), item(known.agreeing, f)
        at = (origin + item(known.levels, first)) * count
        if agreeing == 1:
            for k in range(0, count, LANES):
                store(work.chance, k, load(work.chance, k) * load(mixtures.levels, at + k))
        elif agreeing:
            for k in range(0, count, LANES):
                total = load(mixtures.levels, at + k)
                for i in range(first + 1, first + agreeing):
                    other = (origin + item(known.levels, i)) * count
                    total = total + load(mixtures.levels, other + k)
                store(work.chance, k, load(work.chance, k) * total)
        if f % SAFE_FACTORS == SAFE_FACTORS - 1:
            rescale(work.chance)


@step
def _find_levels(layout: Layout, columns: np.ndarray, known: Known) -> None:
    """An intervention can set states that no level combines. The closest levels stand in."""
    starts, tied = layout.level_start, False
    for f in range(len(known.agreeing)):
        known.agreeing[f] = 0
    for p in range(len(columns)):
        j, state = item(columns, p), item(known.states, p)
        f = item(layout.factor, j)
        if f < 0 or state < 0:
            continue
        first, size = item(starts, f), item(starts, f + 1) - item(starts, f)
        if layout.tied[f]:
            # Until all its columns are read, a tied factor's entries count each level's misses.
            misses, again = known.levels[first : first + size], item(known.agreeing, f)
            offset, tied = item(layout.state_start, j), True
            for level in range(size):
                missed = item(layout.states, offset + level) != state
                misses[level] = (misses[level] if again else 0) + missed
        else:
            known.levels[np.uintp(first)] = first + state
        known.agreeing[np.uintp(f)] = 1
    for f in range(len(known.agreeing) * tied):
        if layout.tied[f] and known.agreeing[f]:
            levels, fewest, found = known.levels[starts[f] : starts[f + 1]], len(columns), 0
            for level in range(len(levels)):
                fewest = min(fewest, levels[level])
            for level in range(len(levels)):
                if levels[level] == fewest:
                    levels[found] = starts[f] + level
                    found += 1
            known.agreeing[f] = found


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
    first, agreeing, count = layout.level_start[f], known.agreeing[f], chances.shape[1]
    if not agreeing:
        for level in range(first, layout.level_start[f + 1]):
            u -= item(chances, level * count + k)
            if u < 0:
                break
        return level
    levels, total = known.levels[first : first + agreeing], 0.0
    for level in levels:
        total += item(chances, level * count + k)
    u *= total
    for level in levels:
        u -= item(chances, level * count + k)
        if u < 0:
            break
    return level
