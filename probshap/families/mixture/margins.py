"""How the mixture sees one column: its point masses, and a smooth scale for its other values."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy.special import ndtr, ndtri

from probshap.tables import Column

# A column with no more values than this is treated as categorical, whatever its type.
_FEW_VALUES = 4
# Up to this many repeated values get cells as wide as their frequencies ask.
_COARSE_VALUES = 24
# A value that holds more than this share of a scale becomes a point mass.
_WIDEST_CELL = 0.4
_KNOTS = 33
_FINEST = 0.02
# Scores are clipped to this, so that their squares stay finite.
_FARTHEST = 1e6


class Rounding(IntEnum):
    NONE = 0
    TO_INTEGER = 1
    TO_KNOT = 2


def _empty() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True)
class Margin:
    """A cell is in one of a column's states: equal to an atom, or else somewhere on the scale.

    Attributes
    ----------
    atoms
        The values that have a probability of their own, sorted, with NaN last.
    values, scores
        Knots of the increasing map from all other values to the scale on which components are
        normal. Empty if there are no others.
    edges
        The score at which each knot's interval of the scale begins.
    noise
        With `Rounding.TO_KNOT`: the variance of a knot's score as a reading of the latent one.
    limits
        What a sample never passes, even where the model extrapolates.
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
        """Each cell's place among the atoms; their number if it is none of them.

        A column that has no scale takes a new number for the nearest one that it knows.
        """
        numbers = self.atoms[~np.isnan(self.atoms)]
        place = np.searchsorted(numbers[:-1] / 2 + numbers[1:] / 2, cells)
        if self.has_scale:
            place = np.where(np.append(numbers, np.nan)[place] == cells, place, len(self.atoms))
        return np.where(np.isnan(cells), max(len(self.atoms) - 1, 0), place)

    def score(self, cells: np.ndarray) -> np.ndarray:
        """Cells on the scale, which continues in a straight line beyond its ends; NaN for atoms."""
        scores = _extend(cells, self.values, self.scores).clip(-_FARTHEST, _FARTHEST)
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
        values = _extend(scores.clip(low, high), self.scores, self.values).clip(*self.limits)
        return np.floor(values + 0.5) if self.rounding == Rounding.TO_INTEGER else values

    def interval(self, cells: np.ndarray) -> np.ndarray:
        """The least and greatest score that rounds to each cell."""
        place = np.searchsorted(self.values[:-1], cells)
        return np.append(self.edges, np.inf)[place[:, None] + np.arange(2)]


def _extend(x: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Linear interpolation that continues the first and last segments."""
    inside, slopes = x.clip(knots[0], knots[-1]), np.diff(heights) / np.diff(knots).clip(1e-100)
    beyond = (x - inside) * np.where(x < inside, slopes[0], slopes[-1])
    return np.interp(inside, knots, heights) + beyond


def read_margin(column: Column, cells: np.ndarray) -> Margin:
    """Find a training column's atoms, and a scale for the rest."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    missing = np.full(int(counts.sum() < len(cells)), np.nan)
    few = column.kind == "categorical" or len(values) <= _FEW_VALUES
    if few or (~(heavy := _point_masses(counts))).sum() < 3:
        return Margin(np.concatenate([values, missing]))
    atoms = np.concatenate([values[heavy], missing])
    values, counts = values[~heavy], counts[~heavy]
    rest = np.repeat(values, counts)
    if column.has_levels or _repeats(counts):
        coarse = len(values) <= _COARSE_VALUES
        scores, edges, noise = (
            _probit_cells(counts) if coarse else _even_cells(rest, values, counts)
        )
        return Margin(atoms, values, scores, edges, Rounding.TO_KNOT, noise)
    knots, scores = _continuous_scale(rest)
    rounding = Rounding.TO_INTEGER if (values == np.rint(values)).all() else Rounding.NONE
    low = min(max(_lower_limit(rest), column.limits[0]), rest[0])
    high = max(min(-_lower_limit(-rest[::-1]), column.limits[1]), rest[-1])
    return Margin(atoms, knots, scores, scores, rounding, 0.0, (low, high))


def _repeats(counts: np.ndarray) -> bool:
    """Whether a new row would nearly always hold a value seen before (Good and Turing)."""
    return bool((counts == 1).sum() <= 0.05 * counts.sum() and len(counts) <= counts.sum() / 4)


def _point_masses(counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values are far more common than their neighbours, or than the rest."""
    padded = np.pad(counts, 1)
    neighbours = np.maximum(padded[:-2], padded[2:])
    heavy = (counts >= max(4, 0.02 * counts.sum())) & (counts >= 4 * neighbours)
    while (rest := counts * ~heavy).max() > max(_WIDEST_CELL * rest.sum(), 1):
        heavy[rest.argmax()] = True
    return heavy


def _probit_cells(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut a standard normal to these frequencies.

    Seeing a score with the returned noise tells as much, on average, as knowing its cell.
    """
    edges = ndtri(np.cumulative_sum(counts, include_initial=True) / counts.sum())
    means = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) * counts.sum() / counts
    explained = np.average(means**2, weights=counts)
    return means / explained, edges[:-1], 1 / explained - 1


def _even_cells(
    ordered: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut the smooth scale halfway between the values."""
    scores = _warp(ordered, values)
    if _is_cramped(ordered, values, scores):
        return _probit_cells(counts)
    noise = np.median(np.repeat(np.gradient(scores), counts)) ** 2 / 12
    return scores, np.append(-np.inf, (scores[:-1] + scores[1:]) / 2), noise


def _continuous_scale(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their scores: a smooth curve where one will do, or else normal scores."""
    inner = np.quantile(ordered, ndtr(np.linspace(-3, 3, _KNOTS - 2)), method="nearest")
    knots = np.unique([ordered[0], *inner, ordered[-1]])
    scores, ends = _warp(ordered, knots), [0, -1]
    if _is_cramped(ordered, knots, scores):
        gaps = np.argsort(np.diff(ordered), kind="stable")[-_KNOTS:]
        knots = np.unique([*knots, *ordered[gaps], *ordered[gaps + 1]])
        ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
        return knots, ndtri(ranks / (2 * len(ordered)))
    straight = np.allclose(scores, np.interp(knots, knots[ends], scores[ends]))
    return (knots[ends], scores[ends]) if straight else (knots, scores)


def _is_cramped(ordered: np.ndarray, knots: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a fifth of the cells lie closer together than components can resolve."""
    every, fifth = np.interp(ordered, knots, scores), len(ordered) // 5
    widths = every[fifth:] - every[: len(every) - fifth]
    return fifth >= 10 and bool(((widths > 0) & (widths < _FINEST)).any())


def _lower_limit(ordered: np.ndarray) -> float:
    """The least value, if the data end abruptly there; otherwise only the sign is kept."""
    rank = max(len(ordered) // 100, min(10, (len(ordered) - 1) // 4))
    outer, inner = ordered[rank] - ordered[0], (ordered[4 * rank] - ordered[rank]) / 3
    if outer <= max(2 * inner, 0.1 * ordered.std()):
        return ordered[0]
    return ordered[0] / 2 if ordered[0] >= 0 else -np.inf


def _warp(ordered: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Standardised `asinh((knots - centre) / width)`, for the choice that looks most normal.

    The family runs from a straight line to a logarithm. A column stays straight unless the
    transformation clearly helps, since that keeps linear relations linear.
    """
    low, middle, high = np.quantile(ordered, [0.1, 0.5, 0.9], method="nearest")
    ordered, knots = ((x - middle) / (high - low or np.ptp(ordered)) for x in (ordered, knots))
    # Evenly spaced ranks, and all the extreme ones, each weighted by the rows that it stands for.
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
    every = np.interp(ordered, knots, scores)
    return (scores - every.mean()) / every.std()
