"""Whether the Gibbs chains are stationary, judged by the density that they give the training rows.

Parameters cannot be compared, because components change places. Nor are the chains expected to
agree: each has its own row weights and settles in its own mode, and their disagreement is part of
the posterior's width. So R-hat between chains is reported, and R-hat within chains is judged.
"""

import numpy as np

from probshap.common.convergence import r_hat_and_ess

# Gelman and Rubin's limit. Chance alone passes 1.01 in halves of twenty correlated sweeps.
_MOST_R_HAT = 1.1
# With many rows the density is so precise that R-hat sees any trend. This much change in its
# logarithm, for a row and a variable, is what a change of 0.5% in a standard deviation gives.
_NEGLIGIBLE_DRIFT = 0.005


def diagnose(density: np.ndarray, variables: int) -> dict[str, float | bool]:
    """The figures of `convergence`, from the mean log density of the rows: (chains, sweeps)."""
    between, ess = r_hat_and_ess(density[..., None])
    within = float(np.median(r_hat_and_ess(density.T[None], most=len(density))[0]))
    earlier, later = np.array_split(density, 2, axis=1)
    drift = float(abs(later.mean() - earlier.mean())) / variables
    return {
        "converged": within <= _MOST_R_HAT or drift <= _NEGLIGIBLE_DRIFT,
        "r_hat_within_chains": within,
        "drift": drift,
        "r_hat_between_chains": float(between[0]),
        "ess_bulk_between_chains": float(ess[0]),
    }
