"""A posterior's chains are judged by arviz's figures, in whichever container they come."""

import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from probshap.common.posteriors import judge_posterior


def chains(shape, memory=0.3, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return lfilter([1], [1, -memory], noise, axis=1)


def tree(values, **groups):
    return arviz.from_dict({"posterior": {"slope": values}, **groups})


@pytest.mark.parametrize("shape", [(1, 100), (1, 501, 3), (2, 300, 200), (4, 1000, 10)])
def test_chains_that_mix_get_no_caution_however_short_or_many(shape):
    for seed in range(3):
        figures, caution = judge_posterior(tree(chains(shape, seed=seed)))
        assert figures["converged"]
        assert caution is None


def test_the_figures_are_those_of_arviz_and_long_chains_are_held_to_the_usual_limit():
    values = chains((4, 2000, 200))
    values[0, :, 77] += 0.45
    figures, caution = judge_posterior(tree(values))
    worst = tree(values[..., 77])
    assert 1.01 < figures["r_hat"] < 1.03
    assert figures["r_hat"] == pytest.approx(float(arviz.rhat(worst)["slope"]))
    assert figures["ess_bulk"] == pytest.approx(float(arviz.ess(worst)["slope"]))
    assert not figures["converged"]
    assert "R-hat is 1.02 for 'slope'" in caution


@pytest.mark.parametrize(
    ("posterior", "words"),
    [
        (tree(chains((4, 100)) * [[1], [1], [1], [9]]), "R-hat"),
        (tree(np.repeat([[0.0], [1.0]], 50, axis=1))["posterior"], "R-hat"),
        (tree(chains((1, 1000), memory=0.98)), "effective sample size"),
        ({"slope": (chains((2, 100)) + np.array([[0], [5]])).ravel()}, "R-hat"),
        (tree(chains((2, 100)), sample_stats={"diverging": chains((2, 100)) > 1}), "diverged"),
        (tree(np.ones((1, 50)), sample_stats={"diverging": np.zeros((1, 50))}), "no draw differs"),
    ],
)
def test_chains_that_have_not_converged_get_a_caution(posterior, words):
    figures, caution = judge_posterior(posterior)
    assert figures["converged"] is False
    assert words in caution


def test_grids_constants_a_few_draws_and_unused_parameters_are_not_judged():
    apart = (chains((2, 100)) + np.array([[0], [5]])).ravel()
    posterior = {"grid": np.linspace(0, 1, 200), "fixed": np.ones(200), "unused": apart}
    assert judge_posterior(posterior, ["grid", "fixed"]) == ({}, None)
    assert judge_posterior({"slope": [1.0, 3.0, 2.0]}) == ({}, None)
