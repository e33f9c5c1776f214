"""Results that the tests of tables, files, plots and reports share. None needs compiling."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

import probshap as ps
from probshap.results import tree

LONG = "Age at the first diagnosis of any chronic condition, in completed years"
SCRIPT = "<script>document.title = 'ran'</script>"
MATH = "$x_1$"
BAD_MATH = r"$\frac{$"
CLASSES = ("low", "mid", "high")


def people(count=40):
    """A simulated table with awkward names, categories and missing cells."""
    rng = np.random.default_rng(0)
    columns = {
        LONG: rng.integers(18, 90, count),
        MATH: rng.normal(size=count),
        SCRIPT: 1e6 * rng.normal(size=count),
        "job": pd.Categorical(rng.choice(["clerk", BAD_MATH, "farmer"], count)),
        "_bmi": np.where(rng.random(count) < 0.2, np.nan, rng.normal(25, 4, count)),
        "smoker": rng.random(count) < 0.4,
        "unused": rng.normal(size=count),
    }
    return pd.DataFrame(columns, pd.date_range("2020-01-01", periods=count, name="day"))


class Classifier:
    classes_ = np.array(CLASSES)

    def predict_proba(self, X):
        margins = [
            (X[LONG] - 50) / 20 + X["smoker"] * X[MATH],
            2 * (X["job"] == "farmer") + X[SCRIPT] / 1e6,
            (X["_bmi"].fillna(30) - 25) / 4,
        ]
        return softmax(np.column_stack(margins), axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@cache
def classes():
    """Three outputs, a group and both parts."""
    table, groups = people(), {"health": ["_bmi", "smoker"]}
    explainer = ps.Explainer(Classifier(), table, kind="marginal", groups=groups)
    return explainer(table, decompose=True, progress=False)


@cache
def plug_in():
    table = people()
    explainer = ps.Explainer(Classifier(), table, kind="marginal", output="mid")
    return explainer(table, posterior=False, progress=False)


def from_draws(draws, names=None, table=None, **settings):
    """A result with these (draws, rows, features), a base value of 10 and no numerical error."""
    draws = np.asanyarray(draws, dtype=float)
    count, rows, width = draws.shape
    if table is None:
        cells = np.random.default_rng(1).normal(size=(rows, width))
        table = pd.DataFrame(cells, columns=list(names or "abcdefghij"[:width]))
    values = np.asarray(draws.mean(axis=0))
    predictions = 10 + values.sum(axis=1)
    usual = {"covers": ["features"], "draws": count, "scale": "prediction", "label": None}
    arrays = {
        "values": values,
        "mc_error": np.zeros_like(values),
        "noise": np.zeros_like(values),
        "base_values": np.full(rows, 10.0),
        "predictions": predictions,
        "draw_array": draws,
        "base_draw_array": np.asarray(predictions - draws.sum(axis=2)),
    }
    return ps.Explanation(
        tree=tree.make_tree(tree.lay_out(arrays)),
        table=table,
        players={name: [name] for name in table.columns},
        outputs=(None,),
        settings=plug_in().settings | usual | settings,
    )


def around(means, sd=0.1, draws=100, seed=0, **options):
    """A result whose draws are normal, and have exactly these means."""
    noise = sd * np.random.default_rng(seed).normal(size=(draws, *np.shape(means)))
    return from_draws(means + noise - noise.mean(axis=0), **options)


def with_arrays(result, **arrays):
    """The result with other arrays in its tree. None removes one."""
    variables = tree.variables(result.tree) | tree.lay_out(arrays)
    removed = {tree.place(name) for name, array in arrays.items() if array is None}
    kept = {path: variable for path, variable in variables.items() if path not in removed}
    return replace(result, tree=tree.make_tree(kept))


def with_graph(result, graph):
    """The same numbers, said to be causal values on this graph."""
    own = {"kind": "causal", "graph": graph.describe(), "graph_text": str(graph)}
    return replace(result, settings=result.settings | own)


def causal():
    graph = ps.ChainGraph([[LONG], [MATH, SCRIPT], ["job", "health", "unused"]], [0, 1, 0])
    return with_graph(classes().for_output("mid"), graph)
