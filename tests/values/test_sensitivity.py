import numpy as np
import pytest

import probshap as ps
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


def test_every_case_matches_its_closed_form_and_shared_work_is_done_once():
    rng = np.random.default_rng(0)
    (mean, cov), f, row = random_normal(rng, 4), Quadratic(rng, 4), rng.normal(size=4)
    sizes = []
    explainer = ps.Explainer(
        lambda X: sizes.append(len(X)) or f(X),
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
    assert sum(sizes) < 0.8 * sum(r.settings["predictions"] for r in found.results.values())


def test_a_misspelt_ordering_is_refused():
    explainer = ps.Explainer(lambda X: X[:, 0], np.eye(2), kind="marginal")
    with pytest.raises(ValueError, match="names 2"):
        explainer.sensitivity([0, 1], orderings=[[[0], [2]]])
