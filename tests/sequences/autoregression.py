"""A vector autoregression, and Shapley values of a linear model on it in closed form."""

import numpy as np

from tests.truth import brute_force, intervened_moments

SLOPES = np.array([[0.6, 0.3], [-0.4, 0.5]])
DRIFT = np.array([0.5, -0.2])
NOISE = np.array([[1.0, 0.5], [0.5, 0.8]])
FIRST_MEAN = np.array([2.0, -1.0])
FIRST_COV = np.array([[0.7, -0.3], [-0.3, 1.2]])
WEIGHTS = np.array([1.0, -2.0])
DECAY = 0.5


def simulate(lengths, seed=0):
    rng, count = np.random.default_rng(seed), len(lengths)
    steps = [rng.multivariate_normal(FIRST_MEAN, FIRST_COV, count)]
    for _ in range(max(lengths) - 1):
        steps.append(steps[-1] @ SLOPES.T + rng.multivariate_normal(DRIFT, NOISE, count))
    return [steps[:length] for steps, length in zip(np.stack(steps, 1), lengths, strict=True)]


def linear(batch):
    return batch @ WEIGHTS @ DECAY ** np.arange(batch.shape[1])[::-1]


def fitted(train):
    """The least-squares parameters, which a plug-in estimate should reproduce."""
    first = np.array([steps[0] for steps in train])
    pairs = np.vstack([np.hstack([steps[:-1], steps[1:]]) for steps in train])
    mean, cov = pairs.mean(axis=0), np.cov(pairs.T)
    slopes = np.linalg.solve(cov[:2, :2], cov[:2, 2:]).T
    noise = cov[2:, 2:] - slopes @ cov[:2, 2:]
    return first.mean(axis=0), np.cov(first.T), slopes, mean[2:] - slopes @ mean[:2], noise


class Truth:
    """Brute force over orders, on the joint normal distribution of a flattened sequence."""

    def __init__(self, parameters=(FIRST_MEAN, FIRST_COV, SLOPES, DRIFT, NOISE)):
        self.parameters = parameters

    def moments(self, length):
        first_mean, first_cov, slopes, drift, noise = self.parameters
        spread = np.linalg.inv(np.eye(2 * length) - np.kron(np.eye(length, k=-1), slopes))
        shocks = np.kron(np.eye(length), noise)
        shocks[:2, :2] = first_cov
        return spread @ np.r_[first_mean, np.tile(drift, length - 1)], spread @ shocks @ spread.T

    def value(self, steps, present, shown=(), within=((0, 1),), confounded=True, causal=True):
        """The mean prediction with the cells in `present` set, and those in `shown` overwritten."""
        mean, cov = self.moments(len(steps))
        row = steps.ravel()
        if causal:
            ordering = [
                [2 * t + j for j in component] for t in range(len(steps)) for component in within
            ]
            flags = [confounded] * len(ordering)
            mean, _ = intervened_moments(mean, cov, ordering, flags, row, present)
        seen = [*present, *shown]
        mean[seen] = row[seen]
        return linear(mean.reshape(1, -1, 2))[0]

    def values(self, steps, by, allowed=lambda order: True, **assumptions):
        cells = np.arange(steps.size).reshape(-1, 2)
        players = {"feature": cells.T, "step": cells, "cell": cells.reshape(-1, 1)}.get(by)
        history = []
        if by == "running":
            players, history = cells[-1:].T, cells[:-1].ravel().tolist()
        known = {}

        def value(coalition):
            if coalition not in known:
                present = history + [cell for i in coalition for cell in players[i]]
                known[coalition] = self.value(steps, present, **assumptions)
            return known[coalition]

        return brute_force(value, len(players), allowed), value(frozenset())
