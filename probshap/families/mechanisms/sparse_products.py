"""Compiled products for a design whose rows all have the same number of sparse entries.

`dense` is functions by rows. `places` and `values` are rows by entries, and a row's places ascend.
"""

import numpy as np

from probshap.common.kernels import kernel


@kernel
def weighted_products(
    dense: np.ndarray, places: np.ndarray, values: np.ndarray, weights: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The Gram matrix's sparse-by-dense block, and the upper half of its sparse block."""
    cross, upper = np.zeros((width, len(dense))), np.zeros((width, width))
    functions = np.empty(len(dense))
    for row in range(len(places)):
        for f in range(len(dense)):
            functions[f] = dense[f, row]
        for a in range(places.shape[1]):
            place, weighted = places[row, a], weights[row] * values[row, a]
            for f in range(len(dense)):
                cross[place, f] += weighted * functions[f]
            for b in range(a, places.shape[1]):
                upper[place, places[row, b]] += weighted * values[row, b]
    return cross, upper


@kernel
def quadratic_forms(
    dense: np.ndarray, places: np.ndarray, values: np.ndarray, cross: np.ndarray, inner: np.ndarray
) -> np.ndarray:
    """Each row's `2 s @ cross @ d + s @ inner @ s`, for its sparse part s and dense part d."""
    forms, combined = np.empty(len(places)), np.zeros(len(dense))
    for row in range(len(places)):
        half = 0.0
        for a in range(places.shape[1]):
            place, value = places[row, a], values[row, a]
            for f in range(len(dense)):
                combined[f] += value * cross[place, f]
            half += value * value * inner[place, place] / 2
            for b in range(a + 1, places.shape[1]):
                half += value * values[row, b] * inner[place, places[row, b]]
        for f in range(len(dense)):
            half += combined[f] * dense[f, row]
            combined[f] = 0.0
        forms[row] = 2 * half
    return forms
