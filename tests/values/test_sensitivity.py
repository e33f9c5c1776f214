import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probshap as ps
from probshap.estimands.sensitivity import variants
from tests.truth import (
    Quadratic,
    assert_within_error,
    brute_force,
    intervened_moments,
    random_normal,
    respects,
)

ORDERING, OTHER = [[0, 1], [2, 3]], [[3], [2], [1], [0]]
EVERYTHING = [[0, 1, 2, 3]]
CASES = {
    "causal": (ORDERING, [True, False], False),
    "marginal": (EVERYTHING, [True], False),
    "conditional": (EVERYTHING, [False], False),
    "asymmetric conditional": (EVERYTHING, [False], True),
    "asymmetric causal": (ORDERING, [True, False], True),
    "causal, confounding no,no": (ORDERING, [False, False], False),
    "causal, confounding no,yes": (ORDERING, [False, True], False),
    "causal, confounding yes,yes": (ORDERING, [True, True], False),
    "reversed": (OTHER, [False] * 4, False),
}


@pytest.mark.long
def test_every_case_matches_its_closed_form():
    rng = np.random.default_rng(0)
    (mean, cov), f, row = random_normal(rng, 4), Quadratic(rng, 4), rng.normal(size=4)
    explainer = ps.Explainer(
        f,
        ps.Gaussian(mean, cov),
        ps.ChainGraph(ORDERING, [True, False]),
    )
    found = explainer.sensitivity(row, orderings={"reversed": OTHER}, posterior=False, samples=8192)
    assert list(found.results) == list(CASES)
    for label, (ordering, flags, asymmetric) in CASES.items():

        def value(present, ordering=ordering, flags=flags):
            return f.mean(*intervened_moments(mean, cov, ordering, flags, row, present))

        truth = brute_force(value, 4, respects(ORDERING if asymmetric else EVERYTHING))
        assert_within_error(found.results[label], [truth], 0.02)


def test_a_case_that_would_condition_on_a_deterministic_site_is_left_out_by_name():
    def model():
        numpyro.deterministic("b", 2 * numpyro.sample("a", dist.Normal()))

    explainer = ps.Explainer(lambda X: X["b"], ps.Program(model, features=["a", "b"]), kind="do")
    with pytest.warns(ps.ReliabilityWarning, match="cannot compute 'conditional'.*deterministic"):
        found = explainer.sensitivity({"a": 1.0, "b": 2.0}, posterior=False)
    assert list(found.results) == ["do", "marginal"]
    assert_within_error(found.results["do"], [[1, 1]], 0.01)
    assert_within_error(found.results["marginal"], [[0, 2]], 0.01)


@pytest.mark.slow
def test_edges_of_unknown_direction_mean_the_same_in_every_case():
    rng = np.random.default_rng(0)
    features, f = ps.Gaussian(*random_normal(rng, 3)), Quadratic(rng, 3)
    graph = ps.ChainGraph.from_graph(nx.path_graph(3), undirected="unknown")
    row, options = 2 * rng.normal(size=3), {"posterior": False, "samples": 8192}
    found = ps.Explainer(f, features, graph, kind="marginal").sensitivity(row, **options).results
    for label, kind in [("asymmetric conditional", "conditional"), ("asymmetric causal", "causal")]:
        alone = ps.Explainer(f, features, graph, kind=kind, asymmetric=True)(row, **options)
        np.testing.assert_allclose(found[label].values, alone.values, atol=1e-9)


def test_a_misspelt_ordering_is_refused():
    explainer = ps.Explainer(lambda X: X[:, 0], np.eye(2), kind="marginal")
    with pytest.raises(ValueError, match="names 2"):
        explainer.sensitivity([0, 1], orderings=[[[0], [2]]])


def small_explainer(**options):
    background = np.random.default_rng(0).normal(size=(40, 4))
    graph = ps.ChainGraph(ORDERING, [True, False])
    return ps.Explainer(lambda X: X.sum(axis=1), ps.fit(background, "gaussian"), graph, **options)


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"vary": "kinds"}, list(CASES)[:5]),
        ({"vary": "flags"}, ["causal", *list(CASES)[5:8]]),
        ({"vary": ["orderings"], "orderings": {"reversed": OTHER}}, ["causal", "reversed"]),
    ],
)
def test_vary_picks_the_cases(options, labels):
    found = variants(small_explainer()._problem, options.get("orderings", ()), options["vary"])
    assert list(found) == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "flag"}, "Did you mean 'flags'"),
        ({"vary": []}, "`vary` cannot be"),
        ({"vary": "orderings"}, "nothing to compare"),
        ({"vary": "flags", "orderings": [OTHER]}, "`orderings` were given"),
    ],
)
def test_vary_is_checked(options, message):
    with pytest.raises(ValueError, match=message):
        small_explainer().sensitivity(np.ones(4), **options)


@pytest.mark.long
def test_the_cost_counts_the_predictions_of_all_cases():
    explainer, rows = small_explainer(), np.eye(4)
    options = {"vary": "flags", "draws": 4, "samples": 8}
    cost, found = (
        explainer.sensitivity_cost(rows, **options),
        explainer.sensitivity(rows, **options),
    )
    assert cost.predictions == sum(case.settings["predictions"] for case in found.results.values())
    assert cost.seconds > 0
