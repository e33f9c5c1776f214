"""The shortcuts for wide tables give what the plain way gives."""

import jax
import numpy as np
import pytest

import probshap as ps
from probshap.common.precision import float64
from probshap.estimands import cases
from probshap.families import Query, Step
from probshap.families.normal import draw_normal
from probshap.programs import ChainProgram, FamilyProgram, NormalProgram
from tests.truth import random_normal


@pytest.mark.parametrize("size", [5, 40])
def test_a_large_or_small_component_has_the_closed_form_conditional(size):
    rng = np.random.default_rng(size)
    mean, cov = random_normal(rng, size)
    fixed, row = np.arange(size) % 3 == 1, rng.normal(size=size)
    query = Query(Step(tuple(range(size))), np.zeros(0), row * fixed, fixed, size, ~fixed)
    with float64():
        draw = jax.jit(jax.vmap(lambda u: draw_normal(mean, cov, query, u)))
        unit = jax.scipy.special.ndtr(np.vstack([np.zeros(size), np.eye(size)]))
        centre, *moved = np.asarray(draw(unit))[:, ~fixed]
    gain = np.linalg.solve(cov[fixed][:, fixed], cov[fixed][:, ~fixed]).T
    root = np.transpose(moved - centre)
    np.testing.assert_allclose(centre, mean[~fixed] + gain @ (row - mean)[fixed], atol=1e-9)
    left = cov[~fixed][:, ~fixed] - gain @ cov[fixed][:, ~fixed]
    np.testing.assert_allclose(root @ root.T, left, atol=1e-9)


@pytest.mark.long
def test_blocks_hold_the_samples_of_the_numpyro_program(monkeypatch):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(300, 12)) + rng.normal(size=(300, 1)) + 1e6
    graph = ps.ChainGraph([[7, 0, 3], [1, 2, 11, 5], [4, 6, 8, 9, 10]], [False, True, False])
    features, results = ps.fit(table, "gaussian"), []
    monkeypatch.setattr(NormalProgram, "fewest_per_draw", ChainProgram.fewest_per_draw)
    for program in (NormalProgram, FamilyProgram, ChainProgram):
        monkeypatch.setattr(cases, "NormalProgram", program)
        explainer = ps.Explainer(lambda X: np.sin(X).prod(axis=1) + X[:, 4], features, graph)
        results.append(explainer(table[:3], draws=2, max_coalitions=100))
    for other in results[1:]:
        np.testing.assert_allclose(other.draws, results[0].draws, atol=1e-7)
