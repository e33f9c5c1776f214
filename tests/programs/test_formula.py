from collections import Counter

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import stats

import probshap as ps
from models.generative import WORLDS
from probshap import formula
from probshap.engine.games import SampledGame
from probshap.programs import Intervention


def check(name, **options):
    world = WORLDS[name]
    return ps.check_formula(world.program, world.graph, world.predict, world.rows, **options)


@pytest.mark.long
@pytest.mark.parametrize("name", WORLDS)
def test_the_verdict_is_right_in_every_world(name):
    assert check(name).verdict == ("agrees" if WORLDS[name].holds else "differs")


@pytest.mark.long
def test_simultaneous_equations_show_their_known_gap():
    result = check("simultaneous equations")
    cell, feature = result.coalitions.loc[(0, "{x1}")], result.features.loc[(0, "x1")]
    assert result.verdict == "differs"
    assert "differs. 2 of 6" in repr(result)
    assert cell["mc_error"] < 0.02
    assert cell["formula"] == pytest.approx(0.8, abs=5 * cell["mc_error"])
    assert cell["do"] == pytest.approx(0.5, abs=5 * cell["mc_error"])
    assert feature["gap"] == pytest.approx(0.15, abs=5 * feature["mc_error"])


@pytest.mark.long
def test_agreement_needs_enough_precision():
    assert check("hidden cause").verdict == "agrees"
    noisy = check("hidden cause", tolerance=1e-4, max_samples=4096)
    assert noisy.verdict == "inconclusive"
    assert not noisy.coalitions["differs"].any()
    assert "raise `max_samples`" in repr(noisy)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"program": ps.Gaussian([0], [[1]])}, TypeError, "must be a ps.Program"),
        ({"predictor": ps.PredictorDraws([sum])}, TypeError, "one model"),
        ({"tolerance": 5}, ValueError, "`tolerance`"),
        ({"max_samples": 10}, ValueError, "at least 4096"),
        ({"graph": ps.ChainGraph(["a", "b"])}, ValueError, "omits 'c', 'd'"),
    ],
)
def test_mistakes_are_named(changes, error, message):
    world = WORLDS["hidden cause"]
    arguments = {"program": world.program, "graph": world.graph, "predictor": world.predict}
    with pytest.raises(error, match=message):
        ps.check_formula(X=world.rows, **arguments | changes)


def verdicts(model, graph, predictor, row, alpha):
    """The verdicts under 100 seeds, from one compilation."""
    program = ps.Program(model, features=list(row))
    explainer = ps.Explainer(predictor, program, graph)
    truth = SampledGame(Intervention(program, explainer.players.columns), 0)
    found = []
    for seed in range(100):
        explainer._problem.cases[0].game.seed, truth.seed = seed, seed + 1
        found.append(
            formula._Comparison(explainer._problem, truth, row, 256).run(0.05, alpha, 32).verdict
        )
    return np.array(found)


def leaky(leak):
    """`b` has unit variance, and the formula's slope on `a` is `leak` too large."""

    def model():
        h = sample("h", dist.Normal())
        a = sample("a", dist.Normal(h * 0.5**0.5, 0.5**0.5))
        rest = 1 - 0.25 - 2 * leak**2 - leak
        sample("b", dist.Normal(0.5 * a + 2**0.5 * leak * h, rest**0.5))

    return model


@pytest.mark.slow
def test_false_alarms_come_at_the_stated_rate():
    """With no leak the hidden cause is still inferred, so the chains' errors are on trial too."""
    graph, row, alpha = ps.ChainGraph(["a", "b"]), {"a": 1.0, "b": 0.0}, 0.05
    found = verdicts(leaky(0.0), graph, lambda X: X["b"] + np.sin(X["a"] * X["b"]), row, alpha)
    print(Counter(found.tolist()))
    assert (found == "differs").sum() <= stats.binom.ppf(0.999, 100, alpha)
    assert "inconclusive" not in found


@pytest.mark.slow
def test_a_gap_of_a_twentieth_of_the_sd_is_found_nine_times_in_ten():
    graph, row = ps.ChainGraph(["a", "b"]), {"a": 1.0, "b": 0.0}
    found = verdicts(leaky(0.05), graph, lambda X: X["b"], row, 0.01)
    print(Counter(found.tolist()))
    assert (found == "differs").sum() >= 90
