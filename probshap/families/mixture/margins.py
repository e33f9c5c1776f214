"""The mixture's model of one column: its point masses, and a transformation of its other values."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy.special import ndtr, ndtri

from probshap.families.normal_scores import midrank_cdf, partial_means
from probshap.tables import Column

# A column with no more values than this is treated as categorical, whatever its type.
_FEW_VALUES = 4
# A column with at most this many repeated values gets the thresholds of an ordered probit.
_MAX_PROBIT_VALUES = 24
# A value that has more than this share of the remaining rows becomes a point mass.
_POINT_MASS_SHARE = 0.4
_KNOTS = 33
# The smallest difference in scores that the components can resolve.
_RESOLUTION = 0.02
# Scores are clipped to this, so that their squares stay finite.
_MAX_SCORE = 1e6


class Rounding(IntEnum):
    NONE = 0
    TO_INTEGER = 1
    TO_KNOT = 2


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Margin:
    """One column's model. A cell's state is either one of the atoms or "on the numeric scale".

    Attributes
    ----------
    atoms
        The point masses and categories, sorted, with NaN last.
    values, scores
        Knots of the increasing map from all other values to the scale on which components are
        normal. Empty if there are no others.
    edges
        The score at which each knot's interval of the scale begins.
    noise
        With `Rounding.TO_KNOT`: the variance of a knot's score as a measurement of the latent one.
    limits
        The bounds on samples, which hold even where the model extrapolates.
    """

    atoms: np.ndarray
    values: np.ndarray = field(default_factory=_empty)
    scores: np.ndarray = field(default_factory=_empty)
    edges: np.ndarray = field(default_factory=_empty)
    rounding: Rounding = Rounding.NONE
    noise: float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def has_scale(self) -> bool:
        return len(self.values) > 0

    def states(self, cells: np.ndarray) -> np.ndarray:
        """Each cell's position among the atoms, or the number of atoms if it is on the scale.

        In a column without a scale, a new number is mapped to the nearest atom.
        """
        numbers = self.atoms[~np.isnan(self.atoms)]
        position = np.searchsorted(numbers[:-1] / 2 + numbers[1:] / 2, cells)
        if self.has_scale:
            position = np.where(
                np.append(numbers, np.nan)[position] == cells, position, len(self.atoms)
            )
        return np.where(np.isnan(cells), max(len(self.atoms) - 1, 0), position)

    def score(self, cells: np.ndarray) -> np.ndarray:
        """The cells' scores, extrapolated linearly beyond the training range. Atoms get NaN."""
        scores = _extrapolate(cells, self.values, self.scores).clip(-_MAX_SCORE, _MAX_SCORE)
        if len(self.atoms):
            scores[self.states(cells) < len(self.atoms)] = np.nan
        return scores

    def value(self, scores: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """The cells for drawn scores, whose conditional means are `centres`.

        A sample leaves the training range by at most twice as much as its conditional mean does.
        """
        if self.rounding == Rounding.TO_KNOT:
            return self.values[np.searchsorted(self.edges[1:], scores, "right")]
        first, last = self.scores[[0, -1]]
        low, high = np.minimum(2 * centres - first, first), np.maximum(2 * centres - last, last)
        values = _extrapolate(scores.clip(low, high), self.scores, self.values).clip(*self.limits)
        return np.floor(values + 0.5) if self.rounding == Rounding.TO_INTEGER else values

    def interval(self, cells: np.ndarray) -> np.ndarray:
        """The smallest and largest score that rounds to each cell."""
        position = np.searchsorted(self.values[:-1], cells)
        return np.append(self.edges, np.inf)[position[:, None] + np.arange(2)]


def _extrapolate(x: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Linear interpolation that continues the first and last segments."""
    inside, slopes = x.clip(knots[0], knots[-1]), np.diff(heights) / np.diff(knots).clip(1e-100)
    beyond = (x - inside) * np.where(x < inside, slopes[0], slopes[-1])
    return np.interp(inside, knots, heights) + beyond


def read_margin(column: Column, cells: np.ndarray) -> Margin:
    """Find a training column's atoms, and a scale for the rest."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    missing = np.full(int(counts.sum() < len(cells)), np.nan)
    categorical = column.kind == "categorical" or len(values) <= _FEW_VALUES
    is_atom = np.ones(len(values), bool) if categorical else _point_masses(counts)
    if (~is_atom).sum() < 3:
        return Margin(np.concatenate([values, missing]))
    atoms = np.concatenate([values[is_atom], missing])
    values, counts = values[~is_atom], counts[~is_atom]
    rest = np.repeat(values, counts)
    if column.has_levels or _mostly_repeats(counts):
        coarse = len(values) <= _MAX_PROBIT_VALUES
        scores, edges, noise = (
            _probit_thresholds(counts) if coarse else _midpoint_thresholds(rest, values, counts)
        )
        return Margin(atoms, values, scores, edges, Rounding.TO_KNOT, noise)
    knots, scores = _continuous_scale(rest)
    rounding = Rounding.TO_INTEGER if (values == np.rint(values)).all() else Rounding.NONE
    low = min(max(_lower_limit(rest), column.limits[0]), rest[0])
    high = max(min(-_lower_limit(-rest[::-1]), column.limits[1]), rest[-1])
    return Margin(atoms, knots, scores, scores, rounding, 0.0, (low, high))


def _mostly_repeats(counts: np.ndarray) -> bool:
    """Whether a new row would nearly always repeat a value, by the Good-Turing estimate."""
    return bool((counts == 1).sum() <= 0.05 * counts.sum() and len(counts) <= counts.sum() / 4)


def _point_masses(counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values are far more common than their neighbours, or than the rest."""
    padded = np.pad(counts, 1)
    neighbours = np.maximum(padded[:-2], padded[2:])
    is_atom = (counts >= max(4, 0.02 * counts.sum())) & (counts >= 4 * neighbours)
    while (rest := counts * ~is_atom).max() > max(_POINT_MASS_SHARE * rest.sum(), 1):
        is_atom[rest.argmax()] = True
    return is_atom


def _probit_thresholds(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut a standard normal into intervals with these frequencies.

    Returns each interval's score, its lower threshold, and a noise variance. Observing a score with
    that noise is as informative, on average, as knowing its interval.
    """
    edges = ndtri(np.cumulative_sum(counts, include_initial=True) / counts.sum())
    means = partial_means(edges) * counts.sum() / counts
    explained = np.average(means**2, weights=counts)
    return means / explained, edges[:-1], 1 / explained - 1


def _midpoint_thresholds(
    ordered: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """As `_probit_thresholds`, but cutting the transformed scale halfway between the values."""
    scores = _asinh_transform(ordered, values)
    if _is_too_concentrated(ordered, values, scores):
        return _probit_thresholds(counts)
    noise = np.median(np.repeat(np.gradient(scores), counts)) ** 2 / 12
    return scores, np.append(-np.inf, (scores[:-1] + scores[1:]) / 2), noise


def _continuous_scale(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their scores: an asinh transformation if it suffices, otherwise normal scores."""
    inner = np.quantile(ordered, ndtr(np.linspace(-3, 3, _KNOTS - 2)), method="nearest")
    knots = np.unique([ordered[0], *inner, ordered[-1]])
    scores, ends = _asinh_transform(ordered, knots), [0, -1]
    if _is_too_concentrated(ordered, knots, scores):
        gaps = np.argsort(np.diff(ordered), kind="stable")[-_KNOTS:]
        knots = np.unique([*knots, *ordered[gaps], *ordered[gaps + 1]])
        return knots, ndtri(midrank_cdf(ordered, knots))
    linear = np.allclose(scores, np.interp(knots, knots[ends], scores[ends]))
    return (knots[ends], scores[ends]) if linear else (knots, scores)


def _is_too_concentrated(ordered: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a fifth of the cells lie closer together than components can resolve."""
    all_scores, fifth = np.interp(ordered, knots, scores), len(ordered) // 5
    widths = all_scores[fifth:] - all_scores[: len(all_scores) - fifth]
    return fifth >= 10 and bool(((widths > 0) & (widths < _RESOLUTION)).any())


def _lower_limit(ordered: np.ndarray) -> float:
    """The minimum if the data end abruptly there, otherwise a bound that only keeps the sign."""
    rank = max(len(ordered) // 100, min(10, (len(ordered) - 1) // 4))
    outer, inner = ordered[rank] - ordered[0], (ordered[4 * rank] - ordered[rank]) / 3
    if outer <= max(2 * inner, 0.1 * ordered.std()):
        return ordered[0]
    return ordered[0] / 2 if ordered[0] >= 0 else -np.inf


def _asinh_transform(ordered: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Standardised `asinh((knots - centre) / width)`, with the best normal likelihood on a grid.

    The transformations range from linear to logarithmic. A column is left untransformed unless the
    likelihood clearly improves, which keeps linear relations linear.
    """
    low, middle, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    ordered, knots = ((x - middle) / (high - low or np.ptp(ordered)) for x in (ordered, knots))
    # Evenly spaced ranks, and all the extreme ones, each weighted by the rows that it represents.
    last = len(ordered) - 1
    tail = np.geomspace(1, last / 2, 32).astype(int) - 1
    ranks = np.unique([*np.linspace(0, last, 128).astype(int), *tail, *(last - tail)])
    x, weights = ordered[ranks], np.gradient(ranks) / np.gradient(ranks).sum()
    beyond = np.array([0, 0.003, 0.03, 0.1, 0.3])
    inside = np.quantile(ordered, [0.05, 0.25, 0.5, 0.75, 0.95])
    centres = [*(knots[0] - beyond), *inside, *(knots[-1] + beyond)]
    centre, width = (g.reshape(-1, 1) for g in np.meshgrid(centres, np.geomspace(1e-3, 1, 7)))
    curves = np.vstack([x, np.arcsinh((x - centre) / width)])
    log_spread = np.log(np.square(curves - (curves @ weights)[:, None]) @ weights) / 2
    gain = log_spread[0] - log_spread[1:] - np.log(np.hypot(width, x - centre)) @ weights
    best = np.argmax(gain.round(9))
    helps = gain[best] > 0.02 + 4 / len(ordered)
    scores = np.arcsinh((knots - centre[best]) / width[best]) if helps else knots
    all_scores = np.interp(ordered, knots, scores)
    return (scores - all_scores.mean()) / all_scores.std()
