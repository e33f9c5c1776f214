"""Solve the leaves' games for patterns of rows, in time that is linear in the rows.

At a split, a row's *pattern* is the set of players whose splits it failed on the way there, as a
mask, together with its direction at this split. Only patterns that occur are stored. For a split
with a leaf below it, the background's weights are added up by pattern, each pair of patterns is
solved once, and each explained row then looks up its results in that table.

Several weightings of the background, such as posterior draws, are the last axis of every array.
"""

from collections.abc import Callable

import numpy as np
from numpy import int64

from probshap.predictors.trees.leaf_games import LeafGames, quantities_on_path
from probshap.predictors.trees.pattern_tables import Tables, add_leaves, are_full
from probshap.predictors.trees.patterns import Path, extend_path
from probshap.predictors.trees.simd import kernel

MOST_ROWS = 2**13
MOST_PLAYERS_ON_PATH = 62


def add_by_patterns(
    games: LeafGames,
    roots: np.ndarray,
    depth: int,
    rows: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    first: int,
    report: Callable[[int], None],
) -> None:
    """Add to `out` (outputs, quantities, rows, weightings), from weighting number `first` on.

    `rows` and `background` are (inputs, rows), and `weights` is (background rows, weightings).
    `report` is told how many splits are done.
    """
    width = min(depth, len(games.targets.of_players))
    path = Path.empty(rows, background, depth, width)
    entries = len(out) * quantities_on_path(games.targets.kind, width)
    tables = Tables.empty(path, entries, weights.shape[1])
    stack, top = np.zeros((len(roots) + depth, 3), int64), len(roots)
    stack[:top, 0], stack[:top, 1] = roots[::-1], 1
    while top:
        top, visited = _search(games, stack, top, path, weights, out.shape[1], tables)
        tables.move_to(out.reshape(-1, *out.shape[2:]), first)
        report(visited)


@kernel
def _search(
    games: LeafGames,
    stack: np.ndarray,
    top: int,
    path: Path,
    weights: np.ndarray,
    quantities: int,
    tables: Tables,
) -> tuple[int, int]:
    """Visit splits depth first until the tables are full.

    `stack` holds (node, level, side of its parent). Return its new height, and the splits visited.
    """
    records, visited = games.nodes.records, 0
    while top and not are_full(tables):
        top, visited = top - 1, visited + 1
        node, level, side = stack[top, 0], stack[top, 1], stack[top, 2]
        extend_path(path, games.nodes, games.roles, node, level, side)
        left, has_leaf = int64(records[node]["left"]), False
        for child in range(left, left + 2):
            if records[child]["left"] == child:
                has_leaf = True
            else:
                stack[top, 0], stack[top, 1], stack[top, 2] = child, level + 1, child - left
                top += 1
        if has_leaf:
            add_leaves(tables, games, path, level, left, weights, quantities)
    return top, visited
