import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import probshap as ps
from tests.families.probing import assert_within_posterior, conditional, each_draw
from tests.truth import brute_force, intervened_moments


def test_causal_values_of_lognormal_features_match_their_closed_form():
    cov = np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]]) / 2
    table = np.exp(np.random.default_rng(0).multivariate_normal(np.zeros(3), cov, 5000))
    slopes, logs = np.array([1, -2, 3]), np.array([[0.8, -0.5, 0.3], [-0.6, 0.4, 0.9]])
    structure = [[0], [1, 2]], [False, False]

    def value(row, present):
        mean, left = intervened_moments(np.zeros(3), cov, *structure, row, present)
        return slopes @ np.exp(mean + np.diag(left) / 2)

    truth = [brute_force(lambda s, row=row: value(row, s), 3) for row in logs]
    features = ps.fit(table, "copula")
    explainer = ps.Explainer(lambda X: X @ slopes, features, ps.ChainGraph(*structure))
    assert_within_posterior(explainer(np.exp(logs), draws=40, samples=2048), truth, 0.06)


@pytest.fixture(scope="module")
def tied():
    """Latent correlation 0.7, behind a flag, a count, a column of mostly zeros and a number."""
    z = np.random.default_rng(0).multivariate_normal(np.zeros(4), 0.7 + 0.3 * np.eye(4), 20_000)
    columns = {
        "flag": z[:, 0] > 0.5,
        "count": 5 * np.digitize(z[:, 1], [-1, 0, 1.5]),
        "gain": np.maximum(z[:, 2] - 1, 0),
        "x": z[:, 3],
    }
    return conditional(ps.fit(pd.DataFrame(columns), "copula"))


def test_ties_do_not_weaken_a_dependence(tied):
    given_flag = 0.7 * norm.pdf(0.5) / norm.sf(0.5)
    assert abs(tied({"flag": True})["x"].mean() - given_flag) < 4 / np.sqrt(20_000 * norm.sf(0.5))
    given_x = norm.sf(0.5, 0.7, np.sqrt(0.51))
    assert abs(tied({"x": 1.0})["flag"].mean() - given_x) < 4 * 0.5 / np.sqrt(20_000 / 4)


def test_samples_keep_point_masses_and_support(tied):
    samples = tied({})
    assert set(samples["count"]) == {0, 5, 10, 15}
    assert samples["gain"].min() == 0
    assert abs((samples["gain"] == 0).mean() - norm.cdf(1)) < 4 * np.sqrt(0.14 / 20_000)


def test_margins_are_as_uncertain_as_a_sample_mean():
    table = pd.DataFrame({"x": np.random.default_rng(0).exponential(size=200)})
    features = ps.fit(table, "copula")
    sample = conditional(features)
    means = [sample({}, draw)["x"].mean() for draw in each_draw(features, 200)]
    assert abs(np.std(means) / table["x"].sem() - 1) < 4 / np.sqrt(2 * 200)


@pytest.mark.parametrize(
    ("cells", "trouble"), [(list("abc"), "categories"), ([1, 2, np.nan], "missing cells")]
)
def test_columns_without_an_order_are_refused(cells, trouble):
    with pytest.raises(ValueError, match=f"'odd'.*{trouble}.*default family"):
        ps.fit(pd.DataFrame({"odd": cells * 5}), "copula")
