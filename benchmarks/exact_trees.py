"""Exact marginal values of tree ensembles against woodelf and shap, from the model to the values.

Every program gets one core. Pass widths and depths, such as `40x6`, to run only those.
"""

import os
import sys
from functools import partial

import numpy as np
import pandas as pd
import shap
import xgboost
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits
from woodelf import WoodelfExplainer

import probshap as ps
from benchmarks.common import best_time, print_table

ROWS = 5000
CASES = "40x4", "40x6", "40x8", "100x4", "100x6", "100x8"


def fitted(model, columns):
    """The model, its training rows, which are the background, and as many others to explain."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * ROWS, columns))
    y = np.sin(2 * X @ rng.normal(size=columns) / columns**0.5) + X[:, 0] * X[:, 1]
    y += 0.3 * rng.normal(size=len(X))
    table = pd.DataFrame(X).add_prefix("x")
    return model.fit(table[:ROWS], y[:ROWS]), table[:ROWS], table[ROWS:]


def booster(columns, depth):
    options = {"n_estimators": 100, "max_depth": depth, "learning_rate": 0.1, "n_jobs": 1}
    return fitted(xgboost.XGBRegressor(**options), columns)


def explain(model, background, rows, **options):
    return ps.Explainer(model, background, kind="marginal")(rows, progress=False, **options)


def values_row(case):
    model, background, rows = problem = booster(*map(int, case.split("x")))
    peer, expected = best_time(
        lambda: WoodelfExplainer(model, background).shap_values(rows, verbose=False), 1
    )
    plug_in, result = best_time(partial(explain, *problem, posterior=False), 2)
    posterior, _ = best_time(partial(explain, *problem), 1)
    times = [f"{peer:.2f}", f"{plug_in:.2f}", f"{peer / plug_in:.1f}", f"{posterior:.1f}"]
    gap = np.abs(result.values - expected).max()
    return [*case.split("x"), *times, f"{posterior / plug_in:.0f}", f"{gap:.0e}"]


def interactions_row():
    model, background, rows = problem = booster(40, 6)
    peer, expected = best_time(
        lambda: WoodelfExplainer(model, background).shap_interaction_values(rows, verbose=False), 1
    )
    seconds, result = best_time(partial(explain, *problem, posterior=False, interactions=True), 1)
    gap = np.abs(result.interactions.values - expected).max()
    name = "interactions: 40 features, depth 6, 5,000 rows"
    return [name, "woodelf", f"{peer:.1f}", f"{seconds:.1f}", "", f"{gap:.0e}"]


def forest_row():
    model, background, rows = fitted(
        RandomForestRegressor(10, max_features=0.3, random_state=0), 40
    )
    rows, masker = rows[:20], shap.maskers.Independent(background, max_samples=ROWS)
    peer, expected = best_time(lambda: shap.TreeExplainer(model, masker).shap_values(rows), 1)
    plug_in, result = best_time(partial(explain, model, background, rows, posterior=False), 2)
    posterior, _ = best_time(partial(explain, model, background, rows), 1)
    depth = max(tree.get_depth() for tree in model.estimators_)
    times = (f"{seconds:.1f}" for seconds in (peer, plug_in, posterior))
    gap = np.abs(result.values - expected).max()
    return [f"values: 10 trees of depth up to {depth}, 20 rows", "shap", *times, f"{gap:.0e}"]


def main(cases=CASES) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with threadpool_limits(1):
        model, background, rows = booster(40, 2)
        explain(model, background, rows[:10])  # Compiles the kernels, or loads them.
        WoodelfExplainer(model, background).shap_values(rows[:10], verbose=False)
        times = ["woodelf, s", "plug-in, s", "speed-up", "posterior, s", "posterior / plug-in"]
        print_table(
            [values_row(case) for case in cases], ["features", "depth", *times, "largest gap"]
        )
        if cases == CASES:
            columns = ["run", "peer", "peer, s", "plug-in, s", "posterior, s", "largest gap"]
            print_table([interactions_row(), forest_row()], columns)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
