"""Find the columns whose states constrain one another, such as the columns of a one-hot code."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

# Exact relations are looked for among this many indicators, from the columns with fewest states.
_MAX_INDICATORS = 1500
# A state with at least this many rows is unlikely to coincide with another column's by chance.
_MIN_STATE_ROWS = 5


def one_hot_groups(states: np.ndarray, binary: np.ndarray) -> list[np.ndarray]:
    """Partition columns into groups that must be drawn as one.

    Parameters
    ----------
    states
        Rows by columns of codes 0, 1, ...
    binary
        A mask of the binary columns, whose code 1 means yes.
    """
    labels = _exact_relations(states)
    alone = np.bincount(labels)[labels] == 1
    for members in _exclusive_sets(states, np.flatnonzero(binary & alone)):
        labels[members] = labels[members[0]]
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _exact_relations(states: np.ndarray) -> np.ndarray:
    """A label for each column, shared by the columns whose indicators are linearly dependent.

    That covers full one-hot codes, copies, and a column that is a function of another. The
    projection onto the null space of the indicators' covariance is zero between unrelated sets.
    """
    rows, width = states.shape
    sizes = states.max(axis=0, initial=0)
    order = np.argsort(sizes, kind="stable")
    sizes[order[np.cumsum(sizes[order]) > min(_MAX_INDICATORS, rows // 2)]] = 0
    if np.count_nonzero(sizes) < 2:
        return np.arange(width)
    row, column = np.nonzero(states * (sizes > 0))
    indicator = (np.cumsum(sizes) - sizes)[column] + states[row, column] - 1
    indicators = sparse.csr_array((np.ones(len(row)), (row, indicator)), shape=(rows, sizes.sum()))
    totals = indicators.sum(axis=0)
    scatter = (indicators.T @ indicators).toarray() - np.outer(totals, totals) / rows
    eigenvalues, directions = np.linalg.eigh(scatter)
    null = directions[:, eigenvalues < 1e-6]
    owner = np.repeat(np.arange(width), sizes)
    first, second = np.nonzero(np.abs(null @ null.T) > 1e-7)
    links = np.zeros((width, width), bool)
    links[owner[first], owner[second]] = True
    effects = np.split(null @ np.random.default_rng(0).normal(size=null.shape[1]), np.cumsum(sizes))
    genuine = np.array([_is_more_than_chance(states[:, j], effects[j]) for j in range(width)])
    return connected_components(links & genuine & genuine[:, None], directed=False)[1]


def _is_more_than_chance(states: np.ndarray, effects: np.ndarray) -> bool:
    """Whether a column's part in the relations is more than a coincidence of rare values.

    `effects` holds the coefficient of each state after the first, in a random combination of the
    relations. The test is needed because a row with the only 97 of one column and the only 3 of
    another also makes an exact relation.
    """
    if not len(effects):
        return False
    counts, (_, group) = np.bincount(states), np.unique_inverse(np.r_[0, effects].round(6))
    involved = counts[group != np.bincount(group, counts).argmax()]
    return bool(
        (involved >= _MIN_STATE_ROWS).any() or 2 * involved.sum() >= len(states) - counts.max()
    )


def _exclusive_sets(states: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """Sets of mutually exclusive binary columns: one-hot codes without their first column."""
    sets: list[tuple[list[int], np.ndarray]] = []
    for j in columns:
        on = states[:, j] == 1
        compatible = [(members, used) for members, used in sets if not used[on].any()]
        if compatible:
            members, used = max(compatible, key=lambda entry: entry[1].sum())
            members.append(j)
            used |= on
        else:
            sets.append(([j], on))
    return [members for members, _ in sets]
