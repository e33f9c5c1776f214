import numpy as np
import pytest
from scipy import stats

from tests.results.samples import around, classes, from_draws, plug_in, with_arrays

DRAWS = 4000
ERROR = 4 * 0.5 / np.sqrt(DRAWS)


@pytest.mark.parametrize("error", [0, 0.8, 1])
def test_probabilities_match_the_normal_closed_form(error):
    """The posterior and the numerical error together have a variance of one."""
    means = np.array([[0.5, -1.0, 0.0], [-0.3, 0.2, 2.0]])
    result = around(means, sd=np.sqrt(1 - error**2), draws=DRAWS)
    result = with_arrays(result, mc_error=np.full(means.shape, float(error)))
    np.testing.assert_allclose(result.prob_positive(), stats.norm.cdf(means), atol=ERROR)
    gap, total = (stats.norm.cdf((means[:, 0] + s * means[:, 1]) / np.sqrt(2)) for s in (-1, 1))
    larger = gap * total + (1 - gap) * (1 - total)
    for by, expected in {"positive": gap, "negative": 1 - gap, "size": larger}.items():
        np.testing.assert_allclose(result.prob_outranks("a", "b", by=by), expected, atol=ERROR)


def test_the_order_of_reasons_allows_for_numerical_error_whatever_the_order_of_columns():
    exact = around(np.array([[10.0, 9.0]]), sd=0, draws=DRAWS)
    results = [exact, from_draws(exact.draw_array[..., ::-1], names="ba")]
    first, second = (with_arrays(r, mc_error=np.ones((1, 2))).top_reasons(1) for r in results)
    assert first["prob_top"].item() == pytest.approx(stats.norm.cdf(1 / np.sqrt(2)), abs=ERROR)
    assert first["prob_top"].item() == second["prob_top"].item()


def test_importances_are_ranked_within_each_draw():
    draws = np.array([[[1, 2]], [[-3, 2]], [[1, -4]], [[0, 1]]])
    table = from_draws(draws).prob_more_important()
    assert table.to_dict("index") == {"b": {"b": 0, "a": 0.75}, "a": {"b": 0.25, "a": 0}}


@pytest.mark.parametrize("by", ["size", "positive", "negative"])
def test_top_reasons_agree_with_sorting_every_draw(by):
    result = around(np.random.default_rng(0).normal(size=(12, 5)), sd=0.6)
    score = {"size": np.abs, "positive": np.positive, "negative": np.negative}[by]

    def reasons(values):
        return [j for j in np.argsort(-score(values))[:3] if score(values[j]) > 0]

    expected = []
    for row in range(12):
        best, each = reasons(result.values[row]), list(map(reasons, result.draw_array[:, row]))
        for k, j in enumerate(best):
            events = [(j in o, o[k : k + 1] == [j], o[: k + 1] == best[: k + 1]) for o in each]
            expected.append([row, k + 1, "abcde"[j], result.values[row, j], *np.mean(events, 0)])
    found = result.top_reasons(by=by).drop(columns=["mc_error", "data"])
    assert found.reset_index().to_numpy().tolist() == expected


def test_an_unused_feature_is_never_positive_nor_a_reason():
    result = classes()
    assert not result.prob_positive(output="low")["unused"].any()
    assert "unused" not in set(result.top_reasons(99, output="low")["feature"])


def test_numerical_noise_is_no_reason_and_leaves_no_gap_in_the_ranks():
    result = with_arrays(around(np.array([[5.0, 2.0, -1.0]])), mc_error=np.array([[0.1, 0.9, 0.1]]))
    reasons = result.top_reasons(3).loc[0]
    assert reasons["feature"].to_dict() == {1: "a", 2: "c"}
    assert reasons["data"].tolist() == result.table.loc[0, ["a", "c"]].tolist()


def test_without_a_posterior_there_are_reasons_but_no_probabilities():
    assert plug_in().top_reasons()["prob_order"].isna().all()
    with pytest.raises(ValueError, match="`posterior=True`"):
        plug_in().prob_positive()
    with pytest.raises(ValueError, match="no posterior"):
        around(np.ones((1, 2)), covers=[]).prob_outranks("a", "b")


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="pass `output=` one of 'low', 'mid', 'high'"):
        classes().top_reasons()
    with pytest.raises(ValueError, match="`b` cannot be 'jobs'"):
        classes().prob_outranks("health", "jobs", output="low")
    with pytest.raises(ValueError, match="`count` must be at least 1"):
        plug_in().top_reasons(0)
