import pickle
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.results import tables, words
from tests.results.samples import (
    CLASSES,
    LONG,
    around,
    causal,
    classes,
    from_draws,
    plug_in,
    with_graph,
)


@pytest.mark.parametrize(("count", "prob"), [(100, 0.95), (100, 0.5), (40, 0.9), (10, 0.95)])
def test_intervals_cover_a_new_draw_as_often_as_they_claim(count, prob):
    trials = 20_000
    draws = np.random.default_rng(0).normal(size=(count + 1, trials))
    lower, upper = tables.interval(draws[1:], prob)
    error = np.sqrt(prob * (1 - prob) / trials)
    assert np.mean((lower < draws[0]) & (draws[0] < upper)) == pytest.approx(prob, abs=4 * error)
    if prob > 0.5:
        low, high = np.quantile(draws[1:], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        assert np.mean((low < draws[0]) & (draws[0] < high)) < prob - 4 * error


def test_summary_describes_each_cell_under_its_labels():
    result = classes()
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
    table, each = from_draws(draws).importance(), np.abs(draws).mean(axis=1)[:, [1, 2, 0]]
    assert list(table.index) == ["b", "c", "a"]
    np.testing.assert_allclose(table["mean"], each.mean(axis=0))
    np.testing.assert_allclose(table["sd"], each.std(axis=0, ddof=1))


def test_repeating_an_individual_does_not_shrink_the_error_over_rows(monkeypatch):
    means = np.random.default_rng(0).normal(size=(30, 2))
    expected = pd.DataFrame(np.abs(means)).sem()
    np.testing.assert_allclose(tables.error_over_rows(around(means)), expected)
    monkeypatch.setattr(ps.Explanation, "owners", np.arange(90) // 3)
    np.testing.assert_allclose(tables.error_over_rows(around(means.repeat(3, axis=0))), expected)


def test_a_plug_in_estimate_has_no_intervals():
    for table in (plug_in().summary(), plug_in().importance()):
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


def test_rough_intervals_get_a_caution_where_they_matter_and_samples_to_try():
    result = around(np.array([[1.0, 1.0], [100.0, 1.0]]), sd=0.1, samples=16)
    result = replace(result, noise=result.sd * [1, 5])
    (caution,) = words.cautions(result)
    assert result.noisy.sum() == 2
    assert caution.startswith("For 1 of 4 values")
    assert "`samples=256`" in caution
    assert not words.cautions(result.take(1))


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


def test_a_share_of_the_draws_is_never_called_certain():
    assert [words.chance(p, 100) for p in (0, 0.5, 1)] == ["under 1%", "50%", "over 99%"]
    assert words.chance(1, 10) == "over 90%"
