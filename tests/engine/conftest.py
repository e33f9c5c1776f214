import numpy as np
import pytest

import probshap as ps


class Counting:
    """A predictor with a three-way interaction that counts its samples, and can be made to fail."""

    def __init__(self):
        self.samples, self.fail_after, self.error = 0, np.inf, RuntimeError

    def __call__(self, X):
        self.samples += len(X)
        if self.samples > self.fail_after:
            raise self.error("the predictor broke")
        return np.tanh(X[:, :3].prod(axis=1)) + np.abs(X.sum(axis=1))


@pytest.fixture
def model():
    return Counting()


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, 3)) + rng.normal(size=(200, 1))


@pytest.fixture
def explainer(model, table):
    return ps.Explainer(model, ps.fit(table, "gaussian"), kind="conditional")
