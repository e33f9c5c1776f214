import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.engine.games import runner
from probshap.programs import NormalProgram
from tests.compiling import no_compilation
from tests.truth import assert_within_error

GRAPH = ps.ChainGraph([["a"], ["b", "c"]], confounding=False)
COV = np.array([[1, 0, 0], [0, 1, 0.6], [0, 0.6, 1]])


def f(X):
    return X["a"] * X["b"] * X["c"] + np.sin(X["b"])


def g(X):
    return np.abs(X["c"]) + X["a"]


@pytest.fixture(scope="module")
def train():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), COV, 300)
    return pd.DataFrame(rows, columns=list("abc"))


@pytest.fixture(scope="module")
def features(train):
    return ps.fit(train, "gaussian")


@pytest.fixture(scope="module")
def explainer(features):
    return ps.Explainer(f, features, GRAPH)


@pytest.fixture(scope="module")
def result(explainer, train):
    return explainer(train[:6], decompose=True)


@pytest.fixture(scope="module")
def known():
    return ps.Gaussian(pd.Series(0.0, list("abc")), COV)


def test_a_feature_that_causes_nothing_has_no_indirect_part(features, train):
    graph = ps.ChainGraph([["a"], ["b", "c"]], confounding=True)
    indirect = ps.Explainer(f, features, graph)(train[:2], decompose=True).indirect
    assert indirect.draws.sel(feature="a").all()
    assert not indirect.draws.sel(feature=["b", "c"]).any()


def test_values_are_linear_in_the_predictor(features, train, result):
    other = ps.Explainer(g, features, GRAPH)(train[:6])
    both = ps.Explainer(lambda X: 2 * f(X) - g(X), features, GRAPH)(train[:6])
    np.testing.assert_allclose(both.values, 2 * result.values - other.values, atol=1e-12)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_null_player_gets_nothing_and_twins_get_alike(known, asymmetric):
    explainer = ps.Explainer(lambda X: X["b"] * X["c"], known, GRAPH, asymmetric=asymmetric)
    result = explainer({"a": 2.0, "b": 1.5, "c": 1.5}, posterior=False, samples=8192)
    half = (1.5**2 - 0.6) / 2
    assert_within_error(result, [[0, half, half]], 0.01)


def test_known_parameters_give_intervals_without_width(known, train):
    result = ps.Explainer(f, known, GRAPH)(train[:2])
    assert result.draws.shape == (100, 2, 3)
    assert result.sd.max() < 1e-12 < result.mc_error.min()


def test_a_row_does_not_depend_on_the_others_or_on_the_batches(
    explainer, train, result, monkeypatch, tmp_path
):
    np.testing.assert_allclose(explainer(train.iloc[4]).values[0], result.values[4], atol=1e-12)
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    backwards = explainer(train[5::-1], decompose=True, checkpoint=tmp_path)
    assert len(list(tmp_path.glob("values-*"))) > 1  # A checkpoint has a file for each batch.
    np.testing.assert_allclose(backwards.draw_array[:, ::-1], result.draw_array, atol=1e-10)


def test_another_chunk_size_gives_the_same_result(features, train, result, monkeypatch):
    monkeypatch.setattr(NormalProgram, "chunk", 2000)
    other = ps.Explainer(f, features, GRAPH)(train[:6])
    np.testing.assert_allclose(other.draw_array, result.draw_array, atol=1e-10)


def test_another_seed_gives_other_numbers_within_the_error(features, train, result):
    other = ps.Explainer(f, features, GRAPH, seed=1)(train[:6])
    gaps = np.abs(other.values - result.values)
    assert gaps.min() > 0
    np.testing.assert_array_less(gaps, 5 * np.hypot(other.mc_error, result.mc_error))


def test_a_jax_predictor_runs_inside_the_program_with_the_same_result(features, train, result):
    model = jax.jit(lambda X: X.prod(axis=1) + jnp.sin(X[:, 1]))
    explainer = ps.Explainer(model, features, GRAPH)
    assert explainer.predictor.traced is not None
    np.testing.assert_allclose(explainer(train[:6]).draw_array, result.draw_array, atol=1e-9)


def test_one_compilation_serves_all_coalitions_draws_numbers_of_rows_and_fits(explainer, train):
    explainer(train[:2])
    with no_compilation():
        for rows in (1, 7, 3):
            explainer(train[:rows])
        ps.Explainer(g, ps.fit(train[:200], "gaussian"), GRAPH)(train[:2])
    assert not jax.config.jax_enable_x64


def test_a_group_is_one_player_and_may_stand_in_the_graph(known):
    graph = ps.ChainGraph([["a"], ["pair"]])
    explainer = ps.Explainer(g, known, graph, groups={"pair": ["c", "b"]})
    result = explainer({"a": 2.0, "b": 0.0, "c": 3.0}, posterior=False, samples=8192)
    assert result.feature_names == ["a", "pair"]
    assert_within_error(result, [[2, 3 - np.sqrt(2 / np.pi)]], 0.01)


def test_constant_and_copied_columns_give_sensible_values(train):
    table = train.assign(c=train["b"], a=4.0)
    explainer = ps.Explainer(lambda X: X["b"] + X["a"], ps.fit(table, "gaussian"), GRAPH)
    result = explainer(pd.concat([table[:5], table[:1].assign(a=6.0)]))
    half = (result.table["b"] - table["b"].mean()) / 2
    assert not result.draw_array[:, :5, 0].any()
    assert_within_error(result, np.c_[[0] * 5 + [2], half, half], 0.01)


def test_setting_a_child_leaves_its_parent_alone():
    from numpyro.infer import Predictive

    cov = pd.DataFrame(0.5 + 0.5 * np.eye(3), list("abc"), list("abc"))
    program = ps.Explainer(f, ps.Gaussian(pd.Series(0.0, list("abc")), cov), GRAPH).program
    sites = Predictive(ps.do(program, {"b": 3.0}), num_samples=4000)(jax.random.key(0))
    assert (sites["b"] == 3).all()
    # Given a and b, c has mean (a + b) / 3. Each sd is at most 1.
    np.testing.assert_allclose([sites["a"].mean(), sites["c"].mean()], [0, 1], atol=5 / 4000**0.5)
