"""A result behaves like any other, and leaves the padding out."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import probshap as ps
from probshap.report.findings import Findings
from probshap.results import load
from probshap.results.sampling import read_sampling
from probshap.sequences import SequenceExplanation, explain_sequences
from tests.sequences.autoregression import linear

QUICK = {"posterior": False, "samples": 1024, "progress": False}


@pytest.fixture(scope="module")
def results(fit, three):
    named = dict(zip(["long", "$x$", "mid"], three, strict=True))
    options = {"draws": 20, "samples": 32, "decompose": True}
    return {
        by: explain_sequences(linear, fit, named, by=by, **options)
        for by in ["running", "feature", "step", "cell"]
    }


@pytest.fixture(params=["running", "feature", "step", "cell"])
def result(request, results):
    return results[request.param]


def axes():
    return Figure().add_subplot()


def test_values_add_up_in_every_draw(result):
    assert isinstance(result, ps.Explanation)
    totals = result.draw_array.sum(axis=2) + result.base_draw_array
    np.testing.assert_allclose(totals - result.predictions, 0, atol=1e-9)
    parts = result.direct.draw_array + result.indirect.draw_array
    np.testing.assert_allclose(parts, result.draw_array, atol=1e-9)


def test_it_is_saved_and_loaded_whole(result, tmp_path):
    result.save(tmp_path / "result.nc")
    for again in (load(tmp_path / "result.nc"), pickle.loads(pickle.dumps(result))):
        assert type(again) is type(again.indirect) is SequenceExplanation
        pd.testing.assert_frame_equal(again.summary(), result.summary())
        pd.testing.assert_frame_equal(again.indirect.to_frame(), result.indirect.to_frame())
        pd.testing.assert_frame_equal(again.table, result.table)
        assert repr(again) == repr(result)


def test_it_has_the_methods_of_any_result(result):
    assert result.to_datatree()["posterior"]["shapley"].shape == (1, 20, *result.values.shape)
    assert len(result.top_reasons(1)) == len(result)
    assert "Predict" in result.steps(result.feature_names[:1])[-1]
    assert "transitions with 1 lag" in result._repr_html_()


def test_summaries_leave_the_padding_out(results):
    result = results["cell"]
    assert result.mask.sum(axis=1).tolist() == [6, 2, 4]
    assert not result.draw_array[:, ~result.mask].any()
    assert len(result.summary()) == 12
    expected = np.abs(result.draw_array[:, [0, 2], result.feature_names.index("b[1]")]).mean()
    assert result.importance().loc["b[1]", "mean"] == pytest.approx(expected)
    assert result.sequence("$x$").feature_names == ["a[0]", "b[0]"]


def test_a_report_leaves_the_padding_out(results):
    result = results["step"]
    found, expected = Findings(result, 0.95, read_sampling(result)), result.importance()
    np.testing.assert_allclose(found.sizes.mean, expected["mean"])
    assert expected.loc["step 2", "mean"] == pytest.approx(
        np.abs(result.draw_array[:, 0, 2]).mean()
    )
    assert found.labels == list(result.prob_more_important()) == list(expected.index)


def test_averages_take_sequences_and_not_steps_as_independent(results):
    running, cell = results["running"], results["cell"]
    assert running.importance().equals(running.importance(clusters="sequence"))
    assert cell.by_step.owners.tolist() == running.owners.tolist() == [0, 0, 0, 1, 2, 2]
    gap = cell.predictions[0] - cell.predictions[1:].mean() - cell.base_values @ [1, -0.5, -0.5]
    assert cell.contrast(["x", "y", "y"], "x", "y")["mean"].sum() == pytest.approx(gap)
    ax = cell.plot.bar(weights=[1, 0, 0], ax=axes())
    expected = cell.sequence("long").by_step.importance()["mean"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected, rtol=1e-3)


def test_cells_can_be_read_step_by_step(results, three):
    result = results["cell"]
    steps = result.by_step
    assert steps.table.index.equals(results["running"].table.index)
    np.testing.assert_array_equal(steps.data, np.vstack(three))
    np.testing.assert_array_equal(steps.values.ravel(), result.values[result.mask])
    np.testing.assert_allclose(steps.base_values[[0, 3, 4]], result.base_values)
    np.testing.assert_allclose(steps.predictions[[2, 3, 5]], result.predictions)


def test_large_draws_go_to_disk(fit, three, results, monkeypatch):
    monkeypatch.setattr("probshap.engine.outcome.DRAWS_IN_MEMORY", 0)
    result = explain_sequences(linear, fit, three, by="cell", draws=20, samples=32, decompose=True)
    assert isinstance(result.draw_array, np.memmap)
    np.testing.assert_array_equal(result.indirect.draw_array, results["cell"].indirect.draw_array)


def test_a_checkpoint_is_resumed_and_tied_to_its_call(fit, three, tmp_path):
    counts, three = [], three * 4

    def model(batch):
        counts.append(len(batch))
        return linear(batch)

    options = {"by": "step", "checkpoint": tmp_path, **QUICK}
    with ThreadPoolExecutor(2) as pool:
        first = explain_sequences(model, fit, three, executor=pool, **options)
    work, counts[:] = sum(counts), []
    np.testing.assert_array_equal(
        explain_sequences(model, fit, three, **options).values, first.values
    )
    assert sum(counts) < work / 2
    with pytest.raises(ValueError, match="was made with other"):
        explain_sequences(model, fit, three, asymmetric=True, **options)


@pytest.mark.slow
def test_a_tolerance_is_met_by_every_length(fit, three):
    options = {"by": "step", "draws": 20, "samples": 32, "tolerance": 0.01}
    result = explain_sequences(linear, fit, [three[0], three[2]], **options)
    assert result.settings["tolerance_met"]
    for row, real in enumerate(result.mask):
        assert result.mc_error[row].max() <= 0.01 * np.ptp(result.values[row, real])
    np.testing.assert_allclose(result.draw_array.mean(axis=0), result.values, atol=1e-12)


def test_lines_show_the_values_and_their_intervals(results):
    one = results["running"].sequence("long")
    ax = one.plot.lines(ax=axes())
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    table = one.summary().xs(names[0], level="feature")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), table["mean"])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(
        [band.min(), band.max()], [table["lower"].min(), table["upper"].max()]
    )


def test_means_by_step_are_over_the_sequences_that_reach_it(results):
    result = results["step"]
    ax = result.plot.step_means(signed=True, ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.values.sum(axis=0) / [3, 2, 1])


def test_heatmaps_show_values_and_ranks(results):
    result = results["cell"]
    for rank in (False, True):
        ax = result.plot.heatmap("long", rank=rank, ax=axes())
        names = [label.get_text() for label in ax.get_yticklabels()]
        values = result.to_frame().loc["long", names]
        expected = values.abs().rank(axis=1, ascending=False) if rank else values
        np.testing.assert_allclose(ax.collections[1].get_array(), expected.T)


@pytest.mark.parametrize("by", ["running", "step"])
def test_a_beeswarm_has_a_dot_for_each_real_value(by, results):
    ax = results[by].plot.beeswarm(color="step", ax=axes())
    dots = np.concatenate([dots.get_offsets()[:, 0] for dots in ax.collections])
    np.testing.assert_allclose(np.sort(dots), np.sort(results[by].values[results[by].mask]))


def test_plots_of_one_sequence_name_it(results):
    plot = results["running"].plot
    assert plot.force("mid", -1, ax=axes()).get_title().endswith("sequence mid, step 1")
    assert plot.stacked_force("$x$", ax=axes()).get_title().endswith(r"sequence \$x\$")
    labels = results["step"].plot.waterfall("mid", ax=axes()).get_yticklabels()
    assert {label.get_text() for label in labels[1:-1]} == {"step 0", "step 1"}
    with pytest.raises(ValueError, match="Name one from 0 to 1"):
        plot.force("mid", 2)
    with pytest.raises(ValueError, match="`sequence` cannot be 'short'"):
        plot.lines("short")
    with pytest.raises(ValueError, match="have no steps"):
        results["feature"].plot.lines("mid")


@pytest.mark.slow
def test_every_plot_and_the_report_can_be_drawn(result, tmp_path):
    plots = [("bar", ()), ("beeswarm", ()), ("heatmap", ()), ("direct_indirect", ())]
    if result.by != "feature":
        plots += [(name, ("$x$",)) for name in ("force", "lines", "stacked_force", "heatmap")]
    for name, arguments in plots:
        getattr(result.plot, name)(*arguments, ax=axes()).figure.savefig(tmp_path / "plot.png")
    result.report(tmp_path / "report.html", rows=True)
    assert "transitions with 1 lag" in (tmp_path / "report.html").read_text()
