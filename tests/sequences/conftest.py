import numpy as np
import pytest

from probshap.sequences import fit_sequences
from tests.sequences import autoregression


@pytest.fixture(scope="session")
def train():
    return autoregression.simulate(np.random.default_rng(0).integers(1, 9, 600))


@pytest.fixture(scope="session")
def fit(train):
    """Shared, so that each program is compiled once."""
    return fit_sequences(train, "gaussian", feature_names=["a", "b"])


@pytest.fixture(scope="session")
def truth(train):
    return autoregression.Truth(autoregression.fitted(train))


@pytest.fixture(scope="session")
def three():
    return autoregression.simulate([3, 1, 2], seed=1)
