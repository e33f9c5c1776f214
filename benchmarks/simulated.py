"""Tables of any size, with a fitted booster and a graph."""

import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import probshap as ps


def simulate(features, rows, seed=0):
    """Correlated normal features, and a target with interactions of up to three of them."""
    rng = np.random.default_rng([seed, features])
    x = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    y = np.tanh(x @ rng.normal(size=(features, 3)) / features**0.5).sum(axis=1)
    y += x @ (rng.normal(size=features) / np.arange(1, features + 1)) + x[:, :3].prod(axis=1) / 2
    return pd.DataFrame(x).add_prefix("x"), y


def booster(table, target, trees=100):
    model = xgboost.XGBRegressor(n_estimators=trees, max_depth=5, enable_categorical=True)
    return model.fit(table, target).get_booster()


def graph(table, components=4):
    """Equal components in column order, every second one confounded."""
    parts = np.array_split(table.columns, min(components, table.shape[1]))
    return ps.ChainGraph(map(list, parts), [i % 2 == 1 for i in range(len(parts))])


def applicants(features, rows, seed=0):
    """The same table with mixed columns: text, skewed amounts, counts, zeros and blanks."""
    table, y = simulate(features, rows, seed)
    shapes = [
        lambda x: np.exp(x).round(2),
        lambda x: pd.cut(x, [-np.inf, -1, 0, 0.5, 1.5, np.inf], labels=[*"cabed"]).astype(str),
        lambda x: (40 + 8 * x).astype(int),
        lambda x: np.maximum(x, 0) * 100,
        lambda x: x.mask(x.round(2) % 0.1 < 0.01),
        lambda x: x > 0.5,
        lambda x: x,
    ]
    shaped = {name: shapes[j % len(shapes)](table[name]) for j, name in enumerate(table)}
    return pd.DataFrame(shaped), y > np.median(y)


def pipeline(table, target, last):
    """Imputing, scaling and one-hot coding before `last`."""
    text = list(table.select_dtypes(exclude=["number", "bool"]))
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    first = make_column_transformer(
        (numbers, list(table.select_dtypes("number"))),
        (OneHotEncoder(handle_unknown="ignore"), text),
        remainder="passthrough",
    )
    return make_pipeline(first, last).fit(table, target)
