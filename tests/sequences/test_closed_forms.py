"""A linear model of a linear autoregression, against brute force on its joint distribution."""

from itertools import permutations

import numpy as np
import pytest

import probshap as ps
from probshap.sequences import explain_sequences, fit_sequences
from tests.sequences.autoregression import WEIGHTS, Truth, linear, simulate

VIEWS = ["running", "feature", "step", "cell"]
PLUG_IN = {"posterior": False, "samples": 1024, "progress": False}


def cases(result, sequences):
    """Each row's steps, and the places of its players."""
    if result.by == "running":
        sequences = [steps[: t + 1] for steps in sequences for t in range(len(steps))]
    return [(steps, (row, result.mask[row])) for row, steps in enumerate(sequences)]


def assert_agrees(result, place, expected):
    margin = 5 * result.mc_error[place] + 1e-4
    assert margin.max() < 0.05
    assert (np.abs(result.values[place] - expected) < margin).all()


@pytest.mark.parametrize("by", VIEWS)
def test_causal_values_agree_with_the_closed_form(by, fit, truth, three):
    result = explain_sequences(linear, fit, three, by=by, **PLUG_IN)
    for steps, place in cases(result, three):
        values, base = truth.values(steps, by)
        assert_agrees(result, place, values)
        assert result.base_values[place[0]] == pytest.approx(base, abs=0.02)
        assert result.predictions[place[0]] == pytest.approx(linear(steps[None])[0])
    gaps = result.predictions - result.base_values
    np.testing.assert_allclose(result.values.sum(axis=1), gaps, atol=1e-10)


@pytest.mark.parametrize("by", VIEWS[1:])
def test_marginal_values_agree_with_the_closed_form(by, fit, truth, three):
    result = explain_sequences(linear, fit, three, by=by, kind="marginal", **PLUG_IN)
    for steps, place in cases(result, three):
        assert_agrees(result, place, truth.values(steps, by, causal=False)[0])


def test_running_marginal_values_measure_from_the_mean_training_step(fit, train, three):
    result = explain_sequences(linear, fit, three, kind="marginal", **PLUG_IN | {"samples": 8192})
    assert_agrees(result, ..., (np.vstack(three) - np.vstack(train).mean(axis=0)) * WEIGHTS)


@pytest.mark.parametrize("by", ["step", "cell"])
def test_asymmetric_values_average_over_the_orders_of_time(by, fit, truth, three):
    def in_time(order):
        times = [player // (2 if by == "cell" else 1) for player in order]
        return times == sorted(times)

    result = explain_sequences(linear, fit, three, by=by, asymmetric=True, **PLUG_IN)
    for steps, place in cases(result, three):
        assert_agrees(result, place, truth.values(steps, by, in_time)[0])


def test_running_conditional_values_condition_within_the_step(fit, truth, three):
    result = explain_sequences(linear, fit, three, kind="conditional", **PLUG_IN)
    for steps, place in cases(result, three):
        assert_agrees(result, place, truth.values(steps, "running", confounded=False)[0])


def test_a_graph_orders_the_features_within_each_step(fit, truth, three):
    graph, within = ps.ChainGraph([["b"], ["a"]]), [[1], [0]]
    options = {"by": "cell", "graph": graph, **PLUG_IN}
    result = explain_sequences(linear, fit, three[:1], **options)
    assert_agrees(result, 0, truth.values(three[0], "cell", within=within)[0])
    result = explain_sequences(linear, fit, three[:1], asymmetric=True, **options)
    only = (1, 0, 3, 2, 5, 4)
    assert_agrees(result, 0, truth.values(three[0], "cell", only.__eq__, within=within)[0])


def test_direct_and_indirect_parts_agree_with_brute_force(fit, truth, three):
    result = explain_sequences(linear, fit, three, by="step", decompose=True, **PLUG_IN)
    for steps, place in cases(result, three):
        direct, orders = np.zeros(len(steps)), list(permutations(range(len(steps))))
        for order in orders:
            for k, t in enumerate(order):
                present = [2 * s + j for s in order[:k] for j in (0, 1)]
                shown = truth.value(steps, present, [2 * t, 2 * t + 1])
                direct[t] += (shown - truth.value(steps, present)) / len(orders)
        assert_agrees(result.direct, place, direct)
        assert_agrees(result.indirect, place, truth.values(steps, "step")[0] - direct)


def test_a_second_lag_is_found_and_used():
    train = np.random.default_rng(0).normal(size=(3000, 5, 1))
    for t in range(2, 5):
        train[:, t] += 0.8 * train[:, t - 2]
    fit = fit_sequences(train, "gaussian")
    steps = np.array([[2.0], [-1.0], [0.5], [1.0], [-2.0]])
    options = {"by": "step", "asymmetric": True, **PLUG_IN}
    result = explain_sequences(lambda batch: batch[:, -1, 0], fit, [steps], **options)
    assert fit.lags == 2
    # The standard error of each value, from 3,000 sequences, is under 0.03.
    np.testing.assert_allclose(result.values[0], [0.64 * 2, 0, 0.8 * -1.1, 0, -2.4], atol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["running", "step"])
def test_intervals_cover_the_true_values(by):
    steps, covered = simulate([3], seed=1)[0], []
    expected = Truth().values(steps, by)[0]
    for seed in range(40):
        train = simulate([4] * 60, seed=100 + seed)
        options = {"by": by, "family": "gaussian", "lags": 1, "samples": 64, "seed": seed}
        table = explain_sequences(linear, train, [steps], draws=50, **options).summary(0.8)
        table = table.iloc[-len(expected) :]
        covered.append((table["lower"] < expected) & (expected < table["upper"]))
    # One training set's values are correlated, so only the 40 sets count as independent.
    assert np.mean(covered) == pytest.approx(0.8, abs=2.5 * np.sqrt(0.16 / 40))


@pytest.mark.slow
def test_doubt_about_confounding_mixes_the_two_cases(fit, truth, three):
    graph = ps.ChainGraph([["a", "b"]], confounding=0.25)
    result = explain_sequences(linear, fit, three, by="feature", graph=graph, **PLUG_IN)
    each = [truth.values(three[0], "feature", confounded=flag)[0] for flag in (True, False)]
    assert_agrees(result, 0, np.average(each, axis=0, weights=[0.25, 0.75]))
