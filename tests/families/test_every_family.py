"""What all families promise."""

import subprocess
import sys

import cloudpickle
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import Predictive

import probshap as ps
from probshap import families
from tests.families.probing import conditional

SAMPLERS = ["copula", "categorical", "empirical", "tree"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    count = rng.poisson(3, 600)
    columns = {
        "size": pd.Categorical.from_codes(np.digitize(count, [2, 5]), list("sml"), ordered=True),
        "count": count.astype(np.int16),
        "flag": rng.random(600) < 0.5,
        "dose": (count + rng.integers(4, size=600)) / 4,
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("family", [*SAMPLERS, "regression"])
def test_a_sample_is_like_the_weighted_table(table, family):
    table = table.assign(same=7.0)
    weights = 1 + 2 * table["flag"]
    features = cloudpickle.loads(cloudpickle.dumps(ps.fit(table, family, weights=weights)))
    sample = features.sample(4000)
    pd.testing.assert_series_equal(sample.dtypes, table.dtypes)
    assert all(sample[name].isin(table[name]).all() for name in table)
    truth = np.average(table["flag"], weights=weights)
    assert abs(sample["flag"].mean() - truth) < 4 * 0.5 / np.sqrt(4000)


@pytest.mark.parametrize("family", SAMPLERS)
def test_early_draws_ignore_their_number(table, family):
    features = ps.fit(table, family)
    few, many = (jax.tree.leaves(features.draws(count, 1)) for count in (2, 5))
    for first, second in zip(few, many, strict=True):
        np.testing.assert_array_equal(first, second[:2])


@pytest.mark.parametrize("family", SAMPLERS)
def test_samples_ignore_units_and_the_order_of_rows_and_columns(table, family):
    other = table.assign(dose=table["dose"] * 1e9).iloc[::-1, ::-1]
    first = conditional(ps.fit(table, family), 256)({"dose": 1.0})
    second = conditional(ps.fit(other, family), 256)({"dose": 1e9})
    pd.testing.assert_frame_equal(first.drop(columns="dose"), second[["size", "count", "flag"]])


@pytest.mark.parametrize("family", ["copula", "empirical", "tree", "vaeac", "regression"])
def test_more_columns_than_rows_are_refused(family):
    with pytest.raises(ValueError, match="8 rows cannot show how 10 columns"):
        ps.fit(np.random.default_rng(0).normal(size=(8, 10)), family)


@pytest.mark.parametrize(
    ("family", "option"),
    [
        ("CategoricalFamily", {"prior": 0}),
        ("EmpiricalFamily", {"width": -1}),
        ("EmpiricalFamily", {"neighbours": 0}),
        ("TreeFamily", {"level": 5}),
        ("TreeFamily", {"leaf": 0}),
        ("VaeacFamily", {"copies": 1}),
    ],
)
def test_a_bad_option_is_named(family, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}`"):
        getattr(families, family)(**option)


def test_every_listed_name_exists():
    assert all(hasattr(families, name) for name in families.__all__)
    assert not hasattr(families, "NoFamily")


@pytest.mark.slow
def test_families_are_imported_only_when_asked_for():
    code = "import sys, probshap.families; assert not {'numba', 'optax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*SAMPLERS, "vaeac"])
def test_every_kind_works_with_groups_and_as_a_numpyro_model(table, family):
    table = table.assign(same=7.0)
    features, groups = ps.fit(table, family), {"amount": ["size", "count"]}
    graph = ps.ChainGraph([["flag", "same"], ["amount", "dose"]], confounding=False)

    def model(X):
        return X["dose"] * X["flag"] + X["count"]

    causal = ps.Explainer(model, features, graph, groups=groups)
    with jax.enable_x64(False):
        drawn = Predictive(causal.program, num_samples=2000)(jax.random.key(0))
    assert abs(drawn["count"].mean() - table["count"].mean()) < 0.2
    for kind in ("marginal", "conditional", "causal"):
        explainer = ps.Explainer(model, features, graph, kind=kind, groups=groups)
        result = explainer(table[:3], draws=8, decompose=True)
        total = result.values.sum(axis=1) + result.base_values
        np.testing.assert_allclose(total, model(table[:3]), atol=1e-12)
        assert abs(result.base_values[0] - model(table).mean()) < 0.2
    alone = explainer(table[2:3], draws=8, decompose=True)
    np.testing.assert_allclose(alone.values, result.values[2:], atol=1e-6)
