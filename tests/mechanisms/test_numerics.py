"""The fast linear algebra of a fit, against the plain formulas."""

from copy import deepcopy

import numpy as np
import pytest
from scipy import sparse

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.design import DesignMatrix
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Binary, Ordinal
from probshap.families.mechanisms.shrinkage import TermPrior, invert, sweep


def test_a_partly_sparse_design_gives_the_products_of_the_dense_matrix():
    rng, rows = np.random.default_rng(0), np.arange(0, 300, 2)
    town, job = (
        Input(j + 1, j, rng.integers(levels, size=300) * 1.0, levels).bases["levels"]
        for j, levels in enumerate([9, 7])
    )
    age = Input(3, 2, rng.normal(size=300)).bases
    terms = [(town,), (age["linear"],), (job, age["curve"]), (age["curve"],), (town, job), (job,)]
    design = DesignMatrix.of(terms[:3], rows, 150).joined(DesignMatrix.of(terms[3:], rows, 150))
    kept = np.repeat([False, True, True, True, False, True], list(map(tm.width, terms)))
    whole, weights = tm.design(terms, rows, 150), rng.random((4, 150))
    for fast, matrix in ((design, whole), (design.take(kept), whole[kept])):
        assert 0 < fast.is_sparse.sum() < len(fast)
        inner = np.cov(rng.normal(size=(len(matrix), 200)))
        pairs = [
            (fast.combine(inner[0]), inner[0] @ matrix),
            (fast.sums(weights), weights @ matrix.T),
            (fast.sums(sparse.csr_array(weights)), weights @ matrix.T),
            (fast.gram(weights[0]), matrix * weights[0] @ matrix.T),
            (fast.quadratic_forms(inner), np.diag(matrix.T @ inner @ matrix)),
            (fast.squares(), np.square(matrix).sum(axis=1)),
        ]
        for found, expected in pairs:
            np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_sweep_returns_the_posterior_under_the_priors_that_it_leaves():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10)) + rng.normal(size=(200, 1))
    information, score = X.T @ X, X.T @ (X[:, 1] - X[:, 3] + rng.normal(size=200))
    priors, widths = [TermPrior(0.5, 0.2) for _ in range(4)], [1, 3, 1, 4]
    spans, before = [slice(1, 2), slice(2, 5), slice(5, 6), slice(6, 10)], deepcopy(priors)

    def precision(priors):
        return information + np.diag([0, *np.repeat([p.precision for p in priors], widths)])

    covariance = invert(precision(priors))
    mean, variances = sweep(covariance, covariance @ score, priors, spans, (1e-3, 1.0))
    assert priors[0].chi_squared > 50 > priors[3].chi_squared
    assert priors[3].variance < before[3].variance / 100
    np.testing.assert_allclose(mean, np.linalg.solve(precision(priors), score), atol=1e-8)
    np.testing.assert_allclose(variances, np.diag(np.linalg.inv(precision(priors))), rtol=1e-6)


@pytest.mark.parametrize("logistic", [True, False])
def test_the_binary_likelihood_is_the_ordinal_one(logistic):
    rng = np.random.default_rng(0)
    data = rng.integers(2, size=100), rng.random(100), logistic
    point = np.array([0.4]), rng.normal(0, 5, 100)
    assert Binary(*data).value(*point) == pytest.approx(Ordinal(*data).value(*point))
    both = Binary(*data).derivatives(*point), Ordinal(*data).derivatives(*point)
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
