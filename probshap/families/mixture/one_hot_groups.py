"""Find the columns whose states rule one another out, such as the columns of a one-hot code."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

# Exact relations are looked for among this many indicators, from the columns with fewest states.
_MOST_INDICATORS = 1500
# A state that this many rows hold does not coincide with another column's by chance.
_COMMON = 5


def one_hot_groups(states: np.ndarray, flags: np.ndarray) -> list[np.ndarray]:
    """Partition columns into groups that must be drawn as one.

    Parameters
    ----------
    states
        Rows by columns of codes 0, 1, ...
    flags
        Which columns are yes-or-no, with code 1 for yes.
    """
    labels = _exact_relations(states)
    alone = np.bincount(labels)[labels] == 1
    for members in _exclusive_sets(states, np.flatnonzero(flags & alone)):
        labels[members] = labels[members[0]]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _exact_relations(states: np.ndarray) -> np.ndarray:
    """Label the columns, alike where their indicators are linearly dependent.

    That covers full one-hot codes, copies, and a column that is a function of another. The
    projection onto the null space of the indicators' covariance is zero between unrelated sets.
    """
    rows, width = states.shape
    sizes = states.max(axis=0, initial=0)
    order = np.argsort(sizes, kind="stable")
    sizes[order[np.cumsum(sizes[order]) > min(_MOST_INDICATORS, rows // 2)]] = 0
    if np.count_nonzero(sizes) < 2:
        return np.arange(width)
    row, column = np.nonzero(states * (sizes > 0))
    place = (np.cumsum(sizes) - sizes)[column] + states[row, column] - 1
    indicators = sparse.csr_array((np.ones(len(row)), (row, place)), shape=(rows, sizes.sum()))
    totals = indicators.sum(axis=0)
    scatter = (indicators.T @ indicators).toarray() - np.outer(totals, totals) / rows
    spread, directions = np.linalg.eigh(scatter)
    null = directions[:, spread < 1e-6]
    owner = np.repeat(np.arange(width), sizes)
    first, second = np.nonzero(np.abs(null @ null.T) > 1e-7)
    links = np.zeros((width, width), bool)
    links[owner[first], owner[second]] = True
    effects = np.split(null @ np.random.default_rng(0).normal(size=null.shape[1]), np.cumsum(sizes))
    real = np.array([_beyond_chance(states[:, j], effects[j]) for j in range(width)])
    return connected_components(links & real & real[:, None], directed=False)[1]


def _beyond_chance(states: np.ndarray, effects: np.ndarray) -> bool:
    """Whether a column's part in the relations is more than a coincidence of rare values.

    `effects` is what each state after the first adds to a random one of the relations. A row
    that holds the only 97 of one column and the only 3 of another makes an exact relation too.
    """
    if not len(effects):
        return False
    counts, (_, group) = np.bincount(states), np.unique_inverse(np.r_[0, effects].round(6))
    moved = counts[group != np.bincount(group, counts).argmax()]
    return bool((moved >= _COMMON).any() or 2 * moved.sum() >= len(states) - counts.max())


def _exclusive_sets(states: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """Sets of flags of which no row has two: one-hot codes that lack their first column."""
    sets: list[tuple[list[int], np.ndarray]] = []
    for j in columns:
        on = states[:, j] == 1
        apart = [(members, used) for members, used in sets if not used[on].any()]
        if apart:
            members, used = max(apart, key=lambda entry: entry[1].sum())
            members.append(j)
            used |= on
        else:
            sets.append(([j], on))
    return [members for members, _ in sets]
