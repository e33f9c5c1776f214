"""Take Monte Carlo noise out of the spread of posterior draws.

A raw draw is the true one plus noise of known variance. Deviations from the mean are shrunk until
their variance is what remains without it. Means do not move, and every sum still holds.
"""

from functools import cache

import numpy as np

_ROUNDS = 4


def denoise(draws: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """`draws` is (rows, outputs, draws, quantities), and `noise` has no axis for draws."""
    mean = draws.mean(axis=2, keepdims=True)
    target = posterior_variance(_variance(draws - mean), noise[:, :, None], draws.shape[2])
    return mean + _rescale(draws - mean, target)


def denoise_shares(draws: np.ndarray, noise: np.ndarray, players: int) -> np.ndarray:
    """As `denoise`, for players' values, a base value, and any direct and indirect parts."""
    if not noise.any():
        return draws
    mean, noise = draws.mean(axis=2, keepdims=True), noise[:, :, None]
    deviation = draws - mean
    target = posterior_variance(_variance(deviation), noise, draws.shape[2])
    total, base = np.s_[..., :players], np.s_[..., players : players + 1]

    prediction = deviation[..., : players + 1].sum(axis=-1, keepdims=True)
    deviation[base] = _rescale(deviation[base], target[base])
    deviation[total] = _shrink(
        deviation[total], target[total], noise[total], prediction - deviation[base]
    )
    if draws.shape[-1] > players + 1:

        def paired(array: np.ndarray) -> np.ndarray:
            return np.stack(np.split(array[..., players + 1 :], 2, axis=-1), axis=-1)

        parts = _shrink(
            paired(deviation), paired(target), paired(noise), deviation[total][..., None]
        )
        deviation[..., players + 1 :] = np.concatenate([parts[..., 0], parts[..., 1]], axis=-1)
    return mean + deviation


def posterior_variance(raw: np.ndarray, noise: np.ndarray, draws: int) -> np.ndarray:
    """The expected variance without noise, given that it cannot be negative.

    Plain subtraction would often give zero where noise dominates, and so a confident interval
    just where least is known. The prior is flat in the standard deviation.
    """
    error = np.maximum(2 * noise / np.sqrt(draws), np.finfo(float).tiny ** 0.5)
    z, (grid, means) = (raw - noise) / error, _expected_variances()
    return np.minimum(np.where(z > grid[-1], raw - noise, error * np.interp(z, grid, means)), raw)


@cache
def _expected_variances() -> tuple[np.ndarray, np.ndarray]:
    """Estimates of a variance and its posterior means, in units of the estimate's error."""
    grid, variances = np.linspace(-30, 30, 601), np.linspace(0.002, 6.002, 1501) ** 2
    logs = -np.square(variances - grid[:, None]) / 2
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    return grid, likelihoods @ variances / likelihoods.sum(axis=1)


def _shrink(
    deviation: np.ndarray, target: np.ndarray, noise: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """Approach the target variances, while the last axis keeps adding up to `total`."""
    share = np.sqrt(noise) * np.sqrt(target)
    share = np.where(share.any(axis=-1, keepdims=True), share, target)
    share /= np.maximum(share.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
    for _ in range(_ROUNDS):
        deviation = _rescale(deviation, target)
        deviation += (total - deviation.sum(axis=-1, keepdims=True)) * share
    return deviation


def _rescale(deviation: np.ndarray, target: np.ndarray) -> np.ndarray:
    variance = _variance(deviation)
    return deviation * np.sqrt(
        np.divide(target, variance, np.ones_like(target), where=variance > 0)
    )


def _variance(deviation: np.ndarray) -> np.ndarray:
    return np.square(deviation).sum(axis=2, keepdims=True) / (deviation.shape[2] - 1)
