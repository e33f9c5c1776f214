"""Where a counterfactual is not defined, the message names the cause and the fix."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probshap as ps
from probshap.families.mechanisms.fitting import Fitter

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
CHAIN = ps.ChainGraph([["a"], ["b"], ["c"]])


def model(X):
    return X["b"]


def test_a_reference_is_refused_before_any_fit(monkeypatch):
    monkeypatch.delattr(Fitter, "component")
    with pytest.raises(ValueError, match=r"kind='conditional' does not say.*kind='marginal'"):
        ps.Explainer(model, TABLE, kind="conditional", reference=TABLE[:1])
    with pytest.raises(ValueError, match="`reference` lacks the column 'c'"):
        ps.Explainer(model, TABLE, CHAIN, reference=TABLE[["a", "b"]])


def test_other_families_and_kinds_are_refused():
    copula = ps.fit(TABLE, family="copula")
    with pytest.raises(ValueError, match="'copula' family has no structural equations"):
        ps.Explainer(model, copula, CHAIN).counterfactual(TABLE, {"a": 0})
    marginal = ps.Explainer(model, TABLE, kind="marginal", reference=TABLE[:5])
    with pytest.raises(ValueError, match="`counterfactual` needs to know what causes what"):
        marginal.counterfactual(TABLE, {"a": 0})
    with pytest.raises(ValueError, match="not with `reference`"):
        marginal.loss_importance(TABLE, TABLE["a"])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (["a"], TypeError, "must map columns to values"),
        ({"A": 1}, ValueError, "Did you mean 'a'"),
        ({"a": [1, 2]}, ValueError, "one for each of the 50 rows"),
        ({"a": pd.Series([1.0], ["x"])}, ValueError, "labels do not match"),
        ({"a": abs}, TypeError, "must be one value"),
        ({"a": np.nan}, ValueError, "has never seen"),
        ({"a": "high"}, TypeError, "holds numbers"),
    ],
)
def test_mistaken_changes_are_refused(changes, error, message):
    explainer = ps.Explainer(model, ps.fit(TABLE, family="gaussian"), CHAIN)
    with pytest.raises(error, match=message):
        explainer.counterfactual(TABLE, changes)


def explicit_noise():
    a = numpyro.sample("a", dist.Normal())
    numpyro.deterministic("b", a + numpyro.sample("noise", dist.Normal()))


def folded():
    numpyro.sample("b", dist.FoldedDistribution(dist.Normal(numpyro.sample("a", dist.Normal()))))


def hidden_cause():
    hidden = numpyro.sample("hidden", dist.Bernoulli(0.5))
    numpyro.sample("b", dist.Normal(hidden + numpyro.sample("a", dist.Normal(hidden))))


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "graph", "message"),
    [
        (explicit_noise, None, "infer the hidden 'noise'.*a distribution"),
        (folded, None, "'b' has a FoldedDistribution.*no CDF"),
        (hidden_cause, [["a"], ["b"]], "'hidden' links 'b' to another.*kind='do'"),
        (folded, [["b"], ["a"]], "'a' causes 'b' in the program.*kind='do'"),
        (hidden_cause, [["a", "b"]], "'a', 'b' interact.*kind='do'"),
    ],
)
def test_programs_whose_noise_cannot_be_inferred_are_refused(function, graph, message):
    program = ps.Program(function, features=["a", "b"])
    options = (
        {"kind": "do"} if graph is None else {"graph": ps.ChainGraph(graph, confounding=False)}
    )
    with pytest.raises(ValueError, match=message):
        ps.Explainer(model, program, reference={"a": 1.0, "b": 1.0}, **options)


@pytest.mark.long
def test_interacting_elements_are_refused_only_if_a_change_divides_them():
    def pair():
        x = numpyro.sample("x", dist.MultivariateNormal(jnp.zeros(2), jnp.eye(2) + 1))
        numpyro.sample("b", dist.Normal(x.sum()))

    program = ps.Program(pair, features=["x", "b"], confounding=False)
    explainer, row = ps.Explainer(model, program, kind="do"), {"x[0]": 1.0, "x[1]": 1.0, "b": 5.0}
    with pytest.raises(ValueError, match="elements of 'x' have none"):
        explainer.counterfactual(row, {"x[0]": 0.0})
    np.testing.assert_allclose(explainer.counterfactual(row, {"x[0]": 0, "x[1]": 0}).values, 3)
