"""A family from outside the package, in under 30 lines on the public interface."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.families.probing import assert_within_posterior


class Exponentials(ps.FeatureModel):
    """Independent waiting times, with a gamma posterior for each rate."""

    name = "exponentials"

    def __init__(self, training):
        self.schema, self.size = training.schema, training.effective_size
        self.means = np.average(training.matrix, axis=0, weights=training.weights)

    def plug_in(self):
        return 1 / self.means

    def draws(self, count, seed):
        rng = np.random.default_rng(seed)
        return rng.gamma(self.size, 1 / (self.size * self.means), (count, len(self.means)))

    def draw(self, rates, query, stream):
        return -jnp.log(stream.u) / rates[np.array(query.step.columns)]


class ExponentialFamily:
    def fit(self, training, seed):
        return Exponentials(training)


@pytest.fixture(scope="module")
def waits():
    return pd.DataFrame(np.random.default_rng(0).exponential([2, 1], (1000, 2)), columns=["b", "a"])


def test_it_gives_causal_values_with_a_posterior(waits):
    features = ps.fit(waits, ExponentialFamily())
    explainer = ps.Explainer(lambda X: X["a"] * X["b"], features, ps.ChainGraph([["a"], ["b"]]))
    result = explainer({"b": 5.0, "a": 3.0}, samples=1024)
    assert_within_posterior(result, [[(5 - 2) * (3 + 1) / 2, (3 - 1) * (5 + 2) / 2]], 0.25)


def test_it_can_be_sampled_and_checked(waits):
    features = ps.fit(waits[:500], ExponentialFamily())
    np.testing.assert_allclose(features.sample(4000).mean(), waits[:500].mean(), 4 / np.sqrt(4000))
    assert features.check(waits[500:])["ok"].all()
    assert not features.check(waits[500:] + 1)["ok"].any()
