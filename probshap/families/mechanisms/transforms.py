"""The scales on which a numeric column may be additive, and the values that it can take."""

from dataclasses import dataclass

import numpy as np
from scipy import special

IDENTITY, LOG, LOGIT = range(3)
_NAMES = ("identity", "log", "logit")


@dataclass(frozen=True)
class Transform:
    """A value is `origin + unit * inverse_link(centre + spread * t)`, for a standardised `t`."""

    link: int
    origin: float
    unit: float
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, link: int, origin: float, unit: float, cells: np.ndarray) -> "Transform":
        linked = cls(link, origin, unit).forward(cells)
        return cls(link, origin, unit, float(linked.mean()), float(linked.std()) or 1.0)

    @property
    def name(self) -> str:
        return _NAMES[self.link]

    def forward(self, cells: np.ndarray) -> np.ndarray:
        share = (cells - self.origin) / self.unit
        linked = (np.asarray, np.log, special.logit)[self.link](share)
        return (linked - self.centre) / self.spread

    def log_slope(self, cells: np.ndarray) -> np.ndarray:
        share = (cells - self.origin) / self.unit
        inner = (np.ones_like(share), share, share * (1 - share))[self.link]
        return -np.log(inner * abs(self.unit) * self.spread)


@dataclass(frozen=True)
class Support:
    """The range of a column's samples, and their grid: multiples of `step / per`, if `step` > 0."""

    low: float
    high: float
    step: float
    per: float

    @classmethod
    def of(cls, cells: np.ndarray, masses: np.ndarray, limits: tuple[float, float]) -> "Support":
        """Samples keep the column's sign, and any bound at which the data stop abruptly."""
        step, per = _grid(cells)
        low, high = _lower_end(cells, masses, step / per), -_lower_end(-cells, -masses, step / per)
        if low >= 0 and high == np.inf and 0.5 < cells.max() <= 1:
            high = 1.0
        return cls(max(low, limits[0]), min(high, limits[1]), step, per)

    @property
    def resolution(self) -> float:
        return self.step / self.per


def candidates(cells: np.ndarray, support: Support, limits: tuple[float, float]) -> list[Transform]:
    """The identity, a logarithm for a column of one sign, and a logit for one between two ends."""
    low, high, half = float(cells.min()), float(cells.max()), support.resolution / 2
    # The limits of a dtype are no ends of the data, and a logit between them loses all precision.
    has_bottom = support.low > limits[0] or support.low == low
    has_top = support.high < limits[1] or support.high == high
    found = [Transform.of(IDENTITY, float(cells.mean()), float(cells.std()) or 1.0, cells)]
    if low == high:
        return found
    margin = half or (high - low) / len(cells)
    if low >= 0 and high > 1.2 * low:
        found.append(Transform.of(LOG, 0.0 if low else -margin, high, cells))
    elif high <= 0 and low < 1.2 * high:
        found.append(Transform.of(LOG, 0.0 if high else margin, low, cells))
    elif low < 0 and has_bottom and not has_top:
        found.append(Transform.of(LOG, low - margin, high - low, cells))
    if low >= 0 and 0.5 < high <= 1:
        ends = (0.0 if low else -margin), (1.0 if high < 1 else 1 + margin)
    elif low >= 0 and 80 < high <= 100:
        ends = (0.0 if low else -margin), (100.0 if high < 100 else 100 + margin)
    elif has_bottom and has_top:
        ends = min(low, support.low) - margin, max(high, support.high) + margin
    else:
        return found
    return [*found, Transform.of(LOGIT, ends[0], ends[1] - ends[0], cells)]


def _grid(cells: np.ndarray) -> tuple[float, float]:
    """The coarsest decimal grid that holds every cell, in double or in single precision."""
    values = np.unique(cells)
    single = abs(values).max() < 1e38 and (values.astype(np.float32) == values).all()
    largest = 1e5 if single else 1e11
    for per in 10.0 ** np.arange(5):
        whole = np.rint(values * per)
        if not 0 < np.abs(whole).max() < (2**53 if per == 1 else largest):
            continue
        if np.allclose(values * per, whole, rtol=2e-7 if single else 1e-14, atol=0):
            common = float(np.gcd.reduce(whole.astype(np.int64))) if len(values) > 10 else 1.0
            return common, float(per)
    return 0.0, 1.0


def _lower_end(cells: np.ndarray, masses: np.ndarray, resolution: float) -> float:
    low = float(cells.min())
    if len(masses) and masses.min() < low:
        return float(masses.min()) + resolution
    second_percentile, first_quartile, third_quartile = np.quantile(cells, [0.02, 0.25, 0.75])
    spread = third_quartile - first_quartile
    # A positive column that thins out towards zero has no bound above zero.
    nears_zero = not resolution and 0 < low < 0.1 * spread
    if len(cells) >= 200 and second_percentile - low < 0.06 * spread and not nears_zero:
        return low
    return -np.inf if low < 0 else min(resolution or low * 1e-3, low)
