"""Kinds of features and models, and mistakes."""

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.sequences import explain_sequences, fit_sequences
from tests.mechanisms.helpers import assert_covers
from tests.sequences.autoregression import linear, simulate

QUICK = {"posterior": False, "samples": 1024, "progress": False}
TABLE = pd.DataFrame({"who": [1, 1, 2], "when": [0, 1, 0], "a": 0.5, "b": [1.0, 2.0, 3.0]})
KEYS = {"identifier": "who", "step": "when"}


@pytest.fixture(scope="module")
def events():
    """A fixed age, a gap missing at first, a one-hot code, and a page that may be "exit"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"who": np.arange(150).repeat(3), "when": np.tile(range(3), 150)})
    table["age"] = rng.normal(40, 10, 150).repeat(3)
    table["gap"] = np.where(table["when"] > 0, rng.exponential(size=450), np.nan)
    table[["left", "right"]] = np.eye(2, dtype=int)[rng.integers(2, size=450)]
    pages = np.array(["home", "item", "exit"])
    table["page"] = pages[rng.integers(table["when"] + 1)]
    table["shop"] = 1.0
    return table, fit_sequences(table, **KEYS)


@pytest.mark.parametrize("by", ["running", pytest.param("feature", marks=pytest.mark.slow)])
@pytest.mark.long
def test_samples_keep_the_structure_of_mixed_features(by, events):
    (table, fit), batches = events, []

    def model(batch):
        batches.append(batch)
        return batch[:, -1, 0].astype(float) / 10 + (batch[:, :, 4] == "item").sum(axis=1)

    options = {"by": by, "groups": {"side": ["left", "right"]}, **QUICK, "samples": 32}
    result = explain_sequences(model, fit, table[:6], **KEYS, **options)
    assert result.feature_names == ["age", "gap", "side", "page", "shop"]
    for batch in batches:
        age, gap, left, right = np.moveaxis(batch[:, :, :4].astype(float), -1, 0)
        assert (left + right == 1).all()
        assert (age == age[:, :1]).all()
        assert np.isnan(gap[:, 0]).all()
        assert (gap[:, 1:] >= 0).all()
        assert (batch[:, 0, 4] == "home").all()
    values = result.to_frame()
    assert not values["shop"].any()
    if by == "running":
        assert values["age"].ne(0).tolist() == [True, False, False] * 2


def test_an_unseen_category_reaches_the_model_with_a_warning(events):
    table, fit = events
    new = table[:3].assign(page=["home", "help", "item"])
    options = {"groups": {"side": ["left", "right"]}, **KEYS, **QUICK, "samples": 32}
    with pytest.warns(ps.ReliabilityWarning, match="'page' holds 'help'"):
        result = explain_sequences(lambda x: (x[:, -1, 4] == "help") * 1.0, fit, new, **options)
    np.testing.assert_allclose(result.to_frame()["page"], [0, 1, 0], atol=1e-9)


def test_a_classifier_is_explained_by_class(fit, three):
    class Classifier:
        classes_ = np.array(["stay", "leave", "buy"])

        def predict_proba(self, batch):
            odds = np.exp(np.outer(linear(batch), [0, 0.3, -0.3]))
            return odds / odds.sum(axis=1, keepdims=True)

    every = explain_sequences(Classifier(), fit, three, by="step", **QUICK)
    one = explain_sequences(Classifier(), fit, three, by="step", output="buy", **QUICK)
    np.testing.assert_allclose(every.values.sum(axis=-1), 0, atol=1e-12)
    pd.testing.assert_frame_equal(every.to_frame(output="buy"), one.to_frame())
    assert len(every.summary()) == 3 * 6


@pytest.mark.parametrize(
    "model",
    [
        ps.PredictorDraws([linear, lambda batch: 3 * linear(batch)]),
        ps.PredictorDraws(lambda params, batch: params["k"] * linear(batch), {"k": [1.0, 3.0]}),
    ],
)
def test_an_uncertain_model_widens_the_posterior(model, fit, three):
    plain = explain_sequences(linear, fit, three, kind="marginal", **QUICK)
    result = explain_sequences(model, fit, three, kind="marginal", draws=20, samples=1024)
    assert result.settings["covers"] == ["features", "predictor"]
    np.testing.assert_allclose(result.values, 2 * plain.values, atol=0.15)
    np.testing.assert_allclose(result.sd, np.abs(plain.values), atol=0.25)


def test_the_steps_of_a_sequence_are_bootstrapped_together():
    levels = np.random.default_rng(0).normal(size=64)
    train = np.repeat(levels[:, None, None], 25, axis=1)
    result = explain_sequences(lambda x: x[:, -1, 0], train, [[[0.0]]], kind="marginal", draws=400)
    assert result.sd[0, 0] == pytest.approx(levels.std() / np.sqrt(65), rel=4 / np.sqrt(2 * 400))


def test_one_long_series_is_enough_to_learn_from_and_says_so():
    fit = fit_sequences(simulate([500]), "gaussian")
    assert fit.models[0].features is fit.models[1].features
    assert "how one begins" in fit.cautions()[0]


@pytest.mark.long
def test_the_default_follows_a_curved_transition():
    rng, steps = np.random.default_rng(0), np.zeros((800, 3, 1))
    steps[:, 0] = rng.normal(size=(800, 1))
    for t in (1, 2):
        steps[:, t] = 2 * np.cos(steps[:, t - 1]) + 0.5 * rng.normal(size=(800, 1))
    row = np.array([[0.0], [2.0]])
    result = ps.explain_sequences(lambda x: x[:, -1, 0], list(steps), [row], lags=1, by="step")
    # The first step fixes the mean of the second, which lies on it, so they share equally.
    assert_covers(result, [1 - np.exp(-0.5)] * 2, 0.04)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"by": "steps"}, "Did you mean 'step'"),
        ({"kind": "do"}, "`kind` cannot be 'do'"),
        ({"kind": "conditional", "by": "cell"}, "later steps inform earlier"),
        ({"by": "feature", "asymmetric": True}, "both before and after"),
        ({"graph": [[0], [1]]}, "must be a ps.ChainGraph"),
        ({"graph": ps.ChainGraph([[0]])}, "omits 1"),
        ({"graph": ps.ChainGraph([[0, 1]])}, "need `confounding`"),
        ({"groups": {"g": [0, 2]}}, "names 2"),
        ({"lags": -1}, "`lags` must be at least 0"),
        ({"family": "regression"}, "`family` cannot be"),
        ({"draws": 1}, "`draws` must be at least 2"),
        ({"feature_names": ["a"]}, "must list the 2 features"),
        ({"model": lambda batch: batch[:, :, 0]}, "last step alone"),
        ({"model": lambda batch: np.full(len(batch), np.nan)}, "nan for the sequence of length 3"),
        ({"train": simulate([1] * 20)}, "nothing shows how steps follow"),
        ({"sequences": []}, "`sequences` is empty"),
        ({"sequences": np.ones((3, 2))}, "single sequence in a list"),
        ({"sequences": [np.ones((0, 2))]}, "Sequence 0 of `sequences` has shape"),
        ({"sequences": [np.ones((2, 2)), np.ones((2, 3))]}, "Sequence 1 .* other features"),
        ({"sequences": [np.ones((2, 3))]}, "has 3 columns"),
        ({"sequences": [[[1, np.inf]]]}, "infinite"),
        ({"sequences": (np.ones((2, 3, 2)), [1, 4])}, "sequence 1 the length 4"),
        ({"sequences": (np.ones((2, 3, 2)), [1.5, 2])}, "sequence 0 the length 1.5"),
        ({"sequences": (np.ones((2, 3, 2)), [1])}, "needs 2 lengths"),
        ({"train": np.tri(4)[:, :, None] * [1, 2]}, "`train` looks padded"),
        ({"sequences": TABLE}, "name its `identifier` and `step`"),
        ({"sequences": TABLE, **KEYS, "step": "wen"}, "Did you mean 'when'"),
        ({"sequences": TABLE.assign(when=0), **KEYS}, "several rows"),
        ({"sequences": TABLE.assign(when=["9", "10", "1"]), **KEYS}, "no clear order"),
        ({"sequences": TABLE.assign(who=[1, None, 2]), **KEYS}, "without an identifier"),
        ({"sequences": simulate([200]), "by": "cell", "decompose": True}, "too many"),
    ],
)
def test_mistakes_are_refused_before_any_fit(changes, message, train, three, monkeypatch):
    monkeypatch.delattr("probshap.sequences.transitions.fit_training")
    with pytest.raises((ValueError, TypeError), match=message):
        explain_sequences(**{"model": linear, "train": train, "sequences": three} | changes)


def test_too_few_transitions_are_refused():
    with pytest.raises(ValueError, match="needs at least 7"):
        fit_sequences(simulate([3, 3]))


def test_a_fitted_model_takes_no_options_of_a_fit(fit, three):
    with pytest.raises(ValueError, match="fitted already"):
        explain_sequences(linear, fit, three, lags=2)
