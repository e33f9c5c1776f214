from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from probshap.weights import KernelPrior, make_design
from tests.truth import brute_force, rms


def design(before, most=None, seed=0, live=None):
    before = np.zeros((before, before), bool) if isinstance(before, int) else before
    live = np.ones(len(before), bool) if live is None else live
    return make_design(before, live, most, seed, KernelPrior(0.02, lambda: np.ones(len(before))))


def random_order(rng, players, density):
    edges = [edge for edge in combinations(rng.permutation(players), 2) if rng.random() < density]
    graph = nx.empty_graph(players, nx.DiGraph)
    graph.add_edges_from(edges)
    return nx.to_numpy_array(nx.transitive_closure_dag(graph), range(players), dtype=bool)


def smooth_game(rng, players):
    weights = rng.normal(size=(players, 4))
    return lambda masks: np.tanh(masks @ weights / np.sqrt(players) * 2).sum(axis=-1)


@pytest.mark.parametrize("seed", range(12))
def test_exact_weights_match_brute_force_over_the_allowed_orders(seed):
    rng = np.random.default_rng(seed)
    before, table = random_order(rng, 5, seed / 12), rng.normal(size=32)
    exact = design(before)

    def allowed(order):
        return not any(before[late, early] for early, late in combinations(order, 2))

    truth = brute_force(lambda members: table[sum(1 << j for j in members)], 5, allowed)
    np.testing.assert_allclose(exact.weights @ table[exact.coalitions @ 2 ** np.arange(5)], truth)
    np.testing.assert_allclose(exact.joining.sum(axis=1), 1)


def test_an_earlier_player_without_effect_gets_nothing():
    exact = design(np.array([[0, 1, 1], [0, 0, 0], [0, 0, 0]], bool))
    values = exact.coalitions[:, 1] & exact.coalitions[:, 2]
    np.testing.assert_allclose(exact.weights @ values, [0, 0.5, 0.5])


def test_an_ordering_needs_one_game_per_component():
    level = np.array([0, 1, 1, 2, 2, 2, 2])
    assert len(design(level[:, None] < level).coalitions) == 20


def test_idle_players_are_left_out():
    live = np.arange(30) < 3
    exact = design(30, live=live)
    assert len(exact.coalitions) == 8
    assert not exact.weights[~live].any()


@pytest.mark.parametrize("players", [13, 14, 40])
def test_sampled_pairs_are_distinct_and_exact_for_pairwise_games(players):
    rng = np.random.default_rng(players)
    sampled, pairs = design(players, most=400), rng.normal(size=(players, players))
    masks = sampled.coalitions
    assert len(np.unique(masks, axis=0)) == len(masks) <= 400
    values = 7 + ((masks @ pairs) * masks).sum(axis=1)
    np.testing.assert_allclose(
        sampled.weights @ values, (pairs + pairs.T).sum(axis=1) / 2, atol=1e-7
    )
    assert sampled.variance(values).max() < 1e-12


@pytest.mark.parametrize("density", [0, 0.08])
def test_a_larger_budget_keeps_the_coalitions_of_a_smaller_one(density):
    before = random_order(np.random.default_rng(0), 16, density)
    small, large = ({m.tobytes() for m in design(before, most).coalitions} for most in (200, 400))
    assert small < large


@pytest.mark.parametrize(
    ("shape", "most"),
    [("free", 120), ("free", 600), ("free", 7000), ("components", 150), ("sparse", 250)],
)
def test_sampled_weights_are_efficient_and_know_their_error(shape, most):
    rng = np.random.default_rng(1)
    level = np.repeat([0, 1, 2], [2, 11, 1])
    before = {
        "free": np.zeros((14, 14), bool),
        "components": level[:, None] < level,
        "sparse": random_order(rng, 14, 0.1),
    }[shape]
    game, exact = smooth_game(rng, 14), design(before, 2**14)
    truth, errors, variances = exact.weights @ game(exact.coalitions), [], []
    for seed in range(30):
        sampled = design(before, most, seed)
        values = game(sampled.coalitions)
        assert sampled.sampled
        assert len(values) <= most
        errors.append(sampled.weights @ values - truth)
        variances.append(sampled.variance(values))
    np.testing.assert_allclose(np.sum(errors, axis=1), 0, atol=1e-9)
    assert 0.7 < rms(errors) / np.sqrt(np.mean(variances)) < 1.4


def test_too_small_a_budget_is_refused_with_the_least_that_works():
    with pytest.raises(ValueError, match=r"max_coalitions=10.*at least 80"):
        design(20, most=10)
    assert len(design(20, most=80).coalitions) <= 80
