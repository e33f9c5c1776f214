"""A whole job: 60 mixed columns, whose graph pgmpy learns and leaves partly undirected."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from pgmpy.causal_discovery import PC

import probshap as ps
from tests.jobs.truth import contributions

KINDS = ["number", "amount", "flag", "number", "rating", "grade"] * 10
NAMES = [f"{kind}_{j}" for j, kind in enumerate(KINDS)]
# For each kind: a cell from a latent number, and the score through which it moves its children.
FORMS = {
    "number": (lambda z: z, lambda x: x),
    "amount": (lambda z: np.exp(z / 2), lambda x: 2 * np.log(x)),
    "flag": (lambda z: z > 0, lambda x: 2 * x - 1),
    "rating": (lambda z: np.digitize(z, [-1.2, -0.4, 0.4, 1.2]), lambda x: 0.8 * (x - 2)),
    "grade": (lambda z: np.digitize(z, [-0.5, 0.5]), lambda x: 1.2 * (x - 1)),
}


def random_slopes(rng):
    slopes = np.zeros((60, 60))
    for j in range(6, 60):
        parents = rng.choice(j, rng.integers(1, 3), replace=False)
        slopes[parents, j] = rng.choice([-1, 1], len(parents)) * rng.uniform(0.4, 0.7, len(parents))
    return slopes


SLOPES = random_slopes(np.random.default_rng(0))


def simulate(noise, cells=None, is_set=None):
    matrix, scores = np.zeros((2, *noise.shape))
    for j, kind in enumerate(KINDS):
        drawn = FORMS[kind][0](scores @ SLOPES[:, j] + 0.8 * noise[:, j])
        matrix[:, j] = drawn if cells is None else np.where(is_set[:, j], cells[:, j], drawn)
        scores[:, j] = FORMS[kind][1](matrix[:, j])
    return matrix


def as_table(matrix):
    table = pd.DataFrame(matrix, columns=NAMES)
    for name in table.filter(like="grade"):
        table[name] = pd.Categorical.from_codes(table[name].astype(int), list("ABC"))
    return table.astype(dict.fromkeys(table.filter(like="flag"), bool))


@pytest.mark.slow
def test_values_on_a_learnt_graph_are_nearer_the_truth_than_marginal_ones():
    rng = np.random.default_rng(1)
    matrix, rows = simulate(rng.normal(size=(2000, 60))), simulate(rng.normal(size=(5, 60)))
    X, inputs = as_table(matrix), rng.choice(60, 15, replace=False)
    y = matrix[:, inputs] @ rng.normal(size=15) + rng.normal(size=2000)
    model = LGBMRegressor(num_leaves=8, verbose=-1, n_jobs=1).fit(X, y)

    ranks = X.apply(lambda cells: pd.factorize(cells, sort=True)[0]).rank()
    learner = PC(ci_test="pearsonr", max_cond_vars=2, n_jobs=1, show_progress=False)
    graph = ps.ChainGraph.from_graph(learner.fit(ranks).causal_graph_, undirected="unknown")
    causal = ps.Explainer(model, X, graph)(as_table(rows), progress=False)
    marginal = ps.Explainer(model, X, kind="marginal")(as_table(rows), posterior=False)

    noise = rng.normal(size=(5, 600, 60))
    steps = contributions(lambda m: model.predict(as_table(m)), simulate, rows, noise, rng)
    truth, truth_error = steps.mean(axis=1), steps.std(axis=1) / np.sqrt(600)
    errors = [np.sqrt(np.square(result.values - truth).mean()) for result in (causal, marginal)]
    assert "graph" in causal.settings["covers"]
    # The learner misses some edges, so the values cannot be exact. By the triangle inequality, the
    # truth's noise moves each of the two errors by at most its own root mean square.
    assert errors[0] + 2 * np.sqrt(np.square(truth_error).mean()) < errors[1]
