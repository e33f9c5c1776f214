"""Independent answers to test against: closed forms and brute force."""

from itertools import permutations

import numpy as np


def brute_force(value, players, allowed=lambda order: True):
    """Average each player's contribution over the allowed orders. `value` takes a frozenset."""
    orders = [order for order in permutations(range(players)) if allowed(order)]
    total = 0
    for order in orders:
        steps = np.diff([value(frozenset(order[:k])) for k in range(players + 1)], axis=0)
        total = total + steps[np.argsort(order)]
    return total / len(orders)


def respects(ordering):
    level = {j: i for i, component in enumerate(ordering) for j in component}
    return lambda order: [level[j] for j in order] == sorted(level[j] for j in order)


def intervened_moments(mean, cov, ordering, confounding, row, present):
    """The mean and covariance of a normal distribution under Heskes' formula."""
    m, c, earlier = np.zeros(len(mean)), np.zeros_like(cov), []
    for component, confounded in zip(ordering, confounding, strict=True):
        own = [j for j in component if j in present]
        drawn = [j for j in component if j not in present]
        m[own] = row[own]
        given = earlier + ([] if confounded else own)
        slopes = np.linalg.solve(cov[np.ix_(given, given)], cov[np.ix_(given, drawn)]).T
        left = cov[np.ix_(drawn, drawn)] - slopes @ cov[np.ix_(given, drawn)]
        m[drawn] = mean[drawn] + slopes @ (m[given] - mean[given])
        inherited = slopes @ c[np.ix_(given, given)] @ slopes.T
        c[drawn] = slopes @ c[given]
        c[:, drawn] = c[drawn].T
        c[np.ix_(drawn, drawn)] = inherited + left
        earlier = earlier + list(component)
    return m, c


class Quadratic:
    """A random quadratic predictor on arrays, whose mean has a closed form."""

    def __init__(self, rng, width):
        self.linear, self.square = rng.normal(size=width), rng.normal(size=(width, width)) / 2

    def __call__(self, X):
        X = np.asarray(X)
        return X @ self.linear + ((X @ self.square) * X).sum(axis=-1)

    def mean(self, m, c):
        return self(m) + np.trace(self.square @ c)


def random_normal(rng, width):
    loadings = rng.normal(size=(width, width))
    return rng.normal(size=width), loadings @ loadings.T / width + 0.3 * np.eye(width)


def assert_within_error(result, truth, margin):
    """Within five standard errors, which are themselves below `margin`."""
    assert result.mc_error.max() < margin
    np.testing.assert_array_less(np.abs(result.values - truth), 5 * result.mc_error + 1e-9)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(np.asarray(errors)))))
