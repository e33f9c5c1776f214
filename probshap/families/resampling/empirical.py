"""Training rows, weighted by how near they are in the given columns (Aas et al. 2021)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from probshap.common.checks import require_count, require_flag, require_positive
from probshap.common.kernels import kernel
from probshap.families.base import FeatureModel, require_rows
from probshap.families.resampling.base import CopiedRows
from probshap.families.resampling.weighted_row_sampling import MaskGroup, update_given
from probshap.tables import Training

# Consecutive rows are stored this far apart, so that running sums advance many at a time.
_LANES = 32
# The squared distance between two categories: that of the halves of an evenly split column.
_MISMATCH = 4.0
_RIDGE = 1e-3
# No width is known to be right, so each posterior draw scales it by one of these.
_SCALES = np.array([1, 0.5, 2])
_FAR = 1e6
_LEAST_WEIGHT = 1e-20
_FAST = {"contract", "reassoc", "nsz"}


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
        Where rows are sparse, the kernel widens until it holds this many times the weight of the
        nearest. With 1 it never widens.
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


class _Space(NamedTuple):
    """The table as one mask sees it. `numeric` and `matched` index the given columns.

    `rows` lists the table's rows as they are stored here, with some repeated to fill the lanes.
    Those get a `padding` distance that leaves them no weight.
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


class KernelRows(CopiedRows):
    name = "empirical"

    def __init__(self, training: Training, family: EmpiricalFamily) -> None:
        super().__init__(training, family.shift)
        self.widths, self.blanks = family.width * _SCALES, training.has_missing
        self.neighbours = np.minimum(1 + (family.neighbours - 1) * _SCALES, len(training) / 2)
        self.embedding = self.lineup.embedding
        self.scores = np.nan_to_num((self.table - self.embedding.centre) / self.embedding.spread)
        self.cov = (self.scores.T * training.weights) @ self.scores / len(training)
        self.stored = np.arange(_LANES * -(-len(training) // _LANES)).reshape(_LANES, -1).T.ravel()
        self.padding = np.where(self.stored < len(training), 0, 1e35).astype(np.float32)

    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        return np.array(0 if rng is None else rng.integers(len(_SCALES)))

    def pick(self, batch: MaskGroup, smoothing: np.ndarray) -> None:
        space = self.cache.get(batch.key, lambda: self._space(batch.given, batch.wanted))
        sharpness = 0.5 / (self.widths * max(len(batch.given), 1)) ** 2
        _pick(batch, space, smoothing.astype(np.intp), sharpness, self.neighbours)

    def _space(self, given: np.ndarray, wanted: np.ndarray) -> _Space:
        order = np.argsort(self.lineup.places(given, wanted), kind="stable")
        rows = order.take(self.stored, mode="clip").astype(np.uint32)
        nominal = self.embedding.nominal[given]
        numeric, matched = np.flatnonzero(~nominal), np.flatnonzero(nominal | self.blanks[given])
        own, eye = given[numeric], np.eye(len(numeric))
        root = np.linalg.cholesky(self.cov[np.ix_(own, own)] + _RIDGE * eye)
        whiten = solve_triangular(root, eye, lower=True)
        cells = self.table[:, given[matched]][rows]
        codes = np.where(np.isnan(cells), -1, cells * nominal[matched])
        return _Space(
            rows,
            numeric,
            self.embedding.centre[own],
            np.ascontiguousarray(whiten / self.embedding.spread[own]),
            np.ascontiguousarray(whiten @ self.scores[:, own][rows].T, dtype=np.float32),
            matched,
            nominal[matched],
            np.ascontiguousarray(codes.T, dtype=np.float32),
            self.padding,
        )


@kernel
def _pick(
    batch: MaskGroup,
    space: _Space,
    kernels: np.ndarray,
    sharpness: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """`kernels` has each draw's entry in `sharpness` and `neighbours`."""
    draws, u, out, rows, size = batch.draws, batch.u, batch.out, space.rows, len(space.rows)
    weights = np.empty((len(batch.weights), size), np.float32)
    for draw in range(len(weights)):
        for row in range(size):
            weights[draw, row] = max(batch.weights[draw, rows[row]], _LEAST_WEIGHT)
    distance, nearness = np.empty(size, np.float32), np.empty((len(sharpness), size), np.float32)
    weighed = np.zeros(len(sharpness), np.bool_)
    sums, lanes = np.zeros(size + _LANES, np.float32), np.zeros(_LANES + 1, np.float32)
    x, given = batch.x, np.full(len(batch.places), np.inf)
    drawn = none = np.intp(-1)
    for sample in batch.samples:
        if update_given(given, x, sample, batch.places) or sample == batch.samples[0]:
            _measure(space, given, distance)
            weighed[:], drawn = False, none
        if drawn != draws[sample]:
            drawn = draws[sample]
            own = kernels[drawn]
            if not weighed[own]:
                _weigh(distance, sharpness[own], neighbours[own], nearness[own])
                weighed[own] = True
            _add_up(nearness[own], weights[drawn], sums, lanes)
        out[sample] = rows[_search(sums, lanes, u[sample])]


@kernel
def _measure(space: _Space, given: np.ndarray, distance: np.ndarray) -> None:
    """Each row's squared distance."""
    points, codes, padding = space.points, space.codes, space.padding
    for row in range(len(distance)):
        distance[row] = padding[row]
    for i in range(len(space.numeric)):
        score = 0.0
        for j in range(i + 1):
            shift = given[space.numeric[j]] - space.centre[j]
            score += 0.0 if np.isnan(shift) else space.whiten[i, j] * shift
        own = np.float32(min(max(score, -_FAR), _FAR))
        for row in range(len(distance)):
            gap = points[i, row] - own
            distance[row] += gap * gap
    for i in range(len(space.matched)):
        value = given[space.matched[i]]
        code = np.float32(-1 if np.isnan(value) else value * space.nominal[i])
        for row in range(len(distance)):
            distance[row] += np.float32(_MISMATCH) * np.float32(codes[i, row] != code)


@kernel(fastmath=_FAST)
def _weigh(distance: np.ndarray, sharpness: float, neighbours: float, out: np.ndarray) -> None:
    """The kernel, relative to the nearest row. Below exp(-12) it is zero."""
    # Positive floats sort as their bits do, and a minimum of integers is vectorised.
    bits, least = distance.view(np.int32), np.int32(2**31 - 1)
    for row in range(len(bits)):
        least = min(least, bits[row])
    nearest = np.int32(least).view(np.float32)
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
def _add_up(nearness: np.ndarray, weights: np.ndarray, sums: np.ndarray, lanes: np.ndarray) -> None:
    """Running sums of the products down each lane, and then across the lanes' totals."""
    for row in range(len(nearness)):
        sums[row + _LANES] = sums[row] + nearness[row] * weights[row]
    running = np.float32(0)
    for lane in range(_LANES):
        running += sums[len(nearness) + lane]
        lanes[lane + 1] = running


@kernel
def _search(sums: np.ndarray, lanes: np.ndarray, u: float) -> int:
    """The row at which the running sum passes the share `u`. It never has weight zero."""
    target, lane = np.float32(min(u, 1 - 1e-6) * lanes[_LANES]), 0
    for i in range(1, _LANES):
        lane += lanes[i] <= target
    rest = min(target - lanes[lane], sums[len(sums) - _LANES + lane] * np.float32(1 - 1e-6))
    row, size = lane, len(sums) // _LANES - 1
    while size > 1:
        half = size >> 1
        row += half * _LANES * (sums[row + half * _LANES] <= rest)
        size -= half
    return row
