"""The width of the default family's posterior, against the standard errors of least squares."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.mechanisms.helpers import last, samples

DRAWS = 256


@pytest.mark.parametrize("clustered", [False, True])
def test_a_conditional_mean_is_as_uncertain_as_least_squares_says(clustered):
    rng, patient = np.random.default_rng(0), np.arange(2000) // (20 if clustered else 1)
    a, shared = rng.normal(size=(2, 2000))[:, patient]
    table = pd.DataFrame({"a": a, "y": a + shared + rng.normal(size=2000)})
    features = last(table, "y", clusters=patient if clustered else None)
    at = np.array([-1.0, 0, 1])
    means = samples(features, "y", {"a": at, "y": 0.0}, DRAWS, 64).mean(axis=-1)

    fit = sm.OLS(table["y"], sm.add_constant(a)).fit(
        cov_type="cluster", cov_kwds={"groups": patient}
    )
    ratio = means.std(axis=1, ddof=1) / fit.get_prediction(sm.add_constant(at)).se_mean
    # The posterior also allows for a curve, whose three coefficients could at most bring the
    # mean variance from 2 to 5 parts in the number of rows.
    error = 1 / np.sqrt(2 * DRAWS)
    assert ratio.min() > 1 - 4 * error
    assert ratio.mean() < np.sqrt(5 / 2)
