"""A whole job: which features carry the gap in default risk between rural and urban borrowers?"""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import stats
from scipy.special import expit

import probshap as ps
from tests.jobs.truth import contributions

PARENTS = {
    "area": [],
    "age": [],
    "education": ["area"],
    "income": ["area", "age", "education"],
    "home": ["area", "age", "income"],
    "savings": ["income"],
    "utilisation": ["income", "savings"],
    "late": ["utilisation"],
}
COLUMNS = list(PARENTS)
LEVELS = {
    "area": pd.CategoricalDtype(["urban", "rural"]),
    "education": pd.CategoricalDtype(["school", "college", "degree", "higher"], ordered=True),
    "home": pd.CategoricalDtype(["rent", "mortgage", "own"]),
}


def simulate(u, cells=None, is_set=None):
    """Borrowers from ten uniform numbers each. Savings are often zero, and sometimes missing."""
    z, columns = stats.norm.ppf(u), []

    def add(drawn):
        j = len(columns)
        columns.append(drawn if cells is None else np.where(is_set[:, j], cells[:, j], drawn))
        return columns[-1]

    rural = add(1.0 * (u[:, 0] < 0.35))
    age = add(np.round(19 + 55 * u[:, 1] ** 1.5))
    education = add(np.digitize(z[:, 2] - 0.5 * rural, [-0.5, 0.3, 1.2]))
    mean = 10.2 + 0.2 * education - 0.25 * rural - np.square((age - 50) / 40)
    wealth = np.log(add(np.round(np.exp(mean + 0.4 * z[:, 3]), -2))) - 10.3
    add(np.digitize(z[:, 4] + wealth + (age - 40) / 15 + 0.4 * rural, [-0.2, 1.2]))
    saved = np.where(u[:, 5] < expit(-1 - 1.5 * wealth), 0, np.round(np.exp(8 + wealth + z[:, 8])))
    savings = add(np.where(u[:, 9] < 0.1, np.nan, saved))
    utilisation = add(np.round(expit(-0.6 - 0.8 * wealth + 0.7 * (savings == 0) + z[:, 6]), 3))
    add(stats.poisson.ppf(u[:, 7], np.exp(-1.5 + 2.2 * utilisation)))
    return np.column_stack(columns)


def as_table(matrix):
    table = pd.DataFrame(matrix, columns=COLUMNS).astype({"age": int, "late": int})
    for name, dtype in LEVELS.items():
        table[name] = pd.Categorical.from_codes(table[name].astype(int), dtype=dtype)
    return table


@pytest.mark.long
def test_a_contrast_and_an_effect_are_those_of_the_simulation():
    rng = np.random.default_rng(0)
    X, rows = as_table(simulate(rng.random((10_000, 10)))), simulate(rng.random((60, 10)))
    risk = 2 * X["utilisation"] + 0.5 * X["late"] - 0.7 * (np.log(X["income"]) - 10.3)
    defaulted = rng.random(len(X)) < expit(risk + 0.4 * (X["home"] == "rent") - 2.8)
    model = LGBMClassifier(num_leaves=8, verbose=-1, n_jobs=1)
    model.fit(X.drop(columns="area"), defaulted)

    def predict(matrix):
        return model.predict_proba(as_table(matrix).drop(columns="area"))[:, 1]

    graph = ps.ChainGraph.from_graph(nx.DiGraph(PARENTS).reverse())
    assert not graph.check(X, alpha=0.001)["rejected"].any()
    explainer = ps.Explainer(model, X, graph)
    result = explainer(as_table(rows), progress=False)
    gap = result.contrast("area", "rural", "urban", population=False).loc[COLUMNS]

    steps = contributions(predict, simulate, rows, rng.random((60, 400, 10)), rng)
    true_gaps = steps[rows[:, 0] == 1].mean(axis=0) - steps[rows[:, 0] == 0].mean(axis=0)
    error = np.sqrt(gap["sd"] ** 2 + gap["mc_error"] ** 2 + true_gaps.var(axis=0) / 400)
    np.testing.assert_array_less(np.abs(gap["mean"] - true_gaps.mean(axis=0)), 4 * error)
    # The model never sees the area, whose part of the gap must show all the same.
    assert gap.loc["area", "mean"] > 8 * error["area"]

    u, is_area = rng.random((20_000, 10)), np.tile(np.arange(8) == 0, (20_000, 1))
    urban, rural = (predict(simulate(u, np.full((20_000, 8), code), is_area)) for code in (0, 1))
    effect = explainer.effect("area", "urban", "rural").summary().iloc[0]
    error = np.sqrt(effect["sd"] ** 2 + effect["mc_error"] ** 2 + (rural - urban).var() / len(u))
    assert abs(effect["mean"] - (rural - urban).mean()) < 4 * error < effect["mean"] / 3
