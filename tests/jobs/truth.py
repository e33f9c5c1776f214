"""True causal Shapley values of a simulator, by random orders, with nothing of probshap."""

import numpy as np


def contributions(predict, simulate, rows, noise, rng):
    """Each column's contribution along one random order for each draw of the noise.

    `simulate(noise, cells, is_set)` gives a matrix in which the set cells are held fixed, and
    `noise` is (rows, orders, numbers). The result is (rows, orders, columns).
    """
    count, orders = noise.shape[:2]
    cells, noise = rows.repeat(orders, axis=0), noise.reshape(count * orders, -1)
    rank = rng.random(cells.shape).argsort(axis=1)
    steps = range(cells.shape[1] + 1)
    path = np.column_stack([predict(simulate(noise, cells, rank < step)) for step in steps])
    return np.take_along_axis(np.diff(path), rank, axis=1).reshape(count, orders, -1)
