"""Move a copied row's numbers from where that row lies to where they are asked for.

A neighbour differs from the query in the given columns, and its other values are biased by that.
Adding `m(query) - m(neighbour)`, for a regression `m`, removes the part that `m` can see (Abadie
and Imbens 2011). Here `m` is a Bayesian ridge regression with a bent line for each given column.
It acts on normal scores, and a moved score is rounded to one of its column's training values.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from probshap.common.cache import LRUCache
from probshap.common.kernels import kernel
from probshap.families.embedding import commonest
from probshap.families.normal_scores import FEW_VALUES, count_below, padded
from probshap.families.resampling.weighted_row_sampling import MaskGroup
from probshap.tables import Training

_KNOTS = 7
# The lines of a wide table bend less often, to stay near this many terms in all.
_TERMS = 72
# A value that fills more than this share of its column is a point mass.
_MASS = 0.05
_PENALTIES = np.geomspace(1e-2, 1e5, 22)[:, None, None]
_BLOCK = 2**14
_REACH, _STEPS = 5.0, 4096
_CDF = ndtr(np.linspace(-_REACH, _REACH, _STEPS + 1))


class _Cells(NamedTuple):
    """The training table.

    Attributes
    ----------
    places
        (rows, columns): how far along its column's knots a cell lies. A blank is one past the end.
    scores
        (rows, columns): a cell's normal score among those that can move, or NaN.
    knots, movable
        (columns, most): each column's knots and its values that can move, both in order.
    knot_counts, movable_counts
        How many of those each column has.
    """

    values: np.ndarray
    places: np.ndarray
    scores: np.ndarray
    knots: np.ndarray
    knot_counts: np.ndarray
    movable: np.ndarray
    movable_counts: np.ndarray


class _Moments(NamedTuple):
    """Sums of products about the means, for columns whose cells can move in the same rows."""

    columns: np.ndarray
    size: float
    gram: np.ndarray
    cross: np.ndarray
    squares: np.ndarray


class _Ridge(NamedTuple):
    """The posterior of some columns' regressions, along the `axes` of their Gram matrix.

    Attributes
    ----------
    noise
        (columns, terms): the entries of a draw's noise that belong to them.
    mean, deviation
        (columns, 1, axes).
    heights
        (axes, knots): the lines that each axis stands for.
    """

    noise: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    heights: np.ndarray

    def __call__(self, noise: np.ndarray) -> np.ndarray:
        """The lines' heights: (columns, draws, knots)."""
        return (noise.T[self.noise].mT @ self.axes * self.deviation + self.mean) @ self.heights


class _Lines(NamedTuple):
    """The regressions for one mask. `first` is where each given column's knots begin."""

    moved: np.ndarray
    first: np.ndarray
    ridges: list[_Ridge]


class Shift:
    """Copies a table's rows, and if `enabled`, shifts them.

    Attributes
    ----------
    noise_size
        How many standard normal numbers make one posterior draw of the regressions.
    """

    def __init__(self, training: Training, enabled: bool, cache: LRUCache) -> None:
        matrix, columns = training.matrix, training.schema.columns
        bends = int(np.clip(_TERMS // len(columns) - 1, 0, _KNOTS - 2))
        each = [_basis(matrix[:, j], c.kind == "categorical", bends) for j, c in enumerate(columns)]
        knots, self.bases = zip(*each, strict=True)
        shapes = np.array([basis.shape for basis in self.bases]).T
        self.knot_owner, self.owner = (np.repeat(np.arange(len(columns)), n) for n in shapes)
        self.basis = block_diag(*self.bases)
        places, scores = np.empty(matrix.shape, np.float32), np.full(matrix.shape, np.nan)
        for j, (cells, own) in enumerate(zip(matrix.T, knots, strict=True)):
            along = np.interp(cells, own, np.arange(len(own)))
            places[:, j] = np.where(np.isnan(cells), len(own), along)
            if enabled and not columns[j].has_levels and (free := _can_move(cells)).any():
                scores[free, j] = ndtri((rankdata(cells[free]) - 0.5) / free.sum())
        moves = ~np.isnan(scores)
        self.cells = _Cells(
            np.array(matrix, order="C"),
            places,
            scores.astype(np.float32),
            padded(knots),
            np.array([len(own) for own in knots]),
            np.ascontiguousarray(np.sort(np.where(moves, matrix, np.nan).T)),
            moves.sum(axis=0),
        )
        self.moving = np.flatnonzero(moves.any(axis=0))
        alike: dict[bytes, list[int]] = {}
        for j in self.moving.tolist():
            alike.setdefault(moves[:, j].tobytes(), []).append(j)
        self.moments = [self._moments(np.array(own), training.weights) for own in alike.values()]
        self.noise_size = max(len(self.moving) * len(self.owner), 1)
        self.cache = cache

    def copy(
        self, batch: MaskGroup, members: tuple[int, ...], noise: np.ndarray, out: np.ndarray
    ) -> None:
        """Write the rows in `batch.out` to `out`, which is (samples, members)."""
        fit = partial(self._fit, batch.given, batch.wanted)
        moved, first, ridges = self.cache.get((Shift, batch.key), fit)
        none = np.empty((0, len(noise), first[-1] + 1), np.float32)
        heights = np.concatenate([none, *(ridge(noise) for ridge in ridges)])
        _copy(batch, self.cells, np.array(members), moved, first, heights, out)

    def _moments(self, columns: np.ndarray, weights: np.ndarray) -> _Moments:
        rows = np.flatnonzero(~np.isnan(self.cells.scores[:, columns[0]]))
        size = weights[rows].sum() ** 2 / np.square(weights[rows]).sum()
        shares, terms = weights / weights[rows].sum(), len(self.owner)
        mean, products = np.zeros(terms + len(columns)), np.zeros((terms + len(columns),) * 2)
        for some in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
            design = map(_interpolate, self.bases, self.cells.places[some].T)
            both = np.hstack([*design, self.cells.scores[some][:, columns]])
            mean += shares[some] @ both
            products += (both.T * shares[some]) @ both
        sums = size * (products - np.outer(mean, mean))
        gram, cross = sums[:terms, :terms], sums[:terms, terms:]
        return _Moments(columns, size, gram, cross, np.diag(sums)[terms:])

    def _fit(self, given: np.ndarray, wanted: np.ndarray) -> _Lines:
        known, asked = np.zeros((2, len(self.bases)), bool)
        known[given] = asked[wanted] = True
        terms = np.flatnonzero(known[self.owner])
        # One more knot at the end lets a blank be interpolated like any other place.
        basis = self.basis[np.ix_([*np.flatnonzero(known[self.knot_owner]), 0], terms)]
        moved: list[int] = []
        ridges = []
        for moments in self.moments if len(terms) else []:
            if (own := asked[moments.columns]).any():
                moved.extend(columns := moments.columns[own])
                noise = np.searchsorted(self.moving, columns)[:, None] * len(self.owner) + terms
                axes, mean, deviation = _regress(moments, terms, own)
                parts = axes, mean[:, None], deviation[:, None], (basis @ axes).T
                ridges.append(_Ridge(noise, *(part.astype(np.float32, "C") for part in parts)))
        first = np.cumulative_sum(self.cells.knot_counts[given] + 1, include_initial=True)
        return _Lines(np.array(moved, np.intp), first, ridges)


def _can_move(cells: np.ndarray) -> np.ndarray:
    """Blanks, point masses and the cells of a column with few values stay as they are."""
    values, place, counts = np.unique(cells, return_inverse=True, return_counts=True)
    free = (counts <= _MASS * len(cells)) & ~np.isnan(values)
    return free[place] & (free.sum() > FEW_VALUES)


def _basis(cells: np.ndarray, nominal: bool, bends: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's knots, and its terms' values at each of them and then at a blank."""
    blank = np.isnan(cells)
    filled = np.zeros(1) if blank.all() else np.sort(cells[~blank])
    if nominal:
        knots = np.unique(filled)
        terms = knots[:, None] == commonest(filled)
    else:
        reach = -ndtri(0.5 / len(filled))
        shares = ndtr(np.linspace(-reach, reach, _KNOTS))
        knots = np.unique(filled[(shares * len(filled)).astype(int)])
        ranks = np.searchsorted(filled, knots) + np.searchsorted(filled, knots, "right")
        scores = ndtri(ranks / (2 * len(filled)))
        corners = np.array(sorted(scores[1:-1], key=abs)[:bends])
        terms = np.column_stack([scores, np.abs(scores[:, None] - corners) / 2])
    return knots, block_diag(terms.astype(float), np.ones((1, int(blank.any()))))


def _interpolate(basis: np.ndarray, places: np.ndarray) -> np.ndarray:
    low = places.astype(int)
    return basis[low] + (places - low)[:, None] * (basis.take(low + 1, 0, mode="clip") - basis[low])


def _regress(moments: _Moments, terms: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, ...]:
    """The axes, and each column's posterior mean and deviation under its likeliest penalty."""
    seen, axes = np.linalg.eigh(moments.gram[np.ix_(terms, terms)])
    cross, precision = moments.cross[terms][:, own].T @ axes, seen.clip(0) + _PENALTIES
    left = np.maximum(moments.squares[own] - (np.square(cross) / precision).sum(axis=-1), 1e-9)
    best = np.argmin(moments.size * np.log(left) + np.log(precision / _PENALTIES).sum(axis=-1), 0)
    variance, precision = left[best, np.arange(len(best))] / moments.size, precision[best, 0]
    return axes, cross / precision, np.sqrt(variance[:, None] / precision)


@kernel
def _copy(
    batch: MaskGroup,
    cells: _Cells,
    members: np.ndarray,
    moved: np.ndarray,
    first: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
) -> None:
    rows, values, member_of = batch.out, cells.values, np.empty(len(cells.knots), np.uintp)
    for member, column in enumerate(members):
        member_of[column] = member
    for to in batch.samples:
        for member, column in enumerate(members):
            out[to, member] = values[np.uintp(rows[to]), np.uintp(column)]
    if len(moved):
        shape = len(batch.given), 2
        scratch = np.empty(shape, np.uintp), np.empty(shape, np.float32)
        _move(batch, cells, member_of, moved, first, heights, out, *scratch)


@kernel(fastmath={"contract"})
def _move(
    batch: MaskGroup,
    cells: _Cells,
    member_of: np.ndarray,
    moved: np.ndarray,
    first: np.ndarray,
    heights: np.ndarray,
    out: np.ndarray,
    knot: np.ndarray,
    along: np.ndarray,
) -> None:
    """`heights` is (moved, draws, knots).

    `knot` and `along` are scratch for the places of the query and the row in each given column.
    """
    samples, rows, given, x, asked = batch.samples, batch.out, batch.given, batch.x, batch.places
    _, places, scores, knots, knot_counts, movable, movable_counts = cells
    for turn, sample in enumerate(samples):
        draw, previous, row = batch.draws[sample], samples[turn - 1], np.uintp(rows[sample])
        for i, column in enumerate(given):
            value = x[sample, np.uintp(asked[i])]
            if turn == 0 or value != x[previous, np.uintp(asked[i])]:
                low, along[i, 0] = _locate(knots[column], knot_counts[column], value)
                knot[i, 0] = first[i] + low
            place = places[row, np.uintp(column)]
            knot[i, 1], along[i, 1] = first[i] + np.int32(place), place - np.floor(place)
        for k, column in enumerate(moved):
            score = scores[row, np.uintp(column)]
            if np.isnan(score):
                continue
            line = heights[k, draw]
            for i in range(len(given)):
                score += _height(line, knot[i, 0], along[i, 0])
                score -= _height(line, knot[i, 1], along[i, 1])
            rank = np.uintp(_cdf(score) * movable_counts[column])
            out[sample, member_of[column]] = movable[np.uintp(column), rank]


@kernel(fastmath={"contract"})
def _height(line: np.ndarray, knot: int, along: float) -> float:
    return line[knot] + along * (line[knot + np.uintp(1)] - line[knot])


@kernel
def _locate(knots: np.ndarray, count: int, value: float) -> tuple[int, float]:
    """The knot below a value, and the share of the way to the next. Beyond the ends it is level."""
    if np.isnan(value):
        return count, 0.0
    low = max(count_below(knots, count - 1, value) - 1, 0)
    gap = knots[low + 1] - knots[low] if count > 1 else np.inf
    return low, min(max((value - knots[low]) / gap, 0.0), 1.0)


@kernel
def _cdf(score: float) -> float:
    place = min(max((score + _REACH) * (_STEPS / 2 / _REACH), 0.0), _STEPS - 1e-6)
    low = np.uint32(place)
    return _CDF[low] + (place - low) * (_CDF[low + 1] - _CDF[low])
