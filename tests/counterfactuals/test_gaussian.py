"""References and counterfactuals of the Gaussian family, against linear structural equations."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probshap as ps
from tests.truth import (
    Quadratic,
    assert_within_error,
    brute_force,
    intervened_moments,
    random_normal,
    respects,
)

ORDERING, CONFOUNDING = [[0], [1, 2], [3, 4]], [False, True, False]
GRAPH = ps.ChainGraph(ORDERING, confounding=CONFOUNDING)
RNG = np.random.default_rng(0)
MEAN, COV = random_normal(RNG, 5)
FEATURES, MODEL = ps.Gaussian(MEAN, COV), Quadratic(RNG, 5)
ROWS = RNG.multivariate_normal(MEAN, COV, 8)


def solved(factual, settings):
    """Solve `x = B x + noise` for one row's noise, with the set columns' equations dropped."""
    slopes, earlier = np.zeros((5, 5)), []
    for members, confounded in zip(ORDERING, CONFOUNDING, strict=True):
        for j in members:
            inputs = earlier + [k for k in members if k != j and not confounded]
            slopes[j, inputs] = np.linalg.solve(COV[np.ix_(inputs, inputs)], COV[inputs, j])
        earlier = earlier + members
    noise = factual - slopes @ factual
    for j, value in settings.items():
        slopes[j], noise[j] = 0, value
    return np.linalg.solve(np.eye(5) - slopes, noise)


def game(row, reference):
    def value(present):
        return np.mean([MODEL(solved(r, {j: row[j] for j in present})) for r in reference])

    return value


@pytest.fixture(scope="module")
def against_one():
    return ps.Explainer(MODEL, FEATURES, GRAPH, reference=ROWS[0])


@pytest.mark.parametrize("changed", [[0], [1], [3], [0, 4]])
def test_counterfactuals_solve_the_structural_equations(against_one, changed):
    changes = {j: np.linspace(-1, 1, len(ROWS)) + j for j in changed}
    result = against_one.counterfactual(ROWS, changes)
    truth = [solved(row, {j: changes[j][i] for j in changed}) for i, row in enumerate(ROWS)]
    np.testing.assert_allclose(result.table, truth, atol=1e-9)
    np.testing.assert_allclose(result.values, MODEL(truth), atol=1e-8)
    np.testing.assert_allclose(result.difference.values, MODEL(truth) - MODEL(ROWS), atol=1e-8)
    kept = {(0,): [], (1,): [0, 2], (3,): [0, 1, 2], (0, 4): []}[tuple(changed)]
    np.testing.assert_array_equal(result.table.to_numpy()[:, kept], ROWS[:, kept])


def test_values_against_one_row_are_exact(against_one):
    result = against_one(ROWS[:2], decompose=True)
    np.testing.assert_array_equal(result.values[0], 0)
    np.testing.assert_allclose(result.values[1], brute_force(game(ROWS[1], ROWS[:1]), 5), atol=1e-8)
    np.testing.assert_allclose(result.base_values, MODEL(ROWS[0]), rtol=1e-12)
    np.testing.assert_allclose(result.direct.values + result.indirect.values, result.values)
    assert result.settings["reference_rows"] == 1


def test_a_feature_that_agrees_with_the_reference_and_cannot_move_gets_exactly_zero(against_one):
    row = np.r_[ROWS[0, :3], ROWS[1, 3:]]
    values = against_one([row], posterior=False).values[0]
    np.testing.assert_array_equal(values[:3], 0)
    np.testing.assert_allclose(values, brute_force(game(row, ROWS[:1]), 5), atol=1e-8)


@pytest.mark.long
def test_the_population_as_a_reference_gives_heskes_formula():
    z = np.linalg.qr((z := RNG.normal(size=(256, 5))) - z.mean(axis=0))[0] * 16
    population = MEAN + z @ np.linalg.cholesky(COV).T
    result = ps.Explainer(MODEL, FEATURES, GRAPH, reference=population)(ROWS[:1])

    def value(present):
        return MODEL.mean(*intervened_moments(MEAN, COV, ORDERING, CONFOUNDING, ROWS[0], present))

    assert_within_error(result, brute_force(value, 5), 0.01)
    np.testing.assert_allclose(result.base_values, MODEL(population).mean(), rtol=1e-12)


@pytest.mark.long
def test_asymmetric_values_and_groups_against_a_group():
    reference, row = ROWS[1:], ROWS[0]
    value = game(row, reference)
    result = ps.Explainer(MODEL, FEATURES, GRAPH, asymmetric=True, reference=reference)([row])
    assert_within_error(result, brute_force(value, 5, respects(ORDERING)), 0.01)
    grouped = ps.Explainer(MODEL, FEATURES, GRAPH, groups={"pair": [1, 3]}, reference=reference)
    result = grouped([row])
    columns = [[1, 3] if name == "pair" else [name] for name in result.players]
    truth = brute_force(lambda players: value([j for i in players for j in columns[i]]), 4)
    assert_within_error(result, truth, 0.01)
    shuffled = ps.Explainer(
        MODEL, FEATURES, GRAPH, groups={"pair": [1, 3]}, reference=reference[::-1]
    )([row])
    np.testing.assert_array_equal(shuffled.values, result.values)
    assert shuffled.settings["reference_hash"] == result.settings["reference_hash"]


@pytest.mark.long
def test_interactions_and_mediators_against_a_reference():
    features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    graph = ps.ChainGraph([[0], [1]])
    explainer = ps.Explainer(lambda X: X[:, 0] * X[:, 1], features, graph, reference=[1.0, 2.0])
    result = explainer([[3.0, 7.0]], interactions=True, through=[1])
    # The game is 2 with nothing set, 3 * 3 with the first, 1 * 7 with the second, and 21 with both.
    np.testing.assert_allclose(result.interactions.values[0, 0, 1], (21 - 9 - 7 + 2) / 2)
    np.testing.assert_allclose(result.through[1].values[0], [(9 - 3 * 2) / 2, 0], atol=1e-9)


@pytest.mark.long
def test_the_base_value_is_exact_where_orders_are_sampled():
    rng = np.random.default_rng(1)
    table = rng.normal(size=(500, 14)).cumsum(axis=1)
    weights, graph = rng.normal(size=14), ps.ChainGraph.from_graph(nx.path_graph(14, nx.DiGraph))
    features = ps.fit(table, family="gaussian")
    explainer = ps.Explainer(lambda X: X @ weights, features, graph, reference=table[:37])
    result = explainer(table[-1:], draws=16)
    assert result.settings["coalitions_sampled"]
    np.testing.assert_allclose(result.base_values, (table[:37] @ weights).mean(), rtol=1e-9)
    np.testing.assert_allclose(result.base_values + result.values.sum(), table[-1] @ weights)


@pytest.mark.long
def test_rounding_is_drawn_given_the_row():
    rng = np.random.default_rng(2)
    cause = rng.normal(size=40_000)
    table = pd.DataFrame({"cause": cause, "count": np.rint(cause + rng.normal(size=40_000))})
    table = table.astype({"count": int})
    features = ps.fit(table, family="gaussian")
    explainer = ps.Explainer(lambda X: X["count"], features, ps.ChainGraph([["cause"], ["count"]]))
    result = explainer.counterfactual({"cause": 0.0, "count": 2}, {"cause": 0.4}, posterior=False)
    fit = stats.linregress(table["cause"], table["count"])
    latent = stats.norm(fit.intercept, np.sqrt(table["count"].var() * (1 - fit.rvalue**2)))
    rises = np.diff(latent.cdf([2.5 - 0.4 * fit.slope, 2.5])) / np.diff(latent.cdf([1.5, 2.5]))
    assert_within_error(result, 2 + rises, 0.01)
    assert result.table["count"].dtype == table["count"].dtype


def test_a_marginal_reference_is_a_fixed_background():
    explainer = ps.Explainer(MODEL, FEATURES, kind="marginal", reference=ROWS[1:])
    result = explainer(ROWS[:1])

    def value(present):
        return MODEL(np.where(np.isin(range(5), list(present)), ROWS[0], ROWS[1:])).mean()

    np.testing.assert_allclose(result.values[0], brute_force(value, 5), atol=1e-10)
    assert result.settings["covers"] == []
    np.testing.assert_allclose(result.sd, 0, atol=1e-12)


@pytest.mark.long
def test_an_uncertain_predictor_moves_the_factual_and_the_counterfactual_together():
    offsets = np.linspace(-3, 3, 10)
    models = ps.PredictorDraws([lambda X, c=c: X[:, 0] + c for c in offsets])
    explainer = ps.Explainer(models, FEATURES, GRAPH, reference=ROWS[1:])
    result = explainer.counterfactual(ROWS, {0: 1.0})
    np.testing.assert_allclose(result.sd, offsets.std() * np.sqrt(100 / 99))
    np.testing.assert_allclose(result.difference.sd, 0, atol=1e-9)
    for kind in ("causal", "marginal"):
        values = ps.Explainer(models, FEATURES, GRAPH, kind=kind, reference=ROWS[1:])(ROWS[:1])
        assert values.settings["covers"] == ["predictor"]
        np.testing.assert_allclose(values.base_values, ROWS[1:, 0].mean())


@pytest.mark.long
def test_a_mixture_of_graphs_mixes_the_counterfactuals():
    features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    graph = ps.ChainGraph([[0, 1]], confounding=[0.25])
    explainer = ps.Explainer(lambda X: X[:, 1], features, graph)
    result = explainer.counterfactual([[0.0, 0.0]], {0: 2.0}, posterior=False)
    np.testing.assert_allclose(result.values, 0.75)
    np.testing.assert_allclose(result.table, [[2, 0.75]])
    draws = explainer.counterfactual([[0.0, 0.0]], {0: 2.0}).draws
    assert set(np.round(draws.to_numpy().ravel(), 9)) == {0, 1}


def test_a_link_applies_to_both_predictions():
    explainer = ps.Explainer(lambda X: np.exp(X[:, 0]), FEATURES, GRAPH, link=np.log)
    result = explainer.counterfactual(ROWS, {0: np.r_[ROWS[0, 0], np.ones(7)]})
    np.testing.assert_allclose(result.values, np.r_[ROWS[0, 0], np.ones(7)])
    np.testing.assert_allclose(result.predictions, ROWS[:, 0])


@pytest.mark.long
def test_a_checkpoint_holds_the_reference(against_one, tmp_path):
    first = against_one(ROWS[1:2], checkpoint=tmp_path)
    np.testing.assert_array_equal(against_one(ROWS[1:2], checkpoint=tmp_path).values, first.values)
    other = ps.Explainer(MODEL, FEATURES, GRAPH, reference=ROWS[2])
    with pytest.raises(ValueError, match="checkpoint"):
        other(ROWS[1:2], checkpoint=tmp_path)


@pytest.mark.long
def test_sensitivity_cost_and_effects_with_a_reference(against_one):
    cases = against_one.sensitivity(ROWS[1:2], vary="kinds", posterior=False)
    assert list(cases.results) == ["causal", "marginal", "asymmetric causal"]
    for result in cases.results.values():
        np.testing.assert_allclose(result.base_values, MODEL(ROWS[0]))
    predictions = against_one(ROWS[1:2]).settings["predictions"]
    assert against_one.cost(ROWS[1:2]).predictions == predictions
    plain = ps.Explainer(MODEL, FEATURES, GRAPH).effect(0, 0, 1).values
    assert against_one.effect(0, 0, 1).values == plain


@pytest.mark.long
def test_a_missing_cell_of_a_reference_row_reaches_the_predictor():
    reference = np.where(np.eye(3, 5, 1, dtype=bool), np.nan, ROWS[1:4])

    def model(X):
        return np.nan_to_num(X, nan=10).sum(axis=1)

    with pytest.warns(ps.ReliabilityWarning, match="never did"):
        result = ps.Explainer(model, FEATURES, GRAPH, reference=reference)(ROWS[:1])
    np.testing.assert_allclose(result.base_values, model(reference).mean())
    assert (result.values[0, 1:4] < -1).all()
