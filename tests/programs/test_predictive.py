"""A program samples what numpyro's `Predictive` gives, or it is refused."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats

import probshap as ps
from tests.truth import assert_within_error

A = np.linspace(-2, 2, 10)
GROUP = np.arange(10) % 2
TRIALS = jnp.arange(10)
LONG = pytest.mark.long


def line(slope, n=10):
    with numpyro.plate("rows", n):
        sample("b", dist.Normal(slope * sample("a", dist.Normal())))


def with_site():
    line(sample("slope", dist.Normal()))


def with_param():
    line(numpyro.param("slope", 0.0) + sample("bend", dist.Normal()))


def with_tree():
    line(numpyro.param("net", {"weights": jnp.zeros(2)})["weights"].sum())


def with_state():
    line(numpyro.primitives.mutable("slope", 0.0))


def with_hidden():
    with numpyro.plate("rows", 10):
        slope = sample("slope", dist.Normal())
        sample("b", dist.Normal(slope * sample("a", dist.Normal())))


def with_length():
    with numpyro.plate("rows", 9):
        a = sample("a", dist.Normal())
        sample("b", dist.Normal(len(a) ** 0.5 * a))


def with_mask():
    with_site()
    if numpyro.get_mask() is not False:
        numpyro.factor("never in Predictive", sample("c", dist.Normal()))


@pytest.mark.parametrize(
    ("model", "posterior"),
    [
        (handlers.substitute(with_site, {"slope": 3.0}), None),
        (handlers.substitute(with_param, {"slope": 2.0}), {"bend": [1.0]}),
        (handlers.condition(with_hidden, {"slope": 3.0}), None),
        (with_length, None),
        pytest.param(handlers.condition(with_site, {"slope": 3.0}), None, marks=LONG),
        pytest.param(handlers.substitute(with_site, {"slope": 1.0}), {"slope": [3.0]}, marks=LONG),
        pytest.param(with_param, {"slope": [2.0], "bend": [1.0]}, marks=LONG),
        pytest.param(
            handlers.substitute(with_tree, {"net": {"weights": jnp.array([1.0, 2.0])}}),
            None,
            marks=LONG,
        ),
        pytest.param(handlers.substitute(with_state, {"slope": 3.0}), None, marks=LONG),
        pytest.param(
            handlers.substitute(with_hidden, {"slope": 2.0 + 2 * GROUP}), None, marks=LONG
        ),
        pytest.param(handlers.condition(with_hidden, {"slope": 2.0 + 2 * GROUP}), None, marks=LONG),
        pytest.param(ps.do(with_site, {"slope": 3.0}), None, marks=LONG),
        pytest.param(with_mask, {"slope": [3.0]}, marks=LONG),
    ],
)
def test_the_slope_is_the_one_that_predictive_would_use(model, posterior):
    program = ps.Program(model, posterior, features=["a", "b"])
    explainer = ps.Explainer(lambda X: X["b"], program, kind="do")
    assert_within_error(explainer({"a": 1.0, "b": 5.0}, posterior=False), [[1.5, 3.5]], 0.03)


@pytest.mark.parametrize("handler", [handlers.substitute, pytest.param(ps.do, marks=LONG)])
def test_a_fixed_feature_keeps_its_value_until_a_coalition_sets_it(handler):
    program = ps.Program(handler(with_site, {"slope": 3.0, "a": 2.0}), features=["a", "b"])
    result = ps.Explainer(lambda X: X["b"], program, kind="do")({"a": 1.0, "b": 5.0})
    assert_within_error(result, [[-1.5, 0.5]], 0.03)


def without_plate():
    slope, bend = sample("slope", dist.Normal()), sample("bend", dist.Normal())
    sample("b", dist.Normal(slope * sample("a", dist.Normal(jnp.full(10, bend)))))


def restless():
    sample("b", dist.Normal(sample("a", dist.Normal()) + next(TICKS)))


TICKS = iter(range(1000))


@pytest.mark.parametrize(
    ("model", "posterior", "message"),
    [
        (with_param, {"bend": [1.0]}, "param 'slope'.*initial value"),
        (with_param, None, "param 'slope'.*initial value"),
        (with_param, {"slope": [[1.0, 2.0]], "bend": [1.0]}, "shape"),
        (with_tree, None, "param 'net'"),
        (with_state, None, "param 'slope'"),
        (without_plate, {"bend": [1.0]}, "lacks 'slope'"),
        (restless, None, "'b' changes from call to call"),
    ],
)
def test_a_prior_or_an_initial_value_is_never_used_in_silence(model, posterior, message):
    with pytest.raises(ValueError, match=message):
        ps.Program(model, posterior, features=["a", "b"])


def test_a_param_that_no_feature_needs_may_be_absent():
    def model():
        sample("y", dist.Normal(sample("a", dist.Normal()), numpyro.param("noise", 1.0)))

    assert list(ps.Program(model, features=["a"]).model.sites) == ["a"]


def reading(observed, mean):
    """A model whose `a` has the data `observed(data)`, and whose `b` the mean `mean(data, a)`."""

    def model(data=None):
        with numpyro.plate("rows", 10):
            a = sample("a", dist.Normal(), obs=observed(data))
            sample("b", dist.Normal(mean(data, a)))

    return model


TABLE = pd.DataFrame({"a": A, "age": np.cos(np.arange(10))})


@pytest.mark.parametrize(
    ("observed", "mean", "data"),
    [
        (lambda d: d, lambda d, a: 3 * d, A),
        (lambda d: d, lambda d, a: a + d**2, A),
        (lambda d: d, lambda d, a: 3 * d, np.zeros(10)),
        (lambda d: jnp.exp(d), lambda d, a: 1e6 + d, jnp.asarray(A)),
        (lambda d: d["a"].to_numpy(), lambda d, a: (d["a"] + d["age"]).to_numpy(), TABLE),
        (lambda d: d["a"], lambda d, a: d["a"], {"a": A}),
        (lambda d: d[:, 0], lambda d, a: d.sum(axis=1), TABLE.to_numpy()),
        (lambda d: A, lambda d, a: 3 * A + d, GROUP),
    ],
)
def test_a_child_that_reads_its_parents_data_is_refused(observed, mean, data):
    with pytest.raises(ValueError, match=r"'b' reads .* the value that the site returns"):
        ps.Program(reading(observed, mean), features=["a", "b"], kwargs={"data": data})


def test_a_child_that_reads_absent_data_is_told_to_read_the_site():
    with pytest.raises(TypeError, match=r"argument that is None.*the value that it returns"):
        ps.Program(reading(lambda d: d, lambda d, a: 3 * d), features=["a", "b"])


@pytest.mark.parametrize(
    ("observed", "mean", "data"),
    [
        (lambda d: d, lambda d, a: (a - d.mean()) / d.std(), A.astype(np.float32)),
        (lambda d: d[:, 0], lambda d, a: a + d[:, 1], TABLE.to_numpy()),
        (lambda d: A, lambda d, a: a + d, TABLE["age"].to_numpy()),
        (lambda d: A, lambda d, a: a + GROUP, None),
    ],
)
def test_covariates_and_summaries_of_the_data_may_be_read(observed, mean, data):
    program = ps.Program(reading(observed, mean), features=["a", "b"], kwargs={"data": data})
    assert program.model.parents[-1, -2]


@pytest.mark.parametrize(
    ("total", "mean"),
    [
        (lambda visits: visits, 1.5),
        (lambda visits: TRIALS, 1.35),
        (lambda visits: np.arange(10), 1.35),
    ],
)
@pytest.mark.long
def test_a_binomial_may_take_its_total_from_a_site_or_a_covariate(total, mean):
    def model():
        with numpyro.plate("rows", 10):
            sample("sales", dist.Binomial(total(sample("visits", dist.Binomial(10, 0.5))), 0.3))

    sales = ps.Program(model, features=["visits", "sales"]).sample(4000)["sales"]
    assert sales.mean() == pytest.approx(mean, abs=5 * sales.sem())


class Rounded(dist.Normal):
    def sample(self, key, sample_shape=()):
        return super().sample(key, sample_shape).round()


class Coin(dist.Distribution):
    """It declares no support and no parameters, and its levels are floats."""

    def __init__(self, chance):
        self.chance = chance
        super().__init__(jnp.shape(chance))

    def sample(self, key, sample_shape=()):
        return 1.0 * jax.random.bernoulli(key, self.chance, self.shape(sample_shape))

    def log_prob(self, value):
        return jnp.log(jnp.where(value, self.chance, 1 - self.chance))

    def icdf(self, u):
        return 1.0 * (u > 1 - self.chance)


class BentCoin(Coin):
    def icdf(self, u):
        return 1.0 * (u > self.chance)


def test_any_distribution_with_an_inverse_cdf_is_drawn_from_sobol_numbers():
    def model():
        sample("b", Coin(0.1 + 0.8 * sample("a", Coin(0.25))))

    program = ps.Program(model, features=["a", "b"])
    result = ps.Explainer(lambda X: X["b"], program, kind="do")({"a": 1.0, "b": 1.0})
    assert program.model.uniforms == 2
    assert_within_error(result, [[0.3, 0.4]], 0.01)


def test_chains_are_not_run_over_a_site_with_point_masses():
    class Clipped(dist.Normal):
        has_atoms = True

    program = ps.Program(
        lambda: sample("b", dist.Normal(sample("a", Clipped()))), features=["a", "b"]
    )
    with pytest.raises(ValueError, match=r"must infer 'a'.*point masses"):
        ps.Explainer(lambda X: X["a"], program, kind="conditional")


def test_a_subclass_is_drawn_by_its_own_sampler_and_a_wrong_inverse_cdf_is_refused():
    cells = ps.Program(lambda: sample("a", Rounded()), features=["a"]).sample(50)["a"]
    assert (cells == cells.round()).all()
    with pytest.raises(ValueError, match="'a' has a `sample` method that disagrees"):
        ps.Program(lambda: sample("a", BentCoin(0.2)), features=["a"])


@pytest.mark.long
def test_numpyros_own_distributions_are_sampled_as_predictive_samples_them():
    mixing = dist.Categorical(jnp.array([0.3, 0.7]))
    distributions = [
        *(dist.Cauchy(1, 2), dist.Laplace(1, 2), dist.Logistic(1, 2), dist.Gumbel(1, 2)),
        *(dist.Exponential(2), dist.HalfNormal(2), dist.HalfCauchy(2), dist.Uniform(1, 3)),
        *(dist.LogNormal(1, 0.5), dist.Pareto(2, 3), dist.Weibull(2, 3), dist.Kumaraswamy(2, 3)),
        *(dist.LogUniform(1, 9), dist.SoftLaplace(1, 2), dist.AsymmetricLaplace(1, 2, 3)),
        *(dist.TruncatedNormal(1, 2, low=2), dist.TruncatedNormal(1, 2, high=0)),
        *(dist.TruncatedCauchy(0, 1, low=-1, high=3), dist.FoldedDistribution(dist.Normal(1))),
        *(dist.Bernoulli(0.2), dist.Binomial(7, logits=1), dist.BetaBinomial(2, 1, 5), mixing),
        *(dist.DiscreteUniform(2, 5), dist.OrderedLogistic(1, jnp.array([0.0, 2.0]))),
        *(dist.Geometric(0.3), dist.MixtureSameFamily(mixing, dist.Normal(jnp.array([0.0, 5.0])))),
    ]

    def model():
        for i, distribution in enumerate(distributions):
            sample(f"x{i}", distribution)

    theirs = Predictive(model, num_samples=4000)(jax.random.key(0))
    ours = ps.Program(model, features=list(theirs)).sample(4000)
    for name in theirs:
        assert stats.ks_2samp(ours[name], theirs[name], method="asymp").pvalue > 1e-5, name


@pytest.mark.long
def test_no_tracer_outlives_its_trace():
    with jax.checking_leaks():
        program = ps.Program(with_site, {"slope": [3.0]}, features=["a", "b"])
        result = ps.Explainer(lambda X: X["b"], program, kind="do")({"a": 1.0, "b": 5.0})
    assert_within_error(result, [[1.5, 3.5]], 0.03)


def run_mcmc(warm_up, **options):
    a = np.random.default_rng(0).normal(size=10)
    model = handlers.condition(with_site, {"a": a, "b": 3 * a})
    mcmc = MCMC(
        NUTS(model, **options),
        num_warmup=warm_up,
        num_samples=200,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    return mcmc


@pytest.mark.long
def test_an_mcmc_whose_chains_disagree_gives_a_caution_and_a_good_one_none():
    stuck = run_mcmc(0, step_size=1e-5, adapt_step_size=False, max_tree_depth=2)
    with pytest.warns(ps.ReliabilityWarning, match=r"not converged: R-hat is .* for 'slope'"):
        program = ps.Program(with_site, stuck, features=["a", "b"])
    assert program.convergence["r_hat"] > 1.5
    assert not program.check(program.sample(100))[["converged", "ok"]].any(axis=None)
    result = ps.Explainer(lambda X: X["b"], program, kind="do")({"a": 1.0, "b": 5.0})
    assert any("R-hat" in caution for caution in result.settings["cautions"])
    with warnings.catch_warnings():
        warnings.simplefilter("error", ps.ReliabilityWarning)
        assert ps.Program(with_site, run_mcmc(200), features=["a", "b"]).convergence["converged"]
