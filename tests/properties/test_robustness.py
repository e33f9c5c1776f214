"""Failing predictors, threads and changed tables leave an explainer's results as they were."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import probshap as ps

GRAPH = ps.ChainGraph([["a"], ["b", "c"]], confounding=False)
QUICK = {"draws": 8, "samples": 16, "progress": False}
FAMILIES = [None, "gaussian", pytest.param("auto", marks=pytest.mark.long)]


def f(X):
    return np.tanh(X["a"] * X["b"] * X["c"]) + X["a"]


def table():
    rng = np.random.default_rng(0)
    cells = np.exp((rng.normal(size=(100, 3)) + rng.normal(size=(100, 1))) / 2)
    return pd.DataFrame(cells, columns=list("abc"))


def make(family, model=f):
    if family is None:
        return ps.Explainer(model, table(), kind="marginal")
    return ps.Explainer(model, table() if family == "auto" else ps.fit(table(), family), GRAPH)


def together(*calls):
    """Each call's result, from threads that start at the same moment."""
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(), call())[1], calls))


@pytest.mark.parametrize("family", FAMILIES)
def test_an_explainer_is_sound_after_its_predictor_fails_at_any_call(family):
    calls, failing = [], {}

    def model(X):
        calls.append(1)
        if len(calls) in failing:
            raise failing[len(calls)]("the predictor broke")
        return f(X)

    explainer, rows = make(family, model), table()[:3]
    other = make(family, model)
    calls.clear()
    expected = other(rows, decompose=True, **QUICK)
    for call in range(1, len(calls)):
        calls.clear()
        failing = {call: [RuntimeError, KeyboardInterrupt][call % 2]}
        with pytest.raises(failing[call], match="the predictor broke"):
            explainer(rows, decompose=True, **QUICK)
    assert failing
    failing = {}
    found = explainer(rows, decompose=True, **QUICK)
    np.testing.assert_allclose(found.direct.draw_array, expected.direct.draw_array, 0, 1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_threads_may_make_an_explainers_first_calls(family):
    shared, alone, rows = make(family), make(family), table()[:3]
    efforts = [QUICK, QUICK, QUICK | {"draws": 12}]
    found = together(*(lambda own=own: shared(rows, **own) for own in efforts))
    for result, own in zip(found, efforts, strict=True):
        np.testing.assert_allclose(result.draw_array, alone(rows, **own).draw_array, 0, 1e-12)


@pytest.mark.long
def test_threads_may_share_a_result_and_a_file(tmp_path):
    shared, alone = (make("gaussian")(table()[:3], **QUICK) for _ in range(2))
    uses = [lambda: shared.extrapolation, shared.summary, lambda: shared.save(tmp_path / "r.nc")]
    found, saved = together(*uses, *uses), ps.load(tmp_path / "r.nc")
    for extrapolation, summary in [found[:2], found[3:5], (saved.extrapolation, saved.summary())]:
        pd.testing.assert_series_equal(extrapolation, alone.extrapolation)
        pd.testing.assert_frame_equal(summary, alone.summary())
    assert [path.name for path in tmp_path.iterdir()] == ["r.nc"]


def test_threads_may_share_a_checkpoint(tmp_path):
    explainer = make(None)
    found = together(*[lambda: explainer(table()[:16], checkpoint=tmp_path / "run")] * 3)
    for result in found:
        np.testing.assert_allclose(result.draw_array, explainer(table()[:16]).draw_array, 0, 1e-12)


@pytest.mark.parametrize(
    "view",
    [
        lambda cells: cells,
        lambda cells: pd.DataFrame(cells, copy=False),
        lambda cells: pl.DataFrame(dict(zip("abc", cells.T, strict=True))),
    ],
    ids=["array", "pandas", "polars"],
)
def test_changing_the_tables_afterwards_changes_nothing(view):
    cells = np.array(table(), order="F")
    rows, kept = cells[:3].copy(order="F"), cells[:3].copy()
    explainer = ps.Explainer(lambda X: np.asarray(X).prod(axis=1), view(cells), kind="marginal")
    result = explainer(view(rows))
    cells[:], rows[:] = 0, 0
    np.testing.assert_array_equal(result.data, kept)
    np.testing.assert_array_equal(explainer(view(kept)).draw_array, result.draw_array)
