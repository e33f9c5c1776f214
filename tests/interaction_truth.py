"""Interaction values from their definition, to test against."""

from functools import cache
from itertools import combinations
from math import factorial

import numpy as np


def brute_force_matrix(value, players):
    """The matrix in shap's layout. `value` takes a frozenset, and may give one number per row."""
    value = cache(value)

    def index(members):
        others = [j for j in range(players) if j not in members]
        total = 0
        for size in range(len(others) + 1):
            weight = factorial(size) * factorial(len(others) - size) / factorial(len(others) + 1)
            for context in combinations(others, size):
                for k in range(len(members) + 1):
                    for some in combinations(members, k):
                        sign = (-1) ** (len(members) - k)
                        total = total + weight * sign * value(frozenset(context + some))
        return total

    matrix = np.zeros((*np.shape(value(frozenset())), players, players))
    for i, j in combinations(range(players), 2):
        matrix[..., i, j] = matrix[..., j, i] = index((i, j)) / 2
    for i in range(players):
        matrix[..., i, i] = index((i,)) - matrix[..., i, :].sum(axis=-1)
    return matrix


def assert_lines_add_up(result):
    """In the estimate and in every draw."""
    matrices = result.interactions
    np.testing.assert_allclose(matrices.values.sum(axis=2), result.values, atol=1e-8)
    if result.draws is not None:
        np.testing.assert_allclose(np.asarray(matrices.draws).sum(axis=3), result.draws, atol=1e-8)


def assert_calibrated(matrices, truth, margin):
    """The errors are below `margin`, and no larger or smaller than `mc_error` says.

    An `mc_error` has 8 or more degrees of freedom, so single cells may miss by many of them.
    """
    errors, stated = matrices.values - truth, matrices.mc_error
    assert stated.max() < margin
    np.testing.assert_array_less(np.abs(errors), 8 * stated + 1e-7)
    if (noisy := stated > 1e-7).sum() >= 100:
        assert 0.6 < np.sqrt(np.mean(np.square(errors[noisy] / stated[noisy]))) < 1.6
