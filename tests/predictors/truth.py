"""Marginal Shapley values by brute force, from nothing but a function of the user's table."""

from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd

import probshap as ps


def explain(model, data, rows, **options):
    explainer = ps.Explainer(model, data, kind="marginal", **options)
    return explainer(rows, posterior=False, progress=False)


def brute_force(own, data, row):
    """The values (columns, outputs) of the one-row table `row`, over the background `data`."""
    names, count = list(data.columns), data.shape[1]
    masks = list(product([False, True], repeat=count))
    copies = row.iloc[[0] * len(data)].set_axis(data.index)
    tables = [
        pd.DataFrame(
            {n: (copies if kept else data)[n] for n, kept in zip(names, mask, strict=True)}
        )
        for mask in masks
    ]
    outputs = np.asarray(own(pd.concat(tables, ignore_index=True)), dtype=float)
    worth = dict(zip(masks, outputs.reshape(len(masks), len(data), -1).mean(axis=1), strict=True))

    def of(members):
        return worth[tuple(j in members for j in range(count))]

    def value(j):
        others = [k for k in range(count) if k != j]
        return sum(
            (of({*members, j}) - of(members)) / (count * comb(count - 1, size))
            for size in range(count)
            for members in combinations(others, size)
        )

    return np.array([value(j) for j in range(count)])


def assert_explains(model, own, data, rounding=1e-9, **options):
    """The predictions are `own`'s, and the values are those of brute force. Returns the result."""
    result = explain(model, data, data[:3], **options)
    expected = np.asarray(own(data), dtype=float).reshape(len(data), -1)
    allowed = rounding * np.abs(expected).max()
    np.testing.assert_allclose(result.predictions.reshape(3, -1), expected[:3], 0, allowed)
    values = brute_force(own, data, data[:1])
    assert np.abs(values).max() > 100 * allowed
    np.testing.assert_allclose(result.values[0].reshape(values.shape), values, 0, allowed)
    return result
