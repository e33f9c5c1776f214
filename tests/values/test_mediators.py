"""Parts through mediators, against closed forms and brute force."""

from itertools import permutations

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import probshap as ps
from tests.truth import Quadratic, assert_within_error, random_normal, rms


def average_over_orders(part, players, orders=None):
    """`part` takes the players before one, and that one."""
    orders = list(orders or permutations(range(players)))
    parts = [[part(set(o[: o.index(i)]), i) for i in range(players)] for o in orders]
    return np.mean(parts, axis=0)


class Structural:
    """Equations `x[j] = f(x, noise)` in causal order, and a model of their columns."""

    def __init__(self, equations, model, noise):
        self.equations, self.model, self.noise = equations, model, noise

    def run(self, settings):
        x = []
        for j, equation in enumerate(self.equations):
            x.append(settings[j] + 0 * self.noise[0] if j in settings else equation(x, self.noise))
        return np.transpose(x)

    def through(self, row, mediator, orders=None, link=lambda mean: mean):
        def part(present, i):
            before = self.run({j: row[j] for j in present})
            after = {j: row[j] for j in (*present, i)}
            held = {j: before[:, j] for j in mediator} | after
            free, holding = (link(self.model(self.run(s)).mean()) for s in (after, held))
            return free - holding

        return average_over_orders(part, len(row), orders)


def exact_normal(dimensions, count=400):
    """Points whose means and covariances are exactly those of a standard normal distribution."""
    z = np.random.default_rng(0).normal(size=(count, dimensions))
    return np.linalg.qr(z - z.mean(axis=0))[0].T * np.sqrt(count)


# A hidden cause links columns 1 and 2, and column 3 reads both.
LINEAR = [
    lambda x, z: z[0],
    lambda x, z: 0.8 * x[0] + 0.6 * z[1] + z[4],
    lambda x, z: -0.5 * x[0] + 0.7 * z[2] + z[4],
    lambda x, z: 0.3 * x[0] + 0.9 * x[1] - 0.6 * x[2] + z[3],
]
GRAPH = ps.ChainGraph([[0], [1, 2], [3]], confounding=[False, True, False])
ROW = np.array([1.5, -1.0, 2.0, 0.5])
WORLD = Structural(LINEAR, Quadratic(np.random.default_rng(1), 4), exact_normal(5))
NORMAL = ps.Gaussian(np.zeros(4), np.cov(WORLD.run({}).T, ddof=0))
MEDIATORS = {"one": [1], "leaf": [3], "both": [1, 2], "all": [0, 1, 2, 3]}


@pytest.mark.long
def test_a_linear_graph_has_the_closed_form_and_all_columns_give_the_indirect_part():
    result = ps.Explainer(WORLD.model, NORMAL, GRAPH)(ROW, through=MEDIATORS, decompose=True)
    for name, columns in MEDIATORS.items():
        assert_within_error(result.through[name], WORLD.through(ROW, columns)[None], 0.03)
        assert result.through[name].base_values == 0
    every, indirect = result.through["all"], result.indirect
    error = np.hypot(every.mc_error, indirect.mc_error)
    np.testing.assert_array_less(np.abs(every.values - indirect.values), 5 * error + 1e-9)
    # Only column 0 is an ancestor of column 1.
    assert not result.through["one"].values[0, 1:].any()


def test_asymmetric_parts_average_over_the_allowed_orders():
    result = ps.Explainer(WORLD.model, NORMAL, GRAPH, asymmetric=True)(ROW, through=[3])
    truth = WORLD.through(ROW, [3], [(0, 1, 2, 3), (0, 2, 1, 3)])
    assert_within_error(result.through[3], truth[None], 0.03)


def test_a_link_is_applied_to_both_means():
    explainer = ps.Explainer(WORLD.model, NORMAL, GRAPH, link=np.arcsinh)
    truth = WORLD.through(ROW, [3], link=np.arcsinh)
    assert_within_error(explainer(ROW, through=3).through[3], truth[None], 0.03)


def test_members_that_interact_with_a_held_mediator_follow_their_conditional():
    # Column 0 moves column 2 by next to nothing, so holding that must change next to nothing.
    cov = np.array([[1, 0, 1e-4], [0, 1, 0.8], [1e-4, 0.8, 1]])
    graph = ps.ChainGraph([[0], [1, 2]], confounding=False)
    explainer = ps.Explainer(lambda X: X[:, 1] * X[:, 2], ps.Gaussian(np.zeros(3), cov), graph)
    part = explainer(np.zeros(3), through=[2], samples=256).through[2]
    assert abs(part.values[0, 0]) < 5 * part.mc_error[0, 0] < 0.1


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"max_coalitions": 400}, {"posterior": False}])
def test_sampled_orders_give_a_wide_chain_its_closed_form_and_an_honest_error(options):
    width, slope = 14, 0.7
    cov = slope ** np.abs(np.subtract.outer(*[np.arange(width)] * 2))
    graph = ps.ChainGraph.from_graph(nx.path_graph(width, nx.DiGraph))
    rows = np.random.default_rng(0).normal(size=(8, width))

    def truth(row, i):
        """Only the nearest set ancestor matters, and only if all later columns are absent."""
        later = width - 1 - i
        chances = [1 / ((later + k) * (later + k + 1)) for k in range(1, i + 1)]
        expected = sum(p * slope**k * row[i - k] for k, p in enumerate(chances, start=1))
        return slope**later * (row[i] / (later + 1) - expected)

    # Every path from the first ten columns to the model crosses column 10.
    expected = np.array([[truth(row, i) * (i < 10) for i in range(width)] for row in rows])
    errors = []
    for seed in range(4):
        features = ps.Gaussian(np.zeros(width), cov)
        explainer = ps.Explainer(lambda X: X[:, -1], features, graph, seed=seed)
        part = explainer(rows, through=[10], **options).through[10]
        assert not part.values[:, 10:].any()
        errors.append((part.values - expected)[:, 3:10] / part.mc_error[:, 3:10])
    # Rows share their random numbers, which leaves 28 independent errors or more.
    assert rms(errors) == pytest.approx(1, abs=4 / np.sqrt(2 * 28))


def smoking():
    age = numpyro.sample("age", dist.Normal())
    smokes = numpyro.sample("smokes", dist.Bernoulli(logits=1.5 * age))
    numpyro.sample("pressure", dist.Normal(np.pi / 4 * age**2 + 2 * smokes, 0.5))


SMOKING = [
    lambda x, z: z[0],
    lambda x, z: 1.0 * (special.ndtr(z[1]) < special.expit(1.5 * x[0])),
    lambda x, z: np.pi / 4 * x[0] ** 2 + 2 * x[1] + 0.5 * z[2],
]
NAMES = ["age", "smokes", "pressure"]


def risk(X):
    age, smokes, pressure = np.asarray(X, float).T
    return np.tanh(pressure - 2) * (1 + smokes) + 0.3 * age * pressure


def quasi_normal(dimensions):
    from scipy.stats import qmc

    return special.ndtri(qmc.Sobol(dimensions, rng=0).random_base2(16).T)


@pytest.mark.long
def test_a_users_program_agrees_with_brute_force():
    world, row = Structural(SMOKING, risk, quasi_normal(3)), np.array([1.2, 0.0, 3.0])
    explainer = ps.Explainer(risk, ps.Program(smoking, features=NAMES), kind="do")
    result = explainer(dict(zip(NAMES, row, strict=True)), through=NAMES[1:])
    for j in (1, 2):
        assert_within_error(result.through[NAMES[j]], world.through(row, [j])[None], 0.02)


@pytest.mark.long
def test_the_default_family_covers_brute_force_with_a_category():
    noise = np.random.default_rng(0).normal(size=(3, 3000))
    table = pd.DataFrame(Structural(SMOKING, risk, noise).run({}), columns=NAMES)
    world, rows = Structural(SMOKING, risk, quasi_normal(3)), table.to_numpy()[:6]
    table["smokes"] = pd.Categorical(np.where(table["smokes"], "yes", "no"))
    explainer = ps.Explainer(
        lambda X: risk(X.assign(smokes=X["smokes"] == "yes")),
        table,
        ps.ChainGraph([[name] for name in NAMES]),
    )
    result = explainer(table[:6], through=NAMES[1:])
    for j in (1, 2):
        part, truth = result.through[NAMES[j]], np.array([world.through(r, [j]) for r in rows])
        np.testing.assert_array_less(
            np.abs(part.values - truth), 4 * np.hypot(part.sd, part.mc_error) + 1e-9
        )
        assert rms(part.sd) < 0.15 * rms(truth)
    # Mediators change nothing else, and a row's parts do not depend on the other rows.
    np.testing.assert_array_equal(result.draws, explainer(table[:6]).draws)
    alone = explainer(table[5:6], through=NAMES[1:]).through["smokes"]
    np.testing.assert_allclose(alone.values, result.through["smokes"].values[5:], atol=1e-6)


@pytest.mark.long
def test_posterior_widths_are_those_of_the_exact_parts_of_each_draw():
    mean, cov = random_normal(rng := np.random.default_rng(2), 3)
    table = rng.multivariate_normal(mean, cov, 200)
    explainer = ps.Explainer(
        lambda X: X[:, 2], ps.fit(table, "gaussian"), ps.ChainGraph([[0], [1], [2]])
    )
    row = table[0] + 2
    part = explainer(row, through=[1], draws=400).through[1]
    # Column 0 passes through column 1 only when it comes first, which is in a third of the orders.
    exact = []
    for _ in range(2000):
        some = table[rng.integers(200, size=200)]
        first = np.polyfit(some[:, 0], some[:, 1], 1)[0]
        second = np.linalg.lstsq(np.c_[some[:, :2], np.ones(200)], some[:, 2])[0][1]
        exact.append(first * second * (row[0] - some[:, 0].mean()) / 3)
    # The bootstrap's own sd has an error of about 10% at 200 rows.
    assert part.sd[0, 0] == pytest.approx(np.std(exact), rel=0.3)
    assert part.values[0, 0] == pytest.approx(np.mean(exact), abs=0.3 * np.std(exact))


@pytest.mark.long
def test_a_distant_ancestor_keeps_its_posterior_width_where_orders_are_sampled():
    width, rng = 14, np.random.default_rng(0)
    cov = 0.8 ** np.abs(np.subtract.outer(*[np.arange(width)] * 2))
    table = rng.multivariate_normal(np.zeros(width), cov, 500)
    graph = ps.ChainGraph.from_graph(nx.path_graph(width, nx.DiGraph))
    arguments = lambda X: X[:, 10], ps.fit(table, "gaussian"), graph
    # The model reads the mediator alone, so an ancestor's whole value passes through it.
    truth = ps.Explainer(*arguments)(table[0], samples=32).sd[0, 5:10]
    for seed in range(4):
        part = ps.Explainer(*arguments, seed=seed)(table[0], through=[10]).through[10]
        # Eight joins leave a relative error of about 20%.
        np.testing.assert_array_less(np.abs(np.log(part.sd[0, 5:10] / truth)), np.log(2))


def test_nothing_passes_through_a_mediator_in_marginal_values():
    table = WORLD.run({})
    result = ps.Explainer(WORLD.model, table, kind="marginal")(ROW, through=[1])
    assert result.through[1].draws.shape == result.draws.shape
    assert not result.through[1].draws.any()


def test_a_group_is_a_mediator_and_a_tolerance_keeps_the_parts():
    explainer = ps.Explainer(WORLD.model, NORMAL, GRAPH, groups={"pair": [1, 2]})
    result = explainer(ROW, through=["pair"], tolerance=2e-3, posterior=False)
    orders = [[j for block in o for j in block] for o in permutations([[0], [1, 2], [3]])]
    truth = WORLD.through(ROW, [1, 2], orders)[0]
    assert_within_error(result.through["pair"], np.array([[truth, 0, 0]]), 0.1)


@pytest.mark.parametrize(
    ("through", "error", "message"),
    [
        ([7], ValueError, "not a column or a group"),
        ([[1, 2]], TypeError, "pass a mapping"),
        ({"none": []}, ValueError, "no columns"),
    ],
)
def test_a_wrong_mediator_is_refused(through, error, message):
    with pytest.raises(error, match=message):
        ps.Explainer(WORLD.model, NORMAL, GRAPH)(ROW, through=through)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["marginal", "causal"])
def test_mediators_leave_values_parts_and_interactions_as_they_were(kind):
    from sklearn.ensemble import GradientBoostingRegressor

    table = WORLD.run({})
    trees = GradientBoostingRegressor(n_estimators=10, random_state=0).fit(
        table, WORLD.model(table)
    )
    data = table if kind == "marginal" else ps.fit(table, "gaussian")
    explainer, options = (
        ps.Explainer(trees, data, GRAPH, kind=kind),
        {"decompose": True, "interactions": True},
    )
    plain, result = explainer(ROW, **options), explainer(ROW, through=[1], **options)
    np.testing.assert_allclose(result.indirect.draws, plain.indirect.draws, atol=1e-9)
    np.testing.assert_allclose(result.interactions.draws, plain.interactions.draws, atol=1e-9)
    assert result.through[1].values.any() == (kind == "causal")
