"""What a fitted model shows of itself: checks, tables, plots and files."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest

import probshap as ps
from tests.mechanisms.helpers import along, unrelated

GRAPH = ps.ChainGraph([["town", "a"], ["b"], ["flag"]], confounding=True)


def towns(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"town": rng.choice(["p", "q", "$r$"], rows), "a": rng.normal(size=rows)})
    table["b"] = table["a"] ** 2 + (table["town"] == "p") + rng.normal(0, 0.5, rows)
    return table.assign(flag=table["b"] + rng.logistic(size=rows) > 1)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_the_summary_names_the_terms_that_made_the_data():
    terms = along(towns(), GRAPH).summary().loc[("b", "mean")]
    strongest = terms["chi_squared"].nlargest(2).index
    assert set(strongest) == {"curve(a)", "levels(town)"}
    assert terms.loc["curve(a)", "inclusion"] == 0.6
    assert terms.index[0] == "intercept"


@pytest.mark.long
def test_cross_validation_fails_a_lost_dependence_and_passes_a_large_sample():
    rng = np.random.default_rng(0)
    curved = unrelated(rng, 20_000, 2).assign(c=rng.normal(size=20_000))
    lost = ps.fit(curved[:2000], "copula").check()
    assert lost["ok"].to_dict() | {"z00": None} == {"z00": None, "z01": False, "c": True}
    assert lost.loc["z01", "missed"] > 0.3
    kept = ps.fit(curved).check(max_rows=4000)
    assert kept["ok"].all()
    assert (kept["rows"] == 4000).all()


@pytest.mark.long
def test_a_check_along_a_graph_uses_each_columns_parents():
    table = along(towns(), GRAPH).check()
    assert table["ok"].all()
    assert abs(table.loc["town", "skill"]) < 0.05
    assert table.loc["b", "skill"] > 0.5


@pytest.mark.long
def test_the_plot_draws_the_true_curve_within_its_band():
    figure = along(towns(), GRAPH).plot("b")
    ax = next(ax for ax in figure.axes if ax.get_xlabel() == "a")
    x, y = ax.lines[0].get_data()
    inner = np.abs(x) < 1.5
    assert np.ptp(y[inner] - x[inner] ** 2) < 0.3
    figure.canvas.draw()
    plt.close(figure)


@pytest.mark.parametrize("kind", ["pandas", "polars", "array"])
@pytest.mark.parametrize("family", ["auto", "gaussian"])
def test_a_saved_model_loads_as_the_same_model(tmp_path, kind, family):
    table = towns(100) if family == "auto" and kind != "array" else towns(100)[["a", "b"]]
    table = {
        "pandas": table,
        "polars": pl.DataFrame(table.to_dict("list")),
        "array": table.to_numpy(),
    }[kind]
    clusters = np.arange(100) // 5 if family == "auto" else None
    features = ps.fit(table, family, weights=np.arange(100) % 3 + 1, clusters=clusters, seed=3)
    features.save(tmp_path / "model.nc")
    loaded = ps.load(tmp_path / "model.nc")
    assert (loaded.schema, loaded.notes) == (features.schema, features.notes)
    np.testing.assert_equal(loaded.draws(3, 0), features.draws(3, 0))


def test_a_saved_model_asks_for_its_stated_mechanisms(tmp_path):
    table, stated = towns(100).eval("c = a + b"), {"c": lambda x: x["a"] + x["b"]}
    ps.fit(table, mechanisms=stated).save(tmp_path / "model.nc")
    with pytest.raises(ValueError, match=r"`mechanisms` for 'c'"):
        ps.load(tmp_path / "model.nc")
    loaded = ps.load(tmp_path / "model.nc", mechanisms=stated)
    assert loaded.member(loaded.schema.position["c"])[1].declared.reads == (0, 1)


def test_a_damaged_model_is_refused(tmp_path):
    ps.fit(towns(2000)).save(path := tmp_path / "model.nc")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        ps.load(path)
