"""Compiled steps between one cell's value and its state or score: `Margin`, for the kernels."""

import numpy as np

from probshap.families.mixture.components import step
from probshap.families.mixture.lanes import either, item
from probshap.families.mixture.layout import Layout
from probshap.families.mixture.margins import Rounding


@step
def atom_count(layout: Layout, j: int) -> int:
    return item(layout.atom_start, j + 1) - item(layout.atom_start, j)


@step
def _below(values: np.ndarray, start: int, size: int, target: float) -> int:
    """The last of `size` sorted values that does not exceed `target`, or else the first."""
    while size > 1:
        half = size >> 1
        start = either(item(values, start + half) <= target, start + half, start)
        size -= half
    return start


@step
def state_of(layout: Layout, j: int, value: float) -> int:
    """A column that has no scale takes a new number for the nearest that it knows."""
    start, size = item(layout.atom_start, j), atom_count(layout, j)
    if size == 0 or np.isnan(value):
        return max(size - 1, 0)
    if 0 <= value < size and item(layout.atoms, start + int(value)) == value:
        return int(value)  # A category's code needs no search.
    at = _below(layout.atoms, start, size, value)
    if layout.coordinate[j] >= 0:
        return at - start if layout.atoms[at] == value else size
    if at + 1 < start + size and layout.atoms[at + 1] - value < value - layout.atoms[at]:
        at += 1
    return at - start


@step
def score_of(layout: Layout, j: int, value: float) -> float:
    values, scores, slopes = layout.knots[0], layout.knots[1], layout.knots[3]
    first, last = item(layout.knot_start, j), item(layout.knot_start, j + 1) - 1
    at = _below(values, first, last - first, value)
    return min(max(item(scores, at) + (value - item(values, at)) / item(slopes, at), -1e6), 1e6)


@step
def value_of(layout: Layout, j: int, score: float, centre: float) -> float:
    """Samples leave the training range only as far as their conditional mean takes them."""
    values, scores, slopes = layout.knots[0], layout.knots[1], layout.knots[3]
    first, last = item(layout.knot_start, j), item(layout.knot_start, j + 1) - 1
    rounding = item(layout.rounding, j)
    if rounding == Rounding.TO_KNOT:
        return item(values, _below(layout.knots[2], first, last + 1 - first, score))
    low, high = item(values, first), item(values, last)
    if centre < item(scores, first):
        low = max(low + 2 * (centre - scores[first]) * slopes[first], layout.limits[j, 0])
    elif centre > item(scores, last):
        high = min(high + 2 * (centre - scores[last]) * slopes[last - 1], layout.limits[j, 1])
    at = _below(scores, first, last - first, score)
    value = min(max(item(values, at) + (score - item(scores, at)) * item(slopes, at), low), high)
    return np.floor(value + 0.5) if rounding == Rounding.TO_INTEGER else value
