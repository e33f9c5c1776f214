"""A whole job: the weekly weights of 72 pigs, with a random intercept for each pig in bambi.

The table is `dietox` (Lauridsen, Højsgaard and Sørensen 1999), which ships with statsmodels.
"""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import probshap as ps

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore::probshap.common.checks.ReliabilityWarning"),
]


@pytest.fixture(scope="module")
def pigs():
    return pd.read_csv(files("statsmodels") / "regression/tests/results/dietox.csv").dropna()


@pytest.fixture(scope="module")
def predictor(pigs):
    model = pytest.importorskip("bambi").Model("Weight ~ Time + Feed + (1 | Pig)", pigs)
    options = {"draws": 200, "tune": 300, "chains": 1, "progressbar": False, "random_seed": 0}
    return ps.PredictorDraws(model, model.fit(inference_method="numpyro", **options))


def test_effects_and_their_errors_are_those_of_statsmodels(pigs, predictor):
    features = ps.fit(pigs[["Time", "Feed"]], clusters=pigs["Pig"])
    explainer = ps.Explainer(predictor, features, ps.ChainGraph([["Time"], ["Feed"]]))
    assert "without the effects of 'Pig'" in repr(explainer(pigs.head(2), samples=4))

    mixed = smf.mixedlm("Weight ~ Time + Feed", pigs, groups="Pig").fit()
    effect = explainer.effect("Feed", 50, 100).summary().iloc[0]
    assert effect["mean"] == pytest.approx(50 * mixed.params["Feed"], abs=50 * mixed.bse["Feed"])
    # The sd of 100 draws has a relative standard error of 7%.
    assert effect["sd"] == pytest.approx(50 * mixed.bse["Feed"], rel=0.28)

    # Six more weeks act directly, and through the feed that the pigs eat in them.
    weekly = smf.ols("Feed ~ C(Time)", pigs).fit(
        cov_type="cluster", cov_kwds={"groups": pigs["Pig"]}
    )
    eaten, names = weekly.t_test("C(Time)[T.10] - C(Time)[T.4]"), ["Time", "Feed"]
    change = np.array([6, eaten.effect.item()])
    variance = change @ mixed.cov_params().loc[names, names] @ change
    error = np.sqrt(variance + (mixed.params["Feed"] * eaten.sd.item()) ** 2)
    effect = explainer.effect("Time", 4, 10).summary().iloc[0]
    assert effect["mean"] == pytest.approx(change @ mixed.params[names], abs=2 * error)
    assert effect["sd"] == pytest.approx(error, rel=0.28)


def test_the_value_of_a_group_is_its_random_intercept(pigs, predictor):
    X = pigs[["Time", "Feed", "Pig"]]
    rows = X.drop_duplicates("Pig").head(8)
    result = ps.Explainer(predictor, X, kind="marginal")(rows, progress=False)
    mixed = smf.mixedlm("Weight ~ Time + Feed", pigs, groups="Pig").fit()
    expected = [mixed.random_effects[pig].item() for pig in rows["Pig"]]
    assert np.std(expected) > 2 * result.sd[:, 2].max()
    np.testing.assert_array_less(np.abs(result.values[:, 2] - expected), result.sd[:, 2])


def test_groups_that_the_model_lacks_are_named(pigs, predictor):
    X = pigs[["Time", "Feed", "Pig"]]
    with pytest.raises(ValueError, match=r"group 1 of 'Pig'.*leave the column out"):
        ps.Explainer(predictor, X, kind="marginal")(X.head(1).assign(Pig=1))
    with pytest.raises(ValueError, match="make 'Pig' a `category`"):
        ps.Explainer(predictor, ps.fit(X, "gaussian"), kind="conditional")(X.head(1))
