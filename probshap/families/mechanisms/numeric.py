"""A location-scale regression of a transformed numeric column, with residuals of any shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Location, LogScale
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.regression import Regression, Start
from probshap.families.mechanisms.residuals import OUTLIER, ResidualShape, outlier_weights
from probshap.families.mechanisms.transforms import Support, Transform, candidates

DERIVED = 1e-3
"""A column is derived if its inputs leave less than this share of its variance unexplained."""

_EXACT = 1e-10
_ROWS_FOR_TRANSFORM = 4000
_MOST_REWEIGHTINGS = 3


@dataclass(frozen=True, eq=False)
class Numeric:
    """A fitted numeric outcome.

    Attributes
    ----------
    log_scale_range, transformed_range
        The limits at which the two are clipped, however far the inputs lie outside the data.
    unexplained
        The share of the transformed column's variance that its mean leaves unexplained.
    """

    transform: Transform
    support: Support
    mean: Posterior
    log_scale: Posterior
    shape: ResidualShape
    log_scale_range: tuple[float, float]
    transformed_range: tuple[float, float]
    unexplained: float
    score: float


class NumericStart(NamedTuple):
    """A warm start for a fit on more inputs. The transform stays unless they explain much more."""

    transform: Transform
    unexplained: float
    mean: Start
    log_scale: Start | None


class _Fit:
    """The regressions of the mean and the spread on one scale."""

    def __init__(
        self,
        transform: Transform,
        cells: np.ndarray,
        inputs: Sequence[Input],
        sample: Sample,
        start: NumericStart | None,
    ) -> None:
        self.transform, self.cells, self.inputs, self.sample = transform, cells, inputs, sample
        self.target = transform.forward(cells)
        location = Location(self.target, sample.weights, sample.size)
        self.mean = Regression(location, inputs, sample, start=start and start.mean).fit(rounds=2)
        self._fit_scale(start and start.log_scale)

    def _fit_scale(self, start: Start | None, most: np.ndarray | float = np.inf) -> None:
        fitted = self.mean.predictor + self.mean.offsets[0]
        leverages = np.minimum(self.mean.leverages(), 0.9)
        self.residuals = (self.target - fitted) / np.sqrt(1 - leverages)
        self.unexplained = float(np.average(np.square(self.residuals), weights=self.sample.weights))
        sizes = np.minimum(np.abs(self.residuals), most)
        sizes = np.maximum(sizes, 1e-3 * sizes.mean() + 1e-12)
        inputs, start = (self.inputs, start) if self.unexplained > _EXACT else ([], None)
        likelihood = LogScale(sizes, self.sample.weights, self.sample.size)
        self.scale = Regression(likelihood, inputs, self.sample, False, start).fit(rounds=2)
        self.log_scale = self.scale.predictor + self.scale.offsets[0]

    def finish(self) -> "_Fit":
        """Refit with weights for each row's precision and for outliers, and search for terms."""
        used = np.ones(len(self.cells))
        for iteration in range(_MOST_REWEIGHTINGS if self.scale.inputs else 0):
            robust = outlier_weights(self.standardised)
            # What the outliers would add to the residuals' variance, as a share of it.
            changed = np.abs(robust - used) @ np.square(self.standardised)
            changed /= np.minimum(robust, used) @ np.square(self.standardised) + 1e-300
            if changed < 0.1 and (
                iteration or (self.mean.search_complete and not self.scale.active())
            ):
                break
            # The floor keeps a few precise rows from taking all the weight.
            floor = np.quantile(self.log_scale, 0.9) - np.log(30)
            weights = self.sample.weights * robust * np.exp(-2 * np.maximum(self.log_scale, floor))
            location = Location(
                self.target, weights / weights.sum() * self.sample.size, self.sample.size
            )
            location.estimate_dispersion(self.mean.offsets, self.mean.predictor, self.mean.dof)
            self.mean.refit(location)
            self._fit_scale(self.scale.as_start(), 2 * OUTLIER * np.exp(self.log_scale))
            used = robust
        return self

    @property
    def standardised(self) -> np.ndarray:
        return self.residuals * np.exp(-self.log_scale)

    def score(self, resolution: float) -> float:
        """An estimate of the log score on held-out rows, with the residuals' shape left free."""
        if len(self.cells) < 8:
            return 0.0
        log_slope = self.transform.log_slope(self.cells) - self.log_scale
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, len(self.cells)) * resolution
        ordered = np.sort(self.standardised + jitter * np.exp(log_slope))
        # Vasicek's estimate of the entropy, from the gaps between order statistics.
        window, places = max(int(len(ordered) ** 0.4), 2), np.arange(len(ordered))
        high, low = np.minimum(places + window, places[-1]), np.maximum(places - window, 0)
        entropy = np.log(np.maximum(ordered[high] - ordered[low], 1e-12) / (high - low)).mean()
        fit = self.sample.weights @ (log_slope - entropy - np.log(len(ordered)))
        return float(fit - self.mean.dof - 1.5 * self.scale.dof)

    def as_start(self) -> NumericStart:
        scale = self.scale.as_start() if self.scale.inputs else None
        return NumericStart(self.transform, self.unexplained, self.mean.as_start(), scale)


def fit_numeric(
    cells: np.ndarray,
    support: Support,
    limits: tuple[float, float],
    inputs: Sequence[Input],
    sample: Sample,
    start: NumericStart | None,
) -> tuple[Numeric, NumericStart, np.ndarray]:
    """The fit, a start for similar ones, and the rank of each row's standardised residual."""
    fit = None if start is None else _Fit(start.transform, cells, inputs, sample, start)
    if fit is None or (start is not None and _EXACT < fit.unexplained < 0.6 * start.unexplained):
        warm = fit.as_start() if fit else None
        fit = _best_transform(cells, support, limits, inputs, sample, warm)
        start = None
    fit.finish()
    if fit.unexplained < DERIVED and len(cells) > 5 * fit.mean.dof:
        support = replace(support, low=limits[0], high=limits[1])
    scales = fit.log_scale.min() - 1.5, fit.log_scale.max() + 1
    errors = np.abs(fit.residuals) * np.exp(-fit.transform.log_slope(cells))
    if inputs and np.quantile(errors, 0.99) < 0.6 * support.resolution:
        scales = (scales[0] - 5,) * 2  # The residuals are only rounding, which samples get anyway.
    reach = np.ptp(fit.target) + 3 if fit.transform.link else np.inf
    numeric = Numeric(
        fit.transform,
        support,
        fit.mean.posterior(),
        fit.scale.posterior(),
        ResidualShape.of(fit.standardised, sample),
        scales,
        (fit.target.min() - reach, fit.target.max() + reach / 2),
        fit.unexplained,
        fit.score(support.resolution),
    )
    next_start = fit.as_start()._replace(unexplained=(start or fit).unexplained)
    return numeric, next_start, (stats.rankdata(fit.standardised) - 0.5) / len(cells)


def _best_transform(
    cells: np.ndarray,
    support: Support,
    limits: tuple[float, float],
    inputs: Sequence[Input],
    sample: Sample,
    start: NumericStart | None,
) -> _Fit:
    identity, *others = candidates(cells, support, limits)
    if not inputs or not others:
        return _Fit(identity, cells, inputs, sample, start)
    kept = np.random.default_rng(0).permutation(len(cells)) < _ROWS_FOR_TRANSFORM
    if len(cells) <= 2 * _ROWS_FOR_TRANSFORM:
        kept[:] = True
    some = sample.where(kept)
    fits = [_Fit(identity, cells[kept], inputs, some, start)]
    if fits[0].unexplained > _EXACT:
        warm = fits[0].as_start() if len(inputs) > 4 else start
        fits += [_Fit(transform, cells[kept], inputs, some, warm) for transform in others]
    # The identity wins ties, since a mean on its scale is a mean of the column.
    best = max(fits, key=lambda fit: fit.score(support.resolution) - 2 * bool(fit.transform.link))
    return best if kept.all() else _Fit(best.transform, cells, inputs, sample, None)
