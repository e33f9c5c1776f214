"""Conditional MSEv on all coalitions, with default settings, beside shapr 1.0.8's."""

import pandas as pd
import pytest
import xgboost

import probshap as ps
from models.bike import load_reference

pytestmark = pytest.mark.slow


def msev(model, train, explain, family):
    explainer = ps.Explainer(model, ps.fit(train, family), kind="conditional")
    return explainer(explain, posterior=False, samples=256).msev()[0]


@pytest.mark.parametrize(
    ("family", "shapr"), [("empirical", 946_667), ("copula", 1_034_987), ("tree", 1_036_998)]
)
def test_bike_is_within_three_percent_or_better(data_dir, family, shapr):
    study = load_reference(data_dir / "bike")
    assert msev(study.model, study.train, study.explain, family) < 1.03 * shapr


def test_abalone_trees_are_within_three_percent_or_better(data_dir):
    booster = xgboost.Booster(model_file=data_dir / "abalone" / "model.json")
    train, explain = (
        pd.read_csv(data_dir / "abalone" / name, dtype={"Sex": "category"}).drop(columns="Rings")
        for name in ("train.csv", "explain.csv")
    )

    def model(X):
        return booster.inplace_predict(X.assign(Sex=X["Sex"].cat.codes))

    assert msev(model, train, explain, "tree") < 1.03 * 1.555
