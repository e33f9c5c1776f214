"""The likelihoods of a mechanism's regressions, with the derivatives that Newton's method needs."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

LEAST_VARIANCE = 1e-12
"""The least variance of a standardised column's residuals. At this, the column is derived."""


class Derivatives(NamedTuple):
    """Each row's derivatives of the log likelihood, in the linear predictor and the intercepts."""

    gradient: np.ndarray
    information: np.ndarray
    intercept_gradient: np.ndarray  # intercepts by rows
    cross_information: np.ndarray  # intercepts by rows
    intercept_information: np.ndarray  # intercepts by intercepts

    @property
    def intercept_sign(self) -> float:
        """1 for an intercept, and -1 for cutpoints, which act against the predictor."""
        return float(np.sign(self.cross_information.sum()))


class Likelihood(ABC):
    """A log likelihood, divided by `dispersion`. One Newton step maximises a `quadratic` one."""

    weights: np.ndarray
    dispersion: float = 1.0
    quadratic: bool = False
    constant_information: bool = False

    @abstractmethod
    def start(self) -> np.ndarray:
        """The intercepts of the model without terms."""

    @abstractmethod
    def value(self, intercepts: np.ndarray, predictor: np.ndarray) -> float: ...

    @abstractmethod
    def derivatives(self, intercepts: np.ndarray, predictor: np.ndarray) -> Derivatives: ...

    @property
    @abstractmethod
    def slab(self) -> tuple[float, float]:
        """The range of a term's plausible prior variances."""

    def estimate_dispersion(
        self, intercepts: np.ndarray, predictor: np.ndarray, dof: float
    ) -> None:
        """Update the dispersion from the residuals, if the likelihood has one."""
        return


class _QuasiLikelihood(Likelihood):
    """One intercept, constant information, and a dispersion that is estimated from residuals."""

    least_dispersion: float
    constant_information = True

    def __init__(self, target: np.ndarray, weights: np.ndarray, rows: float) -> None:
        self.target, self.weights, self.rows = target, weights, rows
        self.estimate_dispersion(self.start(), np.zeros(len(target)), 1)

    @abstractmethod
    def residuals(self, predictor: np.ndarray) -> np.ndarray: ...

    def derivatives(self, intercepts: np.ndarray, predictor: np.ndarray) -> Derivatives:
        information = self.weights / self.dispersion
        gradient = information * self.residuals(predictor + intercepts[0])
        total = np.full((1, 1), information.sum())
        return Derivatives(gradient, information, gradient[None], information[None], total)

    def estimate_dispersion(
        self, intercepts: np.ndarray, predictor: np.ndarray, dof: float
    ) -> None:
        squares = self.weights @ np.square(self.residuals(predictor + intercepts[0]))
        left = max(self.rows - dof, 0.1 * self.rows)
        self.dispersion = max(squares / left, self.least_dispersion)


class Location(_QuasiLikelihood):
    """Weighted least squares, which finds the mean whatever the shape of the residuals."""

    quadratic = True
    least_dispersion = LEAST_VARIANCE

    def start(self) -> np.ndarray:
        return np.array([np.average(self.target, weights=self.weights)])

    def residuals(self, predictor: np.ndarray) -> np.ndarray:
        return self.target - predictor

    def value(self, intercepts: np.ndarray, predictor: np.ndarray) -> float:
        squares = np.square(self.residuals(predictor + intercepts[0]))
        return -0.5 * self.weights @ squares / self.dispersion

    @property
    def slab(self) -> tuple[float, float]:
        return min(self.dispersion, 1) * min(3e-3, 1 / self.rows), 1.0


class LogScale(_QuasiLikelihood):
    """A gamma regression of absolute residuals, with a log link."""

    least_dispersion = 0.3

    def start(self) -> np.ndarray:
        return np.log([np.average(self.target, weights=self.weights)])

    def residuals(self, predictor: np.ndarray) -> np.ndarray:
        return self.target * np.exp(-np.clip(predictor, -40, 40)) - 1

    def value(self, intercepts: np.ndarray, predictor: np.ndarray) -> float:
        predictor = predictor + intercepts[0]
        return -self.weights @ (self.residuals(predictor) + predictor) / self.dispersion

    @property
    def slab(self) -> tuple[float, float]:
        return min(1e-3, 1 / self.rows), 0.5


class Ordinal(Likelihood):
    """A cumulative link model: ordered logit if `logistic`, and else ordered probit."""

    def __init__(self, outcome: np.ndarray, weights: np.ndarray, logistic: bool) -> None:
        self.outcome, self.weights, self.logistic = outcome, weights, logistic
        cutpoints = np.arange(outcome.max())[:, None]
        self.above, self.below = cutpoints == outcome, cutpoints == outcome - 1

    def start(self) -> np.ndarray:
        share = np.cumsum(np.bincount(self.outcome, self.weights))[:-1] / self.weights.sum()
        return (special.logit if self.logistic else special.ndtri)(share)

    @property
    def slab(self) -> tuple[float, float]:
        return min(1e-2, 4 / len(self.outcome)), 15.0 if self.logistic else 5.0

    def value(self, intercepts: np.ndarray, predictor: np.ndarray) -> float:
        if (np.diff(intercepts) <= 0).any():
            return -np.inf
        return self.weights @ np.log(self._probability(*self._bounds(intercepts, predictor)))

    def derivatives(self, intercepts: np.ndarray, predictor: np.ndarray) -> Derivatives:
        low, high = self._bounds(intercepts, predictor)
        probability = self._probability(low, high)
        (lower, lower_slope), (upper, upper_slope) = self._density(low), self._density(high)
        lower, upper = lower / probability, upper / probability
        both = -self.weights * lower * upper
        at_upper = self.weights * np.maximum(upper * (upper - upper_slope), 0)
        at_lower = self.weights * np.maximum(lower * (lower + lower_slope), 0)
        neighbours = np.diag((self.above @ both)[1:], 1)
        return Derivatives(
            self.weights * (lower - upper),
            np.maximum(at_upper + at_lower + 2 * both, 1e-12),
            self.weights * (self.above * upper - self.below * lower),
            -(self.above * (at_upper + both) + self.below * (at_lower + both)),
            np.diag(self.above @ at_upper + self.below @ at_lower) + neighbours + neighbours.T,
        )

    def rank_range(self, intercepts: np.ndarray, predictor: np.ndarray) -> list[np.ndarray]:
        """The predicted probability below each row's outcome, and that including it."""
        return list(map(self._cdf, self._bounds(intercepts, predictor)))

    def _bounds(self, cutpoints: np.ndarray, predictor: np.ndarray) -> tuple[np.ndarray, ...]:
        edges = np.r_[-1e4, cutpoints, 1e4]
        return edges[self.outcome] - predictor, edges[self.outcome + 1] - predictor

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return (special.expit if self.logistic else special.ndtr)(x)

    def _probability(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        side = np.where(low + high > 0, -1, 1)  # The lower tail keeps its precision.
        return np.maximum(np.abs(self._cdf(side * high) - self._cdf(side * low)), 1e-300)

    def _density(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density, and the slope of its logarithm."""
        if not self.logistic:
            return np.exp(-np.square(x) / 2) / np.sqrt(2 * np.pi), -x
        tail = special.expit(-np.abs(x))
        return tail * (1 - tail), np.sign(x) * (2 * tail - 1)


class Binary(Ordinal):
    """An ordinal likelihood with two outcomes, whose formulas take a third of the work."""

    def __init__(self, outcome: np.ndarray, weights: np.ndarray, logistic: bool) -> None:
        super().__init__(outcome, weights, logistic)
        self.sign = 2.0 * outcome - 1

    def value(self, intercepts: np.ndarray, predictor: np.ndarray) -> float:
        probability = self._cdf(self.sign * (predictor - intercepts[0]))
        return self.weights @ np.log(np.maximum(probability, 1e-300))

    def derivatives(self, intercepts: np.ndarray, predictor: np.ndarray) -> Derivatives:
        margin = self.sign * (predictor - intercepts[0])
        if self.logistic:
            slope = special.expit(-margin)
            curvature = slope * (1 - slope)
        else:
            slope = self._density(margin)[0] / np.maximum(special.ndtr(margin), 1e-300)
            curvature = np.maximum(slope * (slope + margin), 0)
        gradient, information = self.weights * self.sign * slope, self.weights * curvature
        total = np.full((1, 1), information.sum())
        return Derivatives(
            gradient, np.maximum(information, 1e-12), -gradient[None], -information[None], total
        )
