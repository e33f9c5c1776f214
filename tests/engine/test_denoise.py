"""Monte Carlo noise is taken out of the draws' spread, and nothing else changes."""

import numpy as np
import pytest

from probshap.engine.denoise import denoise, denoise_shares

CELLS, DRAWS = 400, 100


@pytest.mark.parametrize("noise", [0.25, 1])
def test_the_spread_is_that_of_the_draws_without_noise(noise):
    rng = np.random.default_rng(0)
    raw = 3 + rng.normal(0, np.sqrt(1 + noise), (CELLS, 1, DRAWS, 1))
    found = denoise(raw, np.full((CELLS, 1, 1), noise))
    np.testing.assert_allclose(found.mean(axis=2), raw.mean(axis=2))
    error = (1 + noise) * np.sqrt(2 / DRAWS / CELLS)
    assert found.var(axis=2, ddof=1).mean() == pytest.approx(1, abs=4 * error)


def test_shares_lose_their_noise_and_still_add_up_in_every_draw():
    # Three values and a base value, whose true deviations and whose noise both sum to zero.
    truth, noise = np.random.default_rng(0).normal(size=(2, CELLS, 1, DRAWS, 4))
    raw = truth + 0.7 * noise
    raw += 5 - raw.mean(axis=-1, keepdims=True)
    found = denoise_shares(raw, np.full((CELLS, 1, 4), 0.7**2 * 3 / 4), players=3)
    np.testing.assert_allclose(found.sum(axis=-1), 20)
    np.testing.assert_allclose(found.mean(axis=2), raw.mean(axis=2))
    error = (1 + 0.7**2) * 3 / 4 * np.sqrt(2 / DRAWS / CELLS)
    assert found.var(axis=2, ddof=1).mean() == pytest.approx(3 / 4, abs=4 * error)
