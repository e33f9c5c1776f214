"""Daily bike rentals in Washington, 2011 and 2012: the study of Heskes et al. (2020).

The data are Fanaee-T and Gama's (2013), from the UCI repository, under CC BY 4.0.
"""

import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import probshap as ps
from models.study import Study, download

URL = "https://archive.ics.uci.edu/static/public/275/bike+sharing+dataset.zip"

# Time moves the season, which moves the weather. The season's two coordinates share a cause.
GRAPH = ps.ChainGraph(
    [["trend"], ["cosyear", "sinyear"], ["temp", "atemp", "windspeed", "hum"]],
    confounding=[False, True, False],
)


def read_days(path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """The seven features and `rentals`, by date, from UCI's `day.csv` (downloaded if not given)."""
    if path is None:
        with zipfile.ZipFile(download(URL, "bike.zip")) as archive, archive.open("day.csv") as file:
            days = pd.read_csv(file, index_col="dteday")
    else:
        days = pd.read_csv(path, index_col="dteday")
    dates = pd.to_datetime(days.index)
    trend = (dates - dates[0]).days.to_numpy(dtype=float)
    columns = {
        "trend": trend,
        "cosyear": np.cos(2 * np.pi * trend / 365),
        "sinyear": np.sin(2 * np.pi * trend / 365),
        "temp": 47 * days["temp"] - 8,
        "atemp": 66 * days["atemp"] - 16,
        "windspeed": 67 * days["windspeed"],
        "hum": 100 * days["hum"],
        "rentals": days["cnt"],
    }
    return pd.DataFrame(columns, days.index).rename_axis("date")


def load(path: str | os.PathLike[str] | None = None, seed: int = 0) -> Study:
    """Hold out a random fifth of the days, and fit XGBoost to the centred rentals of the rest."""
    features = read_days(path)
    rentals = features.pop("rentals")
    held_out = np.random.default_rng(seed).permutation(len(features)) < len(features) // 5
    train, target = features[~held_out], rentals[~held_out]
    model = xgboost.XGBRegressor(n_estimators=100, tree_method="exact")
    return Study(model.fit(train, target - target.mean()), train, features[held_out], GRAPH)


def load_reference(folder: str | os.PathLike[str]) -> Study:
    """The published split and model, from `train.csv`, `explain.csv` and `model.json`."""
    train, explain = (
        pd.read_csv(Path(folder, name), index_col="date").drop(columns="rentals")
        for name in ("train.csv", "explain.csv")
    )
    return Study(xgboost.Booster(model_file=Path(folder, "model.json")), train, explain, GRAPH)
