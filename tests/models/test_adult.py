import zipfile

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from models import adult

# The layout of UCI's file, with made-up people: no header, spaces, and a blank last line.
RAW = (
    "30, Private, 1000, Bachelors, 13, Divorced, Sales, Unmarried, White, Male, 0, 0, 40, Cuba, "
    "<=50K\n61, ?, 2000, HS-grad, 9, Widowed, ?, Unmarried, Black, Female, 99, 0, 20, ?, >50K\n\n"
)


def test_the_original_layout_is_read_from_a_path_or_from_the_cache(tmp_path, monkeypatch):
    (tmp_path / "adult.data").write_text(RAW)
    people = adult.read_people(tmp_path / "adult.data")
    assert people["income"].tolist() == ["<=50K", ">50K"]
    assert people["education"].tolist() == [13, 9]
    assert people.columns[people.iloc[1].isna()].tolist() == ["workclass", "occupation", "country"]

    with zipfile.ZipFile(tmp_path / "adult.zip", "w") as archive:
        archive.writestr("adult.data", RAW)
    monkeypatch.setattr(adult, "download", lambda url, name: tmp_path / name)
    pd.testing.assert_frame_equal(adult.read_people(), people)


def test_all_rows_are_read_with_their_blanks_and_the_graph_covers_them(data_dir):
    people = adult.read_people(data_dir / "adult.tsv")
    assert len(people) == 32_561
    assert people.isna().any(axis=1).sum() == 2399
    named = [name for component in adult.GRAPH.components for name in component]
    assert sorted(named) == sorted(people.columns.drop("income"))


@pytest.mark.slow
def test_a_degree_raises_the_chance_of_a_high_income(data_dir):
    study = adult.load(data_dir / "adult.tsv")
    rows = study.explain.query("education >= 13 or education <= 8")[:10]
    result = ps.Explainer(study.model, study.train, study.graph)(rows, posterior=False)
    chance = study.model.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, chance)
    education = result.values[:, list(result.feature_names).index("education")]
    np.testing.assert_array_equal(education > 0, rows["education"] >= 13)
