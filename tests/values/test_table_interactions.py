"""Interaction values on a background table, and with the regression family."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special

import probshap as ps
from tests.interaction_truth import assert_calibrated, assert_lines_add_up, brute_force_matrix
from tests.truth import rms


def table_game(model, background, rows, columns=None):
    def value(present):
        shown = [j for player in present for j in (columns[player] if columns else [player])]
        mask = np.isin(np.arange(background.shape[1]), shown)
        return np.array([model(np.where(mask, row, background)).mean(axis=0) for row in rows])

    return value


class Waves:
    """A sum of cosines. Each is a product over the features, so its index has a closed form."""

    def __init__(self, width):
        self.slopes = np.random.default_rng(width).normal(size=(3, width)) / width**0.5

    def __call__(self, X):
        return np.cos(np.asarray(X) @ self.slopes.T).sum(axis=1)

    def matrices(self, row, background):
        """One for each background row."""
        present, absent = (
            np.exp(1j * row * self.slopes),
            np.exp(1j * background[:, None] * self.slopes),
        )
        values = pairs = 0
        for node, weight in zip(*np.polynomial.legendre.leggauss(12), strict=True):
            factors = absent + (present - absent) * (node + 1) / 2
            ratios, total = (present - absent) / factors, weight / 2 * factors.prod(axis=-1)
            values = values + np.einsum("bw,bwi->bi", total, ratios).real
            pairs = pairs + np.einsum("bw,bwi,bwj->bij", total, ratios, ratios).real / 2
        return pairs + np.eye(len(row)) * (values - pairs.sum(axis=-1))[..., None]

    def truth(self, rows, background):
        return np.array([self.matrices(row, background).mean(axis=0) for row in rows])


def normal_table(rows, width):
    return np.random.default_rng([rows, width]).normal(size=(rows, width))


@pytest.mark.long
def test_marginal_values_agree_with_shapiq():
    shapiq = pytest.importorskip("shapiq")
    model, table = Waves(5), normal_table(20, 5)

    def game(masks):
        return np.array([model(np.where(mask, table[0], table)).mean() for mask in masks])

    theirs = shapiq.ExactComputer(game, n_players=5)("SII", order=2).get_n_order_values(2)
    ours = ps.Explainer(model, table, kind="marginal")(table[:1], interactions=True).interactions
    np.testing.assert_allclose(np.triu(2 * ours.values[0], 1), np.triu(theirs, 1), atol=1e-12)
    np.testing.assert_allclose(ours.values, model.truth(table[:1], table), atol=1e-12)


def test_groups_a_link_a_constant_column_and_the_tables_order():
    table = pd.DataFrame(normal_table(30, 5), columns=list("edcba")).assign(c=1.0)

    def model(X):
        return special.expit(Waves(5)(X) - 1)

    explainer = ps.Explainer(model, table, kind="marginal", link="logit", groups={"g": ["d", "a"]})
    result = explainer(table[:2], interactions=True, decompose=True, posterior=False)
    assert list(result.players) == ["e", "g", "c", "b"]
    value = table_game(model, table.to_numpy(), table.to_numpy()[:2], [[0], [1, 4], [2], [3]])
    truth = brute_force_matrix(lambda present: special.logit(value(present)), 4)
    np.testing.assert_allclose(result.interactions.values, truth, atol=1e-10)
    assert_lines_add_up(result)


def test_a_lone_live_feature_has_its_value_on_the_diagonal():
    table = np.c_[np.ones(4), np.arange(4.0)]
    result = ps.Explainer(lambda X: X.prod(axis=1), table, kind="marginal")(
        table[:1], interactions=True
    )
    np.testing.assert_allclose(result.interactions.values, [[[0, 0], [0, -1.5]]], atol=1e-12)


@pytest.mark.parametrize(
    ("width", "rows", "options"),
    [
        (14, 50, {"max_coalitions": 600, "decompose": True}),
        (14, 400, {"max_coalitions": 400, "samples": 100}),
        (14, 1, {"max_coalitions": 600}),
        pytest.param(50, 16, {"posterior": False}, marks=pytest.mark.long),
    ],
)
def test_sampled_coalitions_know_their_error(width, rows, options):
    model, table, explained = Waves(width), normal_table(rows, width), normal_table(4, width)
    # The names reverse the columns' order inside the engine.
    frame = pd.DataFrame(table, columns=[f"x{99 - j}" for j in range(width)])
    explainer = ps.Explainer(model, frame, kind="marginal")
    result = explainer(pd.DataFrame(explained, columns=frame.columns), interactions=True, **options)
    truth = model.truth(explained, table)
    assert_calibrated(result.interactions, truth, margin=0.3 * np.abs(truth).max())
    if "samples" not in options:
        assert rms(result.interactions.values - truth) < 0.15 * rms(truth)
    assert_lines_add_up(result)
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, model(explained))
    if "max_coalitions" in options:
        each = options["max_coalitions"] * options.get("samples", rows)
        assert result.settings["predictions"] <= len(explained) * each + rows
    if options.get("decompose"):
        np.testing.assert_allclose(result.direct.values, result.values, atol=1e-12)
        np.testing.assert_allclose(result.direct.mc_error, result.mc_error, atol=1e-12)


@pytest.mark.parametrize("shared", [6, 19])
def test_rows_that_share_other_cells_with_a_reference_need_little_memory(shared):
    """Each row has other live features, and so a plan of its own."""
    model, reference, rows = Waves(30), normal_table(1, 30), normal_table(30, 30)
    same = np.random.default_rng(0).permuted(np.tile(np.arange(30) < shared, (30, 1)), axis=1)
    rows = np.where(same, reference, rows)
    explainer = ps.Explainer(model, normal_table(9, 30), kind="marginal", reference=reference)
    explainer(rows[:1], interactions=True)  # This caches the weights that all plans share.
    tracemalloc.start()
    try:
        result = explainer(rows, interactions=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    one_matrix_of_weights = 8 * 2048 * 30 * 31 // 2
    assert peak < len(rows) * one_matrix_of_weights / 2
    truth = model.truth(rows, reference)
    assert rms(result.interactions.values - truth) < 0.05 * rms(truth)
    assert not result.interactions.values[same].any()
    assert_lines_add_up(result)


def test_the_posterior_of_sampled_coalitions_is_the_bayesian_bootstrap():
    model, table = Waves(13), normal_table(24, 13)
    explainer = ps.Explainer(model, table, kind="marginal")
    result = explainer(table[:1], interactions=True, draws=400, max_coalitions=800)
    sd = model.matrices(table[0], table).std(axis=0) / np.sqrt(len(table) + 1)
    assert np.median(result.interactions.sd / sd) == pytest.approx(1, abs=0.08)


def test_a_tolerance_adds_coalitions_for_the_pairs():
    model, table = Waves(10), normal_table(8, 10)
    explainer = ps.Explainer(model, table, kind="marginal")
    with pytest.warns(ps.ReliabilityWarning, match="not met"):
        result = explainer(table[:4], interactions=True, tolerance=1e-6, max_coalitions=500)
    assert_calibrated(result.interactions, model.truth(table[:4], table), margin=0.02)


def test_each_predictor_draw_has_its_own_matrix():
    table, models = normal_table(20, 3), [Waves(3), lambda X: X.prod(axis=1)]
    explainer = ps.Explainer(ps.PredictorDraws(models), table, kind="marginal")
    result = explainer(table[:2], interactions=True)
    truths = [brute_force_matrix(table_game(model, table, table[:2]), 3) for model in models]
    np.testing.assert_allclose(result.interactions.values, np.mean(truths, axis=0), atol=0.03)
    gap = np.abs(truths[0] - truths[1]) / 2
    np.testing.assert_array_less(gap * 0.8, result.interactions.sd)


@pytest.mark.long
def test_the_regression_family_lays_out_its_own_coalition_values():
    table = normal_table(200, 3)
    explainer = ps.Explainer(Waves(3), ps.fit(table, "regression"), kind="conditional")
    result = explainer(table[:2], interactions=True, draws=10)
    members = [frozenset(np.flatnonzero(mask).tolist()) for mask in np.asarray(result.coalitions)]
    values = dict(zip(members, np.asarray(result.coalition_values).T, strict=True))
    np.testing.assert_allclose(result.interactions.values, brute_force_matrix(values.get, 3))
    assert result.interactions.sd.min() > 0
    assert_lines_add_up(result)


def test_too_few_coalitions_are_refused_with_the_least_that_works():
    table = normal_table(8, 13)
    explainer = ps.Explainer(Waves(13), table, kind="marginal")
    with pytest.raises(ValueError, match=r"max_coalitions=100.*at least 210"):
        explainer(table[:1], interactions=True, max_coalitions=100)
    assert_lines_add_up(explainer(table[:1], interactions=True, max_coalitions=210))
