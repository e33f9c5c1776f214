"""What must be exactly zero, and errors that must not count what is not random."""

import networkx as nx
import numpy as np
import pytest

import probshap as ps

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(200, 3)) + RNG.normal(size=(200, 1))


def test_a_column_that_the_model_never_reads_has_no_direct_part():
    explainer = ps.Explainer(
        lambda X: X[:, 1] * X[:, 2], ps.fit(TABLE, "gaussian"), kind="conditional"
    )
    result = explainer(TABLE[:2] + 1, decompose=True, posterior=False)
    np.testing.assert_allclose(result.direct.values[:, 0], 0, atol=1e-12)
    assert (np.abs(result.indirect.values[:, 0]) > 10 * result.indirect.mc_error[:, 0]).all()


def test_a_constant_in_a_sparse_order_gets_zero_and_still_shapes_the_orders():
    table = np.c_[np.full(len(TABLE), 2.0), TABLE]
    graph = ps.ChainGraph.from_graph(nx.DiGraph([(0, 1), (2, 3)]))
    explainer = ps.Explainer(
        lambda X: X[:, 1] * X[:, 2], table, graph, kind="marginal", asymmetric=True
    )
    row, (_, a, b, _) = np.array([2.0, 3, 4, 5]), table.T
    values = explainer(row, posterior=False).values[0]
    # Of the six allowed orders, one has column 1 before column 2.
    first = (3 * b).mean() - (a * b).mean()
    expected = first / 6 + (12 - (4 * a).mean()) * 5 / 6
    assert values[0] == values[3] == 0
    assert values[1] == pytest.approx(expected)


@pytest.mark.parametrize("posterior", [True, False])
def test_the_error_leaves_out_models_that_are_all_used_equally_often(posterior):
    # Slopes of mean zero gain nothing from a centred bootstrap, which the error does not count on.
    models = ps.PredictorDraws([lambda X, k=k: k * X[:, 0] for k in (-3, -1, 1, 3)])
    results = [
        ps.Explainer(models, TABLE, kind="marginal", seed=seed)(TABLE[0] + 2, posterior=posterior)
        for seed in range(30)
    ]
    spread = np.std([result.values[0, 0] for result in results], ddof=1)
    stated = np.mean([result.mc_error[0, 0] for result in results])
    # The sd of 30 values has a relative error of 13%.
    assert stated == pytest.approx(spread, rel=4 * 0.13, abs=1e-12)
