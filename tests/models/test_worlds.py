from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from models.worlds import NETWORKS, TYPES, World, make_world, network_world, score
from models.worlds import mechanisms as m
from models.worlds.world import Column
from tests.truth import Quadratic, brute_force, intervened_moments


def normal(mean):
    return m.Continuous(m.Latent(mean, lambda x: 1.0, np.asarray))


def assert_close(truth, expected, most):
    values, errors = (table.to_numpy()[0] for table in truth)
    assert errors.max() < most
    assert (np.abs(values - expected) <= 5 * errors + 1e-9).all()


def test_the_truth_of_a_linear_chain_graph_is_the_closed_form():
    """a -> {b, c} confounded -> {d, e} interacting; position 1 is the hidden cause."""
    last = (normal(lambda x: 0.8 * x[2]), normal(lambda x: x[3] - 0.5 * x[0]))
    equations = [
        m.Single((0,), (), normal(lambda x: 0.0)),
        m.Single((1,), (), normal(lambda x: 0.0)),
        m.Single((2,), (0, 1), normal(lambda x: 0.7 * x[0] + x[1])),
        m.Single((3,), (0, 1), normal(lambda x: -0.4 * x[0] + x[1])),
        m.Interacting((4, 5), (0, 2, 3), last, np.array([[1, 0.6], [0.6, 1]])),
    ]
    slopes, noise, seen = np.zeros((6, 6)), np.eye(6), (0, 2, 3, 4, 5)
    slopes[[2, 2, 3, 3, 4, 5, 5], [0, 1, 0, 1, 2, 3, 0]] = 0.7, 1, -0.4, 1, 0.8, 1, -0.5
    noise[4, 5] = noise[5, 4] = 0.6
    total = np.linalg.inv(np.eye(6) - slopes)[list(seen)]
    f, row = Quadratic(np.random.default_rng(0), 5), np.array([1.0, -1.0, 0.5, 2.0, -0.5])
    columns = [Column(name, "continuous") for name in ["a", None, *"bcde"]]
    world = World(columns, equations, [], lambda x: f(np.stack([x[j] for j in seen], 1)), seen)

    def value(present):
        graph = [[0], [1, 2], [3, 4]], [False, True, False]
        return f.mean(
            *intervened_moments(np.zeros(5), total @ noise @ total.T, *graph, row, present)
        )

    assert_close(world.truth(pd.DataFrame([row], columns=[*"abcde"])), brute_force(value, 5), 0.05)


def test_a_flag_and_a_number_that_interact_inform_each_other():
    flag = m.Ordered(m.Latent(lambda x: 0.0, lambda x: 1.0, np.asarray), np.array([0.5]))
    pair = m.Interacting((0, 1), (), (normal(lambda x: 0.0), flag), np.array([[1, 0.6], [0.6, 1]]))
    columns = [Column("a", "continuous"), Column("b", "flag", bool, 2)]
    world = World(columns, [pair], [], lambda x: x[0] + 2 * x[1], (0, 1))
    worth = {
        (): 2 * norm.sf(0.5),
        (0,): -1 + 2 * norm.sf((0.5 + 0.6) / 0.8),
        (1,): 0.6 * norm.pdf(0.5) / norm.sf(0.5) + 2,
        (0, 1): 1.0,
    }
    expected = brute_force(lambda present: worth[tuple(sorted(present))], 2)
    assert_close(world.truth(pd.DataFrame({"a": [-1.0], "b": [True]})), expected, 0.005)


def test_counts_and_tables_have_their_stated_distributions():
    z = np.random.default_rng(0).standard_normal((2, 100_000))
    counts = m.Count(lambda x: 3.0, 0.0).draw(z, {})
    assert [counts.mean(), counts.var()] == pytest.approx([3, 3], abs=0.07)
    chances = np.array([[0.2, 0.0, 0.8], [0.5, 0.4, 0.1]])
    for parent, line in zip([0.0, np.nan], chances, strict=True):
        cells = m.Table((0,), chances).draw(z, {0: np.full(z.shape[1], parent)})
        assert np.bincount(cells.astype(int)) / len(cells) == pytest.approx(line, abs=0.008)


def check(world, width):
    table = world.sample(2000, seed=1)
    assert sorted(world.graph.names) == list(table.columns)
    assert table.shape[1] == width
    predictions = world.predict(table)
    assert 0.7 < predictions.std() < 1.4
    values, errors = world.truth(table[:3], walks=2**10)
    bases = predictions[:3] - values.sum(axis=1).to_numpy()
    assert bases == pytest.approx(bases[0])
    assert bases[0] == pytest.approx(predictions.mean(), abs=0.2)
    assert np.isfinite(errors.to_numpy()).all()


@pytest.mark.parametrize("forms", ["smooth", "rough", "held-out"])
@pytest.mark.parametrize("types", TYPES)
def test_true_values_add_up_to_the_prediction_less_its_mean(types, forms):
    check(make_world(0, 12, types, forms=forms), 12)


@pytest.mark.long
@pytest.mark.parametrize(("name", "width"), [*zip(NETWORKS, [37, 27, 46], strict=True)])
def test_the_networks_are_worlds(name, width):
    check(network_world(name), width)


def test_an_ordering_is_the_same_world_with_less_said():
    sparse, ordering = (make_world(3, graph=graph) for graph in ("sparse", "ordering"))
    pd.testing.assert_frame_equal(sparse.sample(50), ordering.sample(50))
    assert sparse.graph.is_sparse
    assert not ordering.graph.is_sparse
    assert replace(ordering, sparse=True).graph.parents == sparse.graph.parents


def test_calibrated_intervals_score_their_level_despite_a_noisy_truth():
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(20_000, 2)) * [1, 0]
    values, noisy = (exact + rng.normal(0, 0.1, exact.shape) * [1, 0] for _ in range(2))
    errors = pd.DataFrame(np.full(exact.shape, [0.1, 0]))
    half = norm.ppf(0.975) * errors.to_numpy()
    found = score(values, values - half, values + half, pd.DataFrame(noisy), errors)
    assert found.cells == 20_000
    assert found.coverage == pytest.approx(0.95, abs=0.007)
    assert found.error == pytest.approx(0.1 * np.sqrt(2), rel=0.04)
    narrow = score(values, values - half / 4, values + half / 4, pd.DataFrame(noisy), errors)
    assert narrow.interval_score > found.interval_score
    assert np.isnan(score(values, None, None, pd.DataFrame(noisy), errors).coverage)
