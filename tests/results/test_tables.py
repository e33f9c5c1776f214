import gc
import pickle
import weakref

import arviz as az
import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.results import descriptions, intervals, tables, words
from tests.results.samples import (
    CLASSES,
    LONG,
    around,
    causal,
    classes,
    from_draws,
    plug_in,
    with_arrays,
    with_graph,
)


@pytest.mark.parametrize(("count", "prob"), [(100, 0.95), (100, 0.5), (40, 0.9), (10, 0.95)])
def test_intervals_cover_a_new_draw_as_often_as_they_claim(count, prob):
    trials = 20_000
    draws = np.random.default_rng(0).normal(size=(count + 1, trials))
    lower, upper = intervals.interval(draws[1:], prob)
    error = np.sqrt(prob * (1 - prob) / trials)
    assert np.mean((lower < draws[0]) & (draws[0] < upper)) == pytest.approx(prob, abs=4 * error)
    if prob > 0.5:
        low, high = np.quantile(draws[1:], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        assert np.mean((low < draws[0]) & (draws[0] < high)) < prob - 4 * error


def test_summary_describes_each_cell_under_its_labels():
    result = with_arrays(classes(), mc_error=np.zeros_like(classes().values))
    summary, day = result.summary(), result.table.index[3]
    draws = result.draws.sel(row=day, feature="job", output="high").to_numpy()
    assert list(summary.columns) == ["mean", "sd", "lower", "upper", "mc_error"]
    assert summary.index.names == ["row", "feature", "output"]
    # Of 100 draws, the bounds are at places 2.525 and 98.475.
    bounds = np.interp([2.525, 98.475], np.arange(1, 101), np.sort(draws))
    line = summary.sort_index().loc[day, "job", "high"]
    np.testing.assert_allclose(line[:4], [draws.mean(), draws.std(ddof=1), *bounds])


def test_importance_takes_the_mean_absolute_value_within_each_draw():
    draws = np.random.default_rng(0).normal(size=(100, 30, 3)) * [1, 3, 2]
    table, each = (
        from_draws(draws).importance(population=False),
        np.abs(draws).mean(axis=1)[:, [1, 2, 0]],
    )
    assert list(table.index) == ["b", "c", "a"]
    np.testing.assert_allclose(table["mean"], each.mean(axis=0))
    np.testing.assert_allclose(table["sd"], each.std(axis=0, ddof=1))


@pytest.mark.parametrize("error", [0.3, 1, 5])
def test_intervals_and_probabilities_allow_for_numerical_error(error):
    """The truth is a new posterior draw, and all computed draws share one numerical error."""
    rng, trials = np.random.default_rng(0), 8000
    draws = rng.normal(size=(101, trials, 1))
    exact = from_draws(draws[1:] - draws[0] + error * rng.normal(size=(trials, 1)))
    result = with_arrays(exact, mc_error=np.full((trials, 1), float(error)))
    table, margin = result.summary(), 4 * np.sqrt(0.05 * 0.95 / trials)
    assert np.mean(table["lower"] * table["upper"] < 0) == pytest.approx(0.95, abs=margin)
    assert np.mean(result.prob_positive() > 0.95) == pytest.approx(0.05, abs=margin)
    np.testing.assert_array_equal(table["sd"], exact.summary()["sd"])


def test_with_known_parameters_an_interval_is_the_numerical_one():
    result = with_arrays(around(np.ones((1, 1)), sd=0, covers=[]), mc_error=np.full((1, 1), 0.5))
    np.testing.assert_allclose(result.summary().iloc[0], [1, 0, 0.02, 1.98, 0.5], atol=1e-4)


def test_a_plug_in_estimate_has_no_intervals():
    for table in (plug_in().summary(), plug_in().importance(population=False)):
        assert table[["sd", "lower", "upper"]].isna().all(axis=None)
        assert table[["mean", "mc_error"]].notna().all(axis=None)
    assert "posterior" not in plug_in().to_datatree()


def test_tables_do_not_depend_on_the_size_of_blocks(monkeypatch):
    def everything():
        result = classes().for_output("low")
        return result.summary(), result.importance(), result.top_reasons(), result.prob_positive()

    whole = everything()
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 2000)
    for expected, found in zip(whole, everything(), strict=True):
        pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("prob", [95, 0, "0.9"])
def test_a_bad_probability_is_refused(prob):
    with pytest.raises(ValueError, match="`prob` must be a number between 0 and 1"):
        plug_in().summary(prob)


def test_arviz_reads_the_tree():
    result = classes().take([0, 1]).for_output("mid")
    tree = result.to_datatree()
    assert tree.posterior["shapley"].dims == ("chain", "draw", "row", "feature")
    table = az.summary(tree, var_names=["shapley"], kind="stats", round_to="none")
    np.testing.assert_allclose(table["mean"], result.values.ravel(), atol=1e-12)
    parts = tree.posterior["direct"] + tree.posterior["indirect"]
    np.testing.assert_allclose(parts, tree.posterior["shapley"], atol=1e-12)


def test_rows_and_outputs_are_taken_from_every_array():
    result = classes()
    some = result.take([5, 2]).for_output("high")
    assert list(some.table.index) == list(result.table.index[[5, 2]])
    np.testing.assert_array_equal(some.direct.values, result.direct.values[[5, 2], :, 2])
    np.testing.assert_array_equal(some.draw_array, result.draw_array[..., 2][:, [5, 2]])
    np.testing.assert_allclose(some.base_values + some.values.sum(axis=1), some.predictions)
    assert "probability of class 'high'" in words.scale(some)


def test_bad_selections_say_what_would_work():
    with pytest.raises(ValueError, match="Did you mean 'high'"):
        classes().for_output("hihg")
    for positions in ([], [40], "a"):
        with pytest.raises(ValueError, match="some of the 40 rows"):
            classes().take(positions)


def test_the_repr_says_what_was_computed_and_what_intervals_cover():
    text = " ".join(repr(classes()).split())
    assert text.startswith("Symmetric marginal Shapley values for 40 rows and 6 features")
    assert all(name in text for name in CLASSES)
    assert "Intervals cover uncertainty in the feature distribution, over 100" in text
    assert "plug-in estimate, without intervals" in repr(plug_in())


def test_the_caution_counts_the_noisy_cells_and_gives_samples_to_try():
    result = around(np.array([[1.0, 1.0], [100.0, 1.0]]), sd=0.1, samples=16)
    result = with_arrays(result, noise=result.sd * [1, 5])
    (caution,) = descriptions.cautions(result)
    assert result.noisy.sum() == 2
    assert caution.startswith("For 2 of 4 values")
    assert "`samples=256`" in caution
    assert not descriptions.cautions(with_arrays(result, noise=result.sd))


def test_the_repr_shows_the_label_the_predictors_path_and_the_clusters():
    def printed(**settings):
        return " ".join(repr(around(np.ones((2, 1)), **settings)).split())

    text = printed(label="hazard ratio", predictor_path="its own predict", clusters=None)
    assert "explaining the hazard ratio." in text
    assert "evaluated by its own predict" in text
    assert "taken as independent of one another" in text
    assert "between clusters (40 clusters)" in printed(clusters="40 clusters")


def test_a_result_keeps_neither_the_model_nor_the_training_rows():
    class Model:
        calls = 0

        def __call__(self, X):
            Model.calls += 1
            return X["a"] * X["b"]

    model, cells = Model(), np.random.default_rng(0).normal(size=(50, 2))
    table = pd.DataFrame(cells, columns=["a", "b"], copy=False)
    features = ps.fit(table, "gaussian")
    explainer = ps.Explainer(model, features, ps.ChainGraph([["a"], ["b"]]))
    result = explainer(table[:3], draws=10, samples=8, progress=False)
    calls, watched = Model.calls, [weakref.ref(each) for each in (model, cells, table, explainer)]
    assert not np.shares_memory(result.table["a"].to_numpy(), cells)
    del model, cells, table, features, explainer
    gc.collect()
    assert [each() is None for each in watched] == [True] * 4
    again = pickle.loads(pickle.dumps(result))
    assert repr(again) == repr(result)
    assert list(again.extrapolation.index) == ["a", "b"]
    assert Model.calls == calls


def test_messages_show_numbers_as_they_are_typed():
    result = around(np.ones((2, 1)), table=pd.DataFrame({"a": [1, 2]}, np.array([3233, 7])))
    with pytest.raises(ValueError, match=r"`row=5` is not .* begin 3233, 7\)"):
        result.plot.waterfall(np.int64(5))


def test_a_result_survives_pickling():
    again = pickle.loads(pickle.dumps(classes()))
    pd.testing.assert_frame_equal(again.summary(), classes().summary())


def test_steps_follow_heskes_formula():
    graph = ps.ChainGraph([["a"], ["b", "c"], ["d", "e"]], [False, True, False])
    result = with_graph(around(np.ones((1, 5))), graph)
    assert result.steps(["d", "b"]) == [
        "Draw a.",
        "Set b to the row's value.",
        "Draw c, given a, ignoring b: they only share a cause.",
        "Set d to the row's value.",
        "Draw e, given a, b, c and d: the component's members interact.",
        "Predict. The mean over many such samples is the coalition's value.",
    ]
    assert result.steps([])[1] == "Draw b and c jointly, given a."
    assert result.steps(list("abcde"))[-1] == "Predict: nothing is left to draw."


def test_steps_follow_the_kind_and_expand_groups():
    means = np.ones((1, 3))
    assert around(means).steps("a")[1] == "Draw b and c jointly, ignoring a."
    assert around(means, kind="conditional").steps("a")[1] == "Draw b and c jointly, given a."
    assert "Set _bmi and smoker to the row's values." in causal().steps([LONG, "health"])
    with pytest.raises(ValueError, match="Did you mean 'health'"):
        causal().steps(["helth"])


@pytest.mark.parametrize(
    ("value", "size", "text"),
    [
        (1234.5, None, "1,234"),
        (0.012345, None, "0.0123"),
        (-1e-9, 5, "0.00"),
        (2e-7, None, "2e-07"),
    ],
)
def test_numbers_have_three_digits_and_no_negative_zero(value, size, text):
    assert words.number(value, size).replace("\N{MINUS SIGN}", "-") == text


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ((0.1312, 0.1297, 0.1331), ("0.131", ("0.130", "0.133"))),
        ((1.204, 1.131, 1.282), ("1.20", ("1.13", "1.28"))),
        ((1.204, 0.12, 2.31), ("1.2", ("0.1", "2.3"))),
        ((10.5, 10.4982, 10.5021), ("10.500", ("10.498", "10.502"))),
        ((0.095, 0.004, 0.187), ("0.095", ("0.004", "0.187"))),
        ((2.0, 2.0, 2.0), ("2.00", None)),
        ((2.0, np.nan, np.nan), ("2.00", None)),
    ],
)
def test_digits_suit_the_interval(numbers, texts):
    assert words.estimate(*numbers, size=numbers[0]) == texts


def test_the_two_ends_of_an_interval_never_read_the_same():
    rng = np.random.default_rng(0)
    for mean, width in 10 ** rng.uniform([-12, -5], [12, 1], (2000, 2)):
        low, high = words.estimate(mean, mean * (1 - width), mean * (1 + width), mean)[1]
        assert low != high


def test_a_share_of_the_draws_is_never_called_certain():
    assert [words.chance(p, 100) for p in (0, 0.5, 1)] == ["under 1%", "50%", "over 99%"]
    assert words.chance(1, 10) == "over 90%"
