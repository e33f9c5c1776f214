"""Batching, padding and length change nothing that they should not."""

import jax
import numpy as np
import pandas as pd
import pytest

from probshap.sequences import Recurrent, explain_sequences
from tests.compiling import no_compilation
from tests.sequences.autoregression import DECAY, WEIGHTS, linear, simulate

QUICK = {"posterior": False, "samples": 256, "progress": False}


def curved(batch):
    return np.tanh(linear(batch)) * batch[:, 0, 0]


def padded(sequences, longest, fill):
    array = np.full((len(sequences), longest, 2), fill)
    for row, steps in zip(array, sequences, strict=True):
        row[: len(steps)] = steps
    return array, [len(steps) for steps in sequences]


@pytest.mark.parametrize("by", ["running", "feature", "step", "cell"])
def test_a_result_does_not_depend_on_the_batch_or_the_padding(by, fit, three):
    alone = explain_sequences(curved, fit, three[2:], by=by, **QUICK)
    others = [*simulate([2, 3], seed=2), *three]
    for longest, fill in [(3, np.nan), (40, 1e9)]:
        among = explain_sequences(curved, fit, padded(others, longest, fill), by=by, **QUICK)
        for name in ("values", "mc_error", "base_values", "predictions"):
            in_batch = getattr(among.sequence(4), name)
            np.testing.assert_allclose(in_batch, getattr(alone, name), rtol=0, atol=1e-12)


def test_padding_and_the_order_of_sequences_never_enter_the_fit(fit, train, three):
    options = {"family": "gaussian", "feature_names": ["a", "b"], "kind": "marginal", **QUICK}
    again = explain_sequences(curved, padded(train[::-1], 30, 1e9), three, **options)
    first = explain_sequences(curved, fit, three, kind="marginal", **QUICK)
    np.testing.assert_array_equal(again.values, first.values)
    assert again.settings["training_hash"] == first.settings["training_hash"]
    assert again.settings["training_rows"] == sum(map(len, train))


def test_the_model_sees_only_the_real_lengths(fit, three):
    seen = set()

    def model(batch):
        seen.add(batch.shape[1:])
        return linear(batch)

    explain_sequences(model, fit, padded([three[0], three[2]], 9, 0.0), by="step", **QUICK)
    assert seen == {(2, 2), (3, 2)}


def test_a_running_value_does_not_depend_on_later_steps(fit, three):
    result = explain_sequences(curved, fit, [three[0], three[0][:2]], **QUICK)
    np.testing.assert_allclose(result.values[:2], result.values[3:], rtol=0, atol=1e-12)


def test_new_lengths_share_a_compilation(fit, three):
    for by in ("running", "step"):
        explain_sequences(linear, fit, three, by=by, **QUICK)
    with no_compilation():
        explain_sequences(linear, fit, simulate([17, 40]), **QUICK)
        for by in ("feature", "step", "cell"):
            explain_sequences(
                linear, fit, simulate(range(1, 9)), by=by, max_coalitions=64, posterior=False
            )


def test_200_steps_agree_with_the_closed_form(fit, truth):
    steps = simulate([200], seed=3)[0]
    _, _, slopes, drift, _ = truth.parameters
    news = steps[1:] - drift - steps[:-1] @ slopes.T

    running = explain_sequences(linear, fit, [steps], **QUICK)
    assert (np.abs(running.values[1:] - news * WEIGHTS) < 5 * running.mc_error[1:] + 1e-4).all()

    options = {"by": "step", "asymmetric": True, **QUICK, "samples": 64}
    whole = explain_sequences(linear, fit, [steps], **options)
    reach = WEIGHTS
    for t in range(199, 189, -1):
        assert abs(whole.values[0, t] - reach @ news[t - 1]) < 5 * whole.mc_error[0, t] < 2
        reach = reach @ slopes + WEIGHTS * DECAY ** (200 - t)
    assert whole.values.sum() == pytest.approx(whole.predictions[0] - whole.base_values[0])


def test_a_recurrent_model_gives_the_same_values_at_a_cost_linear_in_the_length(fit):
    work = []

    def step(state, features):
        work.append(len(features))
        total = DECAY * state["total"] + features @ WEIGHTS
        return {"total": total}, total

    model, costs = Recurrent(step, {"total": 0.0}), []
    for length in (20, 80):
        sequences = simulate([length, 1, 7])
        work.clear()
        result = explain_sequences(model, fit, sequences, **QUICK)
        costs.append(sum(work) / len(result))
        expected = explain_sequences(linear, fit, sequences, **QUICK)
        np.testing.assert_allclose(result.values, expected.values, atol=1e-10)
    assert costs[1] < 1.2 * costs[0]


def test_a_jitted_model_gets_one_batch_size_for_each_length(fit, three):
    shapes = []

    @jax.jit
    def model(batch):
        shapes.append(batch.shape)
        return linear(batch)

    result = explain_sequences(model, fit, three, **QUICK)
    assert sorted(length for _, length, _ in shapes[1:]) == [1, 2, 3]
    expected = explain_sequences(linear, fit, three, **QUICK)
    np.testing.assert_allclose(result.values, expected.values, atol=1e-4)


def test_every_form_of_input_gives_the_same_values(fit, three):
    expected = explain_sequences(curved, fit, three, **QUICK)
    table = expected.table.reset_index()
    table = table.assign(when=pd.to_datetime(table["step"], unit="D"), note="unused")
    shuffled = table.iloc[[2, 3, 0, 5, 1, 4]][["when", "b", "note", "a", "sequence"]]
    array, lengths = padded(three, 4, 0.0)
    left = np.stack([np.roll(row, 4 - n, axis=0) for row, n in zip(array, lengths, strict=True)])
    forms = [
        (shuffled, {"identifier": "sequence", "step": "when"}),
        (expected.table, {}),
        (dict(zip("xyz", three, strict=True)), {}),
        ([pd.DataFrame(steps[:, ::-1], columns=["b", "a"]) for steps in three], {}),
        ([steps.tolist() for steps in three], {}),
        ((left, left.any(axis=2)), {}),
    ]
    for form, names in forms:
        result = explain_sequences(curved, fit, form, **names, **QUICK)
        np.testing.assert_array_equal(result.values, expected.values)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["feature", "step", "cell"])
def test_symmetric_values_of_200_steps_agree_with_the_closed_form(by, fit, truth):
    steps = simulate([200], seed=3)[0]
    result = explain_sequences(linear, fit, [steps], by=by, kind="marginal", posterior=False)
    cells = (steps - truth.moments(200)[0].reshape(-1, 2)) * WEIGHTS
    cells *= DECAY ** np.arange(200)[::-1, None]
    expected = {"feature": cells.sum(axis=0), "step": cells.sum(axis=1), "cell": cells.ravel()}[by]
    assert (np.abs(result.values[0] - expected) < 5 * result.mc_error[0]).all()
    assert result.mc_error.max() < 0.1
