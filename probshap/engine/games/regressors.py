"""Regressions under the Bayesian bootstrap. Each maps points to (points, outputs, draws)."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

_LANDMARKS = 128
_PENALTIES = np.geomspace(1e-4, 1e4, 17)


class BootstrapWeights:
    """Weights of the training rows in some posterior draws, or with None, in the plug-in."""

    def __init__(self, plain: np.ndarray, draws: np.ndarray | None, seed: int) -> None:
        self.plain, self.draws, self.seed = plain, draws, seed
        self.key = None if draws is None else draws.tobytes()

    @cached_property
    def weights(self) -> np.ndarray:
        """(draws, rows), with mean 1 in each draw."""
        if self.draws is None:
            return self.plain[None]
        streams = (np.random.default_rng([self.seed, draw]) for draw in self.draws)
        drawn = self.plain * np.array([rng.exponential(size=len(self.plain)) for rng in streams])
        return drawn / drawn.mean(axis=1, keepdims=True)


class Refits:
    """A scikit-learn regressor, fitted for each output and draw.

    `source` names the training row behind each point, if rows are repeated.
    """

    def __init__(
        self,
        regressor: Any,
        points: np.ndarray,
        targets: np.ndarray,
        bootstrap: BootstrapWeights,
        source: np.ndarray | slice = slice(None),
    ) -> None:
        self.models = [
            [_fit(regressor, points, y, w[source], bootstrap.seed) for w in bootstrap.weights]
            for y in targets[source].T
        ]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        each = [[np.ravel(model.predict(points)) for model in models] for models in self.models]
        return np.moveaxis(np.array(each), -1, 0)


def boosting() -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(learning_rate=0.2, early_stopping=False)


def _fit(regressor: Any, points: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> Any:
    """A regressor that takes no weights gets rows repeated in proportion to them."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    model = clone(regressor)
    unseeded = [
        k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    if not np.ptp(weights):
        return model.fit(points, y)
    if has_fit_parameter(model, "sample_weight"):
        return model.fit(points, y, sample_weight=weights)
    total = np.cumsum(weights)
    rows = np.searchsorted(total, (np.arange(len(y)) + 0.5) * total[-1] / len(y))
    return model.fit(points[rows], y[rows])


class KernelRidge:
    """A linear term plus a penalised smooth one, with the penalty set by cross-validation.

    The smooth term is a Matérn kernel on some of the points (the Nyström method). A draw takes
    one Newton step from the plug-in fit, so that one factorisation serves all draws.
    """

    def __init__(
        self, points: np.ndarray, targets: np.ndarray, bootstrap: BootstrapWeights
    ) -> None:
        plain = bootstrap.plain
        order = np.random.default_rng(bootstrap.seed).permutation(len(points))
        self.landmarks = np.unique(points[order[:_LANDMARKS]], axis=0)
        self.length = np.sqrt(points.var(axis=0).sum()) or 1.0
        design, linear = self._design(points), 1 + points.shape[1]
        penalty = np.zeros((design.shape[1],) * 2)
        penalty[linear:, linear:] = self._kernel(self.landmarks)
        gram = (design.T * plain) @ design
        # One basis in which the Gram matrix is `seen` and the penalty is `1 - seen`.
        size, axes = np.linalg.eigh(gram + penalty)
        kept = size > 1e-10 * size[-1]
        basis = axes[:, kept] / np.sqrt(size[kept])
        seen, rotation = np.linalg.eigh(basis.T @ gram @ basis)
        seen, basis = np.clip(seen, 0, 1), basis @ rotation
        design = design @ basis
        centre = plain @ targets / len(plain)
        gain, plug_in, residuals = _best_penalty(design, seen, targets - centre, plain)
        change = bootstrap.weights - plain
        steps = np.stack([(design * r[:, None]).T @ change.T for r in residuals.T], axis=1)
        self.coefficients = np.tensordot(basis, plug_in[..., None] + gain[:, None, None] * steps, 1)
        self.coefficients[0] += centre[:, None]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.tensordot(self._design(points), self.coefficients, 1)

    def _design(self, points: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(points), 1)), points, self._kernel(points)])

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        distance = cdist(points, self.landmarks) * (np.sqrt(3) / self.length)
        return (1 + distance) * np.exp(-distance)


def _best_penalty(
    design: np.ndarray, seen: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse Hessian, coefficients and residuals with the least leave-one-out error.

    Residuals are scaled up by what fitting took from their variance.
    """
    gains = 1 / (seen + _PENALTIES[:, None] * (1 - seen))
    projected = (design.T * weights) @ targets
    free = np.maximum(1 - gains @ np.square(design).T * weights, 1e-3)
    residuals = targets - np.stack([(gains * p) @ design.T for p in projected.T], axis=-1)
    best = np.argmin(np.square(residuals / free[..., None]).sum(axis=-1) @ weights)
    return (
        gains[best],
        gains[best, :, None] * projected,
        residuals[best] / free[best, :, None] ** 0.5,
    )
