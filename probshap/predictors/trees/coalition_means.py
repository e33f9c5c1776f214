"""The exact mean margins of coalitions over a background table, by counting its rows.

Under a coalition, a row and a background row reach a leaf together if the row passes the
leaf's splits on present columns, and the background row the others. So one descent with a set
of each serves all pairs, and a leaf adds its value times a count to each row that reaches it.
"""

import numpy as np
from numpy import uint64

from probshap.predictors.trees.bitsets import Bitsets
from probshap.predictors.trees.conditions import (
    BLOCK,
    CHUNK,
    EMPTY,
    FULL,
    SET,
    as_cells,
    fill_sets,
    new_sets,
)
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.simd import (
    aligned_zeros,
    any_bit,
    count_bits,
    kernel,
    load64,
    lowest_bit,
    store,
)

ROWS = 64


def mean_margins(
    ensemble: Ensemble,
    bitsets: Bitsets,
    rows: np.ndarray,
    present: np.ndarray,
    background: np.ndarray,
) -> np.ndarray:
    """(margins, rows, coalitions), for `rows` and `background` given as (columns, samples)."""
    present = np.ascontiguousarray(present[:, bitsets.columns], dtype=np.uint8)
    firsts = range(0, rows.shape[1], ROWS)
    row_sets = [_sets(bitsets, rows[:, first : first + ROWS]).view(np.uint64) for first in firsts]
    sums = np.zeros((len(firsts), len(present), len(ensemble.base), ROWS))
    depth = int(ensemble.depth.max()) + 2
    stack, reached = np.empty((depth, 2), dtype=np.uint64), aligned_zeros((depth + 1) * SET)
    nodes = bitsets.layout.nodes.view(np.uint32)
    trees = nodes, bitsets.layout.roots, ensemble.targets, ensemble.values
    for start in range(0, background.shape[1], BLOCK):
        block = background[:, start : start + BLOCK]
        sets = _sets(bitsets, block)
        reached[:SET] = np.packbits(np.arange(BLOCK) < block.shape[1], bitorder="little")
        for first, words, row_sums in zip(firsts, row_sets, sums, strict=True):
            all_rows = np.uint64(2 ** min(ROWS, rows.shape[1] - first) - 1)
            _descend(*trees, present, all_rows, words, sets, stack, reached, row_sums)
    joined = sums.transpose(2, 0, 3, 1).reshape(len(ensemble.base), -1, len(present))
    return joined[:, : rows.shape[1]] / background.shape[1] + ensemble.base[:, None, None]


def _sets(bitsets: Bitsets, samples: np.ndarray) -> np.ndarray:
    conditions, sets = bitsets.conditions, new_sets(bitsets.conditions.end)
    cells = as_cells(samples.take(np.arange(BLOCK), axis=1, mode="clip"))
    fill_sets(conditions, cells, BLOCK, np.arange(0, BLOCK, CHUNK), bitsets.none_held, sets)
    return sets


@kernel
def _descend(
    nodes: np.ndarray,
    roots: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    present: np.ndarray,
    all_rows: np.uint64,
    words: np.ndarray,
    sets: np.ndarray,
    stack: np.ndarray,
    reached: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` for up to 64 rows and one block of the background.

    An entry of `stack` is a node and the set of rows that reach it. `reached` holds the set of the
    whole block, and then the background rows that reach each entry's node.
    """
    for tree in range(len(roots)):
        for coalition in range(len(present)):
            stack[0, 0], stack[0, 1] = roots[tree], all_rows
            store(reached, SET, load64(reached, 0))
            top = 1
            while top:
                node, rows = np.int64(stack[uint64(top - 1), 0]), stack[uint64(top - 1), 1]
                others = load64(reached, top * SET)
                top -= 1
                left = nodes[uint64(4 * node + 2)]
                if left == 0:
                    count = count_bits(others)
                    for output in range(values.shape[1]):
                        gain, remaining = count * values[uint64(node), output], rows
                        row_sums = sums[coalition, targets[tree] + output]
                        while remaining:
                            row_sums[lowest_bit(remaining)] += gain
                            remaining &= remaining - uint64(1)
                    continue
                high, low = nodes[uint64(4 * node)], nodes[uint64(4 * node + 1)]
                by_row = np.int64(present[coalition, nodes[uint64(4 * node + 3)]])
                right = words[high >> 3] & (words[(high + SET) >> 3] | words[low >> 3])
                beyond = load64(sets, high) & (load64(sets, high + SET) | load64(sets, low))
                free, both = uint64(by_row - 1), load64(sets, FULL if by_row else EMPTY)
                for child, rows_there, others_there in (
                    (left + 1, rows & (right | free), others & (beyond | both)),
                    (
                        left + 0,
                        rows & (~right | free),
                        (others & both) | (others ^ (others & beyond)),
                    ),
                ):
                    stack[uint64(top), 0], stack[uint64(top), 1] = child, rows_there
                    store(reached, (top + 1) * SET, others_there)
                    top += (rows_there != 0) & any_bit(others_there)
