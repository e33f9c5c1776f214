"""How the mixture sees one column: its point masses, and a smooth scale for its other values."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy.special import ndtr, ndtri

from probshap.tables import Column

# A column with no more values than this is treated as categorical, whatever its type.
FEW_VALUES = 4
_KNOTS = 33
WARP = "blend"


class Rounding(IntEnum):
    NONE = 0
    TO_INTEGER = 1
    TO_KNOT = 2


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
    noise
        The variance, on that scale, of the error that rounding has made.
    limits
        What a sample never passes, even where the model extrapolates.
    """

    atoms: np.ndarray
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    rounding: Rounding = Rounding.NONE
    noise: float = 0.0
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def has_scale(self) -> bool:
        return len(self.values) > 0

    def states(self, cells: np.ndarray) -> np.ndarray:
        """Each cell's place among the atoms; their number if it is none of them."""
        place = np.searchsorted(self.atoms, cells)
        found = np.append(self.atoms, np.inf)[place]
        return np.where((found == cells) | np.isnan(cells), place, len(self.atoms))

    def score(self, cells: np.ndarray) -> np.ndarray:
        """Training cells on the scale; NaN for atoms."""
        on_scale = self.states(cells) == len(self.atoms)
        return np.where(on_scale, np.interp(cells, self.values, self.scores), np.nan)


def read_margin(column: Column, cells: np.ndarray) -> Margin:
    """Find a training column's atoms, and a scale for the rest."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    blank = np.full(int(counts.sum() < len(cells)), np.nan)
    heavy = _point_masses(counts)
    if column.kind == "categorical" or (~heavy).sum() < 2 or len(values) <= FEW_VALUES:
        return Margin(np.concatenate([values, blank]))
    atoms = np.concatenate([values[heavy], blank])
    values, counts = values[~heavy], counts[~heavy]
    rest = np.repeat(values, counts)
    if column.has_levels or repeats(counts):
        scores = _warp(rest, values)
        noise = np.average(np.square(np.gradient(scores)), weights=counts) / 12
        return Margin(atoms, values, scores, Rounding.TO_KNOT, noise, (values[0], values[-1]))
    knots = np.unique(np.quantile(rest, ndtr(np.linspace(-3, 3, _KNOTS)), method="nearest"))
    knots = np.unique([values[0], *knots, values[-1]])
    rounding = Rounding.TO_INTEGER if (values == np.rint(values)).all() else Rounding.NONE
    low = max(_lower_limit(rest), column.limits[0])
    high = min(-_lower_limit(-rest[::-1]), column.limits[1])
    return Margin(atoms, knots, _warp(rest, knots), rounding, 0.0, (low, high))


def repeats(counts: np.ndarray) -> bool:
    """Whether a new row would nearly always hold a value seen before (Good and Turing)."""
    return bool((counts == 1).sum() <= 0.05 * counts.sum() and len(counts) <= counts.sum() / 4)


def _point_masses(counts: np.ndarray) -> np.ndarray:
    """Which of the sorted values are common, and far more so than their neighbours."""
    padded = np.pad(counts, 1)
    neighbours = np.maximum(padded[:-2], padded[2:])
    return (counts >= max(4, 0.02 * counts.sum())) & (counts >= 4 * neighbours)


def _lower_limit(ordered: np.ndarray) -> float:
    """The least value, if the data stop dead there; otherwise only the sign is kept."""
    rank = max(len(ordered) // 100, min(10, (len(ordered) - 1) // 4))
    outer, inner = ordered[rank] - ordered[0], (ordered[4 * rank] - ordered[rank]) / 3
    if outer <= max(2 * inner, 0.1 * ordered.std()):
        return ordered[0]
    return ordered[0] / 2 if ordered[0] >= 0 else -np.inf


def _warp(ordered: np.ndarray, knots: np.ndarray) -> np.ndarray:
    n = len(ordered)
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    scores = ndtri(ranks / n)
    linear = (knots - ordered.mean()) / ordered.std()
    if WARP == "scores":
        z = scores
    elif WARP == "linear":
        z = linear
    elif WARP == "blend":
        z = scores + linear
    else:
        x = np.quantile(ordered, (np.arange(200) + 0.5) / 200) - np.median(ordered)
        sd = x.std()
        x = x / sd
        k = (knots - np.median(ordered)) / sd
        best, z = -np.log(x.std()) + 0.02 + 4 / n, linear
        for c in [
            k[0] - 1,
            k[0] - 0.3,
            k[0] - 0.1,
            k[0],
            *x[[10, 50, 100, 150, 189]],
            k[-1],
            k[-1] + 0.1,
            k[-1] + 0.3,
            k[-1] + 1,
        ]:
            for s in [0.01, 0.03, 0.1, 0.3, 1, 2]:
                ll = -np.log(np.arcsinh((x - c) / s).std()) - np.log(np.hypot(s, x - c)).mean()
                if ll > best:
                    best, z = ll, np.arcsinh((k - c) / s)
    full = np.interp(ordered, knots, z)
    return (z - full.mean()) / full.std()
