import numpy as np
import pytest

import probshap as ps
from models import titanic


@pytest.fixture(scope="module")
def study(data_dir):
    return titanic.load(data_dir / "titanic.csv")


def test_every_passenger_is_kept_with_blanks_and_categories(data_dir, study):
    passengers = titanic.read_passengers(data_dir / "titanic.csv")
    assert passengers["survived"].sum() == 342
    assert passengers[["age", "port"]].isna().sum().tolist() == [177, 2]
    assert study.train["port"].dtype == "category"
    assert study.train.index.append(study.explain.index).sort_values().equals(passengers.index)
    survived = passengers["survived"][study.explain.index]
    assert study.model.score(study.explain, survived) > 0.75


@pytest.mark.slow
def test_being_a_woman_raises_the_chance_of_survival(study):
    rows = study.explain[:20]
    assert rows["age"].isna().any()
    result = ps.Explainer(study.model, study.train, study.graph)(rows, posterior=False)
    chance = study.model.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, chance)
    sex = result.values[:, list(result.feature_names).index("sex")]
    np.testing.assert_array_equal(sex > 0, rows["sex"] == "female")
