import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import probshap as ps

TRAIN = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["age", "bmi", "sex"])
ORDERED = ps.ChainGraph([["age"], ["bmi"], ["sex"]])


def model(X):
    return X["age"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "(?s)need `graph`.*marginal.*conditional.*causal.*do"),
        ({"kind": "casual"}, "Did you mean 'causal'"),
        ({"graph": [["age"], ["bmi", "sex"]]}, "must be a ps.ChainGraph"),
        ({"graph": ps.ChainGraph([["age"], ["bmi"]])}, "omits 'sex'"),
        ({"graph": ps.ChainGraph([["age"], ["bmi"], ["sexx"]])}, "'sexx'.*Did you mean 'sex'"),
        ({"graph": ps.ChainGraph([["age"], ["bmi", "sex"]])}, "`confounding`.*'bmi', 'sex'"),
        ({"kind": "marginal", "asymmetric": True}, "needs `graph`"),
        ({"kind": "do"}, "ps.Program"),
        ({"kind": "marginal", "groups": {"g": ["age", "bni"]}}, "Did you mean 'bmi'"),
        ({"kind": "marginal", "groups": {"g": ["age"], "h": ["age"]}}, "repeats 'age'"),
        ({"kind": "marginal", "groups": {"sex": ["age"]}}, "name of another column"),
        ({"graph": ORDERED, "groups": {"g": ["age", "sex"]}, "asymmetric": True}, "both before"),
        ({"kind": "marginal", "link": "probit"}, "`link`"),
        ({"kind": "marginal", "seed": -1}, "`seed`"),
    ],
)
def test_a_bad_explainer_is_refused_before_any_fit(options, message, monkeypatch):
    monkeypatch.delattr("probshap.explainer.fit_training")
    with pytest.raises((ValueError, TypeError), match=message):
        ps.Explainer(model, TRAIN, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 1}, "`draws` must be at least 2"),
        ({"draws": 10**7}, "`draws`.*limit"),
        ({"samples": 2.5}, "`samples` must be a whole number"),
        ({"max_coalitions": 3}, "at least 8"),
        ({"tolerance": 0}, "`tolerance`"),
        ({"posterior": "no"}, "`posterior`"),
        ({"executor": 4}, "`executor`"),
    ],
)
def test_a_bad_call_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ps.Explainer(model, TRAIN, kind="marginal")(TRAIN, **options)


def test_an_unseen_category_reaches_the_predictor_with_a_warning():
    train = pd.DataFrame({"town": ["x", "y"] * 5, "age": np.arange(10.0)})
    explainer = ps.Explainer(lambda X: X["town"].eq("z") * 1.0, train, kind="marginal")
    with pytest.warns(ps.ReliabilityWarning, match="'town' holds 'z'"):
        result = explainer({"town": "z", "age": 1.0})
    np.testing.assert_allclose(result.values, [[1, 0]], atol=1e-12)


def test_importing_the_package_leaves_the_heavy_libraries_unloaded():
    heavy = {"arviz", "xarray", "pgmpy", "matplotlib", "numba", "sklearn", "treelite"}
    code = "import sys, probshap; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
