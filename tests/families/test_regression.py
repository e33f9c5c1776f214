import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import probshap as ps
from probshap.families import RegressionFamily
from probshap.predictors import PredictorDraws
from tests.families.probing import assert_within_posterior
from tests.truth import Quadratic, brute_force, intervened_moments, random_normal

RNG = np.random.default_rng(0)
MEAN, COV = random_normal(RNG, 3)
MODEL, TABLE = Quadratic(RNG, 3), RNG.multivariate_normal(MEAN, COV, 4000)
ROWS = MEAN + np.array([[0.7, -0.5, 0.4], [-0.8, 0.2, 0.9]])


def exact(row):
    def value(present):
        return MODEL.mean(*intervened_moments(MEAN, COV, [[0, 1, 2]], [False], row, present))

    return brute_force(value, 3)


def explainer(family="regression", model=MODEL, table=TABLE, **options):
    return ps.Explainer(model, ps.fit(table, family), kind="conditional", **options)


def quadratic(degree=2):
    return make_pipeline(PolynomialFeatures(degree), LinearRegression())


@pytest.mark.parametrize("family", [RegressionFamily(), RegressionFamily(quadratic())])
def test_values_of_a_quadratic_match_their_closed_form(family):
    result = explainer(family)(ROWS, draws=30)
    assert_within_posterior(result, list(map(exact, ROWS)), 0.1)
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, MODEL(ROWS))


@pytest.mark.long
def test_a_surrogate_matches_the_closed_form_of_a_linear_model():
    slopes, family = np.array([1.0, -2, 3]), RegressionFamily(quadratic(3), surrogate=True)

    def value(row, present):
        return slopes @ intervened_moments(MEAN, COV, [[0, 1, 2]], [False], row, present)[0]

    truth = [brute_force(lambda s, row=row: value(row, s), 3) for row in ROWS]
    result = explainer(family, lambda X: X @ slopes)(ROWS, draws=12)
    assert_within_posterior(result, truth, 0.15)


@pytest.mark.long
def test_the_posterior_is_as_wide_as_fresh_tables_vary():
    tables = np.random.default_rng(1).multivariate_normal(MEAN, COV, (40, 300))
    results = [explainer(table=table)(ROWS, draws=30) for table in tables]
    spread = np.std([result.values for result in results], axis=0, ddof=1)
    claimed = np.mean([result.draws.std("draw") for result in results], axis=0)
    assert abs(np.mean(claimed / spread) - 1) < 3 / np.sqrt(2 * 40)


def test_a_row_does_not_depend_on_the_others_or_on_pickling():
    first = explainer()
    again = ps.Explainer(
        MODEL, cloudpickle.loads(cloudpickle.dumps(first.features)), kind=first.kind
    )
    np.testing.assert_allclose(first(ROWS, draws=5).draws[:, 1:], again(ROWS[1], draws=5).draws)


def test_the_base_value_is_the_weighted_mean():
    weights = np.exp(TABLE[:, 0])
    features = ps.fit(TABLE, "regression", weights=weights)
    result = ps.Explainer(MODEL, features, kind="conditional")(ROWS, posterior=False)
    np.testing.assert_allclose(result.base_values, np.average(MODEL(TABLE), weights=weights))


def test_class_probabilities_stay_probabilities():
    model = LogisticRegression().fit(TABLE, np.digitize(TABLE[:, 0] - MEAN[0], [-0.5, 0.5]))
    values = explainer(model=model)(3 * ROWS, posterior=False).coalition_values
    assert np.min(values) >= 0
    np.testing.assert_allclose(np.sum(values, axis=-1), 1)


def test_an_unseen_category_reaches_the_predictor():
    table = pd.DataFrame({"kind": list("pq") * 100, "x": TABLE[:200, 0]})
    for_new_kind = explainer(model=lambda X: 5.0 * (X["kind"] == "new"), table=table)
    with pytest.warns(ps.ReliabilityWarning, match="'new'"):
        result = for_new_kind(pd.DataFrame({"kind": ["new", "p"], "x": 0.0}), posterior=False)
    np.testing.assert_allclose(result.values, [[5, 0], [0, 0]], atol=1e-9)


def test_each_draw_of_an_uncertain_predictor_is_regressed():
    models = PredictorDraws([lambda X: 0 * X[:, 0], lambda X: 100 * X[:, 0]])
    draws = explainer(model=models, table=TABLE[:200])(ROWS[0], draws=4).draws[:, 0, 0]
    assert (np.abs(draws) < 1e-6).sum() == 2
    assert (draws > 20).sum() == 2


@pytest.mark.parametrize("kind", ["marginal", "causal"])
def test_other_kinds_are_refused_with_the_reason(kind):
    graph = ps.ChainGraph([[0], [1], [2]])
    with pytest.raises(ValueError, match=r"conditional means.*default family"):
        ps.Explainer(MODEL, ps.fit(TABLE, "regression"), graph, kind=kind)


def test_a_decomposition_is_refused():
    with pytest.raises(ValueError, match="decompose"):
        explainer()(ROWS, decompose=True)


@pytest.mark.parametrize("regressor", [LinearRegression, LogisticRegression(), "linear"])
def test_what_is_no_regressor_is_refused(regressor):
    with pytest.raises(TypeError, match="`regressor`"):
        RegressionFamily(regressor)
