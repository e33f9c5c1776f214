"""Explained rows that are unlike the training rows."""

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.compiling import no_compilation

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["a", "b"]).eval("b = a + b / 20")


def test_a_model_that_refuses_a_new_category_does_so_at_once_and_the_row_is_named():
    table, seen = TABLE.assign(region=RNG.choice(["north", "south"], len(TABLE))), []

    def model(X):
        seen.append(len(X))
        return np.array([{"north": 0, "south": 1}[region] for region in X["region"]])

    explainer, rows = ps.Explainer(model, table, kind="marginal"), table[:50].copy()
    rows.loc[49, "region"] = "overseas"
    seen.clear()
    with pytest.raises(KeyError, match=r"'region' holds 'overseas', .* in row 49\."):
        explainer(rows)
    assert seen == [1]


def test_far_rows_and_parted_columns_are_reported_without_compiling_again():
    table = TABLE.assign(c=RNG.normal(size=len(TABLE)))
    graph = ps.ChainGraph([["a", "b"], ["c"]], confounding=True)
    explainer = ps.Explainer(lambda X: X["c"], ps.fit(table, "gaussian"), graph)
    usual = explainer(table[:4])
    with no_compilation():
        far = explainer(table[:2].assign(a=[0, 100]))
    # Of the coalitions that draw c, only {a} and {b} part the two: a quarter of the weight.
    assert (usual.extrapolation[["a", "b"]] > 0.1).all()
    assert (usual.extrapolation[["a", "b"]] <= 1 / 4).all()
    assert usual.settings["cautions"] == []
    (caution,) = far.settings["cautions"]
    assert "'a' lies far outside its training range in row 1," in caution


def test_rows_that_occur_twice_do_not_shrink_the_region_of_the_data():
    table = RNG.normal(size=(500, 3)).cumsum(axis=1)
    graph = ps.ChainGraph([[0], [1], [2]])
    once, twice = (
        ps.Explainer(lambda X: X[:, 2], ps.fit(rows, "gaussian"), graph)(table[:8] + 0.1)
        for rows in (table, np.vstack([table, table]))
    )
    np.testing.assert_allclose(twice.extrapolation, once.extrapolation, atol=0.01)
    assert "leave the region" not in repr(twice)


def test_an_effect_far_outside_the_data_has_the_same_caution():
    explainer = ps.Explainer(lambda X: X["b"], ps.fit(TABLE, "gaussian"), ps.ChainGraph(["a", "b"]))
    assert not explainer.effect("a", 0, 1, TABLE[:2].assign(a=100, b=100)).cautions
    assert "'a' lies far outside its training range" in repr(explainer.effect("a", 0, 100))
    (caution,) = explainer.effect("b", 0, 1, TABLE[:2].assign(a=[0, 100])).cautions
    assert "'a' lies far outside its training range in row 1," in caution
