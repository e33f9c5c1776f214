from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.results.samples import MATH, around, classes, from_draws, plug_in, with_arrays

OWN = np.array([[3.0, 2.0, 1.0], [-3.0, 2.0, 1.0]])
OTHER = np.array([[3.0, 0.0, -2.0], [-5.0, 1.0, 2.0]])


def test_the_summary_counts_flips_and_changes_of_rank():
    comparison = ps.compare({"own": around(OWN, sd=0), "other": around(OTHER, sd=0, seconds=7)})
    line = comparison.summary().loc["other"]
    assert line["difference"] == pytest.approx(np.sqrt(np.mean((OWN - OTHER) ** 2)))
    assert (line["sign_flips"], line["rank_changes"], line["seconds"]) == (1 / 6, 2, 7)
    assert comparison.ranks().to_dict("list") == {"own": [1, 2, 3], "other": [1, 3, 2]}
    assert comparison.values().loc[(1, "a")].tolist() == [-3, -5]
    assert "other" in repr(comparison)


def test_numerical_error_is_no_sign_flip():
    rough = with_arrays(around(OTHER), mc_error=np.ones((2, 3)))
    assert not ps.compare({"own": around(OWN), "rough": rough}).differences()["sign_flip"].any()


def test_shared_draws_cancel_in_differences():
    """Marginal values of a linear model are `b * (x - mean)`, with the same mean in each draw."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])

    def explain(slope, seed=0):
        explainer = ps.Explainer(lambda X: slope * X["a"] + X["b"], X, kind="marginal", seed=seed)
        return explainer(X[:4], progress=False)

    results = {"two": explain(2), "three": explain(3), "reseeded": explain(3, seed=1)}
    comparison, half = ps.compare(results), results["two"].summary().xs("a", level="feature") / 2
    paired = comparison.differences()
    columns = ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(paired.xs("a", level="feature")[columns], half[columns])
    np.testing.assert_allclose(paired.xs("b", level="feature")[columns], 0, atol=1e-12)
    assert comparison.summary()["paired"].tolist() == [True, True, False]
    assert comparison.differences("reseeded")[columns[1:]].isna().all(axis=None)


def test_rows_and_features_are_matched_by_label():
    result = around(OWN)
    turned = from_draws(result.draw_array[..., ::-1], table=result.table[["c", "b", "a"]])
    comparison = ps.compare({"plain": result, "turned": turned.take([1, 0])})
    np.testing.assert_allclose(comparison.differences()[["mean", "sd"]], 0, atol=1e-12)


def test_grouped_and_ungrouped_results_share_what_they_can():
    comparison = ps.compare({"grouped": classes().for_output("mid"), "alone": plug_in()})
    missing = comparison.importance().isna()
    assert missing.loc[["health", "smoker", MATH]].to_numpy().tolist() == [[0, 1], [1, 0], [0, 0]]
    assert "health" not in comparison.differences().index.get_level_values("feature")
    assert np.isfinite(comparison.summary()["difference"]).all()


def test_several_outputs_get_a_level_of_their_own():
    cases = ps.Sensitivity({"a": classes(), "b": classes()})
    assert cases.comparison.differences().index.names == ["row", "feature", "output"]
    assert cases.comparison.summary()["rank_changes"].tolist() == [0, 0]
    assert cases.summary().index.names == ["feature", "output"]
    assert cases.ranges()["sign_holds"].all()


def test_msev_is_given_only_where_it_can_rank():
    def result(msev, kind="conditional", means=OWN, tried=((1, 0, 0), (0, 1, 0))):
        coalitions = pd.DataFrame(np.array(tried, dtype=bool), columns=list("abc"))
        return with_arrays(around(means, kind=kind), row_msev=np.array(msev), coalitions=coalitions)

    results = {
        "causal": result([1.0, 1.0], kind="causal"),
        "other model": result([1.0, 1.0], means=OTHER),
        "other coalitions": result([1.0, 1.0], tried=[(0, 0, 1)]),
        "worse": result([12.0, 24.0]),
        "better": result([10.0, 20.0], tried=[(0, 1, 0), (1, 0, 0)]),
    }
    table = ps.compare(results).msev()
    columns = ["msev", "msev_error", "gap", "gap_error"]
    np.testing.assert_allclose(
        table.loc[["worse", "better"], columns], [[18, 6, 3, 1], [15, 5, 0, 0]]
    )
    assert ps.compare(results).summary()["msev"].notna().tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (lambda r: r.take([0]), ValueError, "Explain the same rows"),
        (lambda r: replace(r, table=r.table + 1), ValueError, "differ in the column 'a'"),
        (lambda r: around(OWN, scale="log_odds"), ValueError, "explains the log-odds"),
        (lambda r: r.values, TypeError, "must be an Explanation"),
    ],
)
def test_unlike_results_are_refused(other, error, message):
    with pytest.raises(error, match=message):
        ps.compare({"own": around(OWN), "other": other(around(OWN))})


def test_rows_that_differ_only_in_a_category_are_refused():
    def person(sex):
        return around(np.ones((1, 1)), table=pd.DataFrame({"sex": sex}))

    with pytest.raises(ValueError, match="differ in the column 'sex'"):
        ps.compare({"her": person(["F"]), "him": person(["M"])})
    forms = {"text": ["F"], "category": pd.Categorical(["F"], ["M", "F"]), "code": [1]}
    assert len(ps.compare({name: person(sex) for name, sex in forms.items()}).results) == 3


def test_compare_needs_two_labelled_results():
    with pytest.raises(TypeError, match="must map labels to results"):
        ps.compare([around(OWN), around(OWN)])
    with pytest.raises(ValueError, match="at least two"):
        ps.compare({"own": around(OWN)})


def test_sensitivity_gives_each_range_and_whether_its_sign_holds():
    cases = ps.Sensitivity({"own": around(OWN, sd=0), "other": around(OTHER, sd=0)})
    ranges = cases.ranges()
    np.testing.assert_array_equal(ranges["lowest"], np.minimum(OWN, OTHER).ravel())
    np.testing.assert_array_equal(ranges["highest"], np.maximum(OWN, OTHER).ravel())
    assert ranges["sign_holds"].tolist() == [1, 0, 0, 1, 1, 1]
    assert ranges["sign_flips"].tolist() == [0, 0, 1, 0, 0, 0]
    assert cases.summary(population=False).loc["b"].to_dict() == {
        **{"lower": 0.5, "upper": 2},
        **{"importance": 2, "lowest": 0.5, "highest": 2},
        **{"lowest_under": "other", "highest_under": "own"},
        **{"best_rank": 2, "worst_rank": 3, "sign_holds": 0.5, "sign_flips": 0},
    }
    assert "2 sets of assumptions" in repr(cases)


def test_sensitivity_encloses_every_interval():
    results = {"own": around(OWN), "other": around(OTHER, sd=0.5)}
    ranges, each = ps.Sensitivity(results).ranges(0.9), [r.summary(0.9) for r in results.values()]
    np.testing.assert_array_equal(ranges["lower"], np.minimum(*(s["lower"] for s in each)))
    np.testing.assert_array_equal(ranges["upper"], np.maximum(*(s["upper"] for s in each)))


def test_the_headline_of_a_sensitivity_counts_only_the_users_own_kind():
    results = {"own": around(OWN), "graph": around(2 * OWN), "else": around(-OWN, kind="do")}
    cases = ps.Sensitivity(results)
    assert list(cases.own_kind().results) == ["own", "graph"]
    assert "under 2 sets of assumptions" in repr(cases)
    assert (cases.summary()["sign_flips"] == 1).all()
    assert (cases.own_kind().summary()["sign_flips"] == 0).all()


def test_a_sensitivitys_summary_speaks_of_the_weighted_population():
    means, weights = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30.0)
    results = {"own": around(means), "other": around(2 * means)}
    table = ps.Sensitivity(results).summary(weights=weights)
    own, other = (result.importance(weights=weights) for result in results.values())
    expected = np.c_[own["mean"], own["lower"], other["upper"]]
    np.testing.assert_allclose(table[["importance", "lower", "upper"]], expected)
