"""arviz's R-hat and effective sample size, and the limits that Markov chains are held to."""

import numpy as np
from scipy.special import chdtri

USUAL_R_HAT = 1.01
LARGEST_R_HAT = 99.0  # Stands for chains that never move.

_USUAL_ESS_PER_CHAIN = 100
_FALSE_ALARMS = 0.01
_STEPS_PER_SAMPLE = 2.5  # NUTS needs about this many for a second moment, on an easy target.
_PARTS = 8


def r_hat_limit(freedom: float, half: float, checks: int) -> float:
    """The usual limit of 1.01, unless chance alone can pass that.

    It can in short chains, and in the worst of many `checks`: even where chains mix, the variance
    between their halves, each of `half` draws, is a chi-squared multiple of its expectation.
    `freedom` is its degrees of freedom.
    """
    return max(USUAL_R_HAT, (1 + _chance_excess(freedom, half, checks)) ** 0.5)


def convergence_limits(chains: int, draws: int, checks: int) -> tuple[float, float]:
    """The largest R-hat and the smallest effective size that count as converged, for one run.

    arviz counts variance between chains as an autocorrelation at every lag, so chance also lowers
    the effective size of short chains below the usual 100 for each.
    """
    halves, total = 2 * max(chains, 2), chains * draws
    excess = _chance_excess(halves - 1, total / halves, checks)
    ess = total / (_STEPS_PER_SAMPLE + draws * excess / (1 + excess))
    return r_hat_limit(halves - 1, total / halves, checks), min(_USUAL_ESS_PER_CHAIN * chains, ess)


def _chance_excess(freedom: float, half: float, checks: int) -> float:
    """How far the square of R-hat can pass one by chance."""
    return float(_STEPS_PER_SAMPLE * chdtri(freedom, _FALSE_ALARMS / checks) / freedom - 1) / half


def r_hat_and_ess(values: np.ndarray, most: int = 64) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk effective size, for (chains, draws, elements).

    arviz takes a millisecond for an element, so it sees only the `most` whose means or spreads
    differ most between parts of the chains. The others, and constants, count as perfect.
    """
    from arviz_stats.base import array_stats

    chains, draws, elements = values.shape
    r_hat, ess = np.ones(elements), np.full(elements, float(chains * draws))
    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if not len(varying):
        return r_hat, ess
    if len(varying) > most:
        varying = varying[np.argsort(-_disagreement(values[..., varying]))[:most]]
    chosen = np.moveaxis(values[..., varying], -1, 0)
    # arviz gives no R-hat for one chain, so that its halves stand in for two.
    several = chosen if chains > 1 else chosen[..., draws % 2 :].reshape(len(varying), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moves.
        r_hat[varying] = np.minimum(np.nan_to_num(array_stats.rhat(several), nan=1), LARGEST_R_HAT)
        ess[varying] = array_stats.ess(chosen)
    return r_hat, ess


def _disagreement(values: np.ndarray) -> np.ndarray:
    """The share of each element's variance that lies between parts of the chains."""
    length = values.shape[1] // _PARTS
    parts = values[:, : _PARTS * length].reshape(-1, length, values.shape[2])
    both = np.stack([parts, np.abs(parts - parts.mean(axis=(0, 1)))])
    total = both.var(axis=(1, 2))
    return (both.mean(axis=2).var(axis=1) / np.where(total > 0, total, 1)).max(axis=0)
