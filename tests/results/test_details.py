"""Parts through mediators, interaction values and counterfactuals, from made-up outcomes."""

import pickle

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.results import samples
from tests.results.samples import CLASSES, LONG, MATH

MEDIATORS = {MATH: [MATH], ("group", 1): ["job", "_bmi"]}


def saved(result, folder):
    result.save(folder / "result.nc")
    return ps.load(folder / "result.nc")


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("outputs", [(None,), CLASSES])
def test_each_quantity_of_the_outcome_reaches_its_place(outputs, decomposed):
    result = samples.detailed(None, MEDIATORS, outputs, decomposed)
    _, matrices, parts = samples.detailed_draws(result.table, MEDIATORS, len(outputs))
    last = result.for_output(outputs[-1])
    np.testing.assert_allclose(last.interactions.draws, matrices[:, -1].swapaxes(0, 1))
    np.testing.assert_allclose(last.interactions.sd, matrices[:, -1].std(axis=1, ddof=1))
    np.testing.assert_allclose(result.interactions.values.sum(axis=2), result.values, atol=1e-12)
    assert list(result.through) == list(MEDIATORS)
    for k, part in enumerate(last.through.values()):
        np.testing.assert_allclose(part.draws, parts[:, -1, :, k].swapaxes(0, 1))
        assert not part.base_values.any()
        np.testing.assert_allclose(part.values.sum(axis=1), part.predictions)


@pytest.mark.parametrize("outputs", [(None,), CLASSES])
def test_details_survive_selection_pickling_and_saving(outputs, tmp_path):
    result = samples.detailed(None, MEDIATORS, outputs)
    rows = result.take([3, 1])
    for copy in (rows, pickle.loads(pickle.dumps(rows)), saved(rows, tmp_path)):
        np.testing.assert_array_equal(copy.interactions.values, result.interactions.values[[3, 1]])
        for name, part in result.through.items():
            np.testing.assert_array_equal(copy.through[name].draws, part.draws[:, [3, 1]])
    part = saved(result.through[MATH], tmp_path)
    pd.testing.assert_frame_equal(part.summary(), result.through[MATH].summary())
    posterior = result.to_datatree().posterior
    assert posterior["through"].mediator.values.tolist() == list(MEDIATORS)
    assert posterior["interaction"].pair.values[1] == (LONG, MATH)


def test_details_that_were_not_computed_name_their_option():
    for result in (samples.plug_in(), samples.detailed(decomposed=True).direct):
        with pytest.raises(ValueError, match="through="):
            result.through  # noqa: B018
        with pytest.raises(ValueError, match="interactions=True"):
            result.interactions  # noqa: B018
    with pytest.raises(KeyError, match="'job'"):
        samples.detailed().through["jobs"]


def test_the_tables_of_interactions_hold_the_matrices_entries():
    found = samples.detailed(error=0.0).interactions
    summary, day = found.summary(), found.explanation.table.index[2]
    np.testing.assert_array_equal(summary["mean"], found.values.ravel())
    assert summary.loc[day, "job", MATH].equals(summary.loc[day, MATH, "job"])
    ranked = found.importance(population=False)
    assert (len(ranked), ranked.index[0], ranked.index.names) == (
        21,
        (LONG, MATH),
        ["feature", "other"],
    )
    sizes = np.abs(found.draws.sel(feature=LONG, other=MATH).values).mean(axis=1)
    np.testing.assert_allclose(ranked.iloc[0][["mean", "sd"]], [sizes.mean(), sizes.std(ddof=1)])
    assert len(found.importance(diagonal=True, by="smoker")) == 2 * 28


@pytest.mark.parametrize("outputs", [(None,), CLASSES])
def test_a_counterfactual_gives_differences_and_survives_saving(outputs, tmp_path):
    result = samples.counterfactual(outputs)
    summary = result.for_output(outputs[-1]).summary()
    np.testing.assert_allclose(summary["difference"], -2 * result.factual["smoker"], atol=1e-12)
    np.testing.assert_allclose(
        summary["difference_upper"], summary["upper"] - summary["factual"], atol=1e-12
    )
    rows = result.take([4, 2])
    for copy in (saved(rows, tmp_path), pickle.loads(pickle.dumps(rows))):
        pd.testing.assert_frame_equal(copy.summary(), rows.summary())
        pd.testing.assert_frame_equal(copy.table, result.table.iloc[[4, 2]])
        pd.testing.assert_frame_equal(copy.factual, result.factual.iloc[[4, 2]])
        np.testing.assert_array_equal(copy.draws, result.draws[:, [4, 2]])
        assert copy.changes == {"smoker": False}
