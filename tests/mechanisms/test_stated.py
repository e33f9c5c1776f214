"""Mechanisms that the user states, and mistakes in the arguments of `fit`."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probshap as ps
from tests.mechanisms.helpers import along

GRAPH = ps.ChainGraph([["height"], ["weight"], ["bmi"]])


def bmi(x):
    return x["weight"] / x["height"] ** 2


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"height": rng.normal(1.7, 0.1, 400)})
    table["weight"] = 25 * table["height"] ** 2 + rng.normal(0, 8, 400)
    return table.assign(bmi=bmi(table))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["causal", "conditional"])
def test_a_formula_holds_in_every_sample_that_draws_it(people, kind):
    seen = []

    def predict(X):
        seen.append(X)
        return X["bmi"]

    features = ps.fit(people, mechanisms={"bmi": bmi})
    explainer, row = (
        ps.Explainer(predict, features, GRAPH, kind=kind),
        people[:1].assign(weight=200.0),
    )
    explainer(row)
    drawn = pd.concat(seen).query("weight == 200 and bmi != @row.bmi.iloc[0]")
    assert len(drawn) > 100
    np.testing.assert_allclose(drawn["bmi"], bmi(drawn), rtol=1e-12)


@pytest.mark.parametrize(
    ("mechanisms", "message"),
    [
        ({"bim": bmi}, "Did you mean 'bmi'"),
        ({"bmi": 3}, "must be a function"),
        ([bmi], "must map columns to functions"),
        ({"bmi": lambda x: x["wieght"]}, "Did you mean 'weight'"),
        ({"weight": lambda x: x["bmi"]}, "does not put before it"),
        ({"bmi": lambda x: x["weight"][:5]}, "one value for each row"),
        ({"bmi": lambda x: x["weight"] * np.nan}, "NaN or infinity"),
        (
            {"bmi": lambda x: numpyro.sample("k", dist.Normal()) * x["weight"]},
            "Return a distribution",
        ),
    ],
)
def test_a_mistaken_mechanism_is_named(people, mechanisms, message):
    with pytest.raises((ValueError, TypeError), match=message):
        along(people, GRAPH, mechanisms=mechanisms).summary()


def test_a_formula_that_the_data_contradict_gives_a_caution(people):
    features = along(people, GRAPH, mechanisms={"bmi": lambda x: x["weight"] / x["height"]})
    with pytest.warns(ps.ReliabilityWarning, match="formula for 'bmi' misses"):
        features.summary()
    assert features.cautions({})


def test_a_category_of_too_many_levels_is_refused(people):
    with pytest.raises(ValueError, match="'code' has 10,001 levels"):
        ps.fit(people.assign(code=pd.Categorical(range(400), range(10_001))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": [1, 2]}, "one label for each of the 400 rows"),
        ({"clusters": np.arange(400) % 3}, "only 3 labels"),
        ({"clusters": [None, *range(399)]}, "lacks a label"),
        ({"clusters": np.arange(400) // 4, "family": "gaussian"}, "needs the default family"),
        ({"mechanisms": {"bmi": bmi}, "family": "copula"}, "needs the default family"),
    ],
)
def test_mistaken_options_are_named(people, options, message):
    with pytest.raises(ValueError, match=message):
        ps.fit(people, **options)
