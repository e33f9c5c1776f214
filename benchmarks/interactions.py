"""Interaction values: their cost on NHANES, and their error on black boxes beside shapiq's.

    python -m benchmarks.interactions [nhanes] [black_boxes]

Each black box is a sum of products of functions of single features, which gives its true
interactions in closed form. The estimators see only its `predict`.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR

import probshap as ps
from benchmarks.common import Counted, data_dir, print_table, rms
from models.nhanes import load_reference

PEOPLE = 32
BACKGROUND, ROWS = 50, 3
GAMES = [(15, 1024), (30, 2048)]


def nhanes(people=PEOPLE, clock=time.perf_counter):
    """Another seed on the same fit shows whether the pairs' errors are as stated."""
    study = load_reference(data_dir() / "nhanes")
    explainer, rows = ps.Explainer(study.model, study.train, study.graph), study.explain[:people]
    lines = []
    for interactions in (False, True):
        explainer(rows[:16], interactions=interactions, progress=False)
        started = clock()
        result = explainer(rows, interactions=interactions, progress=False)
        milliseconds = 1000 * (clock() - started) / people
        lines.append([milliseconds, result.settings["predictions"] // people, rms(result.mc_error)])
    table = [
        [name, f"{ms:.0f}", f"{ms / lines[0][0]:.1f}", f"{count:,}", f"{error:.4f}"]
        for name, (ms, count, error) in zip(["values", "with 153 pairs"], lines, strict=True)
    ]
    columns = ["ms a person", "times the plain call", "predictions a person", "values' `mc_error`"]
    print_table(table, ["NHANES", *columns])

    again = ps.Explainer(study.model, explainer.features, study.graph, seed=1)
    other = again(rows[:16], interactions=True, progress=False).interactions
    ours, pairs = result.interactions, np.s_[:16, *np.triu_indices(rows.shape[1], 1)]
    sizes = [rms(array[pairs]) for array in (ours.values, ours.sd, ours.mc_error)]
    sizes.append(rms((ours.values[pairs] - other.values[pairs]) / 2**0.5))
    columns = ["root mean square of pairs", "`sd`", "`mc_error`", "error between two seeds"]
    print_table([[f"{size:.2g}" for size in sizes]], columns)


def tree_terms(trees, scale):
    """Each leaf is its value times an indicator for each feature."""
    values, lows, highs = [], [], []
    for tree in (estimator.tree_ for estimator in np.ravel(trees)):
        low, high = np.multiply.outer(
            [-np.inf, np.inf], np.ones((tree.node_count, tree.n_features))
        )
        for node in np.flatnonzero(tree.children_left >= 0):
            children = [tree.children_left[node], tree.children_right[node]]
            low[children], high[children] = low[node], high[node]
            j = tree.feature[node]
            high[children[0], j] = low[children[1], j] = tree.threshold[node]
        leaves = tree.children_left < 0
        values.append(scale * tree.value[leaves, 0, 0])
        lows.append(low[leaves])
        highs.append(high[leaves])
    low, high = np.vstack(lows), np.vstack(highs)
    return np.concatenate(values), lambda x: 1.0 * ((low < np.float32(x)) & (np.float32(x) <= high))


def forest(X, y):
    model = RandomForestRegressor(20, max_depth=7, max_features=0.5, random_state=0).fit(X, y)
    return model, *tree_terms(model.estimators_, 1 / 20), 4


def boosting(X, y):
    model = GradientBoostingRegressor(max_depth=4, max_features=0.5, random_state=0).fit(X, y)
    return model, *tree_terms(model.estimators_, model.learning_rate), 2


def support_vectors(X, y):
    gamma = 1 / X.shape[1]
    model = SVR(C=10, gamma=gamma).fit(X[:200], y[:200])
    return (
        model,
        model.dual_coef_[0],
        lambda x: np.exp(-gamma * (x - model.support_vectors_) ** 2),
        8,
    )


def network(X, y):
    """Between -reach and reach, tanh equals a Fourier series of sines to about six digits."""
    model = MLPRegressor(hidden_layer_sizes=[12], activation="tanh", solver="lbfgs", alpha=3)
    model.set_params(random_state=0).fit(X, y)
    slopes, amplitudes = [], []
    (inner, outer), offsets = model.coefs_, model.intercepts_[0]
    for weights, offset, output in zip(inner.T, offsets, outer[:, 0], strict=True):
        reach = abs(offset) + np.abs(weights) @ np.abs(X).max(axis=0)
        half_period = reach + 8
        frequencies = np.arange(np.pi / half_period, 9, 2 * np.pi / half_period)
        series = 2 * np.pi / half_period / np.sinh(np.pi * frequencies / 2)
        slopes.append(np.outer(frequencies, weights))
        amplitudes.append(-1j * output * series * np.exp(1j * frequencies * offset))
    slopes = np.vstack(slopes)
    return model, np.concatenate(amplitudes), lambda x: np.exp(1j * x * slopes), 15


def true_indices(coefficients, factors, nodes, row, background):
    """Owen's integral for each product, by Gauss-Legendre quadrature: (features, features)."""
    present, total = factors(row), 0
    rule = list(zip(*np.polynomial.legendre.leggauss(nodes), strict=True))
    for absent in map(factors, background):
        for node, weight in rule:
            mixed = absent + (present - absent) * (node + 1) / 2
            ratios = (present - absent) / np.where(mixed == 0, 1, mixed)
            total = total + weight / 2 * (ratios.T * coefficients * mixed.prod(axis=1)) @ ratios
    return total.real / len(background)


def shapiq_estimators(features):
    """The two Monte Carlo estimators take minutes on 30 features, and are never the best."""
    from shapiq import approximator

    paired = ["KernelSHAPIQ", "InconsistentKernelSHAPIQ", "ProxySHAP"]
    if features <= 15:
        paired += ["SVARMIQ", "SHAPIQ"]
    found = {name: partial(getattr(approximator, name), pairing_trick=True) for name in paired}
    found["ProxySHAP, adjusted"] = partial(found["ProxySHAP"], adjustment=True)
    found["ProxySHAP, linear"] = partial(found["ProxySHAP"], proxy_model="linear")
    return found


def with_shapiq(estimator, predict, background, row, budget, seed, known):
    """`known` holds coalition values, which estimators with the same seed mostly share."""

    def game(masks):
        masks = np.asarray(masks, bool)
        if len(new := masks[[mask.tobytes() not in known for mask in masks]]):
            outputs = predict(np.where(new[:, None], row, background).reshape(-1, len(row)))
            means = outputs.reshape(len(new), -1).mean(axis=1)
            known.update(zip(map(np.ndarray.tobytes, new), means, strict=True))
        return np.array([known[mask.tobytes()] for mask in masks])

    approximator = estimator(n=len(row), max_order=2, index="SII", random_state=seed)
    return approximator.approximate(budget, game).get_n_order_values(2)


def black_box(fit, features, budget):
    X, y = make_friedman1(1500, features, noise=0.5, random_state=features)
    X = (X - 0.5) * 12**0.5
    y = (
        y / y.std()
        + np.tanh(X[:, 5:10].sum(axis=1) / 2) * X[:, -1]
        + np.abs(X[:, 10:].mean(axis=1))
    )
    model, *terms = fit(X[:-ROWS], y[:-ROWS] - y.mean())
    background, rows, pairs = X[:BACKGROUND], X[-ROWS:], np.s_[:, *np.triu_indices(features, 1)]
    truth = np.array([true_indices(*terms, row, background) for row in rows])[pairs]

    predict = Counted(model.predict)
    explainer = ps.Explainer(predict, background, kind="marginal")
    predict.rows = 0
    options = {"interactions": True, "posterior": False, "progress": False}
    ours = explainer(rows, max_coalitions=budget, **options).interactions
    error, errors, known = rms(2 * ours.values[pairs] - truth), {}, [{} for _ in rows]
    for name, estimator in shapiq_estimators(features).items():
        found = [
            with_shapiq(estimator, model.predict, background, row, budget, i, known[i])
            for i, row in enumerate(rows)
        ]
        errors[name] = rms(np.array(found)[pairs] - truth)
    best = min(errors, key=errors.get)
    return [
        fit.__name__.replace("_", " "),
        features,
        f"{predict.rows / (ROWS * budget * BACKGROUND):.2f}",
        f"{error / rms(truth):.3f}",
        f"{error / rms(2 * ours.mc_error[pairs]):.2f}",
        best,
        f"{(error / errors[best]) ** 2:.2f}",
    ]


def black_boxes(games=GAMES):
    models = [forest, boosting, support_vectors, network]
    with warnings.catch_warnings(action="ignore"):
        lines = [black_box(fit, *game) for game in games for fit in models]
    columns = ["model", "features", "our predictions / theirs", "relative error"]
    print_table(lines, [*columns, "error / `mc_error`", "shapiq's best", "our squared error / its"])


def main(names=()):
    for benchmark in (nhanes, black_boxes):
        if not names or benchmark.__name__ in names:
            benchmark()


if __name__ == "__main__":
    main(sys.argv[1:])
