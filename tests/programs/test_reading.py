"""What `Program` makes of the many ways to write a model."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

import probshap as ps
from probshap.programs import causal_graph


def plated(n=7):
    slope = sample("slope", dist.Normal())
    noise = sample("noise", dist.HalfNormal())
    with numpyro.plate("rows", n):
        h = sample("h", dist.Normal())
        a = sample("a", dist.Normal(h))
        b = sample("b", dist.Normal(slope * a))
        sample("y", dist.Normal(b, noise))


def without_plate(n=7):
    slope = sample("slope", dist.Normal())
    h = sample("h", dist.Normal(), sample_shape=(n,))
    a = sample("a", dist.Normal(h))
    sample("b", dist.Normal(slope * a))


def partly_plated(n=7):
    slope = sample("slope", dist.Normal())
    with numpyro.plate("rows", n):
        a = sample("a", dist.Normal())
    h = sample("h", dist.Normal(a))
    sample("b", dist.Normal(slope * h))


def scalar(n=None):
    slope, h = sample("slope", dist.Normal()), sample("h", dist.Normal())
    sample("b", dist.Normal(slope * sample("a", dist.Normal(h))))


def vectors():
    with numpyro.plate("rows", 3):
        x = sample("x", dist.MultivariateNormal(jnp.zeros(3), jnp.eye(3)))
        numpyro.deterministic("total", x.sum(-1))
        sample("shares", dist.Dirichlet(jnp.ones(2)))
        sample("k", dist.Categorical(jnp.ones(3) / 3))


def first(X):
    return X.iloc[:, 0]


@pytest.mark.parametrize("n", [1, 7])
@pytest.mark.parametrize("model", [plated, without_plate, partly_plated])
def test_the_training_rows_hidden_variables_are_not_taken_from_the_posterior(model, n):
    posterior = {"slope": np.ones(5), "h": np.zeros((5, 7))}
    program = ps.Program(model, posterior, features=["b", "a"], kwargs={"n": n})
    assert list(program.posterior) == ["slope"]
    assert set(program.model.sites) - {"(row)"} == {"h", "a", "b"}
    assert program.schema.table_names == ("b", "a")


def test_without_a_plate_what_the_posterior_lacks_is_hidden():
    program = ps.Program(scalar, {"slope": np.ones(5)}, features=["a", "b"])
    assert list(program.model.sites) == ["h", "a", "b"]
    assert program.inference == "MCMC"
    assert ps.Program(scalar, features=["a", "b"]).inference is None


def test_a_reparameterised_model_takes_its_own_parameters():
    model = numpyro.handlers.reparam(plated, {"slope": LocScaleReparam(0)})
    posterior = {"slope": np.ones(5), "slope_decentered": np.ones(5)}
    program = ps.Program(model, posterior, features=["a", "b"])
    assert list(program.posterior) == ["slope_decentered"]


def test_vector_sites_become_columns_and_discrete_ones_integers():
    program = ps.Program(vectors, features={"x": None, "shares": ["p", "q"], "k": "kind"})
    assert program.schema.table_names == ("x[0]", "x[1]", "x[2]", "p", "q", "kind")
    assert program.schema.columns[program.schema.position["kind"]].dtype == np.int64


def test_a_lone_plate_holds_columns_if_the_user_says_so():
    def model():
        with numpyro.plate("features", 2):
            sample("x", dist.Normal())

    assert len(ps.Program(model, features=["x"]).schema) == 1
    assert len(ps.Program(model, features=["x"], confounding={"x": True}).schema) == 2
    assert len(ps.Program(model, features={"x": ["a", "b"]}).schema) == 2


def test_rows_are_the_leftmost_plate_whichever_is_entered_first():
    def model():
        with numpyro.plate("features", 2):
            centre = sample("centre", dist.Normal())
            with numpyro.plate("rows", 5):
                sample("x", dist.Normal(centre))

    program = ps.Program(model, {"centre": np.zeros((4, 2))}, features=["x"])
    assert program.schema.table_names == ("x[0]", "x[1]")
    assert list(program.posterior) == ["centre"]


def test_the_programs_own_graph_sees_through_hidden_sites():
    graph = causal_graph(ps.Program(partly_plated, features=["b", "a"]))
    assert list(graph.precedence()) == [("a", "b")]
    graph = causal_graph(ps.Program(vectors, features=["total", "k"]))
    assert list(graph.precedence()) == []


def untraceable():
    sample("b", dist.Normal(np.exp(sample("a", dist.Normal()))))


def tilted():
    numpyro.factor("tilt", -(sample("a", dist.Normal()) ** 4))


def centred():
    with numpyro.plate("rows", 50):
        a = sample("a", dist.Normal())
        sample("b", dist.Bernoulli(logits=a - a.mean()))
        numpyro.deterministic("share", a / a.sum())


def lagged():
    k = sample("k", dist.Poisson(jnp.ones(50)))
    sample("b", dist.Normal(jnp.cumsum(k)))


def grouped(school):
    effect = sample("effect", dist.Normal(jnp.zeros(8)))
    with numpyro.plate("pupils", len(school)):
        sample("score", dist.Normal(effect[school], 0.1))


def looping():
    scan(lambda x, _: (sample("a", dist.Normal(x)), None), 0.0, None, length=2)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (plated, {"features": ["a", "slop"]}, ValueError, "'slop'.*Did you mean 'slope'"),
        (plated, {"features": "a"}, TypeError, "list of site names"),
        (plated, {"features": ["a", "a"]}, ValueError, "each once"),
        (plated, {"features": {"a": "z", "b": "z"}}, ValueError, "the name 'z'"),
        (plated, {"features": ["b"], "kwargs": [3]}, TypeError, "`kwargs` must map"),
        (plated, {"features": ["b"], "posterior": {"noise": [1.0]}}, ValueError, "lacks 'slope'"),
        (plated, {"features": ["b"], "posterior": {"slop": [1.0]}}, ValueError, "none is a param"),
        (plated, {"features": ["b"], "posterior": {"slope": [[1.0, 2]]}}, ValueError, "shape"),
        (vectors, {"features": {"x": ["a", "b"]}}, ValueError, "2 columns, but it has 3"),
        (vectors, {"features": ["x"], "confounding": {"y": True}}, ValueError, "names 'y'"),
        (vectors, {"features": ["x"], "confounding": [True, True]}, ValueError, "2 flags"),
        (vectors, {"features": ["x"], "confounding": "yes"}, ValueError, "cannot be 'yes'"),
        (untraceable, {"features": ["b"]}, TypeError, "JAX cannot trace"),
        (tilted, {"features": ["a"]}, ValueError, "factor 'tilt' reweights 'a'"),
        (centred, {"features": ["a", "b"]}, ValueError, "'b' depends on other rows"),
        (centred, {"features": ["a", "share"]}, ValueError, "'share' depends on other rows"),
        (lagged, {"features": ["k", "b"]}, ValueError, "'b' depends on other rows"),
        (grouped, {"features": ["score"]}, TypeError, "missing .* 'school'.*`kwargs="),
        (grouped, {"features": ["school"], "kwargs": {"school": np.arange(8)}}, ValueError, "obs="),
        (looping, {"features": ["a"]}, ValueError, "`scan` or `cond`"),
        (None, {"features": ["a"]}, TypeError, "must be a numpyro model"),
    ],
)
def test_mistakes_in_a_program_are_named(model, options, error, message):
    with pytest.raises(error, match=message):
        ps.Program(model, **options)


@pytest.mark.parametrize(
    ("features", "confounding", "kind", "message"),
    [
        (["x"], None, "do", "part of the vector site 'x'.*confounding"),
        (["k", "total"], None, "conditional", "condition on 'total'.*deterministic"),
        (["shares"], False, "do", "part of 'shares'"),
        (["shares"], None, "conditional", "part of 'shares'"),
    ],
)
def test_what_cannot_be_drawn_is_refused_at_once(features, confounding, kind, message, monkeypatch):
    monkeypatch.setattr(ps.Program, "typical_rows", lambda self, n: np.ones((n, len(self.schema))))
    program = ps.Program(vectors, features=features, confounding=confounding)
    with pytest.raises(ValueError, match=message):
        ps.Explainer(first, program, kind=kind)


def test_a_value_that_a_discrete_site_cannot_take_is_refused():
    program = ps.Program(vectors, features=["k"])
    for value in (3, -1, 0.5):
        with pytest.raises(ValueError, match="takes only whole numbers from 0 to 2"):
            program.unseen(program.schema.read(pd.DataFrame({"k": [value]})).matrix)


def test_samples_spread_evenly_over_groups_in_any_order_and_outlast_a_change_to_them():
    school = np.random.default_rng(0).permutation(1000) % 8
    posterior = {"effect": np.arange(8.0)[None]}
    program = ps.Program(grouped, posterior, features=["score"], kwargs={"school": school})
    school[:] = 0
    explainer = ps.Explainer(lambda X: X["score"].round(), program, kind="do")
    result = explainer({"score": 0.0}, posterior=False, samples=128)
    np.testing.assert_allclose(result.base_values, 3.5)


def test_building_a_program_leaves_precision_and_handlers_alone():
    with numpyro.handlers.trace() as trace:
        ps.Program(plated, features=["a"])
    assert not trace
    assert not jax.config.jax_enable_x64
