"""Intervals and probabilities from posterior draws, numerical error and the sampling of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probshap.common.checks import require_share

type Bounds = tuple[np.ndarray, np.ndarray]


def interval(draws: np.ndarray, prob: float = 0.95, error: np.ndarray | float = 0.0) -> Bounds:
    """Equal-tailed bounds over the first axis, widened by a numerical standard `error`."""
    from scipy import special

    tail = (1 - require_share("prob", prob)) / 2
    return _widen(_quantiles(draws, tail), draws.mean(axis=0), special.ndtri(1 - tail) * error)


def _quantiles(draws: np.ndarray, tail: float) -> Bounds:
    """Bounds that allow for the finite number of draws.

    A new draw falls below the k-th of n with chance k / (n + 1), so plain quantiles cover too
    little. Where even the extreme draws do, the bounds are stretched as for normal draws.
    """
    from arviz_stats.base import array_stats
    from scipy import special

    count = len(draws)
    level = ((count + 1) * tail - 1) / (count - 1)
    if level > 1e-9:
        # numpy's sort is vectorised, so sorting first is quicker than partitioning for quantiles.
        ordered = np.array(np.moveaxis(draws, 0, -1), order="C")
        ordered.sort()
        bounds = array_stats.eti(ordered, prob=1 - 2 * level, axis=-1)
        return bounds[..., 0], bounds[..., 1]
    mean = draws.mean(axis=0)
    half = special.stdtrit(count - 1, 1 - tail) * np.sqrt(1 + 1 / count) * draws.std(0, ddof=1)
    return np.minimum(mean - half, draws.min(axis=0)), np.maximum(mean + half, draws.max(axis=0))


def _widen(bounds: Bounds, mean: np.ndarray, margin: np.ndarray | float) -> Bounds:
    """Add an independent error's margin to each side in quadrature, which is exact for normals."""
    lower, upper = bounds
    centre = np.clip(mean, lower, upper)
    return centre - np.hypot(centre - lower, margin), centre + np.hypot(upper - centre, margin)


def chance_above(
    draws: np.ndarray,
    zero: np.ndarray | float,
    error: np.ndarray,
    degrees_of_freedom: np.ndarray | None = None,
) -> np.ndarray:
    """The probability of lying above `zero`, for draws plus a normal or a Student t error."""
    from scipy import special

    gaps = draws - zero
    chances, error = (gaps > 0).astype(float), np.broadcast_to(error, gaps.shape)
    if degrees_of_freedom is None:
        near = np.abs(gaps) < 8 * error  # Further out, a normal tail is lost in rounding.
        chances[near] = special.ndtr(gaps[near] / error[near])
    else:
        near = error != 0
        degrees_of_freedom = np.broadcast_to(degrees_of_freedom, gaps.shape)
        chances[near] = special.stdtr(degrees_of_freedom[near], gaps[near] / error[near])
    return chances.mean(axis=0)


@dataclass(frozen=True)
class PosteriorValues:
    """Estimates of some quantities, with each source of their uncertainty.

    Attributes
    ----------
    draws
        Posterior draws along a first axis, or None for a plug-in estimate.
    error
        The numerical standard error.
    influence
        For an estimate of a population's mean: each independent cluster's jackknife term, along
        a first axis. Their squares add up to the variance from sampling the rows.
    clusters
        With `influence`, how many clusters each quantity rests on.
    floor
        A lower limit of the quantities, which the bounds respect.
    """

    mean: np.ndarray
    draws: np.ndarray | None
    error: np.ndarray
    influence: np.ndarray | None = None
    clusters: np.ndarray | None = None
    floor: float = -np.inf

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "PosteriorValues":
        """Select or sum quantities, with a function that indexes axes from the end.

        The numerical errors of different quantities are taken as independent.
        """
        optional = {name: getattr(self, name) for name in ("draws", "influence", "clusters")}
        mapped: Any = {name: function(a) for name, a in optional.items() if a is not None}
        error = np.sqrt(function(np.square(self.error)))
        return replace(self, mean=function(self.mean), error=error, **mapped)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "PosteriorValues":
        """Index the last axis."""
        return self.map(lambda array: array[..., index])

    def __sub__(self, other: "PosteriorValues") -> "PosteriorValues":
        """The difference, paired by draw and by cluster."""

        def paired(name: str, combine: np.ufunc) -> np.ndarray | None:
            ours, theirs = getattr(self, name), getattr(other, name)
            return None if ours is None or theirs is None else combine(ours, theirs)

        return PosteriorValues(
            self.mean - other.mean,
            paired("draws", np.subtract),
            np.hypot(self.error, other.error),
            paired("influence", np.subtract),
            paired("clusters", np.minimum),
        )

    @staticmethod
    def stack(parts: Sequence["PosteriorValues"]) -> "PosteriorValues":
        """Stack equally long vectors of quantities as the rows of a matrix."""
        names = ("mean", "draws", "error", "influence", "clusters")
        present = [name for name in names if getattr(parts[0], name) is not None]
        stacked: Any = {n: np.stack([getattr(part, n) for part in parts], axis=-2) for n in present}
        return replace(parts[0], **stacked)

    @property
    def has_interval(self) -> bool:
        return self.draws is not None or self.influence is not None

    @property
    def draw_variance(self) -> np.ndarray:
        return np.zeros_like(self.mean) if self.draws is None else self.draws.var(axis=0, ddof=1)

    @property
    def row_variance(self) -> np.ndarray:
        if self.influence is None:
            return np.zeros_like(self.mean)
        return np.square(self.influence).sum(axis=0)

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """Satterthwaite's degrees of freedom of `row_variance`, from the spread of its terms.

        They are few where a few clusters dominate, by their size, weight or values.
        """
        assert self.influence is not None
        assert self.clusters is not None
        total = self.row_variance
        shares = np.square(self.influence) / np.where(total > 0, total, 1)
        scatter = np.maximum(len(shares) * shares.var(axis=0), 1e-12)
        return np.minimum(2 / scatter, self.clusters - 1)

    def bounds(self, prob: float) -> Bounds:
        """The interval; NaN for a plug-in estimate that is not an average over a population."""
        from scipy import special

        tail = (1 - require_share("prob", prob)) / 2
        if not self.has_interval:
            return (np.full(np.shape(self.mean), np.nan),) * 2
        margin = special.ndtri(1 - tail) * self.error
        if self.influence is not None:
            rows = special.stdtrit(self.degrees_of_freedom, 1 - tail) * np.sqrt(self.row_variance)
            margin = np.hypot(margin, rows)
        bounds = (self.mean, self.mean) if self.draws is None else _quantiles(self.draws, tail)
        lower, upper = _widen(bounds, self.mean, margin)
        return np.maximum(lower, self.floor), upper

    def columns(self, prob: float) -> dict[str, np.ndarray]:
        """The columns of a summary. Only the bounds allow for the numerical error."""
        lower, upper = self.bounds(prob)
        sd = np.sqrt(self.draw_variance + self.row_variance) if self.has_interval else lower
        return {"mean": self.mean, "sd": sd, "lower": lower, "upper": upper, "mc_error": self.error}
