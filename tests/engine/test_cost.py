import time
import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import probshap as ps
from probshap.engine import outcome


def test_the_cost_counts_the_predictions_that_a_call_makes(model, explainer, table):
    cost = explainer.cost(table[:5], decompose=True)
    model.samples = 0
    explainer(table[:5], decompose=True)
    assert model.samples == cost.predictions + 5
    assert cost.seconds > 0


def test_a_job_past_the_limit_is_refused_before_it_starts(model, explainer, table):
    model.fail_after = 1000
    with pytest.raises(ValueError, match=r"limit is 1e\+12. Lower `samples`"):
        explainer(table, samples=2**22, draws=1000)


@pytest.mark.long
def test_working_memory_does_not_grow_with_the_rows(model):
    table = np.random.default_rng(0).normal(size=(4500, 25))
    explainer = ps.Explainer(model, table[:8], kind="marginal")
    peaks = []
    for rows in (600, 4500):  # Both are enough to keep all threads busy.
        tracemalloc.start()
        result = explainer(table[:rows], posterior=False, max_coalitions=200)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        peaks.append(peak - held)
    assert len(result) == 4500
    assert peaks[1] < 1.3 * peaks[0]


def test_draws_that_do_not_fit_go_to_disk_unchanged(model, table, monkeypatch):
    explainer = ps.Explainer(model, table, kind="marginal")
    in_memory = explainer(table[:9])
    monkeypatch.setattr(outcome, "DRAWS_IN_MEMORY", 1000)
    on_disk = explainer(table[:9])
    assert isinstance(on_disk.draw_array, np.memmap)
    assert on_disk.summary().equals(in_memory.summary())


def test_features_that_trees_never_split_on_cost_nothing():
    table = np.random.default_rng(0).normal(size=(100, 30))
    trees = GradientBoostingRegressor(n_estimators=3, max_depth=1).fit(table, table[:, 4])
    result = ps.Explainer(trees, table, kind="marginal")(table[:2])
    assert result.settings["coalitions"] == 2
    assert not np.delete(result.draw_array, 4, axis=2).any()


def test_a_slow_predictor_is_called_in_small_batches_and_shows_progress(table, capsys):
    sizes = []

    def slow(X):
        sizes.append(len(X))
        time.sleep(0.6 * (len(X) > 256))
        return X[:, 0]

    ps.Explainer(slow, table, kind="marginal")(table[0], progress=True)
    assert max(sizes) <= 512
    assert "Explaining" in capsys.readouterr().err
