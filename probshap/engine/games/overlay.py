"""Turn a source's block into the predictor's samples, and add up the predictions."""

import numpy as np
from numpy import uint64

from probshap.common.kernels import kernel


@kernel
def overlay(
    block: np.ndarray,
    index: np.ndarray,
    shown: np.ndarray,
    rows: np.ndarray,
    checked: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Fill `out` (rows, columns, samples) from `block`, with the `shown` cells from `rows`.

    `block` is (columns, numbers), in which the samples of row `i` are at `index[i]`. Returns
    whether all drawn cells of the `checked` columns are finite.
    """
    broken = False
    for i in range(len(out)):
        places = index[i]
        for j in range(len(block)):
            drawn, cell, is_shown, target = block[j], rows[i, j], shown[j], out[i, j]
            not_finite = False
            for k in range(len(target)):
                x = drawn[uint64(places[k])]
                not_finite |= (x - x != 0) & ~is_shown[k]
                target[k] = cell if is_shown[k] else x
            broken |= not_finite & checked[j]
    return not broken


@kernel
def add_means(means: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    """Add `means` (rows, uses, outputs) to `sums` (rows, outputs, cells)."""
    for i in range(len(means)):
        for output in range(means.shape[2]):
            for use in range(len(cells)):
                sums[i, output, uint64(cells[use])] += means[i, use, output]
