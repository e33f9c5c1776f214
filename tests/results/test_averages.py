"""Importances, contrasts and the budget, on simulated results whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probshap as ps
from tests.results.samples import around, classes, from_draws, plug_in, with_arrays

NORMAL_SIZE = np.sqrt(2 / np.pi)


def exact(means, **options):
    return around(np.asarray(means, float), sd=0, draws=10, **options)


def test_a_contrast_has_welchs_standard_error_and_adds_up_to_the_gap_in_prediction():
    values, by = np.random.default_rng(0).normal(size=(50, 3)), np.repeat(["f", "m"], [20, 30])
    result = exact(values)
    table = result.contrast(by, "f", "m").sort_index()
    welch = stats.ttest_ind(values[:20], values[20:], equal_var=False)
    np.testing.assert_allclose(table["mean"] / table["sd"], welch.statistic)
    gap = result.predictions[:20].mean() - result.predictions[20:].mean()
    assert table["mean"].sum() == pytest.approx(gap)
    sizes = result.importance(by=by)["mean"]
    absolute = result.contrast(by, "f", "m", absolute=True)["mean"]
    np.testing.assert_allclose(absolute.sort_index(), (sizes["f"] - sizes["m"]).sort_index())


def test_the_error_over_rows_is_the_jackknife_of_the_weighted_mean():
    rng = np.random.default_rng(0)
    values, weights, clusters = rng.normal(size=(60, 1)), rng.random(60), rng.integers(9, size=60)
    table = exact(values).importance(weights=weights, clusters=clusters)
    sizes = np.abs(values[:, 0])
    mean = np.average(sizes, weights=weights)
    others = [np.average(sizes, weights=weights * (clusters != k)) for k in range(9)]
    error = np.sqrt(8 / 9 * np.sum(np.square(np.array(others) - mean)))
    np.testing.assert_allclose(table[["mean", "sd"]].iloc[0], [mean, error])


def test_repeated_rows_of_a_clustered_fit_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=(30, 2))
    table = pd.DataFrame(np.zeros((90, 2)), np.arange(90) // 3, ["a", "b"])
    visits = exact(values.repeat(3, axis=0), table=table, clusters="30 clusters, from the index")
    pd.testing.assert_frame_equal(visits.importance(), exact(values).importance())


def simulate(rng, design, repeats):
    """Results whose features are independent repeats of a study, with their true figures.

    The population has two equal groups. In group 1 values are `slope * z`, and in group 0 they are
    `slope * (z + 1)`. The slope is 1, and is known through a posterior that all rows share.
    """
    rows, options = 150, {}
    groups, z = np.arange(rows) % 2, rng.normal(size=(rows, repeats))
    if "weights" in design:
        # A fifth of the population has thrice the spread, and half of the sample comes from it.
        wide = rng.random((rows, 1)) < 0.5
        options["weights"] = np.where(wide[:, 0], 0.2, 0.8) * rng.uniform(0.5, 1.5, rows)
    if "clusters" in design:
        options["clusters"] = clusters = rng.integers(40, size=rows)
        groups = clusters % 2 if "whole" in design else groups
        z = (z + rng.normal(size=(40, repeats))[clusters]) / np.sqrt(2)
    mix = {1: 1.0}
    if "weights" in design:
        z, mix = z * np.where(wide, 3, 1), {1: 0.8, 3: 0.2}
    shifted = sum(p * stats.foldnorm.mean(1 / s, scale=s) for s, p in mix.items())
    centred = sum(p * s * NORMAL_SIZE for s, p in mix.items())
    slopes = 1 + 0.04 * (rng.normal(size=repeats) + rng.normal(size=(100, 1, repeats)))
    noise = 0.03 * (rng.normal(size=repeats) + rng.normal(size=z.shape)) / np.sqrt(2)

    def result(values):
        found = from_draws(slopes * values + noise, names=range(repeats))
        return with_arrays(found, mc_error=np.full(z.shape, 0.03))

    return result(z), result(z + (groups == 0)[:, None]), groups, options, (centred, shifted)


def coverage(design, repeats, seeds):
    found = []
    for seed in seeds:
        alike, apart, by, options, (centred, shifted) = simulate(
            np.random.default_rng(seed), design, repeats
        )
        studies = {
            "importance": (alike.importance(**options), centred),
            "by group": (apart.importance(by=by, **options).loc[0], shifted),
            "contrast": (apart.contrast(by, 0, 1, **options), 1),
            "absolute": (apart.contrast(by, 0, 1, absolute=True, **options), shifted - centred),
            "no difference": (alike.contrast(by, 0, 1, **options), 0),
        }
        found.append(
            {k: np.mean((t["lower"] < x) & (x < t["upper"])) for k, (t, x) in studies.items()}
        )
    return pd.DataFrame(found).mean()


DESIGNS = ["plain", "weights", "clusters", "whole clusters", "weights and clusters"]


@pytest.mark.long
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_of_averages_cover_the_population(design):
    """Of 4,000 repeats, so that a coverage has a standard error of about 0.4%."""
    found = coverage(design, 40, range(100))
    print(design, found.round(3).to_dict())
    assert found.between(0.92, 0.98).all(), found


def test_without_the_population_the_same_intervals_are_too_narrow():
    alike, *_ = simulate(np.random.default_rng(0), "plain", 300)
    table = alike.contrast(np.arange(150) % 2, 0, 1, population=False)
    assert np.mean(table["lower"] * table["upper"] < 0) < 0.5


@pytest.mark.parametrize(
    "truth",
    [
        lambda rng, n: np.zeros(n),
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: 3 * rng.normal(size=n),
        lambda rng, n: 10.0 * (rng.random(n) < 0.1),
    ],
    ids=["none", "as large as the noise", "larger", "rare"],
)
def test_most_of_the_bias_of_noise_is_taken_out_of_an_importance(truth):
    rng, count = np.random.default_rng(0), 40_000
    values = truth(rng, count)[:, None]
    noisy = values + rng.normal(size=values.shape)
    found = with_arrays(exact(noisy), mc_error=np.ones_like(noisy)).importance()["mean"].item()
    size = np.abs(values).mean()
    assert abs(found - size) < 0.5 * (np.abs(noisy).mean() - size)


def test_the_chance_of_a_rank_is_that_of_a_paired_t_test():
    values = np.random.default_rng(0).uniform(1, 2, size=(200, 2))
    test = stats.ttest_rel(*values.T, alternative="less")
    assert exact(values).prob_more_important().loc["a", "b"] == pytest.approx(test.pvalue, abs=1e-3)


def test_groups_weights_and_clusters_are_columns_series_or_arrays():
    result = classes()
    jobs, weights = result.table["job"], pd.Series(np.arange(40.0), result.table.index)
    expected = result.importance(by="job", weights=weights.to_numpy())
    assert expected.index.names == ["group", "feature", "output"]
    pd.testing.assert_frame_equal(result.importance(by=list(jobs), weights=weights[::-1]), expected)
    clerks = (jobs == "clerk").to_numpy()
    alone = with_arrays(result, mc_error=0 * result.mc_error)
    pd.testing.assert_series_equal(
        alone.importance(by=jobs)["sd"]["clerk"].sort_index(),
        alone.take(clerks).importance()["sd"].sort_index(),
    )


def test_missing_labels_are_a_group_and_a_group_of_one_has_no_interval():
    result, by = exact(np.arange(5.0)[:, None]), ["x", "x", None, None, "y"]
    table = result.importance(by=by)
    assert table["mean"].tolist() == [0.5, 4, 2.5]
    assert table["lower"].isna().tolist() == [False, True, False]
    assert result.contrast(by, None, "x")["mean"].item() == 2


def test_one_row_speaks_of_itself_and_a_plug_in_estimate_of_its_population():
    one = around(np.ones((1, 2)))
    pd.testing.assert_frame_equal(one.importance(), one.importance(population=False))
    table = plug_in().importance()
    errors = pd.DataFrame(np.abs(plug_in().values), columns=plug_in().feature_names).sem()
    np.testing.assert_allclose(table["sd"], errors[table.index], atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": [1, 2]}, ValueError, "has 2 values, but there are 4 rows"),
        ({"weights": [1, -1, 1, 1]}, ValueError, "row 1 has -1.0"),
        ({"weights": [1, None, 1, 1]}, ValueError, "row 1 has nan"),
        ({"weights": [0] * 4}, ValueError, "all zero"),
        ({"weights": [0, 0, 1, 1]}, ValueError, "zero for all rows of the group 'f'"),
        ({"weights": list("abcd")}, TypeError, "must be numbers"),
        ({"weights": pd.Series(1.0, range(1, 5))}, ValueError, "lacks the rows 0"),
        ({"weights": np.ones((4, 1))}, TypeError, "one value for each row"),
        ({"clusters": [1, 1, 1, 1]}, ValueError, "one cluster"),
        ({"clusters": [1, 2, None, 1]}, ValueError, "missing for row 2"),
        ({"by": "sex"}, ValueError, "not a column of the explained rows"),
        ({"b": "M"}, ValueError, "Did you mean 'm'"),
        ({"b": "f"}, ValueError, "two different groups"),
        ({"population": "yes"}, TypeError, "True or False"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        exact(np.ones((4, 1))).contrast(**{"by": list("ffmm"), "a": "f", "b": "m"} | options)


def test_the_budget_splits_the_variance_by_source():
    rng = np.random.default_rng(0)
    values, shifts = rng.uniform(5, 6, (50, 1)), 0.1 * rng.normal(size=(100, 1, 1))
    result = from_draws(values + shifts, covers=["features", "predictor"])
    result = with_arrays(
        result, predictor_share=np.full((50, 1), 0.75), mc_error=np.full((50, 1), 0.02)
    )
    variance = shifts.var(ddof=1)
    parts = [variance / 4, 3 * variance / 4, np.nan, values.var(ddof=1) / 50, 0.02**2]
    table = result.budget()
    assert list(table.index) == ["features", "predictor", "graph", "rows", "numerical error"]
    np.testing.assert_allclose(table["importance"], parts / np.nansum(parts))
    parts[3] = np.nan
    np.testing.assert_allclose(table["values"], parts / np.nansum(parts))
    assert "graph not included" in " ".join(repr(result).split())
    unsplit = replace(result, settings=result.settings | {"covers": ["features", "graph"]})
    assert list(unsplit.budget().index[:2]) == ["features and graph", "predictor"]


@pytest.mark.slow
def test_an_explainers_importances_and_contrasts_cover_the_truth():
    """In the chain `a -> b` with `f = b`, the values are `a / 2` and `b - a / 2`."""
    rng, repeats, held = np.random.default_rng(0), 200, []

    def sample(count):
        return pd.DataFrame(rng.normal(size=(count, 2)).cumsum(axis=1), columns=["a", "b"])

    for seed in range(repeats):
        features, rows = ps.fit(sample(300), "gaussian"), sample(80)
        graph = ps.ChainGraph([["a"], ["b"]])
        result = ps.Explainer(lambda X: X["b"], features, graph, seed=seed)(rows, progress=False)
        studies = [
            (result.importance(), NORMAL_SIZE * np.array([0.5, np.sqrt(1.25)])),
            (result.contrast(rows["a"] > 0, True, False), NORMAL_SIZE),
            (result.contrast(np.arange(80) % 2, 0, 1), 0),
        ]
        tables = [(table.sort_index(), truth) for table, truth in studies]
        held.append([np.mean((t["lower"] < x) & (x < t["upper"])) for t, x in tables])
    print(np.mean(held, axis=0))
    np.testing.assert_allclose(np.mean(held, axis=0), 0.95, atol=3 * np.sqrt(0.0475 / repeats))
