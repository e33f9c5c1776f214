"""A predictor receives tables like the training table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from probshap.tables import Training

COLUMNS = {
    "float": np.array([0.5, np.nan, -2, 1e9]),
    "float32": np.array([0.1, 2, np.nan, 3], dtype=np.float32),
    "int64": np.array([3, -1, 2**52, 0]),
    "uint8": np.array([0, 255, 7, 7], dtype=np.uint8),
    "bool": np.array([True, False, False, True]),
    "str": pd.array(["b", None, "a", "b"], dtype="str"),
    "string": pd.array(["b", None, "a", "b"], dtype="string"),
    "object text": pd.Series(["b", np.nan, "a", "b"], dtype=object),
    "object None": pd.Series(["b", None, "a", "b"], dtype=object),
    "object mixed": pd.Series(["b", 1, 2.5, "b"], dtype=object),
    "object bool": pd.Series([True, np.nan, False, True], dtype=object),
    "object int": pd.Series([1, 2, np.nan, 4], dtype=object),
    "object float": pd.Series([1.5, 2.0, np.nan, 4.0], dtype=object),
    "category": pd.Categorical(["z", "a", None, "z"], categories=["z", "unused", "a"]),
    "ordered": pd.Categorical([30, 10, 20, 10], categories=[30, 20, 10], ordered=True),
    "intervals": pd.cut([1, 5, 9, 2], [0, 3, 6, 10]),
    "Int16": pd.array([1, None, -3, 4], dtype="Int16"),
    "Float32": pd.array([1.5, None, -3, 4], dtype="Float32"),
    "boolean": pd.array([True, None, False, True], dtype="boolean"),
    "arrow int": pd.array([1, None, -3, 4], dtype="int32[pyarrow]"),
    "arrow float": pd.array([1.5, None, -3, 4], dtype="float64[pyarrow]"),
    "arrow bool": pd.array([True, None, False, True], dtype="bool[pyarrow]"),
}
POLARS = pl.DataFrame(
    {
        "float": [0.5, None, 2.0],
        "nan": [0.5, np.nan, 2.0],
        "float32": pl.Series([0.1, 2, 3], dtype=pl.Float32),
        "int": pl.Series([1, 2, 3], dtype=pl.UInt8),
        "nullable int": pl.Series([1, None, 3], dtype=pl.Int16),
        "bool": [True, False, True],
        "nullable bool": [True, None, False],
        "text": ["b", None, "a"],
        "category": pl.Series(["b", "a", None], dtype=pl.Categorical),
        "enum": pl.Series(["z", None, "a"], dtype=pl.Enum(["z", "unused", "a"])),
    }
)


def round_trip(training, table=None):
    rows = Training.read(training).schema.read(training if table is None else table)
    return rows.schema.decode(rows.matrix.T)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_keeps_its_dtype_and_cells(name):
    X = pd.DataFrame({name: COLUMNS[name]})
    pd.testing.assert_frame_equal(round_trip(X), X, check_exact=True)


def test_a_sparse_column_arrives_dense():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([0, 0, 1, 2])})
    pd.testing.assert_frame_equal(round_trip(X), X.sparse.to_dense())


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("cell", ["a", 1, 1.5])
def test_objects_keep_their_way_of_writing_a_missing_cell(cell, missing):
    cells = round_trip(pd.DataFrame({"x": [cell, missing]}, dtype=object)).x
    assert [type(found) for found in cells] == [type(cell), type(missing)]


def test_a_table_keeps_its_column_order():
    X = pd.DataFrame(COLUMNS)
    pd.testing.assert_frame_equal(round_trip(X, X[X.columns[::-1]].assign(extra=0)), X)


@pytest.mark.parametrize("names", [[2, 0, 1], [1, "1", "a"], [("b", 1), ("a", 2), ("a", 1)]])
@pytest.mark.parametrize("dtype", [float, int])
def test_names_need_not_be_text(names, dtype):
    X = pd.DataFrame(dict(zip(names, np.arange(6, dtype=dtype).reshape(3, 2), strict=True)))
    pd.testing.assert_frame_equal(round_trip(X, X.iloc[:, ::-1]), X)


def test_a_polars_table_keeps_its_schema_and_cells():
    assert_frame_equal(round_trip(POLARS), POLARS)
    assert_frame_equal(round_trip(POLARS, POLARS.to_pandas()), POLARS)


@pytest.mark.parametrize(
    "X",
    [
        np.arange(24.0).reshape(2, 12),
        np.eye(3, dtype=np.float32),
        np.eye(3, dtype=np.int8),
        np.eye(3, dtype=bool),
        np.array([["a", 1, 0.5], ["b", 2, 1.5]], dtype=object),
        np.array([["a", "c"], ["b", "c"]]),
    ],
)
def test_an_array_stays_an_array(X):
    np.testing.assert_array_equal(round_trip(X), X, strict=X.dtype.kind != "U")


@pytest.mark.parametrize("row", range(4))
def test_one_row_is_encoded_as_in_a_batch(row):
    X = pd.DataFrame(COLUMNS)
    schema = Training.read(X).schema
    for one in (X.iloc[[row]], X.iloc[row], X.iloc[row].to_dict(), X.iloc[row].tolist()):
        rows = schema.read(one)
        assert rows.schema == schema
        np.testing.assert_array_equal(rows.matrix, schema.read(X).matrix[[row]])


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (pd.Series(["a", "b"]), pd.Series(["new", "a"])),
        (pd.Series(["a", "b"], dtype="string"), pd.Series(["new", None], dtype="string")),
        (pd.Categorical(["b", "a"], ["b", "a"]), pd.Categorical(["A", "a"], ["b", "a", "A"])),
        (pd.Series([1, 2]), pd.Series([1.5, 2])),
        (pd.Series([1, 2]), pd.Series([np.nan, 2])),
        (pd.Series([True, False]), pd.Series([None, True], dtype="boolean")),
    ],
)
def test_what_training_never_held_arrives_unchanged(training, new):
    X = pd.DataFrame({"x": new})
    pd.testing.assert_frame_equal(round_trip(pd.DataFrame({"x": training}), X), X)


def test_what_is_new_in_a_polars_table_arrives_unchanged():
    training = POLARS.select("int", "bool", "text", "enum")
    new = pl.DataFrame(
        {"int": [300.5, None], "bool": [None, True], "text": ["c", "a"], "enum": ["q", "z"]}
    )
    assert round_trip(training, new).rows() == new.rows()
    missing = training.with_columns(int=pl.Series([None, 1, 2], dtype=pl.UInt8))
    assert_frame_equal(round_trip(training, missing), missing)


def test_unseen_marks_new_categories_and_new_missing_cells():
    training = Training.read(pd.DataFrame({"a": COLUMNS["category"], "b": COLUMNS["uint8"]}))
    rows = training.schema.read(pd.DataFrame({"a": ["unused", "new", None], "b": [9, None, 0]}))
    assert training.unseen(rows.matrix).tolist() == [[True, False], [True, True], [False, False]]


def test_training_rows_do_not_depend_on_the_order_of_rows_or_columns():
    X, weights = pd.DataFrame(COLUMNS), np.array([1.0, 0, 2, 3])
    first, second = Training.read(X, weights), Training.read(X.iloc[::-1, ::-1], weights[::-1])
    np.testing.assert_array_equal(first.matrix, second.matrix)
    np.testing.assert_array_equal(first.weights, second.weights)
    assert sorted(first.weights) == [0.5, 1, 1.5]


@pytest.mark.parametrize("name", ["int64", "uint8", "Int16", "object int", "arrow int"])
def test_an_integer_that_arithmetic_has_blurred_is_rounded(name):
    column = Training.read(pd.DataFrame({name: COLUMNS[name]})).schema.columns[0]
    assert list(column.decode(np.array([2.9999999, 4.0000001]))) == [3, 4]


def test_a_list_of_rows_keeps_numbers_and_flags_beside_text():
    X = pd.DataFrame({"x": [1.5, 2.0], "text": ["a", "b"], "flag": [True, False]})
    pd.testing.assert_frame_equal(round_trip(X, X.to_numpy().tolist()), X)


@pytest.mark.parametrize("dtype", [float, int])
def test_a_masked_cell_is_missing(dtype):
    X = np.ma.masked_equal(np.array([[1, -999], [2, 3]], dtype), -999)
    np.testing.assert_array_equal(round_trip(X), [[1, np.nan], [2, 3]])
    np.testing.assert_array_equal(round_trip(X, X[0]), [[1, np.nan]])


def test_a_typed_number_matches_the_single_precision_cell_that_it_stands_for():
    training = Training.read(pd.DataFrame({"x": [0.1, 0.1]}, dtype=np.float32))
    assert training.schema.read({"x": 0.1}).matrix[0, 0] == training.constants[0]


def test_a_polars_category_may_have_many_levels():
    X = pl.DataFrame({"town": [f"town {i}" for i in range(40)]}, {"town": pl.Categorical})
    assert_frame_equal(round_trip(X), X)
