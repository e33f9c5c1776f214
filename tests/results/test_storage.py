import dataclasses
import datetime
import decimal
import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import probshap as ps
from probshap.results import datatree, json_encoding, storage, tables
from tests.results.samples import (
    CLASSES,
    Classifier,
    around,
    causal,
    classes,
    from_draws,
    people,
    plug_in,
    with_arrays,
)

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
VERSION_1 = FORMAT_1 / "classes.nc"

COLUMNS = {
    "float32": np.array([1.5, np.nan, 3], dtype=np.float32),
    "int8": np.array([1, -2, 3], dtype=np.int8),
    "bool": np.array([True, False, True]),
    "Int64": pd.array([2**60 + 1, None, 3], dtype="Int64"),
    "Float32": pd.array([0.1, None, 3], dtype="Float32"),
    "boolean": pd.array([True, None, False], dtype="boolean"),
    "str": pd.array(["é\0", None, "nan"], dtype=json_encoding.TEXT),
    "string": pd.array(["a", None, ""], dtype="string"),
    "arrow": pd.array([1, None, 3], dtype="int32[pyarrow]"),
    "ordered": pd.Categorical(["lo", None, "hi"], ["lo", "mid", "hi"], ordered=True),
    "cut": pd.cut([1.0, 5.0, 9.0], [0, 3, 10]),
    "objects": np.array(["a", 1, None], dtype=object),
    "text objects": np.array(["a", "b", np.nan], dtype=object),
}
INDEXES = {
    "range": pd.RangeIndex(10, 4, -2),
    "repeated": pd.Index(["a/b", "a/b", "日本"], name="id"),
    "mixed": pd.Index([1, "1", (2, "x")], tupleize_cols=False),
    "zoned": pd.date_range("2020-10-25", periods=3, freq="h", tz="Europe/Oslo"),
    "utc": pd.date_range("2020-10-25", periods=3, freq="h", tz="UTC"),
    "offset": pd.to_datetime(["2020-01-01T00:00+05:30", None, "2020-01-03T00:00+05:30"]),
    "times": pd.Index(np.array(["2020-01-01", "NaT", "1500-01-03"], "datetime64[us]")),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "durations": pd.to_timedelta([1, 2, 3], unit="s"),
    "dates": pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
    "levels": pd.MultiIndex.from_arrays([["a", "a", "b"], [0, 1, 0]], names=["who", "step"]),
    "categories": pd.CategoricalIndex(["x", "y", "x"]),
    "flags": pd.Index([True, False, True]),
}
if not pd.__version__.startswith("2."):  # pandas 2 cannot make such an index with dateutil 4.
    zone = "dateutil/Europe/Oslo"
    INDEXES["dateutil"] = pd.date_range("2020-10-25", periods=3, freq="h", tz=zone)


def assert_same(found, expected):
    if isinstance(expected, ps.Explanation):
        assert type(found) is type(expected)
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, xr.DataTree):
        xr.testing.assert_identical(found, expected)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True, check_index_type=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected


def round_trip(result, folder):
    result.save(folder / "result.nc")
    return ps.load(folder / "result.nc")


def with_extras():
    result = causal()
    return with_arrays(
        result,
        predictor_share=np.full_like(result.values, 0.25),
        diagnostics=pd.DataFrame({"r_hat": 1.01}, result.table.index),
        extrapolation=pd.Series(0.5, result.feature_names, name="extrapolation"),
    )


@pytest.mark.parametrize("make", [classes, plug_in, with_extras, lambda: classes().indirect])
def test_a_round_trip_keeps_every_field(make, tmp_path):
    assert_same(round_trip(make(), tmp_path), make())


def test_a_round_trip_keeps_dtypes_and_names_that_are_not_text(tmp_path):
    table = pd.DataFrame({k: pd.Series(cells, dtype=cells.dtype) for k, cells in COLUMNS.items()})
    table.columns = pd.Index([0, "0", ("a", 1), *table.columns[3:]], tupleize_cols=False)
    result = around(np.ones(table.shape), table=table, odd={(1, 2): decimal.Decimal("0.1")})
    assert_same(round_trip(result, tmp_path), result)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_round_trip_keeps_the_index(index, tmp_path):
    result = around(np.ones((3, 1)), table=pd.DataFrame({"a": [1.0, 2.0, 3.0]}, index))
    again = round_trip(result, tmp_path)
    assert_same(again, result)
    assert len(again.summary()) == again.draws.sizes["row"] == 3
    assert az.from_netcdf(tmp_path / "result.nc").posterior.sizes["row"] == 3
    table = az.summary(result.to_datatree(), var_names="shapley", kind="stats")
    np.testing.assert_allclose(table["mean"].astype(float), 1)


def test_arviz_opens_the_file(tmp_path):
    classes().save(tmp_path / "result.nc")
    tree = az.from_netcdf(tmp_path / "result.nc")
    assert tree.posterior["shapley"].equals(classes().to_datatree().posterior["shapley"])
    assert tree.attrs["probshap_format"] == storage.FORMAT
    assert json.loads(tree.attrs["settings"])["kind"] == "marginal"
    assert json.loads(tree.attrs["versions"])["numpy"] == np.__version__


def test_a_version_1_file_still_loads():
    """It holds the first three rows of `people()`, explained as in `classes()` with 20 draws."""
    result = ps.load(VERSION_1)
    table = people()[:3]  # With the dtypes that pandas 3 gives it, as in the file.
    table.index, table.columns = table.index.as_unit("us"), table.columns.astype(json_encoding.TEXT)
    jobs = pd.CategoricalDtype(table["job"].cat.categories.astype(json_encoding.TEXT))
    pd.testing.assert_frame_equal(result.table, table.astype({"job": object}).astype({"job": jobs}))
    assert (result.outputs, result.players["health"]) == (CLASSES, ["_bmi", "smoker"])
    expected = Classifier().predict_proba(result.table)
    totals = result.direct.draws.sum("feature") + result.base_draws
    np.testing.assert_allclose(totals, np.broadcast_to(expected, (20, 3, 3)))
    assert "Symmetric marginal" in repr(result)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}")
        for folder in (FORMAT_1, FORMAT_2)
        for name in expected_in(folder)
    ],
)
def test_files_of_earlier_releases_open_whole(folder, name, tmp_path):
    """Those releases wrote the files, and each array's shape and position-weighted sum."""
    expected = expected_in(folder)[name]
    result = ps.load(folder / f"{name}.nc")
    assert not result.mediators
    assert not result.has_interactions
    assert type(result).__name__ == expected.pop("class")
    assert (result.direct is not None) == ("direct" in expected)
    for part, fields in expected.items():
        found = result if part == "total" else getattr(result, part)
        assert found.settings == fields.pop("settings")
        for field, figures in fields.items():
            assert (getattr(found, field) is None) == (figures is None), field
            if figures is not None:
                array = np.asarray(getattr(found, field), float)
                total = np.nansum(array.ravel() * np.arange(1, array.size + 1))
                assert [list(array.shape), total] == [figures[0], pytest.approx(figures[1])]
    assert "Shapley values" in repr(result)
    assert_same(round_trip(result, tmp_path), result)


@pytest.mark.long
def test_sequences_keep_their_class_in_a_process_that_only_loads():
    code = "import sys, probshap as ps; print(type(ps.load(sys.argv[1])).__name__)"
    command = [sys.executable, "-c", code, FORMAT_1 / "sequences_cell.nc"]
    assert subprocess.check_output(command, text=True).strip() == "SequenceExplanation"


def test_a_further_variable_is_selected_and_saved_by_its_dimensions(tmp_path):
    result, dims = classes(), ("draw", "row", "mediator", "output")
    numbers = np.random.default_rng(0).normal(size=(100, 40, 2, 3))
    variables = datatree.variables(result.tree) | {"posterior/further": (dims, numbers)}
    result = round_trip(replace(result, tree=datatree.make_tree(variables)), tmp_path)
    found = result.take([3, 1]).for_output("high").to_datatree()["posterior/further"]
    np.testing.assert_array_equal(found[0], numbers[..., 2][:, [3, 1]])


def test_a_sensitivity_saves_and_loads(tmp_path):
    cases = ps.Sensitivity({"own": causal(), "a/b": classes().for_output("mid")})
    again = round_trip(cases, tmp_path)
    assert list(again.results) == ["own", "a/b"]
    for label, result in cases.results.items():
        assert_same(again.results[label], result)
    assert_same(again.summary(), cases.summary())
    opened = xr.open_datatree(tmp_path / "result.nc")
    np.testing.assert_array_equal(opened["case_1/estimate/shapley"], causal().values)


def test_large_draws_are_never_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("probshap.engine.outcome.DRAWS_IN_MEMORY", 2**20)
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 2**15)
    draws = np.random.default_rng(0).normal(size=(200, 1000, 10))
    np.save(tmp_path / "draws.npy", draws)
    result = from_draws(np.load(tmp_path / "draws.npy", mmap_mode="r"))
    round_trip(plug_in(), tmp_path)
    classes().summary()
    tracemalloc.start()
    again = round_trip(result, tmp_path)
    for use in (again.summary, again.importance, again.top_reasons, again.prob_positive):
        use()
    ps.compare({"a": result, "b": again}).differences()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < draws.nbytes / 3
    assert not again.draw_array.flags.writeable
    assert np.array_equal(again.draw_array, draws)


def test_a_label_that_only_pickle_could_keep_is_refused():
    with pytest.raises(TypeError, match=r"Cannot save .* which is a Classifier"):
        json_encoding.encode(pd.Index([Classifier()]))


@pytest.mark.parametrize("place", ["posterior/shapley", "estimate/mc_error", "probshap/record"])
def test_one_changed_bit_is_noticed(place, tmp_path):
    with h5py.File(VERSION_1) as file:
        offset = file[place].id.get_offset()
    content = bytearray(VERSION_1.read_bytes())
    content[offset + 40] ^= 1
    (tmp_path / "bad.nc").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.nc' is damaged .*checksum"):
        ps.load(tmp_path / "bad.nc")


@pytest.mark.parametrize("count", [30, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_changed_bit_anywhere_is_refused_or_harmless(count, tmp_path):
    rng, expected = np.random.default_rng(0), ps.load(VERSION_1)
    for _ in range(count):
        content = bytearray(VERSION_1.read_bytes())
        content[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
        (tmp_path / "bad.nc").write_bytes(content)
        try:
            found = ps.load(tmp_path / "bad.nc")
        except ValueError:
            continue
        assert_same(found, expected)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_cut_file_is_called_damaged(share, tmp_path):
    content = VERSION_1.read_bytes()
    (tmp_path / "cut.nc").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="is damaged"):
        ps.load(tmp_path / "cut.nc")


def test_other_files_get_their_own_messages(tmp_path):
    path = tmp_path / "file.nc"
    with pytest.raises(FileNotFoundError):
        ps.load(path)
    for text in ("", "row,feature,mean\n"):
        path.write_text(text)
        with pytest.raises(ValueError, match="not a netCDF-4 file"):
            ps.load(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="no format version"):
        ps.load(path)
    with h5py.File(path, "w") as file:
        file.attrs["probshap_format"] = 99
    with pytest.raises(ValueError, match=r"has format 99, .* Upgrade"):
        ps.load(path)
