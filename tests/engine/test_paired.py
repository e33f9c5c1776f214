"""A posterior as a centre and paired departures, against each draw's closed form."""

from functools import cache

import numpy as np
import pytest
from scipy import special

import probshap as ps
from probshap.engine.pairing import Pairing, groups_of
from probshap.programs import NormalProgram
from probshap.weights import walk_design
from tests.truth import Quadratic, brute_force, intervened_moments, random_normal, respects, rms

ORDERING, FLAGS = [[0], [1, 2], [3, 4]], [False, False, True]
GRAPH = ps.ChainGraph(ORDERING, FLAGS)
WIDE = ps.ChainGraph([[0], list(range(1, 13))], [False, True])
RNG = np.random.default_rng(0)
MOMENTS, F, ROW = random_normal(RNG, 5), Quadratic(RNG, 5), RNG.normal(size=5)
DRAWS = 25


def fitted(rows):
    return ps.fit(np.random.default_rng(1).multivariate_normal(*MOMENTS, rows), "gaussian")


def true_draws(features, mean_of, allowed=lambda order: True):
    """Shapley values (draws, players) of `mean_of(mean, cov)` under each draw's parameters."""
    each = list(zip(*features.moments(features.draws(DRAWS, 0)), strict=True))

    @cache
    def value(present):
        moments = (intervened_moments(*own, ORDERING, FLAGS, ROW, present) for own in each)
        return [mean_of(*own) for own in moments]

    return brute_force(value, 5, allowed).T


def assert_draws_match(result, truth, share):
    """The mean is within its error, and the departures within a share of their size."""
    np.testing.assert_array_less(np.abs(result.values - truth.mean(axis=0)), 5 * result.mc_error)
    departures = truth - truth.mean(axis=0)
    assert rms(result.draw_array[:, 0] - result.values - departures) < share * rms(departures)
    np.testing.assert_allclose(
        result.draw_array.sum(axis=2) + result.base_draw_array,
        np.broadcast_to(result.predictions, (DRAWS, 1)),
    )


@pytest.mark.parametrize("rows", [200, 200_000])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_each_draw_is_resolved_however_narrow_the_posterior(rows, asymmetric):
    features = fitted(rows)
    result = ps.Explainer(F, features, GRAPH, asymmetric=asymmetric)(ROW, draws=DRAWS)
    allowed = respects(ORDERING if asymmetric else [range(5)])
    assert_draws_match(result, true_draws(features, F.mean, allowed), 0.3)
    assert not result.noisy.any()


def test_a_link_applies_to_each_draws_coalition_values():
    features, slopes = fitted(30), np.array([0.6, -0.4, 0.5, 0.3, -0.5])
    explainer = ps.Explainer(lambda X: special.ndtr(X @ slopes), features, GRAPH, link="logit")

    def mean_of(mean, cov):
        return special.logit(special.ndtr(mean @ slopes / np.sqrt(1 + slopes @ cov @ slopes)))

    result = explainer(ROW, draws=DRAWS, samples=512)
    assert_draws_match(result, true_draws(features, mean_of), 0.1)


def test_direct_parts_have_their_own_posterior_for_few_more_predictions():
    features, slopes = fitted(200), np.arange(1.0, 6)
    explainer = ps.Explainer(lambda X: X @ slopes, features, GRAPH)
    plain, split = (explainer(ROW, draws=DRAWS, decompose=flag) for flag in (False, True))
    each = list(zip(*features.moments(features.draws(DRAWS, 0)), strict=True))

    def direct(i):
        @cache
        def value(present):
            means = [
                intervened_moments(*m, ORDERING, FLAGS, ROW, present - {i})[0][i] for m in each
            ]
            return slopes[i] * (ROW[i] - np.array(means)) * (i in present)

        return brute_force(value, 5)[i]

    truth = np.transpose([direct(i) for i in (0, 1)])
    np.testing.assert_allclose(split.direct.sd[0, :2], truth.std(axis=0, ddof=1), rtol=0.15)
    np.testing.assert_allclose(split.values, plain.values, atol=1e-12)
    assert split.settings["predictions"] < 2.5 * plain.settings["predictions"]


def test_a_set_column_informs_only_while_something_that_reads_it_is_absent():
    source = ps.Explainer(F, fitted(200), GRAPH).program
    present = np.array([[1, 1, 0, 1, 0], [1, 1, 0, 1, 1], [1, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
    informing = [[1, 1, 0, 0, 0], [1, 1, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
    np.testing.assert_array_equal(source.informing(present), informing)


def test_walks_are_exact_for_pairwise_interactions_and_respect_an_order():
    pairs, live = np.triu(RNG.normal(size=(6, 6))), np.arange(6) != 2
    design = walk_design(np.zeros((6, 6), bool), live, 4, [0])
    values = ((design.coalitions @ pairs) * design.coalitions).sum(axis=1)
    pairs = pairs * np.outer(live, live)
    np.testing.assert_allclose(design.weights @ values, (pairs + pairs.T).sum(axis=1) / 2)

    before = np.zeros((4, 4), bool)
    before[0, 1] = before[2, 3] = True
    coalitions = walk_design(before, np.ones(4, bool), 16, [0]).coalitions
    assert (coalitions[:, [0, 2]] >= coalitions[:, [1, 3]]).all()


@pytest.mark.parametrize("draws", [5, 30, 100, 230])
def test_the_offsets_of_groups_cancel_and_the_noise_is_measured(draws):
    rng, groups = np.random.default_rng(0), [groups_of(draws, half, draws) for half in (0, 1)]
    truth = rng.normal(size=(1, 1, draws, 4000))
    truth -= truth.mean(axis=2, keepdims=True)
    exact = [truth + 100 * rng.normal(size=(10, 4000))[own] for own in groups]
    pairing = Pairing.of(*groups)
    np.testing.assert_allclose(pairing.combine(*exact)[0], truth, atol=1e-9)
    found, noise = pairing.combine(*(half + rng.normal(size=truth.shape) for half in exact))
    # Each side is a mean of at least 16,000 squares, which has a relative error of 1.1%.
    assert (found - truth).var(axis=2, ddof=1).mean() == pytest.approx(rms(noise) ** 2, rel=0.07)


def test_the_graphs_share_is_the_variance_between_its_cases():
    features = ps.Gaussian([0, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    models = ps.PredictorDraws([lambda X, k=k: 2 * X[:, 1] + k * X[:, 2] for k in (1, 3)])
    graph = ps.ChainGraph([[0, 1], [2]], [0.5, False])
    share = ps.Explainer(models, features, graph)([1, 3, 1]).graph_share[0]
    np.testing.assert_allclose(share, [1, 1, 0], atol=0.05)


@pytest.mark.parametrize("decompose", [False, True])
def test_a_wide_posterior_has_the_right_mean_and_error(decompose):
    """Walks agree with the regression on coalitions, and give unused features exactly zero."""
    table = np.random.default_rng(2).normal(size=(200, 15))
    features, rows = ps.fit(table, "gaussian"), np.random.default_rng(3).normal(size=(6, 15)) + 1
    graph = ps.ChainGraph([list(range(15))], [True])

    def model(X):
        return X[:, 0] * X[:, 1] * X[:, 2] + np.sin(X[:, 3:8].sum(axis=1))

    explainer = ps.Explainer(model, features, graph)
    result = explainer(rows, draws=16, samples=2, decompose=decompose)
    precise = explainer(rows, draws=16, samples=16, max_coalitions=4096)
    z = (result.values - precise.values) / np.hypot(result.mc_error, precise.mc_error)
    assert 0.5 < rms(z[:, :8]) < 1.5
    np.testing.assert_allclose(result.draws[..., 8:], 0, atol=1e-12)
    np.testing.assert_allclose(result.mc_error[:, 8:], 0, atol=1e-12)
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, model(rows))
    assert result.coalition_values.shape == (6, len(result.coalitions))


def test_a_row_alone_is_drawn_in_a_narrow_block_and_keeps_its_numbers(monkeypatch):
    table = np.random.default_rng(4).normal(size=(200, 13))
    explainer = ps.Explainer(lambda X: np.sin(X).sum(axis=1), ps.fit(table, "gaussian"), WIDE)
    tiles, draw = [], NormalProgram.draw_block

    def counted(self, state, rows):
        tiles.append(len(rows))
        return draw(self, state, rows)

    many = explainer(table[:16], draws=4, samples=2)
    monkeypatch.setattr(NormalProgram, "draw_block", counted)
    alone = explainer(table[:1], draws=4, samples=2)
    assert set(tiles) == {1}
    np.testing.assert_allclose(alone.draws, many.draws[:, :1], atol=1e-6)
