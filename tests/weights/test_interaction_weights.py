from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from probshap.engine.plan import variance_between_sets
from probshap.weights import interaction_regression
from probshap.weights.complementary import complementary_coalitions
from probshap.weights.exact import all_coalitions
from probshap.weights.interaction_index import exact_interactions
from probshap.weights.interaction_regression import fewest_coalitions, regressed_interactions
from probshap.weights.second_differences import block_design, block_size
from tests.interaction_truth import brute_force_matrix
from tests.truth import rms


def regressed(players, count, seed):
    return regressed_interactions(
        complementary_coalitions(np.ones(players), 0.02, count, seed).coalitions
    )


def blocks(players, sets, count, seed):
    """Each set's weights add up to zero, so the last coalition can stand for the prediction."""
    design = block_design(players, sets, count, [seed])
    set_of_entry = np.arange(sets).repeat(len(design.coalitions) // sets)
    variance = variance_between_sets(design.weights[:, :-1], set_of_entry, sets)
    return replace(design, variance=variance)


def test_exact_weights_match_brute_force():
    table = np.random.default_rng(0).normal(size=32)
    design = exact_interactions(all_coalitions(5).coalitions[::-1])
    matrix = brute_force_matrix(lambda members: table[sum(1 << j for j in members)], 5)
    matrix -= np.diag(matrix.sum(axis=1))
    found = design.weights @ table[design.coalitions @ 2 ** np.arange(5)]
    np.testing.assert_allclose(found, matrix[np.triu_indices(5)], atol=1e-12)


@pytest.mark.parametrize("method", ["blocks", "regression"])
@pytest.mark.parametrize("players", [6, 7, 14])
def test_sampled_weights_are_exact_for_interactions_of_up_to_three_players(method, players):
    rng, matrix = np.random.default_rng(players), np.zeros((players, players))
    if method == "blocks":
        design = blocks(players, 4, 1, 0)
        assert len(design.coalitions) == 4 * block_size(players)
    else:
        design = regressed(players, fewest_coalitions(players), 0)
    values = 100 + design.coalitions @ rng.normal(size=players)
    for size in (2, 3):
        for members in combinations(range(players), size):
            worth = rng.normal()
            values = values + worth * design.coalitions[:, members].all(axis=1)
            matrix[np.ix_(members, members)] += worth / (size - 1) / 2
    matrix -= np.diag(matrix.sum(axis=1))
    np.testing.assert_allclose(design.weights @ values, matrix[np.triu_indices(players)], atol=1e-6)
    assert design.variance(values).max() < 1e-12


@pytest.mark.parametrize(
    ("method", "count"), [("blocks", 2), ("kriging", 250), ("kriging", 600), ("plain", 600)]
)
def test_sampled_weights_know_their_error(method, count, monkeypatch):
    if method == "plain":
        monkeypatch.setattr(interaction_regression, "MAX_KERNEL_SIZE", 0)
    slopes = np.random.default_rng(1).normal(size=(11, 4))
    exact = exact_interactions(all_coalitions(11).coalitions)
    truth = exact.weights @ np.tanh(exact.coalitions @ slopes / 2).sum(axis=1)
    errors, variances = [], []
    for seed in range(10):
        design = blocks(11, 8, count, seed) if method == "blocks" else regressed(11, count, seed)
        values = np.tanh(design.coalitions @ slopes / 2).sum(axis=1)
        errors.append(design.weights @ values - truth)
        variances.append(design.variance(values))
    assert 0.7 < rms(errors) / np.sqrt(np.mean(variances)) < 1.4


def test_the_regression_on_every_coalition_is_exact():
    design = regressed(7, 2**7, 0)
    exact = exact_interactions(design.coalitions)
    np.testing.assert_allclose(design.weights, exact.weights, atol=1e-8)
