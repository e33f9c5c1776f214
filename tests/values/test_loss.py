"""Loss-based importance against closed forms, brute force and the sage package."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import probshap as ps

COV = np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]])
BETA = np.array([0.0, 2.0, -1.0])
CHAIN = ps.ChainGraph([[0], [1], [2]])


def linear(X):
    return np.asarray(X) @ BETA


def world(rng, size):
    X = rng.multivariate_normal(np.zeros(3), COV, size)
    return X, linear(X) + rng.normal(size=size)


def shapley(loss_of, players=3, orders=None):
    """The mean fall in `loss_of(coalition)` as each player joins."""
    orders, found = orders or list(permutations(range(players))), np.zeros(players)
    for order in orders:
        found[list(order)] -= np.diff([loss_of(list(order[:k])) for k in range(players + 1)])
    return found / len(orders)


def filling(kind, known):
    """The matrix that maps a row of the Gaussian world to its mean under a coalition."""
    matrix = np.diag(np.isin(range(3), known).astype(float))
    for j in sorted({0, 1, 2} - {*known}):
        given = {"marginal": [], "conditional": known, "causal": list(range(j))}[kind]
        matrix[j] = np.linalg.solve(COV[np.ix_(given, given)], COV[given, j]) @ matrix[given]
    return matrix


def population_values(kind):
    def loss_of(known):
        missed = BETA - BETA @ filling(kind, known)
        return missed @ COV @ missed

    return shapley(loss_of)


def on_background(predict, background, X, score):
    def loss_of(known):
        shown = np.isin(range(X.shape[1]), known)
        mixed = np.where(shown, X[:, None], background).reshape(-1, X.shape[1])
        outputs = predict(mixed)
        return score(outputs.reshape(len(X), len(background), *outputs.shape[1:]).mean(axis=1))

    return shapley(loss_of, X.shape[1])


def assert_agrees(table, truth, precision=0.03):
    table = table.sort_index()
    assert (abs(table["mean"] - truth) <= 4.5 * table["mc_error"] + 1e-9).all()
    assert table["mc_error"].max() < precision * np.abs(truth).max()


@pytest.mark.parametrize(
    ("kind", "asymmetric"),
    [
        pytest.param("marginal", False, marks=pytest.mark.long),
        pytest.param("conditional", False, marks=pytest.mark.long),
        ("causal", False),
        pytest.param("causal", True, marks=pytest.mark.long),
    ],
)
def test_a_linear_gaussian_model_has_its_closed_form(kind, asymmetric):
    X, y = world(np.random.default_rng(0), 200)
    weights = np.random.default_rng(1).exponential(size=len(X))
    features = ps.Gaussian(np.zeros(3), COV)
    explainer = ps.Explainer(linear, features, CHAIN, kind=kind, asymmetric=asymmetric)

    def loss_of(known):
        return np.average(np.square(y - X @ (BETA @ filling(kind, known))), weights=weights)

    truth = shapley(loss_of, orders=[(0, 1, 2)] if asymmetric else None)
    assert_agrees(explainer.loss_importance(X, y, weights=weights), truth)


def test_noise_from_one_sample_a_replicate_biases_nothing():
    rng = np.random.default_rng(0)
    (background, _), (X, y) = world(rng, 300), world(rng, 100)
    explainer = ps.Explainer(linear, background, kind="marginal")
    table = explainer.loss_importance(X, y, samples=2, orders=128, posterior=False)
    truth = on_background(linear, background, X, lambda v: np.mean(np.square(y - v)))
    assert_agrees(
        table, truth, precision=0.05
    )  # Uncorrected, the sum would be half as large again.


@pytest.mark.parametrize(
    ("classes", "scale"), [(2, "probability"), (3, "probability"), (2, "log_odds")]
)
def test_a_classifier_is_scored_by_log_loss(classes, scale):
    rng = np.random.default_rng(0)
    X, score = world(rng, 400)
    labels = np.array(["a", "b", "c"])[pd.qcut(score, classes, labels=False)]
    model = LogisticRegression().fit(X[:300], labels[:300])
    explainer = ps.Explainer(model, X[:300], kind="marginal", scale=scale)
    right = labels[300:, None] == model.classes_
    if scale == "log_odds":
        sign = np.where(right[:, 1], 1, -1)
        predict, loss = model.decision_function, lambda v: np.logaddexp(0, -sign * v).mean()
    else:
        predict, loss = model.predict_proba, lambda v: -np.log(v[right]).mean()
    table = explainer.loss_importance(X[300:], labels[300:])
    assert_agrees(table, on_background(predict, X[:300], X[300:], loss))


def test_a_users_loss_with_groups_and_labelled_outcomes():
    rng = np.random.default_rng(0)
    X, y = world(rng, 30)
    table = pd.DataFrame(X, rng.permutation(30), ["z", "b", "a"])
    explainer = ps.Explainer(linear, table, kind="marginal", groups={"both": ["z", "a"]})
    outcomes = pd.Series(y, table.index).sort_index()
    found = explainer.loss_importance(table, outcomes, lambda y, v: abs(y - v), population=False)

    def loss_of(known):
        columns = [j for player in known for j in ([1], [0, 2])[player]]
        return np.abs(y - linear(np.where(np.isin(range(3), columns), X, X.mean(axis=0)))).mean()

    np.testing.assert_allclose(found.loc[["b", "both"], "mean"], shapley(loss_of, 2))
    assert list(found) == ["mean", "sd", "lower", "upper", "mc_error"]


def test_the_posterior_has_the_spread_of_the_predictors_draws():
    X, y = world(np.random.default_rng(0), 200)
    slopes = np.linspace(0.5, 1.5, 10)
    models = ps.PredictorDraws([lambda X, k=k: k * X[:, 1] for k in slopes])
    explainer = ps.Explainer(models, ps.Gaussian(np.zeros(3), COV), kind="marginal")
    found = explainer.loss_importance(X, y, population=False).loc[1]
    truth = np.array([np.mean(y**2 - (y - k * X[:, 1]) ** 2) for k in slopes])
    assert abs(found["mean"] - truth.mean()) < 4.5 * found["mc_error"]
    # The spread comes from 128 rows, whose values have an sd of about 1.5 times their mean.
    assert found["sd"] == pytest.approx(truth.std(), rel=3 * 1.5 / np.sqrt(128))


def test_a_background_table_has_the_spread_of_its_mean():
    rng = np.random.default_rng(0)
    background, X = rng.normal(size=(400, 1)), rng.normal(5, 0.1, size=(50, 1))
    explainer = ps.Explainer(lambda X: X[:, 0], background, kind="marginal")
    found = explainer.loss_importance(X, X[:, 0], population=False)
    # The value is (x - mean)**2. The sd rests on 100 draws and 128 rows, so its error is 10%.
    assert found["sd"].item() == pytest.approx(2 * 5 / np.sqrt(400), rel=0.35)


def test_copies_of_a_row_in_one_cluster_count_once():
    X, y = world(np.random.default_rng(0), 40)
    explainer = ps.Explainer(linear, X[:20], kind="marginal")
    once = explainer.loss_importance(X, y, posterior=False)
    copies, clusters = (X.repeat(4, axis=0), y.repeat(4)), np.arange(40).repeat(4)
    again = explainer.loss_importance(*copies, clusters=clusters, posterior=False)
    pd.testing.assert_frame_equal(again, once, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1.0, 2.0]}, "`y` has 2 values"),
        ({"y": [1.0, np.nan, 0.0]}, "`y` is missing for the rows 1"),
        ({"y": ["a", "b", "c"]}, "`y` must be numbers"),
        ({"y": np.ones((3, 2))}, "a column for each"),
        ({"loss": "mse"}, "`loss` cannot be 'mse'"),
        ({"loss": "log_loss"}, "needs probabilities"),
        ({"loss": lambda y, v: np.mean(y - v)}, "one number for each row"),
        ({"loss": lambda y, v: np.where(y > 0, np.inf, v)}, "must be finite"),
        ({"orders": 10**6}, "`orders` is 1,000,000"),
        ({"prob": 95}, "`prob`"),
    ],
)
def test_mistakes_are_named(options, message):
    X = 2 * np.eye(3)
    with pytest.raises((ValueError, TypeError), match=message):
        ps.Explainer(linear, X, kind="marginal").loss_importance(X, **{"y": [0, 1, 1]} | options)


def test_outcomes_must_be_the_classifiers_classes():
    X = np.eye(3)
    explainer = ps.Explainer(LogisticRegression().fit(X, [0, 1, 1]), X, kind="marginal")
    with pytest.raises(ValueError, match="`y` holds 2, but must have one of the model's classes"):
        explainer.loss_importance(X, [1, 2, 2])


@pytest.mark.long
def test_marginal_values_agree_with_the_sage_package():
    sage = pytest.importorskip("sage")
    rng = np.random.default_rng(0)

    def model(X):
        return np.tanh(X[:, 0] * X[:, 1] * X[:, 2]) + np.tanh(X[:, 1]) + X[:, 2]

    (background, _), (X, _) = world(rng, 100), world(rng, 200)
    y = model(X) + rng.normal(size=len(X))
    estimator = sage.PermutationEstimator(sage.MarginalImputer(model, background), "mse", 1, 0)
    theirs = estimator(X, y, detect_convergence=False, n_permutations=2**15, bar=False)
    ours = ps.Explainer(model, background, kind="marginal").loss_importance(X, y, orders=64)
    error = np.hypot(ours.sort_index()["mc_error"], theirs.std)
    assert_agrees(ours.assign(mc_error=error), theirs.values, precision=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("survey", [False, True])
@pytest.mark.parametrize("kind", ["marginal", "causal"])
def test_intervals_cover_the_populations_values(kind, survey):
    """The survey has households of four, and takes those with a high first feature more often."""
    rng, truth, hits = np.random.default_rng(0), population_values(kind), []
    used = (BETA != 0) | (kind != "marginal")  # An unread feature's marginal value is exactly 0.
    for seed in range(120 if kind == "marginal" else 60):
        (train, _), (X, y), options = world(rng, 200), world(rng, 400), {}
        if survey:
            shared, own = world(rng, 400), world(rng, 1600)
            X, y = ((a.repeat(4, axis=0) + b) / 2**0.5 for a, b in zip(shared, own, strict=True))
            chance = np.where(shared[0][:, 0] > 0, 0.6, 0.3)
            kept = (rng.random(400) < chance).repeat(4)
            X, y, weights = X[kept], y[kept], 1 / chance.repeat(4)[kept]
            options = {"weights": weights, "clusters": np.arange(400).repeat(4)[kept]}
        data = train if kind == "marginal" else ps.fit(train, "gaussian", seed=seed)
        explainer = ps.Explainer(linear, data, CHAIN, kind=kind, seed=seed)
        table = explainer.loss_importance(X, y, progress=False, **options).sort_index()[used]
        hits += list((table["lower"] <= truth[used]) & (truth[used] <= table["upper"]))
    print(f"{kind}, survey={survey}: {np.mean(hits):.3f} of {len(hits)}")
    assert abs(np.mean(hits) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / len(hits))
