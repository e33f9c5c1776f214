import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import EmpiricalFamily
from tests.families.probing import conditional, each_draw
from tests.truth import random_normal


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.multivariate_normal(*random_normal(rng, 4), 301), columns=list("abcd"))


def test_rows_are_drawn_with_the_published_kernel_weights(table):
    features = ps.fit(table, EmpiricalFamily(width=0.2, neighbours=1, shift=False))
    sample = conditional(features, 2**15)
    for given in (["a"], ["c", "a"], ["a", "b", "c"]):
        point = table[given].mean() + 0.5
        gaps = (table[given] - point).to_numpy()
        squares = np.sum(gaps @ np.linalg.inv(table[given].cov(ddof=0)) * gaps, axis=1)
        weights = np.exp(-squares / len(given) ** 2 / (2 * 0.2**2))
        shares = sample(point.to_dict())["d"].value_counts(normalize=True)
        # A Sobol net gives each row its share to within 2 samples; the rest is the ridge.
        np.testing.assert_allclose(
            shares.reindex(table["d"], fill_value=0), weights / weights.sum(), 0.01, 2 / 2**15
        )


def test_far_from_all_rows_the_kernel_widens_and_the_posterior_stays_wide(table):
    features = ps.fit(table, "empirical")
    sample = conditional(features, 256)
    assert sample({"a": 1e4})["d"].nunique() >= 4
    assert np.std([sample({"a": 9.0}, p)["d"].mean() for p in each_draw(features, 30)]) > 0.05
    assert sample({"a": 1e300, "b": -1e300})["d"].isin(table["d"]).all()
