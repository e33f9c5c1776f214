"""Parts through mediators, interaction values and counterfactuals, from made-up outcomes."""

import pickle

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.results import build_counterfactual, build_explanation, preview, tables
from probshap.results.sampling import read_sampling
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


def flat(text):
    return " ".join(str(text).split())


def test_the_mean_difference_of_a_counterfactual_is_weighted():
    result = samples.counterfactual(CLASSES)
    share = result.factual["smoker"].mean()
    np.testing.assert_allclose(result.average()["mean"], -2 * share)
    weights = result.factual["smoker"].astype(float)
    np.testing.assert_allclose(result.for_output("mid").average(weights=weights)["mean"], [-2])


def test_a_second_quantity_pairs_the_difference_with_an_uncertain_predictor():
    table, factual = samples.people(3), np.random.default_rng(0).normal(size=(3, 1, 40))
    draws = np.stack([factual + 1, np.ones_like(factual)], axis=-1)
    outcome = samples.outcome_of(draws, factual.mean(axis=2))
    changes, settings = {MATH: [1.0, 2.0, 3.0]}, samples.counterfactual().settings
    features = table.assign(**changes)
    result = build_counterfactual(outcome, table, features, changes, (None,), settings)
    summary = result.summary()
    np.testing.assert_allclose(summary[["difference_lower", "difference_upper"]], 1)
    assert (summary["upper"] - summary["lower"] > 2).all()
    assert result.take([2]).changes[MATH].tolist() == [3.0]
    assert "set to a value given for each row" in flat(result)


def test_printed_results_state_what_they_assume():
    result = samples.detailed(None, MEDIATORS)
    assert "keeps its noise" not in flat(result)
    assert f"the parts `.through` {MATH} and group, 1" in flat(result)
    for text in (result.through, result.through[MATH], result.through[MATH]._repr_html_()):
        assert "a row keeps its noise when its causes change" in flat(text)
        assert "different mediators overlap" in flat(text)
    assert "a row keeps its noise" in flat(samples.counterfactual())
    assert "half of its Shapley interaction index" in flat(result.interactions)
    for shown in (result.interactions, samples.counterfactual()):
        assert samples.SCRIPT not in shown._repr_html_()


def test_the_tables_of_all_mediators_hold_those_of_each():
    through = samples.detailed(None, MEDIATORS).through
    pd.testing.assert_frame_equal(through.importance().loc[MATH], through[MATH].importance())
    means = np.concatenate([part.values.ravel() for part in through.values()])
    np.testing.assert_array_equal(through.summary()["mean"], means)
    assert through.summary().index.names == ["mediator", "row", "feature"]


@pytest.mark.parametrize("kind", ["marginal", "causal"])
def test_every_text_names_the_reference_rows(kind):
    plain = samples.around(np.ones((6, 2)), kind=kind)
    result = samples.around(np.ones((6, 2)), kind=kind, reference_rows=30, reference_hash="a")
    comparison = ps.compare({"all": plain, "few": result})
    for text in (result, result._repr_html_(), result.methods(), comparison):
        assert "mean prediction of the 30 reference rows" in flat(text)
        assert ("keeps its noise" in flat(text)) == (kind == "causal")
    assert ("Feature distribution" in flat(result)) == (kind == "causal")
    assert "different base values" in flat(comparison)
    assert comparison.summary()["reference_rows"].tolist() == [0, 30]
    assert "reference row" in result.steps(["a"])[0]
    assert "reference" not in flat(plain) + plain.methods()


def test_values_without_coalitions_are_not_said_to_have_any():
    result = samples.around(np.ones((6, 2)), coalitions=0, samples=500)
    for text in (flat(result), result.methods()):
        assert "closed form from the trees and 500 background rows" in text
        assert "coalition" not in text


def test_printing_reads_the_draws_of_only_some_rows(monkeypatch):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(4000, 2))
    result = samples.from_draws(means * (1 + 0.015 * rng.normal(size=(50, 1, 2))))
    sampling, exact = read_sampling(result), result.importance().sort_index()
    monkeypatch.setattr(preview, "NUMBERS_READ", 40_000)
    read, blocks = [], tables.blocks
    monkeypatch.setattr(tables, "blocks", lambda draws: read.append(draws.size) or blocks(draws))
    assert "draws of 400 rows" in result._repr_html_()
    assert "Variance of the importances" in repr(result)
    quick = preview.importance(result, sampling).columns(0.95)
    assert max(read) == 40_000
    np.testing.assert_allclose(quick["mean"], exact["mean"])
    # The mean size of 400 normal numbers has a relative standard error of 3.8%.
    np.testing.assert_allclose(quick["sd"], exact["sd"], rtol=3 * 0.038)


def test_draws_on_disk_are_not_copied(tmp_path):
    table = samples.people(5).iloc[:, :2]
    draws = np.memmap(tmp_path / "draws", float, "w+", shape=(5, 2, 10, 3 + 3 + 2))
    players, settings = {name: [name] for name in table}, samples.plug_in().settings
    outcome = samples.outcome_of(draws, np.zeros((5, 2)))
    result = build_explanation(
        outcome, table, players, (0, 1), settings, interactions=True, mediators={MATH: [MATH]}
    )
    some = result.take(slice(1, 4)).for_output(1)
    for part in (some.through[MATH], some.interactions.pairs):
        assert np.shares_memory(part.draw_array, draws)


def test_a_large_graph_is_printed_by_its_size():
    names = [f"column {j}" for j in range(60)]
    result = samples.around(np.ones((2, 60)), names=names)
    wide = samples.with_graph(result, ps.ChainGraph([names[:20], names[20:]], confounding=True))
    assert "Graph: 60 features in 2 components" in flat(wide)
    assert "column 59" not in flat(wide)
    assert "{job} > {_bmi}" in flat(samples.detailed())
