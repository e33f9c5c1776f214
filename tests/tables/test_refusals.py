import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from probshap.tables import Training

X = pd.DataFrame({"a": np.arange(30.0), "b": list("uvw") * 10})


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (X[:0], ValueError, r"is empty \(0 rows"),
        (X[[]], ValueError, "is empty"),
        (X[["a", "b", "a"]], ValueError, "more than one column named 'a'"),
        (X.assign(a=X.a.replace(3, np.inf)), ValueError, "'a' is infinite in row 3"),
        (X.assign(c=np.nan), ValueError, "'c' has no values"),
        (X.assign(name=[f"row {i}" for i in range(30)]), ValueError, "'name' looks like free text"),
        (X.assign(UserId=range(30)), ValueError, "'UserId' looks like an identifier"),
        (X.assign(c=2**53 + 1), ValueError, r"'c' holds integers beyond"),
        (X.assign(c=pd.Timedelta(0)), TypeError, "'c' has dtype timedelta64"),
        (sparse.eye_array(10**5), ValueError, "too many to hold in full"),
        (X.assign(c=1j), TypeError, "'c' has dtype complex"),
        (X.assign(c=[[1]] * 30), TypeError, "'c' holds objects"),
        (pl.DataFrame({"c": [[1], [2]]}), TypeError, "'c' holds objects"),
        (pl.DataFrame({"c": [1, 2]}).lazy(), TypeError, "not LazyFrame"),
        (pl.Series([1, 2]), TypeError, "not Series"),
        (np.ones(3), TypeError, r"not ndarray of shape \(3,\)"),
        ("train.csv", TypeError, "not str"),
    ],
)
def test_a_table_that_cannot_be_features_is_refused(table, error, message):
    with pytest.raises(error, match=message):
        Training.read(table)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (X.rename(columns={"a": "A"}), ValueError, "lacks the column 'a'.*other columns are 'A'"),
        (X[["a", "b", "b"]], ValueError, "more than one column named 'b'"),
        (X.assign(a="many"), TypeError, "'a' holds numbers in the training table"),
        (X.assign(a=pd.Timestamp(0)), TypeError, "'a' holds numbers in the training table"),
        (X.assign(b=[[1]] * 30), TypeError, "'b' holds objects"),
        (X.assign(a=-np.inf), ValueError, "'a' is infinite"),
        (np.ones((2, 3)), ValueError, "has 3 columns, but the training table has 2"),
        (X[:0], ValueError, "is empty"),
    ],
)
def test_rows_that_do_not_match_are_refused(table, error, message):
    with pytest.raises(error, match=message):
        Training.read(X).schema.read(table)


@pytest.mark.parametrize("weights", [np.ones(29), -np.ones(30), np.zeros(30), np.full(30, np.nan)])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="`weights`"):
        Training.read(X, weights)
