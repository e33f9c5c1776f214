"""Results that the tests of tables, files, plots and reports share. None needs compiling."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import softmax

import probshap as ps
from probshap.engine import Outcome
from probshap.results import build_counterfactual, build_explanation, datatree
from probshap.results.feature_values import as_numbers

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
        tree=datatree.make_tree(datatree.lay_out(arrays)),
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
    variables = datatree.variables(result.tree) | datatree.lay_out(arrays)
    removed = {datatree.place(name) for name, array in arrays.items() if array is None}
    kept = {path: variable for path, variable in variables.items() if path not in removed}
    return replace(result, tree=datatree.make_tree(kept))


def with_graph(result, graph):
    """The same numbers, said to be causal values on this graph."""
    own = {"kind": "causal", "graph": graph.describe(), "graph_text": str(graph)}
    return replace(result, settings=result.settings | own)


def causal():
    graph = ps.ChainGraph([[LONG], [MATH, SCRIPT], ["job", "health", "unused"]], [0, 1, 0])
    return with_graph(classes().for_output("mid"), graph)


def outcome_of(draws, predictions, error=0.0):
    """An engine's outcome with these (rows, outputs, draws, quantities)."""
    values = np.asarray(draws.mean(axis=2))
    errors = np.full_like(values, error)
    msev = np.full(len(values), np.nan)
    return Outcome(values, errors, 0 * errors, predictions, msev, draws, None, None, {}, {})


def detailed_draws(table, mediators, outputs=1, draws=40):
    """Draws of the values, the interaction matrices and the parts through mediators.

    Their axes are (rows, outputs, draws, ...). The first two columns interact most strongly.
    """
    rng = np.random.default_rng(2)
    width = table.shape[1]
    cells = np.column_stack([as_numbers(column) for _, column in table.items()])
    cells = np.nan_to_num((cells - np.nanmean(cells, axis=0)) / np.nanstd(cells, axis=0))
    slopes = 0.2 * rng.random((width, width)) ** 6 + np.diag(np.geomspace(1, 0.05, width))
    slopes[0, 1] = 0.8
    means = slopes * cells[:, :, None] * np.where(np.eye(width), 1, cells[:, None])
    wobble = 1 + 0.1 * rng.normal(size=(1, outputs, draws, width, width))
    matrices = means[:, None, None] * wobble * np.arange(1, outputs + 1)[:, None, None, None]
    matrices = (matrices + matrices.swapaxes(-1, -2)) / 2
    values = matrices.sum(axis=-1)
    positions = [table.columns.get_loc(columns[0]) for columns in mediators.values()]
    upstream = np.arange(width) < np.array(positions)[:, None]
    return values, matrices, values[..., None, :] * upstream * rng.uniform(0.1, 0.6, upstream.shape)


def detailed(
    table=None, mediators=None, outputs=(None,), decomposed=False, error=0.001, **settings
):
    """A made-up causal result on a chain of the columns, with interactions and mediators."""
    table = people() if table is None else table
    mediators = mediators or {name: [name] for name in table.columns[[1, 3]]}
    values, matrices, parts = detailed_draws(table, mediators, len(outputs))
    predictions = 10 + values.sum(axis=-1).mean(axis=-1)
    quantities = [values, (predictions[..., None] - values.sum(axis=-1))[..., None]]
    quantities += [0.75 * values, 0.25 * values] if decomposed else []
    quantities += [matrices[..., *np.triu_indices(table.shape[1])]]
    quantities += [parts.reshape(*values.shape[:3], -1)]
    result = build_explanation(
        outcome_of(np.concatenate(quantities, axis=-1), predictions, error),
        table,
        {name: [name] for name in table.columns},
        outputs,
        _drawn_settings() | settings,
        decomposed=decomposed,
        interactions=True,
        mediators=mediators,
    )
    return with_graph(result, ps.ChainGraph([[name] for name in table.columns]))


def counterfactual(outputs=(None,), count=40, **settings):
    """Made-up predictions, had nobody smoked: 2 lower for a smoker, with a posterior sd of 0.2."""
    table, rng = people(count), np.random.default_rng(3)
    smoker = table["smoker"].to_numpy()
    factual = rng.normal(10, 2, size=(count, len(outputs)))
    effects = rng.normal(size=(len(outputs), 40))
    effects = -2 + 0.2 * (effects - effects.mean(axis=1, keepdims=True))
    draws = factual[..., None] + smoker[:, None, None] * effects
    features = table.assign(smoker=False, _bmi=table["_bmi"] + smoker)
    outcome = outcome_of(draws[..., None], factual)
    settings = _drawn_settings() | {"kind": "causal"} | settings
    return build_counterfactual(outcome, table, features, {"smoker": False}, outputs, settings)


def _drawn_settings():
    usual = {"covers": ["features"], "draws": 40, "scale": "prediction", "label": None}
    return plug_in().settings | usual
