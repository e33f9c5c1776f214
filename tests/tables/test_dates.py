"""Date columns: days since 1970 inside, and the user's own dtype outside."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from probshap.tables import Training

DAYS = pd.Series(pd.to_datetime(["2021-03-27", None, "1969-12-30", "2021-10-31", "2021-03-28"]))
TIMES = DAYS + pd.to_timedelta([1, 0, 86_399_999_999, 43_200_000_001, 7], unit="us")
FORMS = {
    "seconds": DAYS.dt.as_unit("s"),
    "nanoseconds": DAYS.dt.as_unit("ns"),
    "times": TIMES,
    "zone": TIMES.dt.tz_localize("Europe/Amsterdam"),
    "date objects": DAYS.dt.date,
    "datetime objects": TIMES.astype(object),
    "months": DAYS.dt.to_period("M"),
    "arrow timestamps": TIMES.astype("timestamp[us][pyarrow]"),
    "arrow dates": DAYS.astype("date32[pyarrow]"),
}


def schema_of(cells):
    return Training.read(pd.DataFrame({"when": cells})).schema


@pytest.mark.parametrize("form", FORMS)
def test_dates_come_back_as_they_were(form):
    X = pd.DataFrame({"when": FORMS[form], "x": np.arange(5.0)})
    schema = Training.read(X).schema
    rows = schema.read(X)
    assert (schema.columns[0].kind, rows.schema) == ("date", schema)
    pd.testing.assert_frame_equal(schema.decode(rows.matrix.T), X, check_exact=True)


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "Asia/Tokyo")])
def test_polars_dates_come_back_as_they_were(dtype):
    X = pl.DataFrame({"when": pl.Series(DAYS.dt.as_unit("us").to_numpy()).cast(dtype)})
    schema = Training.read(X).schema
    back = schema.decode(schema.read(X).matrix.T)
    assert back.schema == X.schema
    assert back.equals(X)


def test_a_date_is_its_wall_clock_days_since_1970():
    cells = pd.to_datetime(["1970-01-02 06:00", "1970-01-04 18:00"]).tz_localize("Asia/Tokyo")
    schema = schema_of(cells)
    for given in (cells, cells.tz_convert("UTC"), cells.tz_localize(None)):
        assert schema.read(pd.DataFrame({"when": given})).matrix.tolist() == [[1.25], [3.75]]


def test_samples_are_rounded_to_the_grid_of_the_training_dates():
    samples = np.random.default_rng(0).uniform(-1e4, 3e4, (1, 200))
    days = schema_of(DAYS).decode(samples).when
    assert (days == pd.to_datetime(samples[0].round(), unit="D")).all()
    mondays = schema_of(pd.date_range("2021-01-04 09:00", periods=9, freq="7D")).decode(samples)
    assert set(mondays.when.dt.strftime("%a %H:%M:%S")) == {"Mon 09:00:00"}


def test_every_sample_is_a_date_that_exists():
    hours = pd.date_range("2021-03-27", "2021-11-01", freq="h", tz="Europe/Amsterdam", unit="ns")
    samples = np.r_[np.arange(18_700, 18_950, 1 / 24), -1e9, 1e9][None]
    assert schema_of(hours).decode(samples).when.notna().all()


def test_an_explained_time_is_kept_and_other_samples_stay_on_the_grid():
    rows = schema_of(DAYS).read({"when": "2021-05-01T15:30"})
    found = rows.schema.decode(np.array([[rows.matrix.item(), 0.4]])).when
    assert found.tolist() == [datetime.datetime(2021, 5, 1, 15, 30), datetime.datetime(1970, 1, 1)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [(3, "must hold dates"), ("1/2/21", "must hold dates"), (pd.Timestamp(0, tz="UTC"), "zone")],
)
def test_other_cells_are_refused_where_dates_belong(cell, message):
    with pytest.raises(TypeError, match=f"'when' .*{message}"):
        schema_of(DAYS).read({"when": cell})
