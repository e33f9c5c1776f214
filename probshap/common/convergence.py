"""R-hat and effective sample size from arviz, and the limits at which chains count as converged."""

import numpy as np
from scipy.special import chdtri

USUAL_R_HAT = 1.01
LARGEST_R_HAT = 99.0  # Reported for chains that never move.

_USUAL_ESS_PER_CHAIN = 100
_FALSE_ALARM_RATE = 0.01
_AUTOCORRELATION_TIME = 2.5  # That of NUTS for a second moment, on an easy target.
_SEGMENTS = 8


def r_hat_limit(degrees_of_freedom: float, half_length: float, checks: int) -> float:
    """The largest R-hat that counts as converged: 1.01, or more if chance alone can exceed that.

    Chance can exceed it in short chains, and in the worst of many `checks`. Even for chains that
    mix, the variance between their halves, each of `half_length` draws, is a chi-squared multiple
    of its expectation, with these `degrees_of_freedom`.
    """
    return max(USUAL_R_HAT, (1 + _chance_excess(degrees_of_freedom, half_length, checks)) ** 0.5)


def convergence_limits(chains: int, draws: int, checks: int) -> tuple[float, float]:
    """The largest R-hat and the smallest effective sample size that count as converged.

    arviz counts variance between chains as an autocorrelation at every lag, so chance alone can
    bring the effective sample size of short chains below the usual 100 per chain.
    """
    halves, total = 2 * max(chains, 2), chains * draws
    excess = _chance_excess(halves - 1, total / halves, checks)
    ess = total / (_AUTOCORRELATION_TIME + draws * excess / (1 + excess))
    return r_hat_limit(halves - 1, total / halves, checks), min(_USUAL_ESS_PER_CHAIN * chains, ess)


def _chance_excess(degrees_of_freedom: float, half_length: float, checks: int) -> float:
    """The amount by which the square of R-hat can exceed one by chance."""
    quantile = chdtri(degrees_of_freedom, _FALSE_ALARM_RATE / checks)
    return float(_AUTOCORRELATION_TIME * quantile / degrees_of_freedom - 1) / half_length


def r_hat_and_ess(values: np.ndarray, max_elements: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk effective sample size of (chains, draws, elements).

    arviz takes a millisecond per element, so it is given only the `max_elements` whose means or
    spreads differ most between segments of the chains. The other elements, and constant ones, are
    reported as perfectly mixed.
    """
    from arviz_stats.base import array_stats

    chains, draws, elements = values.shape
    r_hat, ess = np.ones(elements), np.full(elements, float(chains * draws))
    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if not len(varying):
        return r_hat, ess
    if len(varying) > max_elements:
        worst_first = np.argsort(-_variance_between_segments(values[..., varying]))
        varying = varying[worst_first[:max_elements]]
    chosen = np.moveaxis(values[..., varying], -1, 0)
    # arviz gives no R-hat for one chain, so its two halves are passed as two chains.
    for_r_hat = chosen if chains > 1 else chosen[..., draws % 2 :].reshape(len(varying), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moves.
        r_hat[varying] = np.minimum(
            np.nan_to_num(array_stats.rhat(for_r_hat), nan=1), LARGEST_R_HAT
        )
        ess[varying] = array_stats.ess(chosen)
    return r_hat, ess


def _variance_between_segments(values: np.ndarray) -> np.ndarray:
    """The share of each element's variance that lies between segments of the chains.

    It is computed for the draws and for their absolute deviations, and the larger is returned.
    """
    length = values.shape[1] // _SEGMENTS
    segments = values[:, : _SEGMENTS * length].reshape(-1, length, values.shape[2])
    series = np.stack([segments, np.abs(segments - segments.mean(axis=(0, 1)))])
    total = series.var(axis=(1, 2))
    return (series.mean(axis=2).var(axis=1) / np.where(total > 0, total, 1)).max(axis=0)
