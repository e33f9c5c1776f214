import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpyro import sample
from scipy import special, stats
from scipy.signal import lfilter

import probshap as ps
from models.generative import WORLDS
from probshap.estimands.cases import make_sampler
from probshap.graphs import Players
from probshap.programs import ConditionedProgram
from probshap.programs.conditionals import cautions, review
from tests.truth import Quadratic, assert_within_error, brute_force, intervened_moments


def bounded():
    share = sample("share", dist.Kumaraswamy(2.0, 3.0))
    sick = sample("sick", dist.Bernoulli(share))
    sample("test", dist.Normal(2 * sick + share, 0.5))


def inside_the_support(X):
    assert X["share"].between(0, 1, inclusive="neither").all()
    assert X["sick"].isin([0, 1]).all()
    return 3 * X["share"] * X["sick"] * X["test"] + X["share"] ** 2 - X["sick"]


def by_quadrature(row):
    nodes, weights = np.polynomial.legendre.leggauss(60)

    def value(present):
        grid = [((nodes + 1) / 2, weights), ([0, 1], [1, 1]), (1.5 + 5 * nodes, weights)]
        axes = [([row.iloc[j]], [1]) if j in present else grid[j] for j in range(3)]
        (share, sick, test), widths = (np.meshgrid(*part) for part in zip(*axes, strict=True))
        mass = share * (1 - share**2) ** 2 * np.where(sick, share, 1 - share) * np.prod(widths, 0)
        mass *= stats.norm.pdf(test, 2 * sick + share, 0.5)
        table = pd.DataFrame({"share": share.ravel(), "sick": sick.ravel(), "test": test.ravel()})
        return np.average(inside_the_support(table), weights=mass.ravel())

    return brute_force(value, 3)


@pytest.mark.long
def test_bounded_and_binary_causes_given_a_descendant_agree_with_quadrature():
    rows = pd.DataFrame({"share": [0.7, 0.2], "sick": [1, 0], "test": [1.4, 2.5]})
    program = ps.Program(bounded, features=list(rows))
    explainer = ps.Explainer(inside_the_support, program, kind="conditional")
    result = explainer(rows, posterior=False, samples=4096, progress=False)
    assert_within_error(result, [by_quadrature(row) for _, row in rows.iterrows()], 0.02)
    assert (result.diagnostics["r_hat"] < 1.1).all()
    assert (result.diagnostics["samples_per_ess"] < 3).all()
    assert not result.settings["cautions"]
    alone = explainer(rows[1:], posterior=False, samples=4096, progress=False)
    np.testing.assert_allclose(alone.values, result.values[1:], rtol=1e-12)


def hidden_pair():
    """Hidden causes of both components, which `noise` makes easy or hard to infer."""
    noise = sample("noise", dist.HalfNormal())
    h, g = sample("h", dist.Normal()), sample("g", dist.Normal())
    sample("a", dist.Normal(h + g, noise))
    sample("b", dist.Normal(h - 0.5 * g, noise))
    sample("c", dist.Normal(h, noise))


@pytest.mark.long
@pytest.mark.parametrize("noise", [pytest.param(1, marks=pytest.mark.slow), 0.05])
def test_a_later_component_is_drawn_given_each_sample_of_its_parents(noise):
    f, row = Quadratic(np.random.default_rng(1), 3), np.array([2.0, -1.0, 0.5])
    program = ps.Program(hidden_pair, {"noise": [noise]}, features=list("abc"))
    explainer = ps.Explainer(f, program, ps.ChainGraph([["a", "b"], ["c"]], confounding=True))
    result = explainer(row, posterior=False, samples=4096, progress=False)
    loadings = np.array([[1, 1], [1, -0.5], [1, 0]])
    cov = loadings @ loadings.T + noise**2 * np.eye(3)

    def value(present):
        return f.mean(*intervened_moments(np.zeros(3), cov, [[0, 1], [2]], [1, 1], row, present))

    assert_within_error(result, brute_force(value, 3), 0.03)
    assert not result.settings["cautions"]


@pytest.mark.parametrize(
    ("name", "chains"),
    [
        ("nonlinear chain", [False] * 5),
        ("hidden cause", [False] * 3),
        ("wrong flag", [False, True, False]),
        ("hidden cause across components", [False, True]),
        ("simultaneous equations", [False]),
    ],
)
def test_chains_run_only_where_ancestral_sampling_would_be_wrong(name, chains):
    program = WORLDS[name].program
    sampler = make_sampler(program, "causal", WORLDS[name].graph, Players.of(program.schema))
    assert [conditional.runs_chains for conditional in sampler.conditionals] == chains


def figures(chains, targets=0, keys=None):
    """The diagnostics of one coalition's `chains`: (blocks, 2 chains, states)."""
    trace = chains.mT.reshape(1, len(chains), 1, 1, -1, 1)
    zeros, keys = 0 * trace, np.arange(len(chains)) if keys is None else keys
    by_block = {"mask": 0, "target": targets, "key": keys}
    notes = {f"{name} 0": zeros + np.reshape(a, (-1, 1, 1, 1, 1)) for name, a in by_block.items()}
    notes |= {"trace 0": trace, "divergences 0": zeros[..., 0]}
    return {name: figure.max(axis=1) for name, figure in review(notes).items()}


NOISE = np.random.default_rng(0).normal(size=(64, 2, 1024))


def test_the_figures_are_those_of_arviz_and_long_chains_are_held_to_the_usual_limit():
    chains = lfilter([1], [1, -0.6], NOISE[:8])
    found, pooled = figures(chains), chains.reshape(16, -1)
    assert found["r_hat"][0] == pytest.approx(array_stats.rhat(pooled, method="split"))
    assert found["samples_per_ess"][0] == pytest.approx(1.6 / 0.4, rel=0.15)
    assert not cautions(found)
    apart = figures(NOISE[:8] + np.array([[0], [0.35]]))
    assert 1.01 < apart["r_hat"] < 1.02
    assert "R-hat reaches 1.02" in cautions(apart)[0]


def test_short_chains_are_judged_within_their_targets_and_with_the_power_of_all():
    short, draws = NOISE[..., :32], np.arange(64)
    assert not cautions(figures(short + draws[:, None, None], draws))
    assert cautions(figures(lfilter([1], [1, -0.8], NOISE)[..., -32:], draws))
    assert cautions(figures(short + 30 * (draws == 9)[:, None, None] * np.array([[0], [1]]), draws))
    assert cautions(figures(0 * short + short[..., :1], draws))


def test_chains_that_share_their_random_numbers_count_once():
    unlucky = np.repeat(NOISE[:1, :, :32] + np.array([[0], [0.8]]), 64, axis=0)
    assert cautions(figures(unlucky, np.arange(64)))
    assert not cautions(figures(unlucky, np.arange(64), keys=0))


@pytest.mark.slow
def test_chains_that_mix_give_no_warning_in_a_call_with_many_rows_and_draws():
    noises = np.random.default_rng(0).uniform(0.2, 1, 20)
    program = ps.Program(hidden_pair, {"noise": noises}, features=list("abc"))
    explainer = ps.Explainer(lambda X: X["a"] * X["c"], program, kind="conditional")
    for posterior in True, False:
        result = explainer(program.sample(20), posterior=posterior, progress=False)
        assert not result.settings["cautions"]


@pytest.mark.slow
def test_a_binomials_total_is_inferred_from_its_count():
    def model():
        sample("sales", dist.Binomial(sample("visits", dist.Poisson(5.0)), 0.3))

    program = ps.Program(model, features=["visits", "sales"])
    explainer = ps.Explainer(lambda X: X["visits"], program, kind="conditional")
    result = explainer({"visits": 9, "sales": 6}, posterior=False, samples=4096, progress=False)
    worth = {(): 5, (1,): 6 + 5 * 0.7}  # The visits without a sale are independent of the sales.
    assert_within_error(result, brute_force(lambda s: worth.get(tuple(s), 9), 2), 0.05)
    assert not result.settings["cautions"]


@pytest.mark.long
def test_chains_stuck_in_separate_modes_never_give_a_quiet_answer():
    def model():
        sample("square", dist.Normal(sample("a", dist.Normal(0.5)) ** 2, 1e-4))

    explainer = ps.Explainer(
        lambda X: X["a"], ps.Program(model, features=["a", "square"]), kind="conditional"
    )
    with pytest.warns(ps.ReliabilityWarning, match="unreliable for 1 of 1 rows: R-hat"):
        result = explainer({"a": 1.0, "square": 1.0}, posterior=False, progress=False)
    assert result.settings["cautions"]
    assert result.mc_error.min() > 0.02


@pytest.mark.long
def test_modes_counts_moving_limits_and_odd_units_are_all_conditioned_rightly():
    def model():
        a = sample("a", dist.Normal(0.5e9, 1e9)) / 1e9
        count = sample("count", dist.Poisson(3.0))
        limit = sample("limit", dist.Exponential(1e6)) * 1e6
        below = sample("below", dist.Uniform(0, limit))
        sample("seen", dist.Normal(jnp.stack([a**2, count, below]), 0.3).to_event(1))

    program = ps.Program(model, features=["a", "count", "limit", "seen"])
    groups = {"causes": ["a", "count", "limit"], "evidence": ["seen[0]", "seen[1]", "seen[2]"]}
    explainer = ps.Explainer(
        lambda X: X[groups["causes"]].to_numpy() * [1e-9, 1, 1e6],
        program,
        kind="conditional",
        groups=groups,
    )
    result = explainer([0, 0, 1e-6, 2.0, 4.4, 1.0], posterior=False, samples=2**14, progress=False)

    a, count, below = np.linspace(-6, 6, 2001), np.arange(30), np.linspace(1e-4, 6, 20001)
    first = np.average(a, weights=stats.norm.pdf(a, 0.5) * stats.norm.pdf(2, a**2, 0.3))
    second = np.average(
        count, weights=stats.poisson.pmf(count, 3) * stats.norm.pdf(4.4, count, 0.3)
    )
    likelihood = stats.norm.pdf(1, below, 0.3)
    third = (likelihood @ np.exp(-below)) / (likelihood @ special.exp1(below))
    truth = (np.array([first, second, third]) - [0.5, 3, 1]) / 2
    assert result.mc_error.max() < 0.02
    np.testing.assert_array_less(abs(result.values[0, 1] - truth), 5 * result.mc_error[0, 1])


@pytest.mark.long
def test_over_200_coalitions_take_one_compilation_and_chunks_of_one_size(monkeypatch):
    def chain():
        x = 0.0
        for j in range(8):
            x = sample(f"x{j}", dist.Normal(0.7 * x))

    built, original = [], ConditionedProgram.intervene
    monkeypatch.setattr(ConditionedProgram, "intervene", lambda *a: built.append(1) or original(*a))
    program = ps.Program(chain, features=[f"x{j}" for j in range(8)])
    rows = np.random.default_rng(0).normal(size=(3, 8))
    f = Quadratic(np.random.default_rng(0), 8)
    result = ps.Explainer(f, program, kind="conditional")(rows, posterior=False, progress=False)
    assert len(result.coalitions) == 256
    assert len(built) == 1

    mixing = np.linalg.inv(np.eye(8) - 0.7 * np.eye(8, k=-1))
    exact = ps.Explainer(f, ps.Gaussian(np.zeros(8), mixing @ mixing.T), kind="conditional")
    truth = exact(rows, posterior=False, samples=4096, progress=False).values
    assert_within_error(result, truth, 0.3)
    assert 0.5 < np.sqrt(np.mean(np.square((result.values - truth) / result.mc_error))) < 1.6


@pytest.mark.long
def test_impossible_evidence_is_an_error():
    def model():
        sample("b", dist.LogNormal(sample("a", dist.Normal())))

    explainer = ps.Explainer(
        lambda X: X["a"], ps.Program(model, features=["a", "b"]), kind="conditional"
    )
    with pytest.raises(ValueError, match="values that the model allows"):
        explainer({"a": 0.0, "b": -1.0}, posterior=False, progress=False)


@pytest.mark.slow
def test_the_formula_on_a_program_is_itself_a_numpyro_model():
    world = WORLDS["hidden cause across components"]
    program = ps.Explainer(world.predict, world.program, world.graph).program
    samples = numpyro.infer.Predictive(ps.do(program, {"a": 2.0}), num_samples=400)(
        jax.random.key(0)
    )
    assert samples["b"].mean() == pytest.approx(2 * (0.5 + 1 / 1.64), abs=5 * 1.02 / 20)


@pytest.mark.slow
def test_a_covariate_of_the_call_and_a_simplex_are_inferred_as_hidden_causes():
    def model(group):
        level = sample("level", dist.Normal(jnp.zeros(2)))
        with numpyro.plate("rows", len(group)):
            shares = sample("shares", dist.Dirichlet(jnp.ones(2)))
            sample("a", dist.Normal(level[group] + shares[:, 0], 0.5))
            sample("b", dist.Normal(level[group] - 2 * shares[:, 1], 0.1))

    kwargs = {"group": np.array([0, 0, 0, 1] * 10)}
    program = ps.Program(model, {"level": [[0.0, 2.0]]}, features=["a", "b"], kwargs=kwargs)
    explainer = ps.Explainer(lambda X: X["b"], program, kind="conditional")
    result = explainer({"a": 1.6, "b": 0.0}, posterior=False, samples=2**14, progress=False)
    level, share = np.meshgrid([0, 0, 0, 2], (np.arange(1000) + 0.5) / 1000)
    b = level - 2 * (1 - share)
    worth = {(): b.mean(), (0,): np.average(b, weights=stats.norm.pdf(1.6, level + share, 0.5))}
    assert_within_error(result, brute_force(lambda s: worth.get(tuple(s), 0), 2), 0.01)


@pytest.mark.long
def test_discrete_causes_too_many_to_enumerate_get_gibbs_steps():
    def model():
        faults = sample("faults", dist.Bernoulli(0.1).expand([14]).to_event(1))
        sample("load", dist.Normal(faults.sum(), 0.5))
        sample("first", dist.Normal(faults[:3].sum(), 0.1))

    program = ps.Program(model, features=["load", "first"])
    explainer = ps.Explainer(lambda X: X["first"], program, kind="conditional")
    result = explainer({"load": 8.0, "first": 0.0}, posterior=False, samples=2**13, progress=False)
    count = np.arange(15)
    total = np.average(
        count, weights=stats.binom.pmf(count, 14, 0.1) * stats.norm.pdf(8, count, 0.5)
    )
    worth = {(): 0.3, (0,): total * 3 / 14}
    assert_within_error(result, brute_force(lambda s: worth.get(tuple(s), 0), 2), 0.03)
