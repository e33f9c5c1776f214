import numpy as np
import pytest

import probshap as ps
from tests.truth import Quadratic, brute_force, intervened_moments, random_normal, rms

pytestmark = pytest.mark.slow


def test_intervals_cover_the_truth_as_often_as_they_claim():
    ordering, flags, covered = [[0], [1, 2], [3]], [False, True, False], []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        (mean, cov), f = random_normal(rng, 4), Quadratic(rng, 4)
        rows, train = np.split(rng.multivariate_normal(mean, cov, 202), [2])
        explainer = ps.Explainer(
            f, ps.fit(train, "gaussian"), ps.ChainGraph(ordering, flags), seed=seed
        )
        table = explainer(rows).summary()

        def value(present, mean=mean, cov=cov, f=f, rows=rows):
            each = (intervened_moments(mean, cov, ordering, flags, row, present) for row in rows)
            return [f.mean(*moments) for moments in each]

        truth = brute_force(value, 4).T.ravel()
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    print(f"coverage: {np.mean(covered):.3f}")
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize("asymmetric", [False, True])
def test_sampled_coalitions_err_as_much_as_mc_error_says(asymmetric):
    rng = np.random.default_rng(0)
    features, hidden = ps.Gaussian(*random_normal(rng, 12)), rng.normal(size=(12, 4)) / 2
    graph, X = ps.ChainGraph([[0], range(1, 12)], False), rng.normal(size=(8, 12))

    def explain(seed, **effort):
        def model(X):
            return np.tanh(X @ hidden).sum(axis=1)

        explainer = ps.Explainer(model, features, graph, asymmetric=asymmetric, seed=seed)
        return explainer(X, posterior=False, decompose=True, **effort)

    exact = explain(0, samples=64)
    results = [explain(seed, samples=128, max_coalitions=200) for seed in range(1, 13)]
    for part in (lambda r: r, lambda r: r.direct, lambda r: r.indirect):
        errors = rms([part(r).values - part(exact).values for r in results])
        ratio = errors / rms([part(r).mc_error for r in results])
        print(f"error / mc_error: {ratio:.2f}")
        assert 0.7 < ratio < 1.4
