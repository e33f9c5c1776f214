import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.infer import MCMC, NUTS, Predictive

import probshap as ps
from models.generative import hierarchical
from tests.truth import Quadratic, assert_within_error, brute_force, intervened_moments


def assorted():
    h = sample("h", dist.Logistic())
    k = sample("k", dist.Categorical(logits=jnp.array([0.0, 0.5, 1.0]) * h))
    a = sample("a", dist.LogNormal(jnp.array([-0.5, 0.0, 0.4])[k], 0.3))
    sample("b", dist.TruncatedNormal(jnp.tanh(h) + a, 0.7, low=0.0))


def three_way(X):
    return X["a"] * X["b"] * (X["k"] == 1) + np.sin(X["b"]) + 0.3 * X["k"]


@pytest.mark.long
def test_do_agrees_with_numpyros_handler_looped_over_coalitions():
    row, count = {"k": 1, "a": 1.5, "b": 0.4}, 40_000
    explainer = ps.Explainer(three_way, ps.Program(assorted, features=list(row)), kind="do")
    result = explainer(row, posterior=False, samples=2**14)

    def outputs(key):
        def one(present):
            data = {name: value for name, value in row.items() if name in present}
            trace = handlers.trace(handlers.seed(handlers.do(assorted, data), key)).get_trace()
            return {name: data.get(name, trace[name]["value"]) for name in row}

        return [one(on[on].index) for _, on in result.coalitions.iterrows()]

    samples = jax.jit(jax.vmap(outputs))(jax.random.split(jax.random.key(1), count))
    truth = np.array([three_way(jax.tree.map(np.asarray, each)) for each in samples])
    error = truth.std(axis=1) * np.sqrt(1 / count + 1 / 2**13)
    assert error.max() < 0.02
    np.testing.assert_array_less(abs(result.coalition_values[0] - truth.mean(1)), 5 * error + 1e-5)


COV = np.array([[1, 0.5, 0.3], [0.5, 1.25, 0.75], [0.3, 0.75, 1.09]])


def fork_into_pair(observed=None):
    """`z` causes both members of `x`; their joint covariance is `COV`."""
    with numpyro.plate("rows", 4):
        z = sample("z", dist.Normal(), obs=observed)
        mean = z[:, None] * jnp.array([0.5, 0.3])
        sample("x", dist.MultivariateNormal(mean, jnp.array([[1, 0.6], [0.6, 1]])))


@pytest.mark.parametrize(("confounded", "asymmetric"), [(True, False), (False, True)])
def test_part_of_a_normal_site_responds_as_its_flag_says(confounded, asymmetric):
    f, row = Quadratic(np.random.default_rng(0), 3), np.array([1.0, -1.0, 2.0])
    program = ps.Program(
        fork_into_pair, features=["z", "x"], kwargs={"observed": np.ones(4)}, confounding=confounded
    )
    result = ps.Explainer(f, program, kind="do", asymmetric=asymmetric)(row, progress=False)

    def value(present):
        flags = [False, confounded]
        return f.mean(*intervened_moments(np.zeros(3), COV, [[0], [1, 2]], flags, row, present))

    truth = brute_force(value, 3, lambda order: order[0] == 0 or not asymmetric)
    assert_within_error(result, truth, 0.01)


def test_a_deterministic_feature_reaches_its_children_and_the_predictor():
    def model():
        square = numpyro.deterministic("square", sample("a", dist.Normal()) ** 2)
        sample("b", dist.Normal(3 * square))

    program = ps.Program(model, features=["a", "square", "b"])
    explainer = ps.Explainer(lambda X: X["square"] + X["b"], program, kind="do")
    result = explainer({"a": 2.0, "square": 5.0, "b": 1.0}, progress=False)

    def value(present):
        square = 5 if 1 in present else 4 if 0 in present else 1
        return square + (1 if 2 in present else 3 * square)

    assert_within_error(result, brute_force(value, 3), 0.01)
    assert cloudpickle.loads(cloudpickle.dumps(program)).schema == program.schema


@pytest.mark.parametrize("stacked", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_covariates_of_the_call_are_drawn_from_its_rows(stacked):
    def model(group):
        level = sample("level", dist.Normal(jnp.zeros(len(np.unique(group)))))
        with numpyro.plate("rows", len(group)):
            a = sample("a", dist.Normal(level[group], 0.1))
            parts = jnp.stack([a, level[group]]).prod(0) if stacked else a * level[group]
            sample("b", dist.Normal(parts, 0.1))

    posterior, kwargs = {"level": [[1.0, 5.0]]}, {"group": np.array([0, 0, 0, 1] * 3)}
    program = ps.Program(model, posterior, features=["a", "b"], kwargs=kwargs)
    explainer = ps.Explainer(lambda X: X["b"], program, kind="do")
    result = explainer({"a": 3.0, "b": 0.0}, posterior=False, samples=4096)
    worth = {(): 0.75 + 0.25 * 25, (0,): 3 * 2}
    assert_within_error(result, brute_force(lambda s: worth.get(tuple(s), 0), 2), 0.03)


def test_the_plug_in_estimate_survives_a_posterior_with_switching_signs():
    def model():
        first, second = sample("loadings", dist.Normal(jnp.zeros(2)))
        h = sample("h", dist.Normal())
        sample("a", dist.Normal(first * h, 0.1))
        sample("b", dist.Normal(second * h, 0.1))

    program = ps.Program(model, {"loadings": [[1.0, 2.0], [-1.0, -2.0]]}, features=["a", "b"])
    explainer = ps.Explainer(lambda X: X["a"] * X["b"], program, kind="do")
    result = explainer({"a": 0.0, "b": 0.0}, posterior=False, samples=4096)
    assert_within_error(result, [[-1, -1]], 0.03)


def test_a_bayesian_linear_predictor_gives_the_closed_form_posterior():
    """Values are linear in the coefficients, so each draw is known, and so is their law."""
    rng, row, count = np.random.default_rng(0), np.array([1.0, -1.0, 2.0]), 250
    X = rng.multivariate_normal(np.zeros(3), COV, 30)
    cov = np.linalg.inv(X.T @ X + np.eye(3))
    mean = cov @ X.T @ (X @ [1, -2, 0.5] + rng.normal(size=30))
    beta = rng.multivariate_normal(mean, cov, count)
    predictor = ps.PredictorDraws(lambda params, X: X @ params["beta"], {"beta": beta})
    graph = ps.ChainGraph([[0], [1, 2]], confounding=False)
    explainer = ps.Explainer(predictor, ps.Gaussian(np.zeros(3), COV), graph)
    result = explainer(row, draws=count, samples=256, progress=False)

    def moments(present):
        return intervened_moments(np.zeros(3), COV, [[0], [1, 2]], [False] * 2, row, present)[0]

    slopes = brute_force(moments, 3)
    sd = np.sqrt(np.diag(slopes @ cov @ slopes.T))
    np.testing.assert_array_less(abs(result.draw_array[:, 0] - beta @ slopes.T) / sd, 0.2)
    np.testing.assert_array_less(abs(result.values[0] - slopes @ mean) / sd, 4 / count**0.5)
    np.testing.assert_allclose(result.sd[0], sd, rtol=4 / (2 * count) ** 0.5)
    np.testing.assert_allclose(result.predictor_share, 1)


def test_predictor_and_program_pair_up_draw_by_draw():
    """The predictor undoes the program's slope, so `a` has a certain value only if they pair."""

    def model():
        slope = sample("slope", dist.Normal())
        sample("b", dist.Normal(slope * sample("a", dist.Normal()), 0.01))

    posterior = {"slope": np.random.default_rng(0).uniform(0.5, 2, 1000)}
    predictor = ps.PredictorDraws(lambda params, X: X["b"] / params["slope"], posterior)
    explainer = ps.Explainer(
        predictor, ps.Program(model, posterior, features=["a", "b"]), kind="do"
    )
    result = explainer({"a": 2.0, "b": 3.0}, draws=20, samples=512, progress=False)
    np.testing.assert_allclose(result.draw_array[:, 0, 0], 1, atol=0.02)
    assert result.sd[0, 1] > 0.5
    assert result.settings["covers"] == ["features", "predictor"]


@pytest.mark.slow
def test_a_model_goes_from_its_mcmc_to_values_that_cover_the_truth():
    truth = {"level": jnp.array([-0.5, 0.3, 1.0]), "slope": jnp.array([0.5, 0.9, 1.2])}
    simulated = Predictive(handlers.condition(hierarchical, truth), num_samples=1)
    names = ["group", "dose", "response"]
    data = {n: x[0] for n, x in simulated(jax.random.key(0), n=400).items() if n in names}
    mcmc = MCMC(NUTS(hierarchical), num_warmup=300, num_samples=300, progress_bar=False)
    mcmc.run(jax.random.key(1), n=400, **data)
    program = ps.Program(hierarchical, mcmc, features=names, kwargs={"n": 400})
    row = pd.Series({"group": 2, "dose": 2.0, "response": 1.0})
    result = ps.Explainer(lambda X: X["response"], program, kind="do")(row, progress=False)

    def value(present):
        chance = np.eye(3)[2] if 0 in present else np.array([0.5, 0.3, 0.2])
        dose = 2.0 if 1 in present else truth["level"]
        return 1.0 if 2 in present else chance @ (truth["slope"] * dose)

    assert result.sd.max() < 0.1
    np.testing.assert_array_less(abs(result.values - brute_force(value, 3)), 4 * result.sd)
    samples = Predictive(
        ps.do(ps.Explainer(lambda X: X["dose"], program, kind="do").program, {"dose": 2.0}),
        num_samples=2,
    )
    assert (samples(jax.random.key(0))["dose"] == 2).all()


@pytest.mark.slow
def test_interacting_elements_without_a_closed_form_are_drawn_by_chains():
    """Given one element of a Student t vector, the other's mean and variance are known."""

    def model():
        z = sample("z", dist.Normal())
        root = jnp.array([[1, 0], [0.6, 0.8]])
        sample("x", dist.MultivariateStudentT(10.0, z * jnp.array([1.0, 0.5]), root))

    program = ps.Program(model, features=["z", "x"], confounding=False)
    explainer = ps.Explainer(lambda X: X["x[1]"] ** 2 + X["z"], program, kind="do")
    result = explainer([1.0, 2.0, 0.0], posterior=False, samples=2**13, progress=False)

    def value(present):
        z = np.array([1.0]) if 0 in present else np.array([-1.0, 1.0])  # Exact for quadratics.
        square = (0.5 * z) ** 2 + 10 / 8
        if 1 in present:
            square = (0.5 * z + 0.6 * (2 - z)) ** 2 + 0.64 * (10 + (2 - z) ** 2) / 9
        return np.mean(z + square * (2 not in present))

    assert_within_error(result, brute_force(value, 3), 0.03)
    assert not result.settings["cautions"]
