"""The families that pick training rows, on a distribution that is constant in pieces."""

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.families.probing import assert_within_posterior, conditional, each_draw
from tests.truth import brute_force

SHARES, SHIFTS = np.array([0.5, 0.3, 0.2]), np.array([0.0, 2.0, -3.0])
ROWS = 3000


@pytest.fixture(scope="module", params=["empirical", "tree"])
def features(request):
    """A kind (the last is missing) sets which of two clusters x is in, and both move y."""
    rng = np.random.default_rng(0)
    kind = rng.choice(3, ROWS, p=SHARES)
    high = rng.random(ROWS) < np.array([0.2, 0.5, 0.8])[kind]
    columns = {
        "kind": pd.Categorical.from_codes(np.where(kind == 2, -1, kind), ["p", "q"]),
        "x": np.where(high, 10 + rng.uniform(-0.1, 0.1, ROWS), np.nan),
        "y": SHIFTS[kind] + 4 * high + rng.normal(size=ROWS),
    }
    return ps.fit(pd.DataFrame(columns), request.param)


def test_causal_values_match_the_truth(features):
    def value(kind, high, y, present):
        kinds = np.eye(3)[kind] if 0 in present else SHARES
        chance = high if 1 in present else kinds @ [0.2, 0.5, 0.8]
        return (y if 2 in present else kinds @ SHIFTS + 4 * chance) + 2 * chance

    rows = pd.DataFrame({"kind": ["q", None], "x": [10, np.nan], "y": [1.0, -2.0]})
    truth = [brute_force(lambda s, r=r: value(*r, s), 3) for r in [(1, 1, 1), (2, 0, -2)]]
    graph = ps.ChainGraph([["kind"], ["x"], ["y"]])
    explainer = ps.Explainer(lambda X: X["y"] + 2 * X["x"].notna(), features, graph)
    assert_within_posterior(explainer(rows, draws=40, samples=1024), truth, 0.15)


def test_a_category_selects_its_rows_and_their_standard_error(features):
    sample = conditional(features)
    observed = features.schema.frame(features.training.matrix.T).query("kind == 'q'")["y"]
    assert abs(sample({"kind": "q"})["y"].mean() - observed.mean()) < observed.sem() / 4
    fixed = features.plug_in().smoothing
    draws = (draw._replace(smoothing=fixed) for draw in each_draw(features, 200))
    means = [sample({"kind": "q"}, draw)["y"].mean() for draw in draws]
    assert abs(np.std(means) / observed.sem() - 1) < 4 / np.sqrt(2 * 200)
