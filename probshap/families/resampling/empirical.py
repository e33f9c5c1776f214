"""The empirical family: training rows weighted by a kernel on the given columns.

The method is that of Aas, Jullum and Løland (2021).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_count, require_flag, require_positive
from probshap.common.kernels import kernel
from probshap.families.base import FeatureModel, require_rows
from probshap.families.resampling.base import ResampledRows
from probshap.families.resampling.weighted_row_sampling import MaskGroup, update_given
from probshap.tables import Training

# Rows are dealt into this many lanes, whose cumulative sums are computed in one vectorised loop.
_LANES = 32
# The squared distance between two categories, as for a standardised, evenly split binary column.
_MISMATCH_DISTANCE = 4.0
_RIDGE = 1e-3
# The kernel's width is uncertain, so each posterior draw multiplies it by one of these.
_WIDTH_FACTORS = np.array([1, 0.5, 2])
_MAX_SCORE = 1e6
_MIN_WEIGHT = 1e-20
_FAST_MATH = {"contract", "reassoc", "nsz"}


@dataclass(frozen=True, kw_only=True)
class EmpiricalFamily:
    """Absent columns come from training rows that are near in the given ones.

    With `k` given columns, a row at Mahalanobis distance `d` weighs
    `exp(-d**2 / (2 * (width * k)**2))`. A posterior draw halves, keeps or doubles the width.

    Parameters
    ----------
    width
        The kernel's width for one given column, in standard deviations.
    neighbours
        Where rows are sparse, the kernel widens until its total weight is this many times that of
        the nearest row. With 1 it never widens.
    shift
        Whether a copied row's continuous values are corrected, by a regression, for its distance
        from the given values. Without it they are biased, and intervals cover too little.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)), EmpiricalFamily(width=0.2))
    <FeatureModel 'empirical' over 3 columns, Bayesian bootstrap posterior>
    """

    width: float = 0.1
    neighbours: int = 4
    shift: bool = True

    def __post_init__(self) -> None:
        require_positive("width", self.width)
        require_count("neighbours", self.neighbours)
        require_flag("shift", self.shift)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        return KernelRows(training, self)


class _Whitened(NamedTuple):
    """The table's given columns, prepared for computing distances.

    Attributes
    ----------
    rows, padding
        The table's rows in storage order, with the last one repeated to fill the lanes. The repeats
        have a huge `padding` added to their distance, which leaves them no weight.
    numeric, centre, whiten, points
        The positions of the numeric columns among the given ones, their whitening transform, and
        the whitened rows.
    matched, nominal, codes
        The positions of the columns that are compared for equality, whether each is categorical,
        and the rows' codes. A numeric column is compared only on whether it is missing.
    """

    rows: np.ndarray
    numeric: np.ndarray
    centre: np.ndarray
    whiten: np.ndarray
    points: np.ndarray
    matched: np.ndarray
    nominal: np.ndarray
    codes: np.ndarray
    padding: np.ndarray


class KernelRows(ResampledRows):
    """The fitted empirical family."""

    name = "empirical"

    def __init__(self, training: Training, family: EmpiricalFamily) -> None:
        super().__init__(training, family.shift)
        self.widths, self.has_missing = family.width * _WIDTH_FACTORS, training.has_missing
        self.neighbours = np.minimum(
            1 + (family.neighbours - 1) * _WIDTH_FACTORS, len(training) / 2
        )
        self.embedding = self.row_order.embedding
        self.scores = np.nan_to_num((self.table - self.embedding.centre) / self.embedding.spread)
        self.cov = (self.scores.T * training.weights) @ self.scores / len(training)
        padded_size = _LANES * ceil_div(len(training), _LANES)
        self.storage_order = np.arange(padded_size).reshape(_LANES, -1).T.ravel()
        self.padding = np.where(self.storage_order < len(training), 0, 1e35).astype(np.float32)

    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        return np.array(0 if rng is None else rng.integers(len(_WIDTH_FACTORS)))

    def choose_rows(self, group: MaskGroup, smoothing: np.ndarray) -> None:
        table = self.cache.get(group.key, lambda: self._whiten(group.given, group.wanted))
        sharpness = 0.5 / (self.widths * max(len(group.given), 1)) ** 2
        _choose_rows(group, table, smoothing.astype(np.intp), sharpness, self.neighbours)

    def _whiten(self, given: np.ndarray, wanted: np.ndarray) -> _Whitened:
        order = np.argsort(self.row_order.sort_keys(given, wanted), kind="stable")
        rows = order.take(self.storage_order, mode="clip").astype(np.uint32)
        nominal = self.embedding.nominal[given]
        numeric = np.flatnonzero(~nominal)
        matched = np.flatnonzero(nominal | self.has_missing[given])
        columns, eye = given[numeric], np.eye(len(numeric))
        root = np.linalg.cholesky(self.cov[np.ix_(columns, columns)] + _RIDGE * eye)
        whiten = solve_triangular(root, eye, lower=True)
        cells = self.table[:, given[matched]][rows]
        codes = np.where(np.isnan(cells), -1, cells * nominal[matched])
        return _Whitened(
            rows,
            numeric,
            self.embedding.centre[columns],
            np.ascontiguousarray(whiten / self.embedding.spread[columns]),
            np.ascontiguousarray(whiten @ self.scores[:, columns][rows].T, dtype=np.float32),
            matched,
            nominal[matched],
            np.ascontiguousarray(codes.T, dtype=np.float32),
            self.padding,
        )


@kernel
def _choose_rows(
    group: MaskGroup,
    table: _Whitened,
    width_of_draw: np.ndarray,
    sharpness: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Choose each sample's row. `width_of_draw` indexes `sharpness` and `neighbours`.

    Distances, kernel weights and their sums are recomputed only when their inputs change.
    """
    draws, u, out, rows, size = group.draws, group.u, group.out, table.rows, len(table.rows)
    weights = np.empty((len(group.weights), size), np.float32)
    for draw in range(len(weights)):
        for row in range(size):
            weights[draw, row] = max(group.weights[draw, rows[row]], _MIN_WEIGHT)
    distance = np.empty(size, np.float32)
    kernel_weights = np.empty((len(sharpness), size), np.float32)
    is_current = np.zeros(len(sharpness), np.bool_)
    sums, lane_sums = np.zeros(size + _LANES, np.float32), np.zeros(_LANES + 1, np.float32)
    x, given = group.x, np.full(len(group.positions), np.inf)
    current_draw = no_draw = np.intp(-1)
    for sample in group.samples:
        if update_given(given, x, sample, group.positions) or sample == group.samples[0]:
            _squared_distances(table, given, distance)
            is_current[:], current_draw = False, no_draw
        if current_draw != draws[sample]:
            current_draw = draws[sample]
            width = width_of_draw[current_draw]
            if not is_current[width]:
                _kernel_weights(
                    distance, sharpness[width], neighbours[width], kernel_weights[width]
                )
                is_current[width] = True
            _cumulative_weights(kernel_weights[width], weights[current_draw], sums, lane_sums)
        out[sample] = rows[_find_row(sums, lane_sums, u[sample])]


@kernel
def _squared_distances(table: _Whitened, given: np.ndarray, distance: np.ndarray) -> None:
    """Fill `distance` with each row's squared distance from the given values."""
    points, codes, padding = table.points, table.codes, table.padding
    for row in range(len(distance)):
        distance[row] = padding[row]
    for i in range(len(table.numeric)):
        score = 0.0
        for j in range(i + 1):
            shift = given[table.numeric[j]] - table.centre[j]
            score += 0.0 if np.isnan(shift) else table.whiten[i, j] * shift
        coordinate = np.float32(min(max(score, -_MAX_SCORE), _MAX_SCORE))
        for row in range(len(distance)):
            gap = points[i, row] - coordinate
            distance[row] += gap * gap
    for i in range(len(table.matched)):
        value = given[table.matched[i]]
        code = np.float32(-1 if np.isnan(value) else value * table.nominal[i])
        for row in range(len(distance)):
            distance[row] += np.float32(_MISMATCH_DISTANCE) * np.float32(codes[i, row] != code)


@kernel(fastmath=_FAST_MATH)
def _kernel_weights(
    distance: np.ndarray, sharpness: float, neighbours: float, out: np.ndarray
) -> None:
    """Fill `out` with the kernel's weights relative to the nearest row, or zero below exp(-12).

    The kernel is widened until the weights add up to at least `neighbours`.
    """
    # Positive floats have the same order as their bits, and LLVM vectorises an integer minimum.
    bits, smallest = distance.view(np.int32), np.int32(2**31 - 1)
    for row in range(len(bits)):
        smallest = min(smallest, bits[row])
    nearest = np.int32(smallest).view(np.float32)
    while True:
        scale, mass = np.float32(sharpness / 16), np.float32(0)
        for row in range(len(distance)):
            t = (distance[row] - nearest) * scale
            # exp(-16 t), from a short series for exp(-t).
            w = np.float32(1) - t * (np.float32(1) - t * (np.float32(0.5) - t * np.float32(1 / 6)))
            w = w if t < np.float32(0.75) else np.float32(0)
            for _ in range(4):
                w *= w
            out[row] = w
            mass += w
        if mass >= neighbours or sharpness < 1e-20:
            return
        sharpness /= min(max((neighbours / float(mass)) ** 2, 1.5), 4.0)


@kernel
def _cumulative_weights(
    kernel_weights: np.ndarray, weights: np.ndarray, sums: np.ndarray, lane_sums: np.ndarray
) -> None:
    """Cumulative sums of kernel times bootstrap weights: within each lane, then across lanes."""
    for row in range(len(kernel_weights)):
        sums[row + _LANES] = sums[row] + kernel_weights[row] * weights[row]
    running = np.float32(0)
    for lane in range(_LANES):
        running += sums[len(kernel_weights) + lane]
        lane_sums[lane + 1] = running


@kernel
def _find_row(sums: np.ndarray, lane_sums: np.ndarray, u: float) -> int:
    """The row at quantile `u` of the cumulative weights. It never has weight zero."""
    target, lane = np.float32(min(u, 1 - 1e-6) * lane_sums[_LANES]), 0
    for i in range(1, _LANES):
        lane += lane_sums[i] <= target
    rest = min(target - lane_sums[lane], sums[len(sums) - _LANES + lane] * np.float32(1 - 1e-6))
    row, size = lane, len(sums) // _LANES - 1
    while size > 1:
        half = size >> 1
        row += half * _LANES * (sums[row + half * _LANES] <= rest)
        size -= half
    return row
