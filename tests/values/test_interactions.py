"""Interaction values of games that draw their samples, against closed forms and brute force."""

from functools import partial
from itertools import product

import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from scipy import special

import probshap as ps
from benchmarks.interaction_coverage import scores
from models.worlds import make_world
from tests.interaction_truth import assert_calibrated, assert_lines_add_up, brute_force_matrix
from tests.truth import Quadratic, intervened_moments, random_normal, rms


def normal_truth(model, mean, cov, ordering, confounding, rows, link=lambda value: value):
    def of_row(row):
        def value(present):
            moments = intervened_moments(mean, cov, ordering, confounding, row, present)
            return link(model.mean(*moments))

        return brute_force_matrix(value, len(mean))

    return np.array([of_row(row) for row in rows])


def test_a_cause_and_its_effect_are_redundant():
    """Once `x2` is set, setting its cause adds nothing: the index is minus `alpha * beta * x1`."""
    features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    explainer = ps.Explainer(lambda X: 2 * X[:, 1], features, ps.ChainGraph([[0], [1]]))
    result = explainer([[1, 3]], interactions=True, posterior=False)
    np.testing.assert_allclose(result.interactions.values, [[[1, -0.5], [-0.5, 6]]], atol=0.01)


@pytest.mark.parametrize(
    ("kind", "width"),
    [("causal", 8), pytest.param("conditional", 4, marks=pytest.mark.long)],
)
def test_closed_forms_on_linear_graphs(kind, width):
    rng = np.random.default_rng(width)
    (mean, cov), model = random_normal(rng, width), Quadratic(rng, width)
    rows = rng.multivariate_normal(mean, cov, 3)
    ordering, flags = [[0, 1], [2, 3, 4], [5, 6, 7]], [True, False, True]
    graph = ps.ChainGraph(ordering, flags) if kind == "causal" else None
    if graph is None:
        ordering, flags = [list(range(width))], [False]
    explainer = ps.Explainer(model, ps.Gaussian(mean, cov), graph, kind=kind)
    result = explainer(rows, interactions=True, posterior=False, decompose=True)
    truth = normal_truth(model, mean, cov, ordering, flags, rows)
    assert_calibrated(result.interactions, truth, margin=0.3 * np.abs(truth).max())
    assert rms(result.interactions.values - truth) < 0.1 * rms(truth)
    assert_lines_add_up(result)
    plain = explainer(rows, posterior=False, decompose=True)
    np.testing.assert_allclose(result.values, plain.values, atol=1e-10)
    np.testing.assert_allclose(result.indirect.mc_error, plain.indirect.mc_error, atol=1e-10)


@pytest.mark.long
@pytest.mark.parametrize("width", [3, 14])
def test_an_additive_game_has_no_interactions_in_any_draw(width):
    train = np.random.default_rng(0).normal(size=(200, width))
    features = ps.fit(train, "gaussian")
    explainer = ps.Explainer(lambda X: np.sin(X).sum(axis=1), features, kind="marginal")
    result = explainer(train[:2], interactions=True, draws=16, samples=4)
    off_diagonal = np.asarray(result.interactions.draws)[..., ~np.eye(width, dtype=bool)]
    np.testing.assert_allclose(off_diagonal, 0, atol=1e-9)
    assert result.sd.min() > 0
    assert_lines_add_up(result)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["do", "causal"])
def test_brute_force_on_a_nonlinear_graph_with_categories(kind):
    rng = np.random.default_rng(0)
    levels = {"a": 3, "b": 2, "c": 3, "d": 2}
    tables = [rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(2), 3)]
    tables += [rng.dirichlet(np.ones(3), (3, 2)), rng.dirichlet(np.ones(2), (2, 3))]
    parents, outputs = [(), (0,), (0, 1), (1, 2)], rng.normal(size=(3, 2, 3, 2))

    def model():
        x = []
        for name, table, causes in zip(levels, tables, parents, strict=True):
            chances = jnp.asarray(table)[tuple(jnp.asarray(x[j], int) for j in causes)]
            x.append(sample(name, dist.Categorical(chances)))

    def value(row, present):
        total = 0
        for x in product(
            *([row[j]] if j in present else range(n) for j, n in enumerate(outputs.shape))
        ):
            drawn = (j for j in range(4) if j not in present)
            chances = [tables[j][(*(x[k] for k in parents[j]), x[j])] for j in drawn]
            total += np.prod(chances) * outputs[x]
        return total

    rows = pd.DataFrame([[0, 1, 2, 0], [2, 0, 1, 1]], columns=list(levels))
    graph = ps.ChainGraph([[name] for name in levels]) if kind == "causal" else None
    program = ps.Program(model, features=list(levels))
    explainer = ps.Explainer(lambda X: outputs[*X.to_numpy(int).T], program, graph, kind=kind)
    result = explainer(rows, interactions=True, posterior=False)
    truth = [brute_force_matrix(lambda s, row=row: value(row, s), 4) for row in rows.to_numpy()]
    assert_calibrated(result.interactions, np.array(truth), margin=0.03)


@pytest.mark.long
@pytest.mark.parametrize("linked", [False, True])
def test_the_posterior_matches_closed_forms_under_the_conjugate_posterior(linked):
    """The noise of the few samples behind each draw must not pass for width."""
    rng, width, count = np.random.default_rng(1), 7, 60
    (mean, cov), model = random_normal(rng, width), Quadratic(rng, width)
    train = rng.multivariate_normal(mean, cov, count)
    ordering, flags = [[0, 1], [2, 3], [4, 5, 6]], [True, False, True]

    def link(value):
        return np.arcsinh(value / 10) if linked else value

    features, graph = ps.fit(train, "gaussian"), ps.ChainGraph(ordering, flags)
    explainer = ps.Explainer(model, features, graph, link=link if linked else None)
    result = explainer(train[:1], interactions=True)
    drawn, scale = features.draws(100, 0), features.spread
    means, covs = features.centre + scale * drawn["mean"], np.outer(scale, scale) * drawn["cov"]
    truth = [
        normal_truth(model, *moments, ordering, flags, train[:1], link)
        for moments in zip(means, covs, strict=True)
    ]
    matrices, sd = result.interactions, np.std(truth, axis=0, ddof=1)
    assert rms(matrices.values - np.mean(truth, axis=0)) < 2 * rms(matrices.mc_error)
    assert 0.85 < np.median(matrices.sd / sd) < 1.18
    assert_lines_add_up(result)


@pytest.mark.long
def test_groups_a_constant_column_predictor_draws_and_mediators_together():
    """`x0` causes `x1`. The group holds `x2` and `x3`, and `x4` is constant."""
    rng, cov = np.random.default_rng(3), np.diag([1.0, 1, 1, 1, 0])
    cov[0, 1] = cov[1, 0] = 0.5
    models, row = [Quadratic(rng, 5), Quadratic(rng, 5)], np.array([1.0, -1, 2, 0.5, 0])
    ordering, columns = [[0], [1], [2, 3]], [[0], [1], [2, 3], []]

    def value(model, present):
        shown = {j for player in present for j in columns[player]}
        m, c = intervened_moments(np.zeros(5), cov, ordering, [True] * 3, row, shown)
        return model.mean(m, c)

    truths = [brute_force_matrix(partial(value, model), 4) for model in models]
    features, graph = ps.Gaussian(np.zeros(5), cov), ps.ChainGraph([*ordering, [4]], True)
    explainer = ps.Explainer(ps.PredictorDraws(models), features, graph, groups={"g": [2, 3]})
    result = explainer([row], interactions=True, through=[1])
    matrices = result.interactions
    assert_calibrated(matrices, np.mean(truths, axis=0), margin=0.1)
    np.testing.assert_allclose(matrices.sd[0], np.std(truths, axis=0), rtol=0.1, atol=0.05)
    assert not matrices.values[0, 3].any()
    assert_lines_add_up(result)
    alone = explainer([row], through=[1]).through[1]
    np.testing.assert_allclose(
        result.through[1].values, alone.values, atol=5 * alone.mc_error.max()
    )


@pytest.mark.slow
def test_the_default_familys_intervals_cover_the_true_interactions():
    coverages = []
    for seed, types in enumerate(["numeric", "mixed", "discrete"] * 2):
        world = make_world(seed, 8, types)
        pairs, *_ = scores(world, world.sample(2000, 0), world.sample(4, 1), 2**12)
        coverages.append(pairs["coverage"])
    assert 0.9 < np.mean(coverages) < 0.99


def test_an_unknown_direction_mixes_the_interactions_of_both_graphs():
    graph = ps.ChainGraph.from_graph(nx.Graph([(0, 1)]), undirected="unknown")
    explainer = ps.Explainer(lambda X: X[:, 1], ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), graph)
    result = explainer([[2, 0]], interactions=True)
    assert set(np.asarray(result.interactions.draws)[:, 0, 0, 1].round(2)) == {0, -0.5}
    assert_lines_add_up(result)


@pytest.mark.long
def test_a_tolerance_bounds_the_errors_of_the_pairs_and_a_checkpoint_keeps_them(tmp_path):
    rng, calls = np.random.default_rng(2), []
    slopes, rows = rng.normal(size=7), rng.normal(size=(2, 7))

    def model(X):
        calls.append(len(X))
        return np.cos(X @ slopes / 2)

    def value(present):  # The features are independent and standard normal.
        shown = np.isin(np.arange(7), list(present))
        return np.cos(rows @ (slopes * shown) / 2) * np.exp(-np.sum(slopes[~shown] ** 2) / 8)

    explainer = ps.Explainer(model, ps.Gaussian(np.zeros(7), np.eye(7)), kind="marginal")
    options = {"interactions": True, "posterior": False, "tolerance": 0.003, "checkpoint": tmp_path}
    result, first_cost = explainer(rows, **options), sum(calls)
    assert result.settings["tolerance_met"]
    limit = 0.003 * np.ptp(result.values, axis=1).max()
    assert explainer(rows, interactions=True, posterior=False).interactions.mc_error.max() > limit
    assert_calibrated(result.interactions, brute_force_matrix(value, 7), margin=limit)
    calls.clear()
    again = explainer(rows, **options)
    np.testing.assert_array_equal(again.interactions.values, result.interactions.values)
    assert sum(calls) < first_cost / 4


@pytest.mark.long
def test_an_unseen_category_reaches_the_model_and_moves_nothing():
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"shop": rng.choice(["a", "b"], 400), "size": rng.normal(size=400)})
    train["size"] += 2 * (train["shop"] == "a")

    def model(X):
        return special.expit(X["size"].to_numpy()) * np.where(X["shop"] == "new", 3, 1)

    explainer = ps.Explainer(model, train, ps.ChainGraph([["shop"], ["size"]]))
    with pytest.warns(ps.ReliabilityWarning, match="never"):
        result = explainer(pd.DataFrame({"shop": ["new"], "size": [3.0]}), interactions=True)
    pair = special.expit(3) - result.base_values[0]
    assert result.interactions.values[0, 0, 1] == pytest.approx(pair, abs=0.01)
    assert_lines_add_up(result)


def test_asymmetric_values_and_too_many_features_are_refused():
    features, graph = ps.Gaussian([0, 0], np.eye(2)), ps.ChainGraph([[0], [1]])
    with pytest.raises(ValueError, match="not defined with `asymmetric=True`"):
        ps.Explainer(lambda X: X[:, 0], features, graph, asymmetric=True)(
            [[0, 0]], interactions=True
        )
    for width, limit in [(129, "128"), (1001, "1,000")]:
        table = np.random.default_rng(0).normal(size=(3, width))
        with pytest.raises(ValueError, match=f"at most {limit} features.*`groups`"):
            ps.Explainer(lambda X: X[:, 0], table, kind="marginal")(table, interactions=True)
