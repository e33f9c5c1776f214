import numpy as np
import pytest

import probshap as ps
from models import pairs
from tests.truth import (
    Quadratic,
    assert_within_error,
    brute_force,
    intervened_moments,
    random_normal,
    respects,
)

PATTERNS = {"D": (0, 6), "E": (0.5, 5.5), "R": (1, 5)}
FRAMEWORKS = [
    ("marginal", False),
    ("conditional", False),
    ("conditional", True),
    ("causal", False),
    ("causal", True),
]
TABLE = {"chain": "DERER", "fork": "DEDDD", "confounder": "DEEDD", "cycle": "DEEEE"}


@pytest.mark.parametrize("structure", TABLE)
@pytest.mark.parametrize("column", range(5))
def test_the_papers_table_with_direct_and_indirect_parts(structure, column):
    kind, asymmetric = FRAMEWORKS[column]
    explainer = ps.Explainer(
        pairs.predict, pairs.FEATURES, pairs.GRAPHS[structure], kind=kind, asymmetric=asymmetric
    )
    result = explainer(pairs.ROW, posterior=False, samples=8192, decompose=True)
    first, second = PATTERNS[TABLE[structure][column]]
    assert_within_error(result, [[first, second]], 0.01)
    assert_within_error(result.direct, [[0, second]], 0.01)
    assert_within_error(result.indirect, [[first, 0]], 0.01)


@pytest.mark.parametrize("seed", range(4))
def test_random_chain_graphs_match_closed_forms(seed):
    rng = np.random.default_rng(seed)
    (mean, cov), f, row = random_normal(rng, 5), Quadratic(rng, 5), rng.normal(size=5)
    cuts = np.sort(rng.choice(range(1, 5), 1 + seed % 2, replace=False))
    ordering = [part.tolist() for part in np.split(rng.permutation(5), cuts)]
    flags, asymmetric = list(rng.random(len(ordering)) < 0.5), seed >= 2
    allowed = respects(ordering) if asymmetric else lambda order: True

    def value(present, shown=None):
        m, c = intervened_moments(mean, cov, ordering, flags, row, present)
        if shown is not None:
            m[shown], c[shown], c[:, shown] = row[shown], 0, 0
        return f.mean(m, c)

    # A player's direct part is its value in the game where it is shown but never set.
    direct = [
        brute_force(lambda s, i=i: value(s - {i}, i if i in s else None), 5, allowed)[i]
        for i in range(5)
    ]
    graph, total = ps.ChainGraph(ordering, flags), brute_force(value, 5, allowed)
    explainer = ps.Explainer(f, ps.Gaussian(mean, cov), graph, asymmetric=asymmetric)
    result = explainer(row, posterior=False, samples=8192, decompose=True)
    assert_within_error(result, [total], 0.02)
    assert_within_error(result.direct, [direct], 0.02)
    assert_within_error(result.indirect, [total - direct], 0.02)
    truth = [value(set(np.flatnonzero(mask))) for mask in result.coalitions.to_numpy()]
    np.testing.assert_allclose(result.coalition_values[0], truth, atol=0.1)
    gaps = np.square(f(row) - result.coalition_values[0, 1:-1])
    assert result.msev()[0] == pytest.approx(gaps.mean())


@pytest.fixture(scope="module")
def explain():
    rng = np.random.default_rng(0)
    features, f, X = ps.Gaussian(*random_normal(rng, 3)), Quadratic(rng, 3), rng.normal(size=(4, 3))

    def explain(graph=None, **options):
        return ps.Explainer(f, features, graph, **options)(X, posterior=False, samples=4096)

    return explain


def test_one_confounded_component_gives_marginal_values(explain):
    causal = explain(ps.ChainGraph([[0, 1, 2]], True))
    np.testing.assert_allclose(causal.values, explain(kind="marginal").values)


def test_one_interacting_component_gives_conditional_values(explain):
    causal = explain(ps.ChainGraph([[0, 1, 2]], False))
    np.testing.assert_allclose(causal.values, explain(kind="conditional").values)


def test_asymmetric_causal_values_without_confounding_are_asymmetric_conditional(explain):
    graph = ps.ChainGraph([[2], [0, 1]], False)
    causal, conditional = (
        explain(graph, kind=k, asymmetric=True) for k in ("causal", "conditional")
    )
    error = np.hypot(causal.mc_error, conditional.mc_error)
    assert error.max() < 0.02
    np.testing.assert_array_less(np.abs(causal.values - conditional.values), 5 * error)


def test_a_probability_of_confounding_mixes_the_two_cases():
    graph = ps.ChainGraph([pairs.NAMES], confounding=0.3)
    explainer = ps.Explainer(pairs.predict, pairs.FEATURES, graph)
    assert_within_error(explainer(pairs.ROW, posterior=False, samples=8192), [[0.35, 5.65]], 0.01)
    first = explainer(pairs.ROW, samples=1024).draws.sel(feature="x1").to_numpy()
    assert np.minimum(np.abs(first), np.abs(first - 0.5)).max() < 0.05
    assert np.mean(first < 0.25) == pytest.approx(0.3, abs=0.02)
