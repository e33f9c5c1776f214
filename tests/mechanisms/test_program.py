"""The default family as a numpyro model."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import expit

import probshap as ps
from probshap.families.mechanisms.summaries import term_name
from tests.mechanisms.helpers import last

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pressures():
    rng = np.random.default_rng(0)
    age, shared = rng.normal(size=(2, 3000))
    noise = 0.8 * shared + 0.6 * rng.normal(size=(2, 3000))
    return pd.DataFrame({"age": age, "high": age + noise[0], "low": age / 2 + noise[1]})


def explainer_of(table, confounded):
    graph = ps.ChainGraph([["age"], ["high", "low"]], confounded)
    return ps.Explainer(lambda X: X["high"] - X["low"], table, graph)


def test_the_density_is_that_of_the_data(pressures):
    program, rows = explainer_of(pressures, True).program, pressures[:500]
    found = jax.vmap(lambda row: log_density(program, (), {}, row)[0])(
        {name: cells.to_numpy() for name, cells in rows.items()}
    )
    truth = stats.multivariate_normal(pressures.mean(), pressures.cov()).logpdf(rows)
    assert abs(np.mean(found - truth)) < 0.05
    assert np.corrcoef(found, truth)[0, 1] > 0.97


def test_nuts_conditions_on_a_descendant(pressures):
    program = explainer_of(pressures, True).program
    sampler = MCMC(
        NUTS(handlers.condition(program, {"high": 2.0})),
        num_warmup=300,
        num_samples=2000,
        progress_bar=False,
    )
    sampler.run(jax.random.key(0))
    age = sampler.get_samples()["age"]
    assert (age.mean(), age.var()) == pytest.approx((1, 0.5), abs=0.15)


@pytest.mark.parametrize("confounded", [True, False])
@pytest.mark.parametrize(("cause", "other"), [("high", "low"), ("low", "high")])
def test_do_follows_heskes_formula_inside_a_larger_model(pressures, confounded, cause, other):
    program = explainer_of(pressures, confounded).program

    def model():
        x = program()
        numpyro.deterministic("gap", x[cause] - x[other])

    drawn = Predictive(ps.do(model, {cause: 1.5}), num_samples=4000)(jax.random.key(0))
    assert drawn["gap"].mean() == pytest.approx(1.5 - (0 if confounded else 0.64 * 1.5), abs=0.12)
    assert abs(drawn["age"].mean()) < 0.08


@pytest.mark.parametrize("confounded", [True, False])
def test_a_program_made_of_it_gives_the_causal_values(pressures, confounded):
    base, row = explainer_of(pressures, confounded), {"age": 1.0, "high": 2.0, "low": -0.5}
    program = ps.Program(base.program, features=list(pressures))
    wrapped = ps.Explainer(lambda X: X["high"] - X["low"], program, kind="do")
    first, second = (own(row, posterior=False, samples=4096) for own in (base, wrapped))
    error = np.hypot(first.mc_error, second.mc_error)
    assert error.max() < 0.02
    np.testing.assert_array_less(np.abs(first.values - second.values), 5 * error + 1e-3)


def test_mixed_columns_have_probabilities_that_match_the_sampler():
    rng = np.random.default_rng(0)
    town = rng.choice(list("pqr"), 2000, p=[0.5, 0.3, 0.2])
    amount = (rng.random(2000) < np.where(town == "p", 0.8, 0.3)) * rng.gamma(3, 8, 2000).round()
    amount[rng.random(2000) < 0.1] = np.nan
    table = pd.DataFrame({"town": town, "amount": amount})
    explainer = ps.Explainer(
        lambda X: X["amount"].fillna(0), table, ps.ChainGraph([["town"], ["amount"]])
    )
    program, values = ps.do(explainer.program, {"town": "q"}), np.r_[np.nan, np.arange(400.0)]
    chances = np.exp(jax.vmap(lambda v: log_density(program, (), {}, {"amount": v})[0])(values))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    own = np.asarray(Predictive(program, num_samples=20_000)(jax.random.key(0))["amount"])
    compiled = explainer.features.sample(80_000).query("town == 'q'")["amount"].to_numpy()
    for drawn in (own, compiled):
        shares = np.isnan(drawn).mean(), (drawn == 0).mean(), ((drawn > 0) & (drawn < 20)).mean()
        expected = chances[0], chances[1], chances[2:21].sum()
        np.testing.assert_allclose(shares, expected, atol=4 * np.sqrt(0.25 / len(drawn)))


@pytest.mark.parametrize("kind", ["number", "flag", "rating"])
def test_nuts_on_a_mechanism_agrees_with_its_laplace_posterior(kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    mean = np.sin(1.5 * table["a"]) + table["b"]
    table["y"] = {
        "number": mean + rng.normal(size=1000),
        "flag": rng.random(1000) < expit(mean),
        "rating": np.digitize(mean + rng.normal(size=1000), [-1, 0, 1]),
    }[kind]
    features = last(table, "y")
    sampler = MCMC(NUTS(features.model("y")), num_warmup=400, num_samples=2000, progress_bar=False)
    sampler.run(jax.random.key(0))
    part, posterior = next(iter(features.member(2)[1].variants[0].parts.items()))
    ours = features.to_arviz(2000).posterior
    strong = [
        term_name(t, features.schema) for t, p in posterior.priors.items() if p.chi_squared > 20
    ]
    assert len(strong) >= 3
    for name in ["intercept", *strong]:
        exact, fast = np.asarray(sampler.get_samples()[name]), ours[f"y: {part}: {name}"][0].values
        np.testing.assert_array_less(np.abs(exact.mean(0) - fast.mean(0)), 0.35 * exact.std(0))
        # The bootstrap and the terms' uncertain inclusion can only widen the posterior.
        ratio = fast.std(0) / exact.std(0)
        assert ratio.min() > 0.88
        assert ratio.max() < 1.4


def test_a_stated_distribution_gets_its_posterior_from_nuts():
    rng = np.random.default_rng(0)
    dose, arm = rng.uniform(0, 3, 600), rng.choice(["drug", "placebo"], 600)
    events = rng.poisson(np.exp(0.5 * dose * (arm == "drug")))
    table = pd.DataFrame({"dose": dose, "arm": arm, "events": events})

    def mechanism(x):
        slope = numpyro.sample("slope", dist.Normal(0, 2))
        return dist.Poisson(jax.numpy.exp(slope * x["dose"] * (x["arm"] == "drug")))

    features = ps.fit(table, mechanisms={"events": mechanism})
    graph = ps.ChainGraph([["dose", "arm"], ["events"]], confounding=True)
    explainer = ps.Explainer(lambda X: X["events"], features, graph)
    slope = explainer.features.to_arviz().posterior["events: slope"].values
    information = (dose**2 * np.exp(0.5 * dose))[arm == "drug"].sum()
    assert slope.std() == pytest.approx(information**-0.5, rel=0.2)
    assert abs(slope.mean() - 0.5) < 4 * slope.std()
    effect = explainer.effect("dose", 0, 4).summary().iloc[0]
    assert abs(effect["mean"] - (np.exp(2) - 1) / 2) < 4 * np.hypot(
        effect["sd"], effect["mc_error"]
    )
    assert effect["sd"] < 0.5
