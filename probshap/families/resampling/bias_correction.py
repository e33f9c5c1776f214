"""Correct a resampled row for the gap between its given columns and the query's.

A neighbour differs from the query in the given columns, which biases its other values. Adding
`m(query) - m(neighbour)`, for a regression `m`, removes the part of the bias that `m` captures
(Abadie and Imbens 2011). Here `m` is a Bayesian ridge regression with a linear spline for each
given column. It acts on normal scores, and a corrected score is rounded to one of its column's
training values.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri

from probshap.common.cache import LRUCache
from probshap.common.kernels import kernel
from probshap.families.embedding import most_frequent
from probshap.families.normal_scores import (
    FEW_VALUES,
    count_below,
    knot_probabilities,
    midrank_cdf,
    padded,
)
from probshap.families.resampling.weighted_row_sampling import MaskGroup
from probshap.tables import Training

_KNOTS = 7
# The splines of a wide table have fewer breakpoints, to keep the total near this many terms.
_TOTAL_TERMS = 72
# A value that fills more than this share of its column is a point mass.
_POINT_MASS_SHARE = 0.05
_PENALTIES = np.geomspace(1e-2, 1e5, 22)[:, None, None]
_ROWS_PER_BLOCK = 2**14
# The normal CDF is tabulated on an even grid of scores.
_MAX_SCORE, _GRID_STEPS = 5.0, 4096
_CDF = ndtr(np.linspace(-_MAX_SCORE, _MAX_SCORE, _GRID_STEPS + 1))


class _Table(NamedTuple):
    """The training table, in the form that the compiled loops read.

    Attributes
    ----------
    knot_positions
        (rows, columns): a cell's fractional position among its column's knots. A missing cell is
        one past the last knot.
    scores
        (rows, columns): a cell's normal score among the correctable cells, or NaN.
    knots, correctable
        Each column's knots and its correctable values, sorted and padded to a common length.
    knot_counts, correctable_counts
        How many of those each column has.
    """

    values: np.ndarray
    knot_positions: np.ndarray
    scores: np.ndarray
    knots: np.ndarray
    knot_counts: np.ndarray
    correctable: np.ndarray
    correctable_counts: np.ndarray


class _Moments(NamedTuple):
    """Centred sums of products, for the columns that are correctable in the same rows."""

    columns: np.ndarray
    size: float
    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray


class _Ridge(NamedTuple):
    """The posterior of some columns' regressions, in the eigenvectors (`axes`) of the Gram matrix.

    Attributes
    ----------
    noise
        (columns, terms): the entries of a draw's noise that belong to these coefficients.
    mean, deviation
        (columns, 1, axes): the posterior mean and standard deviation.
    heights
        (axes, knots): each eigenvector's splines, evaluated at the knots.
    """

    noise: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    heights: np.ndarray

    def __call__(self, noise: np.ndarray) -> np.ndarray:
        """The splines' values under each draw's noise: (columns, draws, knots)."""
        return (noise.T[self.noise].mT @ self.axes * self.deviation + self.mean) @ self.heights


class _Splines(NamedTuple):
    """The regressions for one mask. `knot_start` is where each given column's knots begin."""

    corrected: np.ndarray
    knot_start: np.ndarray
    ridges: list[_Ridge]


class BiasCorrection:
    """Copies a table's rows, and corrects their bias if `enabled`.

    Attributes
    ----------
    noise_size
        How many standard normal numbers make one posterior draw of the regressions.
    """

    def __init__(self, training: Training, enabled: bool, cache: LRUCache) -> None:
        matrix, columns = training.matrix, training.schema.columns
        breakpoints = int(np.clip(_TOTAL_TERMS // len(columns) - 1, 0, _KNOTS - 2))
        bases = [
            _basis(matrix[:, j], c.kind == "categorical", breakpoints)
            for j, c in enumerate(columns)
        ]
        knots, self.bases = zip(*bases, strict=True)
        shapes = np.array([basis.shape for basis in self.bases]).T
        self.knot_owner, self.owner = (np.repeat(np.arange(len(columns)), n) for n in shapes)
        self.basis = block_diag(*self.bases)
        knot_positions, scores = np.empty(matrix.shape, np.float32), np.full(matrix.shape, np.nan)
        for j, cells in enumerate(matrix.T):
            position = np.interp(cells, knots[j], np.arange(len(knots[j])))
            knot_positions[:, j] = np.where(np.isnan(cells), len(knots[j]), position)
            if enabled and not columns[j].has_levels:
                rows = _correctable(cells)
                scores[rows, j] = ndtri(midrank_cdf(np.sort(cells[rows]), cells[rows]))
        has_score = ~np.isnan(scores)
        self.cells = _Table(
            np.array(matrix, order="C"),
            knot_positions,
            scores.astype(np.float32),
            padded(knots),
            np.array([len(column_knots) for column_knots in knots]),
            np.ascontiguousarray(np.sort(np.where(has_score, matrix, np.nan).T)),
            has_score.sum(axis=0),
        )
        self.correctable_columns = np.flatnonzero(has_score.any(axis=0))
        by_rows: dict[bytes, list[int]] = {}
        for j in self.correctable_columns.tolist():
            by_rows.setdefault(has_score[:, j].tobytes(), []).append(j)
        self.moments = [self._moments(np.array(js), training.weights) for js in by_rows.values()]
        self.noise_size = max(len(self.correctable_columns) * len(self.owner), 1)
        self.cache = cache

    def write_rows(
        self, group: MaskGroup, members: tuple[int, ...], noise: np.ndarray, out: np.ndarray
    ) -> None:
        """Write the corrected rows that `group.out` names to `out`, which is (samples, members)."""
        fit = partial(self._fit, group.given, group.wanted)
        corrected, knot_start, ridges = self.cache.get((BiasCorrection, group.key), fit)
        empty = np.empty((0, len(noise), knot_start[-1] + 1), np.float32)
        heights = np.concatenate([empty, *(ridge(noise) for ridge in ridges)])
        _write_rows(group, self.cells, np.array(members), corrected, knot_start, heights, out)

    def _moments(self, columns: np.ndarray, weights: np.ndarray) -> _Moments:
        rows = np.flatnonzero(~np.isnan(self.cells.scores[:, columns[0]]))
        size = weights[rows].sum() ** 2 / np.square(weights[rows]).sum()
        shares, terms = weights / weights[rows].sum(), len(self.owner)
        mean, products = np.zeros(terms + len(columns)), np.zeros((terms + len(columns),) * 2)
        for block in np.split(rows, range(_ROWS_PER_BLOCK, len(rows), _ROWS_PER_BLOCK)):
            design = map(_interpolate, self.bases, self.cells.knot_positions[block].T)
            stacked = np.hstack([*design, self.cells.scores[block][:, columns]])
            mean += shares[block] @ stacked
            products += (stacked.T * shares[block]) @ stacked
        sums = size * (products - np.outer(mean, mean))
        gram, cross = sums[:terms, :terms], sums[:terms, terms:]
        return _Moments(columns, size, gram, cross, np.diag(sums)[terms:])

    def _fit(self, given: np.ndarray, wanted: np.ndarray) -> _Splines:
        is_given, is_wanted = np.zeros((2, len(self.bases)), bool)
        is_given[given] = is_wanted[wanted] = True
        terms = np.flatnonzero(is_given[self.owner])
        # One more knot at the end lets a missing cell be interpolated like any other.
        basis = self.basis[np.ix_([*np.flatnonzero(is_given[self.knot_owner]), 0], terms)]
        corrected: list[int] = []
        ridges = []
        for moments in self.moments if len(terms) else []:
            selected = is_wanted[moments.columns]
            if selected.any():
                columns = moments.columns[selected]
                corrected.extend(columns)
                offsets = np.searchsorted(self.correctable_columns, columns) * len(self.owner)
                noise = offsets[:, None] + terms
                axes, mean, deviation = _regress(moments, terms, selected)
                parts = axes, mean[:, None], deviation[:, None], (basis @ axes).T
                ridges.append(_Ridge(noise, *(part.astype(np.float32, "C") for part in parts)))
        knot_start = np.cumulative_sum(self.cells.knot_counts[given] + 1, include_initial=True)
        return _Splines(np.array(corrected, np.intp), knot_start, ridges)


def _correctable(cells: np.ndarray) -> np.ndarray:
    """A mask that excludes missing cells, point masses, and all cells of a discrete column."""
    values, inverse, counts = np.unique(cells, return_inverse=True, return_counts=True)
    continuous = (counts <= _POINT_MASS_SHARE * len(cells)) & ~np.isnan(values)
    return continuous[inverse] & (continuous.sum() > FEW_VALUES)


def _basis(cells: np.ndarray, nominal: bool, breakpoints: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's knots, and its basis functions at each knot and then at a missing cell."""
    missing = np.isnan(cells)
    ordered = np.zeros(1) if missing.all() else np.sort(cells[~missing])
    if nominal:
        knots = np.unique(ordered)
        terms = knots[:, None] == most_frequent(ordered)
    else:
        ranks = knot_probabilities(len(ordered), _KNOTS) * len(ordered)
        knots = np.unique(ordered[ranks.astype(int)])
        scores = ndtri(midrank_cdf(ordered, knots))
        corners = np.array(sorted(scores[1:-1], key=abs)[:breakpoints])
        terms = np.column_stack([scores, np.abs(scores[:, None] - corners) / 2])
    return knots, block_diag(terms.astype(float), np.ones((1, int(missing.any()))))


def _interpolate(basis: np.ndarray, knot_positions: np.ndarray) -> np.ndarray:
    low = knot_positions.astype(int)
    slopes = basis.take(low + 1, 0, mode="clip") - basis[low]
    return basis[low] + (knot_positions - low)[:, None] * slopes


def _regress(moments: _Moments, terms: np.ndarray, selected: np.ndarray) -> tuple[np.ndarray, ...]:
    """Ridge regressions of the `selected` columns, with penalties chosen by marginal likelihood.

    Returns the eigenvectors of the Gram matrix, and the coefficients' posterior means and standard
    deviations in that basis.
    """
    eigenvalues, axes = np.linalg.eigh(moments.gram[np.ix_(terms, terms)])
    cross, precision = moments.cross[terms][:, selected].T @ axes, eigenvalues.clip(0) + _PENALTIES
    explained = (np.square(cross) / precision).sum(axis=-1)
    residual = np.maximum(moments.squares[selected] - explained, 1e-9)
    deviance = moments.size * np.log(residual) + np.log(precision / _PENALTIES).sum(axis=-1)
    best = np.argmin(deviance, axis=0)
    variance, precision = residual[best, np.arange(len(best))] / moments.size, precision[best, 0]
    return axes, cross / precision, np.sqrt(variance[:, None] / precision)


@kernel
def _write_rows(
    group: MaskGroup,
    cells: _Table,
    members: np.ndarray,
    corrected: np.ndarray,
    knot_start: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
) -> None:
    rows, values, member_of = group.out, cells.values, np.empty(len(cells.knots), np.uintp)
    for member, column in enumerate(members):
        member_of[column] = member
    for sample in group.samples:
        for member, column in enumerate(members):
            out[sample, member] = values[np.uintp(rows[sample]), np.uintp(column)]
    if len(corrected):
        shape = len(group.given), 2
        scratch = np.empty(shape, np.uintp), np.empty(shape, np.float32)
        _correct(group, cells, member_of, corrected, knot_start, heights, out, *scratch)


@kernel(fastmath={"contract"})
def _correct(
    group: MaskGroup,
    cells: _Table,
    member_of: np.ndarray,
    corrected: np.ndarray,
    knot_start: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
    knot: np.ndarray,
    fraction: np.ndarray,
) -> None:
    """Add the correction to `out`. `heights` is (corrected columns, draws, knots).

    `knot` and `fraction` are scratch space. For each given column, they hold the position of the
    query (index 0) and of the training row (index 1) among the knots.
    """
    samples = group.samples
    rows = group.out
    given = group.given
    x = group.x
    positions = group.positions
    _, knot_positions, scores, knots, knot_counts, correctable, correctable_counts = cells
    for turn, sample in enumerate(samples):
        draw, previous, row = group.draws[sample], samples[turn - 1], np.uintp(rows[sample])
        for i, column in enumerate(given):
            value = x[sample, np.uintp(positions[i])]
            if turn == 0 or value != x[previous, np.uintp(positions[i])]:
                low, fraction[i, 0] = _locate(knots[column], knot_counts[column], value)
                knot[i, 0] = knot_start[i] + low
            position = knot_positions[row, np.uintp(column)]
            knot[i, 1] = knot_start[i] + np.int32(position)
            fraction[i, 1] = position - np.floor(position)
        for k, column in enumerate(corrected):
            score = scores[row, np.uintp(column)]
            if np.isnan(score):
                continue
            spline = heights[k, draw]
            for i in range(len(given)):
                score += _spline_value(spline, knot[i, 0], fraction[i, 0])
                score -= _spline_value(spline, knot[i, 1], fraction[i, 1])
            rank = np.uintp(_cdf(score) * correctable_counts[column])
            out[sample, member_of[column]] = correctable[np.uintp(column), rank]


@kernel(fastmath={"contract"})
def _spline_value(spline: np.ndarray, knot: int, fraction: float) -> float:
    return spline[knot] + fraction * (spline[knot + np.uintp(1)] - spline[knot])


@kernel
def _locate(knots: np.ndarray, count: int, value: float) -> tuple[int, float]:
    """The knot below a value, and the fraction of the way to the next, clipped to the range."""
    if np.isnan(value):
        return count, 0.0
    low = max(count_below(knots, count - 1, value) - 1, 0)
    gap = knots[low + 1] - knots[low] if count > 1 else np.inf
    return low, min(max((value - knots[low]) / gap, 0.0), 1.0)


@kernel
def _cdf(score: float) -> float:
    position = (score + _MAX_SCORE) * (_GRID_STEPS / 2 / _MAX_SCORE)
    position = min(max(position, 0.0), _GRID_STEPS - 1e-6)
    low = np.uint32(position)
    return _CDF[low] + (position - low) * (_CDF[low + 1] - _CDF[low])
