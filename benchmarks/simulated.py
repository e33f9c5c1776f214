"""Tables of any size, with a fitted booster and a graph."""

import numpy as np
import pandas as pd
import xgboost

import probshap as ps


def simulate(features, rows, seed=0):
    """Correlated normal features, and a target with interactions of up to three of them."""
    rng = np.random.default_rng([seed, features])
    x = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    y = np.tanh(x @ rng.normal(size=(features, 3)) / features**0.5).sum(axis=1)
    y += x @ (rng.normal(size=features) / np.arange(1, features + 1)) + x[:, :3].prod(axis=1) / 2
    return pd.DataFrame(x).add_prefix("x"), y


def booster(table, target, trees=100):
    return xgboost.XGBRegressor(n_estimators=trees, max_depth=5).fit(table, target).get_booster()


def graph(table, components=4):
    """Equal components in column order, every second one confounded."""
    parts = np.array_split(table.columns, min(components, table.shape[1]))
    return ps.ChainGraph(map(list, parts), [i % 2 == 1 for i in range(len(parts))])
