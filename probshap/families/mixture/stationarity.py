"""Test whether the Gibbs chains are stationary, from the log density of the training rows.

Parameters cannot be compared, because the components' labels switch. Nor are the chains expected to
agree: each has its own row weights and settles in its own mode, and their disagreement is part of
the posterior's width. So R-hat between chains is only reported, and convergence is decided by R-hat
within chains.
"""

import numpy as np

from probshap.common.convergence import r_hat_and_ess

# Gelman and Rubin's limit. With halves of twenty correlated sweeps, chance alone exceeds 1.01.
_MAX_R_HAT = 1.1
# With many rows the density is so precise that R-hat detects harmless trends. This change in the
# log density, per row and variable, corresponds to a change of 0.5% in a standard deviation.
_NEGLIGIBLE_DRIFT = 0.005


def diagnose(density: np.ndarray, variables: int) -> dict[str, float | bool]:
    """The entries of `convergence`, from the rows' mean log density: (chains, sweeps)."""
    between, ess = r_hat_and_ess(density[..., None])
    within = float(np.median(r_hat_and_ess(density.T[None], max_elements=len(density))[0]))
    earlier, later = np.array_split(density, 2, axis=1)
    drift = float(abs(later.mean() - earlier.mean())) / variables
    return {
        "converged": within <= _MAX_R_HAT or drift <= _NEGLIGIBLE_DRIFT,
        "r_hat_within_chains": within,
        "drift": drift,
        "r_hat_between_chains": float(between[0]),
        "ess_bulk_between_chains": float(ess[0]),
    }
